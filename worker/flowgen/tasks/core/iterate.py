"""Emits each element of an array."""

from collections.abc import Iterator

from flowgen.api import Processor
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.ids import uuid7
from flowgen.events.json_codec import type_name, under_key
from flowgen.events.payloads import Batch, Json, Payload
from flowgen.tasks.core.config import IterateConfig


class Iterate(Processor[IterateConfig]):
    def preload(self, payload: Payload) -> None:
        if isinstance(payload, Batch) and self.config.iterate_key == "batch":
            for part in payload.parts:
                part.json()
        else:
            payload.view()

    def process(self, event: Event) -> Iterator[Event]:
        key, payload = self.config.iterate_key, event.payload
        # A buffer's events are still apart, and parsing them all at once would take many times their size.
        if isinstance(payload, Batch) and key == "batch":
            return self._each(event, len(payload.parts), (Json(text=part.json()) for part in payload.parts))
        array = under_key(event.data, key, "iterate_key")
        if not isinstance(array, list):
            hint = "; set iterate_key to the key that holds one" if key is None and isinstance(array, dict) else ""
            raise PermanentError(
                f"{'the data' if key is None else repr(key)} is {type_name(array)}, not an array{hint}"
            )
        return self._each(event, len(array), map(Json, array))

    def _each(self, event: Event, count: int, elements: Iterator[Payload]) -> Iterator[Event]:
        meta = {**event.meta, "iterate_count": count, "iterate_id": uuid7()}
        return (self.output(event, element, meta=meta) for element in elements)
