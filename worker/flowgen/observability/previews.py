"""An event as the live view and `flowgen tap` show it: the start of each part, with secrets hidden."""

from typing import Any

import pydantic_core

from flowgen.errors import describe
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Batch, Bytes, Payload, Text
from flowgen.observability.masking import Mask

MAX_SHOWN_BYTES = 16 * 1024
MAX_META_BYTES = 8 * 1024
_BYTES_OF_A_LARGE_META_VALUE = 1024
_LONGEST_NAME = 500
_MOST_ROWS = 20


def preview(event: Event, mask: Mask) -> dict[str, Any]:
    """It blocks, so call it on a thread. What it returns shares no memory with a large event."""
    fields: dict[str, Any] = {"meta": {}, "data": None}
    for read in (_meta_of, _data_of):
        try:
            fields |= read(event, mask)
        except Exception as error:  # it may be the very reason that the event failed
            fields["unreadable"] = mask.error(describe(error))
    return {
        "subject": mask.text(event.subject, _LONGEST_NAME),
        "id": event.id and mask.text(event.id, _LONGEST_NAME),
        "timestamp": event.timestamp,
        "task_id": event.task_id,
        "task_type": event.task_type,
        "error": mask.error(event.error),
        "format": event.payload.format,
        **fields,
    }


def _meta_of(event: Event, mask: Mask) -> dict[str, Any]:
    if len(text := json_codec.dumps(event.meta)) <= MAX_META_BYTES:
        return {"meta": mask.value(json_codec.loads(text))}
    meta: dict[str, Any] = {}
    room = MAX_META_BYTES
    for key, value in event.meta.items():
        start, _ = _fit(json_codec.dumps(value), _BYTES_OF_A_LARGE_META_VALUE, mask, key)
        entry = mask.value({key[:_LONGEST_NAME]: start})
        if (room := room - len(json_codec.dumps(entry))) < 0:
            break
        meta |= entry
    return {"meta": meta, "meta_truncated": True}


def _data_of(event: Event, mask: Mask) -> dict[str, Any]:
    start = _start_of(event.payload)
    data, is_cut = _fit(start.json(), MAX_SHOWN_BYTES, mask)
    return {"data": data} | ({"truncated": True} if is_cut or start is not event.payload else {})


def _start_of(payload: Payload) -> Payload:
    if isinstance(payload, Arrow) and payload.batch.num_rows > _MOST_ROWS:
        return Arrow(payload.batch[:_MOST_ROWS])
    if isinstance(payload, Batch) and (payload.is_typed or payload.is_slow_to_read()):
        parts = [Arrow(part.batch[:1]) if isinstance(part, Arrow) else part for part in payload.parts[:_MOST_ROWS]]
        return Batch(parts, payload.facts)
    if isinstance(payload, Text) and len(payload.content) > 2 * MAX_SHOWN_BYTES:
        return Text(payload.content[: 2 * MAX_SHOWN_BYTES].decode(errors="ignore").encode())
    if isinstance(payload, Bytes) and not isinstance(payload, Text) and len(payload.content) > MAX_SHOWN_BYTES:
        return Bytes(payload.content[: MAX_SHOWN_BYTES // 2])
    return payload


def _fit(text: bytes, limit: int, mask: Mask, name: str = "") -> tuple[Any, bool]:
    """The value of JSON text or, if it is too long, the start of the text. And whether it was."""
    if len(text) <= limit:
        return mask.value(json_codec.loads(text), name), False
    start = pydantic_core.from_json(text[: 2 * limit].decode(errors="ignore"), allow_partial="trailing-strings")
    if (masked := mask.value(start, name)) != start:  # else the text is better, since that parser rounds long numbers
        text = pydantic_core.to_json(masked)
    return text[:limit].decode(errors="ignore"), True
