"""Converts an event's data among JSON, Arrow and Avro."""

import asyncio
import base64
from collections.abc import Callable, Iterator

from flowgen.api import Processor, Result
from flowgen.errors import PermanentError
from flowgen.events import avro_codec, schemas
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Bytes, Json, Payload
from flowgen.events.rows import to_arrow
from flowgen.events.values import ExtraColumn
from flowgen.tasks.core.config import ConvertConfig

_MOST_WARNINGS = 100


class Convert(Processor[ConvertConfig]):
    async def start(self) -> None:
        config = self.config
        self._schema = await self.context.text_of(config.row_schema) if config.row_schema else None
        if self._schema is not None:
            schemas.check(self._schema, as_table=config.target_format != "avro")
        self._convert: Callable[[Payload, bool], list[Payload]] = getattr(self, f"_to_{config.target_format}")
        self._warned: set[str] = set()

    def process(self, event: Event) -> Result:
        payload = event.payload
        if isinstance(payload, Bytes) and self.config.target_format != "bytes":
            if "offset" in event.meta and len(payload.content) >= 5 and payload.content[0] == 0:
                raise PermanentError(
                    "the data is bytes that begin like Schema Registry framing; set schema_registry on kafka_subscribe"
                )
            raise PermanentError(
                "the data is raw bytes, which cannot be converted; have the task that reads it parse it"
            )
        if self._schema is None and payload.format == self.config.target_format:
            return self.output(event, payload, id=event.id)
        return self._on_a_thread(event)

    async def _on_a_thread(self, event: Event) -> Event | Iterator[Event]:
        payloads = await asyncio.to_thread(self._converted, event.payload)
        outputs = (self.output(event, payload, id=event.id) for payload in payloads)
        return next(outputs) if len(payloads) == 1 else outputs

    def _converted(self, payload: Payload) -> list[Payload]:
        policy = self.config.extra_columns
        try:
            return self._convert(payload, policy == "drop")
        except ExtraColumn as extra:
            if policy == "fail":
                raise
            if extra.column not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(extra.column)
                self.log.warning("Columns that the schema lacks are dropped; see extra_columns", such_as=extra.column)
        return self._convert(payload, True)

    def _to_arrow(self, payload: Payload, drop_extra: bool) -> list[Payload]:
        return [Arrow(to_arrow(payload, self._schema and schemas.columns(self._schema), drop_extra=drop_extra))]

    def _to_avro(self, payload: Payload, drop_extra: bool) -> list[Payload]:
        if self._schema is None or schemas.is_avro(self._schema):
            return list(avro_codec.to_avro(payload, self._schema, drop_extra=drop_extra))
        return list(avro_codec.to_avro(self._to_arrow(payload, drop_extra)[0], None))

    def _to_bytes(self, payload: Payload, drop_extra: bool) -> list[Payload]:
        data = payload.view()
        text = data.get("content_base64") if isinstance(data, dict) else data
        if not isinstance(text, str):
            raise PermanentError("target_format: bytes needs base64 text, or an object with that in content_base64")
        try:
            return [Bytes(base64.b64decode("".join(text.split()), validate=True))]
        except ValueError:
            raise PermanentError("the text is not base64, so it cannot be converted to bytes") from None

    def _to_json(self, payload: Payload, drop_extra: bool) -> list[Payload]:
        if self._schema is None:
            return [Json(text=payload.json())]
        rows = self._to_arrow(payload, drop_extra)[0].view()
        was_one_record = len(rows) == 1 and isinstance(data := payload.view(), dict) and "batch" not in data
        return [Json(rows[0] if was_one_record else rows)]
