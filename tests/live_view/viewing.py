"""What the live view's tests share."""

import contextlib

import aiohttp

from tests.support.flows import eventually, running

DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 760}
FEED = {"feed": {"name": "in"}}


def probe(name, *parents, **fields):
    return {"probe": {"name": name, **({"depends_on": list(parents)} if parents else {}), **fields}}


def script(name, code, *parents):
    return {"script": {"name": name, "code": code, **({"depends_on": list(parents)} if parents else {})}}


def card(page, task):
    return page.locator(f"button.task[data-task={task}]")


def fact(page, label, within="#facts"):
    return page.locator(f"{within} div", has=page.get_by_text(label, exact=True)).locator("dd")


@contextlib.asynccontextmanager
async def viewed(tasks, config=None, **options):
    """Runs a flow with a health listener at `flow.health`."""
    async with running(tasks, {"health": {"port": 0}, **(config or {})}, **options) as flow:
        await eventually(lambda: flow.worker.health and flow.worker.health.port)
        flow.health = f"http://127.0.0.1:{flow.worker.health.port}"
        yield flow


async def get(url):
    async with aiohttp.request("GET", url, raise_for_status=True) as response:
        return await response.json()


async def address_of(worker):
    await eventually(lambda: worker.logs("Serving health"), 30)
    return worker.logs("Serving health")[0]["url"]
