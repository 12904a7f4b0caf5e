"""Payloads as record values, and back. Headers say that a value is Avro or Arrow, so its bytes stay plain."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from flowgen._rhai import count_json
from flowgen.events.event import Event
from flowgen.events.json_codec import InvalidJson
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload
from flowgen.tasks.kafka.clients import FetchedRecord
from flowgen.tasks.kafka.config import OWN_HEADERS

Headers = list[tuple[str, bytes | None]]

SCHEMA_ID_HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}
LONGEST_NULL = 64  # with room for spaces around it

_FORMAT = f"{OWN_HEADERS}format"
_SCHEMA = f"{OWN_HEADERS}schema"
_AVRO = "avro/1"
_ARROW = "arrow/1"
_TOMBSTONE = Json(None, b"null")
_headers_of = attrgetter("headers")


def is_tombstone(event: Event) -> bool:
    """Null data is, unless the event is still the record that was read with a null in its value."""
    if not isinstance(event.payload, Json) or event.payload.json() != b"null":
        return False
    meta = event.meta
    # Meta alone would not do: a batch has that of its first event, and a task's result that of its input.
    is_the_record = (event.id or "").endswith(f"-{meta.get('partition')}-{meta.get('offset')}")
    return not (is_the_record and meta.get("tombstone") is False)


def encode(event: Event) -> tuple[bytes | None, Headers]:
    payload = event.payload
    if isinstance(payload, Json):
        text = payload.json()
        return None if text == b"null" and is_tombstone(event) else text, []
    if isinstance(payload, Bytes):
        return payload.content, []
    if isinstance(payload, Avro):
        return payload.datum, [(_FORMAT, _AVRO.encode()), (_SCHEMA, payload.schema.encode())]
    assert isinstance(payload, Arrow)
    return payload.ipc_stream(), [(_FORMAT, _ARROW.encode())]


def decode(value: bytes | None, headers: dict[str, Any]) -> Payload:
    """Never fails: what cannot be read arrives as bytes. Takes the headers that it understood out of `headers`."""
    if value is None:
        return _TOMBSTONE
    if headers and (described := _as_described(value, headers)) is not None:
        del headers[_FORMAT]
        return described
    try:
        return Json.parse(value)
    except InvalidJson:
        return Bytes(value)


def count_plain(records: Sequence[FetchedRecord], values: list[bytes], shortest: int) -> int:
    """How many leading records are JSON other than `null`, with no header that describes their format."""
    count = count_json(values)
    if shortest < LONGEST_NULL:
        count = next((at for at in range(count) if values[at].strip() == b"null"), count)
    if any(map(_headers_of, records)):
        count = next((at for at in range(count) if _FORMAT in dict(records[at].headers)), count)
    return count


def _as_described(value: bytes, headers: dict[str, Any]) -> Payload | None:
    form = headers.get(_FORMAT)
    if form == _AVRO and headers.get(_SCHEMA):
        return Avro(headers.pop(_SCHEMA), value)
    return _read_arrow(value) if form == _ARROW else None


def _read_arrow(value: bytes) -> Arrow | None:
    import pyarrow

    try:
        (batch,) = pyarrow.ipc.open_stream(value)
        batch.validate(full=True)
    except (pyarrow.ArrowException, OSError, ValueError):
        return None
    return Arrow(batch)
