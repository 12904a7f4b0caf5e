"""Message bodies and headers. No header names the format, so a body is recognised by its shape.

Avro is a length, the schema, a length and the datum. Arrow is a length and an IPC stream. Each length is a
little-endian u64.
"""

import base64
import codecs
import functools
from typing import Any

from flowgen.events import json_codec
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload, Text

BASE64 = "$base64"
_ARROW_MARK = b"\xff\xff\xff\xff"


class Place(tuple[bytes, bytes]):
    """A message's sequence in its stream and the time it was stored, which are the same in every delivery."""

    __slots__ = ()


def decode(body: bytes) -> Payload:
    """Never raises: what is nothing else is bytes."""
    # The last byte of a length is zero, which JSON never holds.
    if body[7:8] == b"\0":
        return _framed(body) or Bytes(body)
    try:
        return Json.parse(body.removeprefix(codecs.BOM_UTF8))
    except json_codec.InvalidJson:
        pass
    try:
        body.decode()
    except UnicodeDecodeError:
        return Bytes(body)
    return Text(body)


def encode(payload: Payload) -> bytes:
    if isinstance(payload, Bytes):
        return payload.content
    if isinstance(payload, Avro):
        return _with_length(payload.schema.encode()) + _with_length(payload.datum)
    if isinstance(payload, Arrow):
        return _with_length(payload.ipc_stream())
    return payload.json()


def read_headers(block: bytes) -> dict[str, Any]:
    """The first value of each name: text, or {"$base64": ...} if it is not UTF-8."""
    try:
        lines = block.decode().split("\r\n")
    except UnicodeDecodeError:
        return _read_binary_headers(block)
    headers: dict[str, str] = {}
    for line in lines[1:-2]:
        name, colon, value = line.partition(":")
        if colon and name not in headers:
            headers[name] = value.strip(" \t")
    return headers


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _read_binary_headers(block: bytes) -> dict[str, Any]:
    headers: dict[str, Any] = {}
    for line in block.split(b"\r\n")[1:-2]:
        raw_name, colon, value = line.partition(b":")
        name, value = raw_name.decode(errors="backslashreplace"), value.strip(b" \t")
        if colon and name not in headers:
            try:
                headers[name] = value.decode()
            except UnicodeDecodeError:
                headers[name] = {BASE64: as_base64(value)}
    return headers


def _with_length(part: bytes) -> bytes:
    return len(part).to_bytes(8, "little") + part


def _framed(body: bytes) -> Payload | None:
    end = 8 + int.from_bytes(body[:8], "little")
    if end == len(body):
        return _arrow(body) if body[8:12] == _ARROW_MARK else None
    if end + 8 + int.from_bytes(body[end : end + 8], "little") == len(body) and (schema := _schema(body[8:end])):
        return Avro(schema, body[end + 8 :])
    return None


@functools.lru_cache(maxsize=64)
def _schema(text: bytes) -> str | None:
    try:
        return text.decode() if isinstance(json_codec.loads(text), dict | list | str) else None
    except json_codec.InvalidJson:
        return None


def _arrow(body: bytes) -> Arrow | None:
    import pyarrow

    try:
        reader = pyarrow.ipc.open_stream(pyarrow.py_buffer(body).slice(8))
        batches = list(reader) or [pyarrow.RecordBatch.from_pylist([], reader.schema)]
        for batch in batches:
            batch.validate(full=True)  # a wrong offset would crash the process when it is read
        return Arrow(batches[0] if len(batches) == 1 else pyarrow.concat_batches(batches))
    except (pyarrow.ArrowException, OSError, ValueError):
        return None
