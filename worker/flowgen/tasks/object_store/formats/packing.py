"""gzip and zstd around a whole file. Both may have several members, one after another."""

import gzip
import io
import sys
from contextlib import suppress
from typing import Any, BinaryIO, cast

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.formats import signatures
from flowgen.tasks.object_store.formats.source import MIB, buffered, size_text

EXTENSIONS = {"gzip": "gz", "zstd": "zst"}
MAX_UNPACKED_BYTES = 64 * 1024 * MIB


def pack(content: bytes, compression: str) -> bytes:
    if compression == "gzip":
        # With no time in its header, a retry writes the same bytes.
        return gzip.compress(content, compresslevel=6, mtime=0)
    zstd = _zstd()
    return bytes(zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1}))


def unpacked(file: BinaryIO, compression: str, limit: float | None) -> BinaryIO:
    content, limit = buffered(file), limit or MAX_UNPACKED_BYTES
    check_start(head := content.peek()[:32], compression)
    if compression == "gzip":
        return cast(BinaryIO, _Limited(gzip.GzipFile(fileobj=content), limit))
    zstd = _zstd()
    with suppress(zstd.ZstdError):  # reading reports a damaged header
        check_size(zstd.get_frame_info(head).decompressed_size or 0, limit)
    return cast(BinaryIO, _Limited(zstd.ZstdFile(content), limit))


def check_start(head: bytes, compression: str) -> None:
    signatures.refuse_other_than(compression, head)
    if len(head) < 4 and not head.endswith(b"\n"):
        raise PermanentError(f"it is cut short: {len(head)} bytes are too few for {compression}")
    if signatures.kind_of(head) is None:
        raise PermanentError(f"it is not in {compression} format. If it is not compressed, set `compression: none`")


def check_size(size: int, limit: float) -> None:
    if size > limit:
        raise PermanentError(f"it unpacks to over {size_text(limit)}. Raise `max_unpacked_bytes` to read it")


class _Limited(io.BufferedIOBase):
    def __init__(self, file: io.BufferedIOBase, limit: float) -> None:
        self._file = file
        self._limit = limit

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(MIB), b""))
        content = self._file.read(size)
        check_size(self._file.tell(), self._limit)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
