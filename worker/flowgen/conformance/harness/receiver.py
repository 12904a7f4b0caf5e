"""An HTTP sink that records what it accepts, and can be made to stall or go away."""

import asyncio
import collections
from collections.abc import Iterable
from typing import Any, Self

from aiohttp import web


class Receiver:
    """Takes `{"n": 1}` or a buffer's batch of them. Use it with `async with`."""

    def __init__(self, port: int = 0) -> None:
        self.port = port  # at 0, the first start chooses one
        self.counts: collections.Counter[int] = collections.Counter()
        self.bodies: list[Any] = []
        self.held = 0
        self.open = asyncio.Event()
        self.open.set()
        self._runner: web.ServerRunner | None = None

    def task(self, **fields: Any) -> dict[str, Any]:
        """An `http_request` task that posts here."""
        assert self.port, "the receiver has not been started"
        retry = {"max_attempts": 3, "initial_backoff": "100ms"}
        call = {"endpoint": f"http://127.0.0.1:{self.port}/", "method": "POST", "payload": {"from_event": True}}
        return {"http_request": {"name": "sink", **call, "retry": retry, **fields}}

    def has(self, numbers: Iterable[int]) -> bool:
        return all(number in self.counts for number in numbers)

    def duplicates(self) -> int:
        return sum(count - 1 for number, count in self.counts.items() if number >= 0)

    async def start(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self._take, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            await runner.cleanup()

    __aenter__ = start

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _take(self, request: web.BaseRequest) -> web.Response:
        body = await request.json()
        self.held += 1
        try:
            await self.open.wait()
        finally:
            self.held -= 1
        self.bodies.append(body)
        self.counts.update(item["n"] for item in body.get("batch", [body]))
        return web.json_response({})
