"""An HTTP server that takes batches of results, except during its outages."""

import asyncio
import time

import orjson
from aiohttp import web

from soak.tally import Output
from tools.processes import free_port

OUTAGES = ("refuses connections", "answers 503", "hangs, then drops its connections")
_REFUSES, _ANSWERS_503, _HANGS = OUTAGES


class Sink:
    def __init__(self):
        self.output = Output()
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}/orders"
        self._outage = None
        application = web.Application(client_max_size=2**26)
        application.router.add_post("/orders", self._receive)
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=1)

    async def __aenter__(self):
        await self._runner.setup()
        await self._listen()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def fail(self, outage, seconds):
        self._outage = outage
        if outage == _REFUSES:
            await self._site.stop()
            self._drop_connections()
        await asyncio.sleep(seconds)
        self._outage = None
        if outage == _REFUSES:
            await self._listen()
        elif outage == _HANGS:
            self._drop_connections()

    async def _listen(self):
        self._site = web.TCPSite(self._runner, "127.0.0.1", self._port)
        await self._site.start()

    def _drop_connections(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _receive(self, request):
        body = await request.read()
        if self._outage == _HANGS:
            await asyncio.Future()
        if self._outage:
            return web.Response(status=503)
        now = time.time()
        for result in orjson.loads(body)["batch"]:
            self.output.add(result, now)
        return web.json_response({})
