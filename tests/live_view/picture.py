"""Takes the README's picture, of a real flow whose CRM is slow and now and then busy."""

import asyncio
import random
import tempfile
from pathlib import Path

from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

from tests.support.browser import opened
from tests.support.flows import REPOSITORY, running

ORDER = "#{ order: event.data.id, sku: event.data.sku, cents: event.data.quantity * 499 }"


async def shop(session, url):
    while True:
        order = {"id": f"A-{random.randrange(9999)}", "sku": random.choice(["tea", "cup", "kettle"])}
        await session.post(url, json=order | {"quantity": random.randint(1, 9)})


async def answer(request):
    await asyncio.sleep(random.uniform(0.03, 0.06))
    return web.json_response({}, status=503 if random.random() < 0.01 else 200)


async def main(folder):
    app = web.Application()
    app.router.add_post("/", answer)
    async with TestServer(app) as crm:
        post = {"endpoint": str(crm.make_url("/")), "method": "POST", "retry": {"initial_backoff": "50ms"}}
        tasks = [
            {"http_endpoint": {"name": "webhook", "endpoint": "/", "method": "POST"}},
            {"script": {"name": "price", "code": ORDER}},
            {"http_request": {"name": "crm", "max_in_flight": 16, **post}},
            {"buffer": {"name": "batch", "size": 20, "timeout": "1s", "depends_on": ["price"]}},
            {"object_store": {"name": "lake", "operation": "write", "path": f"file://{folder}", "format": "parquet"}},
        ]
        async with running(tasks, {"health": {"port": 0}}, identity="orders") as flow:
            url = f"http://127.0.0.1:{flow.worker.health.port}"
            async with opened(url, folder, viewport={"width": 1120, "height": 760}) as page, ClientSession() as session:
                shoppers = [asyncio.create_task(shop(session, flow.url("/"))) for _ in range(60)]
                await page.locator("[data-task=price]").click()
                await page.locator("#events li").nth(24).wait_for()
                await page.screenshot(path=REPOSITORY / "docs/production/live-view.png")
                for shopper in shoppers:
                    shopper.cancel()


with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(Path(scratch)))
