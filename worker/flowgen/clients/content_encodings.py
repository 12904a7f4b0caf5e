"""Unpacks an HTTP body piece by piece. aiohttp would take a gzip, br or zstd stream that is cut short for the whole."""

import sys
import zlib
from collections.abc import Iterator
from typing import Any

import brotli  # type: ignore[import-untyped]

MAX_MEMBERS = 100_000

_PIECE_BYTES = 2**20
# The end of each member copies the rest of its input, so input is given in small slices.
_SLICE_BYTES = 16 * 1024


class Damaged(Exception):
    """The body is cut short, or is not what its Content-Encoding says."""


class Unpacker:
    """One body. The caller stops taking pieces at its own limit, so no more than that is ever unpacked."""

    def __init__(self) -> None:
        self._errors: type[Exception] = zlib.error

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            for start in range(0, len(data), _SLICE_BYTES):
                yield from self._unpack(data[start : start + _SLICE_BYTES])
        except self._errors:
            raise Damaged("is not compressed as its Content-Encoding says") from None

    def finish(self) -> None:
        if not self._is_whole():
            raise Damaged("is cut short: its compressed stream does not end")

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        raise NotImplementedError

    def _is_whole(self) -> bool:
        raise NotImplementedError


class _Brotli(Unpacker):
    def __init__(self) -> None:
        self._errors = brotli.error
        self._decoder = brotli.Decompressor()

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        while piece := self._decoder.process(data, output_buffer_limit=_PIECE_BYTES):
            yield piece
            if self._decoder.is_finished():
                return
            data = b""

    def _is_whole(self) -> bool:
        return bool(self._decoder.is_finished())


class _Members(Unpacker):
    """A format in which whole streams may follow one another."""

    _member: Any = None
    _count = 0
    _padding = b""

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        while data := data.lstrip(self._padding) if self._is_whole() else data:
            if self._member is None or self._member.eof:
                self._count += 1
                if self._count > MAX_MEMBERS:
                    raise Damaged(f"has more than {MAX_MEMBERS:,} compressed members")
                self._member = self._open(data)
            member = self._member
            while piece := member.decompress(data, _PIECE_BYTES):
                yield piece
                if member.eof:
                    break
                data = getattr(member, "unconsumed_tail", b"")  # zstd keeps its own
            data = member.unused_data

    def _is_whole(self) -> bool:
        return self._member is not None and self._member.eof

    def _open(self, start: bytes) -> Any:
        raise NotImplementedError


class _Gzip(_Members):
    _padding = b"\0\t\n\r "  # such as the line end after a PHP script's closing tag

    def _open(self, start: bytes) -> Any:
        return zlib.decompressobj(16 + zlib.MAX_WBITS)


class _Deflate(_Members):
    def _open(self, start: bytes) -> Any:
        # IIS and .NET leave out zlib's header, which begins with the number of the method.
        return zlib.decompressobj(zlib.MAX_WBITS if start[0] & 0xF == zlib.DEFLATED else -zlib.MAX_WBITS)


class _Zstd(_Members):
    def _open(self, start: bytes) -> Any:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._errors = zstd.ZstdError
        return zstd.ZstdDecompressor()


_UNPACKERS: dict[str, type[Unpacker]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}


def unpacker_for(content_encoding: str) -> Unpacker | None:
    kind = _UNPACKERS.get(content_encoding.strip().lower())
    return kind() if kind else None
