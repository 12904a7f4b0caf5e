"""What the worker and a child process send each other: pickles, each behind its length. Both ends are trusted."""

import pickle
import struct
from typing import Any

from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Avro, Batch, Bytes, Json, Payload

HEADER = struct.Struct("!Q")


def pack(*message: Any) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body


def unpack(body: bytes) -> tuple[Any, ...]:
    message: tuple[Any, ...] = pickle.loads(body)
    return message


class _Made:
    """Is unpickled as the result of a call."""

    def __init__(self, make: Any, *arguments: Any) -> None:
        self._recipe = (make, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def portable_event(event: Event) -> Any:
    """Without its ack, which stays with the engine."""
    envelope = (event.subject, event.id, event.meta, event.timestamp, event.origin)
    return _Made(Event, portable(event.payload), *envelope, None, (), event.failure)


def portable(payload: Payload | None) -> Any:
    """In one form only, whatever others it has been converted to."""
    match payload:
        case None:
            return None
        case Arrow():
            return _Made(_arrow, payload.ipc_stream())  # the pickle of a slice would hold its whole table
        case Avro():
            return _Made(Avro, payload.schema, payload.datum)
        case Bytes():
            return _Made(type(payload), payload.content)
        case Batch(is_typed=True):
            return _Made(Batch, [portable(part) for part in payload.parts], payload.facts)
    return _Made(_json, payload.json())


def _json(text: bytes) -> Json:
    return Json(text=text)


def _arrow(stream: bytes) -> Arrow:
    import pyarrow

    return Arrow(pyarrow.ipc.open_stream(stream).read_next_batch())
