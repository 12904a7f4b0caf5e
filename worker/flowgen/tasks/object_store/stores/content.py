"""What an object holds once its Content-Encoding is undone. Every store hands out the packed bytes."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, cast

from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.tasks.object_store.faults import Unreadable
from flowgen.tasks.object_store.stores.interface import Entry, Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_HELD_BYTES = 128 * 2**20
# Tools put other things in this header too, such as utf-8 and aws-chunked, which say nothing of the stored bytes.
_CODINGS = {"gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd", "br": "brotli", "deflate": "deflate"}
_MAGIC = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"}
_SUFFIXES = {"gzip": (".gz", ".gzip", ".tgz"), "zstd": (".zst", ".zstd")}
# Parquet and zip are read back and forth, and each step back would unpack the stream from its start.
_READ_AT_RANDOM = (b"PAR1", b"PK\x03\x04")


def codings_of(store: Store, entry: Entry) -> list[str]:
    """In the order in which they are undone."""
    names = [name.strip() for name in store.encoding_of(entry).lower().split(",")]
    return [_CODINGS[name] for name in reversed(names) if name in _CODINGS]


def open_content(store: Store, entry: Entry, codings: list[str], compression: str | None = None) -> BinaryIO:
    """A file whose name or `compression` says that it is packed stays packed once, for its reader to unpack."""
    file = store.open(entry)
    if not codings or not entry.size:
        return file
    with ExitStack() as stack, _explained(entry):
        stack.enter_context(file)
        for coding in codings:
            if coding not in _MAGIC:
                file = io.BytesIO(_unpacked_whole(_held(file, entry), coding, entry))
            elif _MAGIC[coding].startswith(_start(file)[: len(_MAGIC[coding])]):  # or else the label is wrong
                inner = cast(BinaryIO, gzip.GzipFile(fileobj=file) if coding == "gzip" else zstd.ZstdFile(file))
                start = _start(inner)
                is_named = coding == compression or entry.location.name.lower().endswith(_SUFFIXES[coding])
                if is_named and not start.startswith((_MAGIC[coding], b"PAR1")):
                    file.seek(0)
                else:
                    file = io.BytesIO(_held(inner, entry)) if start in _READ_AT_RANDOM else inner
        return cast(BinaryIO, _Content(file, entry, stack.pop_all()))


def _start(file: BinaryIO) -> bytes:
    start = file.read(4)
    file.seek(0)
    return start


def _held(file: BinaryIO, entry: Entry) -> bytes:
    content = file.read(_MAX_HELD_BYTES + 1)
    if len(content) > _MAX_HELD_BYTES:
        raise _too_large(entry)
    return content


def _unpacked_whole(packed: bytes, coding: str, entry: Entry) -> bytes:
    unpacker: Any
    if coding == "brotli":
        import brotli  # type: ignore[import-untyped]

        unpacker = brotli.Decompressor()
        content, is_whole = unpacker.process(packed, output_buffer_limit=_MAX_HELD_BYTES + 1), unpacker.is_finished()
    else:
        unpacker = zlib.decompressobj()
        content, is_whole = unpacker.decompress(packed, _MAX_HELD_BYTES + 1), unpacker.eof and not unpacker.unused_data
    if len(content) > _MAX_HELD_BYTES:
        raise _too_large(entry)
    if not is_whole:
        raise EOFError(f"the {coding} stream does not end where the object does")
    return bytes(content)


def _too_large(entry: Entry) -> PermanentError:
    return Unreadable(
        f"{entry.location} unpacks to over {_MAX_HELD_BYTES // 2**20} MiB, the limit for an object that is unpacked "
        "in memory; store it with no Content-Encoding"
    )


@contextmanager
def _explained(entry: Entry) -> Iterator[None]:
    try:
        yield
    except (FlowgenError, MemoryError):
        raise
    except Exception as error:  # each library has its own errors for damaged data
        cause = f"it has a Content-Encoding, and is damaged or cut short ({describe(error)})"
        raise Unreadable(f"cannot read {entry.location}: {cause}") from None


class _Content(io.BufferedIOBase):
    def __init__(self, file: BinaryIO, entry: Entry, opened: ExitStack) -> None:
        self._file = file
        self._entry = entry
        self._opened = opened

    def read(self, size: int | None = -1) -> bytes:
        with _explained(self._entry):
            return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _explained(self._entry):
            return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._opened.close()
        super().close()
