"""A dead letter: a source message as it first came, and why it failed. Users store these, so they have a version."""

import base64
import datetime
from typing import Any, Literal, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from flowgen.errors import PermanentError, describe
from flowgen.events import json_codec
from flowgen.events.event import Failure
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload, Text

FORMAT_VERSION = 1
# The letter, and a batch of letters, add levels that a payload must leave room for.
_ROOM = b"[" * 8, b"]" * 8


class Message(NamedTuple):
    payload: Payload
    subject: str | None
    id: str | None
    meta: dict[str, Any] | None
    timestamp: int | None


class Verdict(NamedTuple):
    failure: Failure
    deliveries: int


def write(flow: str, source: str, message: Message, verdict: Verdict) -> Json:
    letter = {
        "version": FORMAT_VERSION,
        "flow": flow,
        "source": source,
        "failed_task": verdict.failure.task,
        "error": verdict.failure.message.encode(errors="replace").decode(),
        "deliveries": verdict.deliveries,
        "failed_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "subject": message.subject or source,
        "id": message.id,
        "timestamp": message.timestamp,
        "meta": message.meta or {},
        **_content(message.payload),
    }
    return Json(text=json_codec.dumps(letter))


def _content(payload: Payload) -> dict[str, Any]:
    if isinstance(payload, Avro):
        return {"format": "avro", "schema": payload.schema, "base64": _text(payload.datum)}
    if isinstance(payload, Bytes):
        return {"format": "text" if isinstance(payload, Text) else "bytes", "base64": _text(payload.content)}
    if isinstance(payload, Arrow):
        return {"format": "arrow", "base64": _text(payload.ipc_stream())}
    try:
        json_codec.check(payload.json().join(_ROOM))
        return {"format": "json", "data": orjson.Fragment(json_codec.dumps(payload.view()))}
    except json_codec.InvalidJson:  # too deep, or with a number that no reader of the letter could hold
        return {"format": "json", "base64": _text(payload.json())}


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()


class Letter(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)

    version: Literal[1]
    flow: str
    source: str
    subject: str | None = None
    id: str | None = None
    timestamp: int | None = None
    meta: dict[str, Any] = {}
    format: Literal["json", "text", "bytes", "avro", "arrow"]
    data: Any = None


def read(value: Any) -> tuple[Letter, Message]:
    try:
        letter = Letter.model_validate(value)
        return letter, Message(_payload(letter, value), letter.subject, letter.id, letter.meta, letter.timestamp)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    except (KeyError, ValueError, TypeError, OSError) as error:
        cause = f"its payload is missing or damaged ({describe(error)})"
    raise PermanentError(f"not a dead letter: {cause}")


def _payload(letter: Letter, value: dict[str, Any]) -> Payload:
    if letter.format == "json" and "data" in value:
        return Json(letter.data)
    content = base64.b64decode(value["base64"], validate=True)
    if letter.format == "arrow":
        import pyarrow

        (batch,) = pyarrow.ipc.open_stream(content)
        batch.validate(full=True)
        return Arrow(batch)
    if letter.format == "avro":
        return Avro(value["schema"], content)
    return Json.parse(content) if letter.format == "json" else (Text if letter.format == "text" else Bytes)(content)
