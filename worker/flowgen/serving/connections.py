"""HTTP connections that are closed when a request's header is late. aiohttp has no such timeout."""

import asyncio
import functools
from typing import Any

from aiohttp import web
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader

_SECONDS_FOR_HEADER = 10.0


class Connection(web.RequestHandler):
    """The time runs from connecting, or from the first byte of a later request. More bytes do not extend it.

    A header that arrives in one piece on a kept-alive connection sets no timer.
    """

    __slots__ = ("_header_timer", "_latest_body")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._header_timer: asyncio.TimerHandle | None = None
        self._latest_body: StreamReader = EMPTY_PAYLOAD
        self._start_timer()
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        requests, between_requests = self._request_count, self._latest_body.is_eof()
        super().data_received(data)
        if self._request_count != requests:
            self._latest_body = self._messages[-1][1]
            if self._header_timer is not None:
                self._stop_timer()
        # Some clients send an empty line after a body, which begins no request.
        elif data and between_requests and self._header_timer is None and data.strip(b"\r\n"):
            self._start_timer()

    def _start_timer(self) -> None:
        self._header_timer = self._loop.call_later(_SECONDS_FOR_HEADER, self._time_out)

    def _stop_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None

    def _time_out(self) -> None:
        if self._waiter is None or self._waiter.done():  # an earlier request is still being answered
            self._start_timer()
        else:
            self.force_close()


async def listen(http: web.Server, host: str, port: int, backlog: int, **options: Any) -> asyncio.Server:
    """`options` are those of aiohttp's `RequestHandler`."""
    loop = asyncio.get_running_loop()
    options = {"loop": loop, "access_log": None, **options}
    return await loop.create_server(functools.partial(Connection, http, **options), host, port, backlog=backlog)


class Site(web.TCPSite):
    """Serves an application over such connections."""

    async def start(self) -> None:
        await web.BaseSite.start(self)
        assert self._runner.server is not None
        self._server = await listen(self._runner.server, self._host or "", self._port, self._backlog)
