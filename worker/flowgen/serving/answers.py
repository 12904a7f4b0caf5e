"""What callers are told. An error's text is written for them, and holds nothing from inside the flow."""

import email.utils
import functools
import time

from aiohttp import HttpVersion11, web

from flowgen.events import json_codec
from flowgen.events.payloads import Bytes, Payload

# Without a Server header of ours, aiohttp names its version and Python's.
_JSON = {"Server": "flowgen", "Content-Type": "application/json"}
_JSON_LINE = b"Content-Type: application/json\r\n"


class Refusal(Exception):
    """Ends a request with an error status."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}
        self.body: object = {"error": message}  # a protocol with a shape of its own replaces it

    def response(self) -> web.Response:
        return web.Response(status=self.status, body=json_codec.dumps(self.body), headers=_JSON | self.headers)


class TimedOut(Refusal):
    def __init__(self) -> None:
        super().__init__(500, "the flow did not finish in time")


def unavailable(message: str) -> Refusal:
    return Refusal(503, message, {"Retry-After": "1"})


def not_running() -> Refusal:
    return unavailable("the flow is not running")


def too_busy() -> Refusal:
    return unavailable("the flow is too busy")


class _Success(web.StreamResponse):
    """A 200 that is written in one piece. aiohttp's general way of preparing headers costs more than a script does."""

    keep_alive = True

    def __init__(self, content_type: bytes, body: bytes) -> None:
        # The base class's state is for its own way of answering, so it is not set up.
        self._type_line = content_type
        self._content = body

    def force_close(self) -> None:
        self.keep_alive = False

    async def prepare(self, request: web.BaseRequest) -> None:
        if not request.keep_alive or request.version != HttpVersion11:
            self.keep_alive = False
        await request.writer.write(
            b"HTTP/1.1 200 OK\r\nServer: flowgen\r\nDate: %b\r\n%b%bContent-Length: %d\r\n\r\n%b"
            % (
                _date(int(time.time())),
                self._type_line,
                b"" if self.keep_alive else b"Connection: close\r\n",
                len(self._content),
                b"" if request.method == "HEAD" else self._content,
            )
        )

    async def write_eof(self, data: bytes = b"") -> None:
        pass


@functools.lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return email.utils.formatdate(second, usegmt=True).encode()


def empty() -> web.StreamResponse:
    return _Success(b"", b"")


def results(payloads: list[Payload]) -> web.StreamResponse:
    """One result as itself, and several as an array."""
    if len(payloads) == 1:
        payload = payloads[0]
        if type(payload) is Bytes:
            return _Success(b"Content-Type: application/octet-stream\r\n", payload.content)
        return _Success(_JSON_LINE, payload.json())
    if not payloads:
        return empty()
    return _Success(_JSON_LINE, b"[%b]" % b",".join([payload.json() for payload in payloads]))
