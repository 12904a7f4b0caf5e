"""Reads the bodies of requests, within a limit on each and on all that are held at a time."""

import asyncio
from collections.abc import Callable, Mapping

from aiohttp import HttpVersion11, hdrs, web

from flowgen.serving.answers import Refusal, not_running, too_busy
from flowgen.serving.bodies import decompress, too_large
from flowgen.serving.config import ServerSettings

# What a connection costs while its body arrives. Charging it bounds the number of uploads that send nothing.
_UPLOAD_OVERHEAD = 16 * 1024

Verify = Callable[[Mapping[str, str], bytes], None]


class Intake:
    def __init__(self, settings: ServerSettings, max_body_bytes: int, max_bytes: float | None = None) -> None:
        self.open = True
        self._held = 0
        self._max_body = max_body_bytes
        self._max_held = max(max_bytes or settings.max_pending_bytes, max_body_bytes + _UPLOAD_OVERHEAD)
        self._upload_timeout = settings.upload_timeout
        self._uploads: set[asyncio.Timeout] = set()

    def stop(self) -> None:
        """Takes no more requests. Those in the flow go on."""
        self.open = False
        for upload in self._uploads:
            if not upload.expired():
                upload.reschedule(0)

    async def read(self, request: web.BaseRequest, verify: Verify | None = None) -> bytes:
        """The whole body, decompressed; `verify` sees it as it came. Await nothing between this and `submit`."""
        content = request.content
        return self.accept(request, content.read_nowait() if content.is_eof() else await self._receive(request), verify)

    def accept(self, request: web.BaseRequest, body: bytes, verify: Verify | None) -> bytes:
        """What `read` does with a body that has arrived."""
        if len(body) > self._max_body:
            raise too_large(self._max_body)
        self.check_room(len(body))
        if verify:
            verify(request.headers, body)
        if body and (encoding := request.headers.get(hdrs.CONTENT_ENCODING)):
            body = decompress(body, encoding, self._max_body)
            self.check_room(len(body))
        return body

    def check_room(self, size: int) -> None:
        self._check_bytes(size)

    async def _receive(self, request: web.BaseRequest) -> bytes:
        declared = request.content_length or 0
        if declared > self._max_body:
            raise too_large(self._max_body)
        self.check_room(declared + _UPLOAD_OVERHEAD)
        # Bytes count as they arrive, so that a caller cannot shut others out just by announcing a large body.
        self._held += _UPLOAD_OVERHEAD
        body = bytearray()
        deadline = asyncio.timeout(self._upload_timeout)
        try:
            async with deadline:
                self._uploads.add(deadline)
                if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
                    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                    request.writer.output_size = 0  # the answer proper has not begun
                while chunk := await request.content.readany():
                    if len(body) + len(chunk) > self._max_body:
                        raise too_large(self._max_body)
                    self._check_bytes(len(chunk))
                    self._held += len(chunk)
                    body += chunk
        except TimeoutError:
            raise (Refusal(408, "the body did not arrive in time") if self.open else not_running()) from None
        except (web.RequestPayloadError, ConnectionError):
            raise Refusal(400, "the body is incomplete or badly framed") from None
        finally:
            self._uploads.discard(deadline)
            self._held -= len(body) + _UPLOAD_OVERHEAD
        return bytes(body)

    def _check_bytes(self, size: int) -> None:
        if self._held + size > self._max_held:
            raise too_busy()
