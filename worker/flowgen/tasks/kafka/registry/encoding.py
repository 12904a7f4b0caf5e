"""Writes a key or a value as a zero byte, its schema's id in four more, and the data."""

import functools

from flowgen.errors import PermanentError
from flowgen.events.payloads import Avro, Payload
from flowgen.tasks.kafka.registry.api import Stored
from flowgen.tasks.kafka.registry.cache import Registry, Schema
from flowgen.tasks.kafka.registry.config import Encoding


class Encoder:
    """`part` is `key` or `value`, and `text` that of the settings' schema."""

    def __init__(self, part: str, settings: Encoding, text: str | None, registry: Registry) -> None:
        self.has_fixed_schema = text is not None or settings.version is not None
        self._part = part
        self._settings = settings
        self._text = text
        self._registry = registry
        self._stored = functools.lru_cache(maxsize=64)(self._as_stored)

    def schema_for(self, topic: str, payload: Payload | None = None) -> Schema:
        """Raises `Pending` or `PermanentError`."""
        settings, text = self._settings, self._text
        if not self.has_fixed_schema and isinstance(payload, Avro) and settings.format == "avro":
            text = payload.schema
        if text is None:
            return self._registry.version(self._subject(topic, None), settings.version or "latest")
        subject_for = functools.partial(self._subject, topic)
        return self._registry.own(subject_for, self._stored(text), settings.auto_register, (self._part, topic, text))

    def encode(self, topic: str, payload: Payload) -> bytes:
        id, codec = self.schema_for(topic, payload)
        assert isinstance(id, int)
        try:
            return b"\0" + id.to_bytes(4) + codec.write(payload)
        except PermanentError as error:
            raise PermanentError(f"the {self._part} does not fit schema id {id}: {error}") from None

    def _as_stored(self, text: str) -> Stored:
        return Stored.model_validate(
            {
                "schema": text.removeprefix("\ufeff"),
                "schemaType": self._settings.format.upper(),
                "references": [each.model_dump() for each in self._settings.references] or None,
            }
        )

    def _subject(self, topic: str, record: str | None) -> str:
        naming = self._settings.subject_naming
        if naming == "topic":
            return self._settings.subject or f"{topic}-{self._part}"
        if record is None:
            raise PermanentError(
                f"subject_naming: {naming} needs a schema that is an Avro record or has a title; set subject instead"
            )
        return record if naming == "record" else f"{topic}-{record}"
