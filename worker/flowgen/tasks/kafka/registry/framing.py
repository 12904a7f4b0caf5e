"""All that `kafka_produce` needs of a registry."""

import asyncio
from collections.abc import Callable

from flowgen.api import Bytes, Deferred, Event, Json, TaskContext, Template
from flowgen.tasks.kafka import binary
from flowgen.tasks.kafka.registry.cache import Registry
from flowgen.tasks.kafka.registry.config import Encoding, WritingRegistry
from flowgen.tasks.kafka.registry.encoding import Encoder
from flowgen.tasks.kafka.registry.line import Line
from flowgen.tasks.kafka.registry.pending import Pending


class Framing:
    key: Encoder | None = None
    value: Encoder | None = None

    def __init__(self, settings: WritingRegistry, context: TaskContext, write: Callable[[Event, Deferred], None]):
        self.line = Line(write, context)
        self._settings = settings
        self._context = context
        self._registry = Registry(settings, context)

    async def start(self, topic: str | None) -> None:
        """A schema that the registry refuses stops the start. One that it is slow to give does not."""
        self.key = await self._encoder("key", self._settings.key)
        self.value = await self._encoder("value", self._settings.value)
        for encoder in (self.key, self.value):
            if topic is not None and encoder is not None and encoder.has_fixed_schema:
                try:
                    encoder.schema_for(topic)
                except Pending as pending:
                    await asyncio.wait([pending.lookup], timeout=self._settings.timeout)
                    if pending.lookup.done():
                        encoder.schema_for(topic)

    async def close(self) -> None:
        await self.line.close()
        await self._registry.close()

    def framed_key(self, topic: str, template: Template, event: Event) -> bytes | None:
        assert self.key is not None
        if template.optional_text(event) is None:
            return None
        key = template.value(event)
        if isinstance(key, str) and self.key.schema_for(topic).codec.is_bytes:
            return self.key.encode(topic, Bytes(key.encode()))  # as JSON, the text would be taken for base64
        content = binary.from_meta(key, template.field) if binary.is_tagged(key) else None
        return self.key.encode(topic, Json(key) if content is None else Bytes(content))

    async def _encoder(self, part: str, settings: Encoding | None) -> Encoder | None:
        if settings is None or settings.format == "plain":
            return None
        text = None if settings.own_schema is None else await self._context.text_of(settings.own_schema)
        return Encoder(part, settings, text, self._registry)
