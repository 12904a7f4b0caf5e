"""The transform behind aiohttp's low-level server, with no router and no access log."""

import asyncio
import os

import orjson
import uvloop
from aiohttp import web

from benchmarks.order import transform


async def handle(request):
    result = transform(orjson.loads(await request.read()))
    if result is None:
        return web.Response()
    return web.Response(body=orjson.dumps(result), content_type="application/json")


async def main():
    server = web.Server(handle, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(os.environ["BENCH_PORT"]))
    await listener.serve_forever()


uvloop.run(main())
