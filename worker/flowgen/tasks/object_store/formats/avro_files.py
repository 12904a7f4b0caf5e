"""Avro container files. A record is passed on as the bytes that its writer made.

fastavro's own reader unpacks a block however large it grows, skips snappy's checksum, and takes a file that ends within
a block's count for a whole one. So the blocks are taken apart here.
"""

import bz2
import hashlib
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import cramjam
import fastavro

from flowgen.errors import PermanentError
from flowgen.events.payloads import Avro
from flowgen.tasks.object_store.formats.source import MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"Obj\x01"
MAX_BLOCK_BYTES = 128 * MIB
_MOST_EMPTY_RECORDS = 1_000_000  # in one block; any other record takes at least a byte
_SYNC_BYTES = 16
_METADATA = {"type": "map", "values": "bytes"}
_CODECS = {None: "null", "none": "null", "gzip": "deflate", "zstd": "zstandard"}
_STREAMS: dict[str, Callable[[], Any]] = {
    "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstandard": zstd.ZstdDecompressor,
}
_READABLE = ("null", "snappy", "lz4", *_STREAMS)


def read(file: BinaryIO) -> Iterator[Avro]:
    if file.read(len(MAGIC)) != MAGIC:
        raise PermanentError("it is not an Avro container file. Check `format`")
    metadata = _value(cast(BinaryIO, _Header(file)), _METADATA)
    schema, codec = metadata["avro.schema"].decode(), metadata.get("avro.codec", b"null").decode()
    if codec not in _READABLE:
        raise PermanentError(f"its codec {codec[:40]!r} is none of {', '.join(_READABLE)}")
    # Records are decoded only to find their ends, so a date that Python cannot hold must not stop us.
    plain = fastavro.parse_schema(json.loads(schema, object_hook=_without_logical_type))
    for count, content in _blocks(file, codec):
        records = io.BytesIO(content)
        for _ in range(count):
            start = records.tell()
            _value(records, plain)
            yield Avro(schema, content[start : records.tell()])
        if records.tell() != len(content):
            raise ValueError(f"a block holds more than the {count} records that it counts")


def encode(schema: str, records: Iterable[Any], compression: str | None) -> bytes:
    file = io.BytesIO()
    marker = hashlib.sha256(schema.encode()).digest()[:16]  # not a random one, so that a repeat gives the same bytes
    fastavro.writer(file, json.loads(schema), records, _CODECS.get(compression) or str(compression), sync_marker=marker)
    return file.getvalue()


class _Header:
    """A buffered file sets aside all the memory that is asked of it, however few bytes it has."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_BLOCK_BYTES:
            raise ValueError(f"its header gives a length of {size:,} bytes")
        return self._file.read(size)


def _blocks(file: BinaryIO, codec: str) -> Iterator[tuple[int, bytes]]:
    marker = _exactly(file, _SYNC_BYTES)
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        count, size = _value(file, "long"), _value(file, "long")
        packed = _exactly(file, _within_limit(size))
        if _exactly(file, _SYNC_BYTES) != marker:
            raise ValueError("a block does not end with the file's marker")
        content = _unpacked(packed, codec)
        if not 0 <= count <= max(len(content), _MOST_EMPTY_RECORDS):
            raise ValueError(f"a block of {len(content)} bytes counts {count} records")
        yield count, content


def _unpacked(packed: bytes, codec: str) -> bytes:
    if codec == "null":
        return packed
    if codec == "lz4":
        _within_limit(int.from_bytes(packed[:4], "little"))
        return bytes(cramjam.lz4.decompress_block(packed))
    if codec == "snappy":
        _within_limit(cramjam.snappy.decompress_raw_len(packed[:-4]))
        content = bytes(cramjam.snappy.decompress_raw(packed[:-4]))
        if zlib.crc32(content) != int.from_bytes(packed[-4:]):
            raise ValueError("a block does not match its checksum")
        return content
    whole = io.BytesIO()
    while packed:
        stream = _STREAMS[codec]()
        whole.write(stream.decompress(packed, MAX_BLOCK_BYTES + 1 - whole.tell()))
        _within_limit(whole.tell())
        if not stream.eof:
            raise EOFError(f"a block ends within its {codec} stream")
        # Python's writers leave a piece of zlib's checksum after a deflate stream.
        packed = b"" if codec == "deflate" else stream.unused_data
    return whole.getvalue()


def _within_limit(size: int) -> int:
    if size > MAX_BLOCK_BYTES:
        raise PermanentError(f"a block unpacks to over {MAX_BLOCK_BYTES // MIB} MiB, the limit for one block")
    return size


def _exactly(file: BinaryIO, size: int) -> bytes:
    if len(content := file.read(max(size, 0))) != size:
        raise EOFError(f"expected {size} more bytes")
    return content


def _value(file: BinaryIO, schema: Any) -> Any:
    return fastavro.schemaless_reader(file, schema, None)


def _without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != "logicalType"}
