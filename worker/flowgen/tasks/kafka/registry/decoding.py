"""Reads keys and values that name their schema: in a zero byte and four more, or in a header."""

import uuid
from typing import Any

from flowgen.api import TaskContext
from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes, Payload
from flowgen.tasks.kafka import binary, records
from flowgen.tasks.kafka.registry.cache import Registry
from flowgen.tasks.kafka.registry.config import ReadingRegistry

_PREFIX_BYTES = 5


class Decoder:
    def __init__(self, settings: ReadingRegistry, context: TaskContext) -> None:
        self.registry = Registry(settings, context)
        self._settings = settings

    def decode(self, value: bytes | None, meta: dict[str, Any]) -> tuple[Payload, dict[str, Any]]:
        """Takes the record's plain meta, and leaves it unchanged. Raises `Pending` or `PermanentError`."""
        meta = {**meta, "headers": dict(meta["headers"])}
        if self._settings.key and (key := binary.from_meta(meta["key"], "key")) is not None:
            decoded = self._read("key", key, meta)
            if decoded is not None:
                meta["key"] = binary.to_meta(decoded.content) if isinstance(decoded, Bytes) else decoded.view()
        payload = self._read("value", value, meta) if self._settings.value and value is not None else None
        payload = payload or records.decode(value, meta["headers"])
        if value is None or (payload.size() < records.LONGEST_NULL and payload.view() is None):
            meta["tombstone"] = value is None
        return payload, meta

    def _read(self, part: str, content: bytes, meta: dict[str, Any]) -> Payload | None:
        header = binary.from_meta(meta["headers"].pop(records.SCHEMA_ID_HEADERS[part], None), "headers")
        id = _number_in(content) if header is None else _guid_in(header) or _number_in(header)
        if id is None:
            if self._settings.allow_unframed:
                return None
            raise PermanentError(
                f"the {part} does not begin with a schema id; schema_registry.allow_unframed: true reads it as it is"
            )
        codec = self.registry.by_id(id).codec
        meta["schema_id" if part == "value" else "key_schema_id"] = id
        try:
            return codec.read(content[_PREFIX_BYTES:] if header is None else content, self._settings.validate_json)
        except PermanentError as error:
            raise PermanentError(f"the {part} does not fit schema id {id}: {error}") from None


def _number_in(content: bytes) -> int | None:
    """Ids are Java ints. A registry has no route for a larger one, which would look like an outage."""
    if len(content) < _PREFIX_BYTES or content[0] != 0:
        return None
    id = int.from_bytes(content[1:_PREFIX_BYTES], signed=True)
    return id if id >= 0 else None


def _guid_in(header: bytes) -> str | None:
    return str(uuid.UUID(bytes=header[1:17])) if len(header) >= 17 and header[0] == 1 else None
