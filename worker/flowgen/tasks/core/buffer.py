"""Gathers events into batches."""

from collections.abc import Sequence

from flowgen.api import Batcher, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Batch, Payload
from flowgen.events.templates import Template
from flowgen.tasks.core.config import BufferConfig


class Buffer(Batcher[BufferConfig]):
    def __init__(self, config: BufferConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._key = Template(config.partition_key, "partition_key") if config.partition_key else None
        self.size = config.size
        self.timeout = config.timeout
        self.max_bytes = config.max_bytes
        self.partitioned = self._key is not None
        self.per_message = config.flush_on_completion

    def preload(self, payload: Payload) -> None:
        if _may_have_no_json(payload):
            payload.json()

    def admit(self, event: Event) -> str | None:
        # Data that has no JSON form must fail here, alone, and not later with its whole batch.
        if _may_have_no_json(event.payload):
            event.payload.json()
        partition = self._key.optional_text(event) if self._key else None
        if partition == "":
            raise PermanentError("partition_key is empty")
        return partition

    def combine(self, events: Sequence[Event], partition: str | None, reason: str) -> Batch:
        return self.combine_data([event.payload for event in events], reason, partition)

    def combine_data(self, payloads: list[Payload], reason: str, partition: str | None = None) -> Batch:
        facts: dict[str, object] = {"batch_size": len(payloads), "flush_reason": reason}
        if self.partitioned:
            facts["partition_key"] = partition
        return Batch(payloads, facts)


def _may_have_no_json(payload: Payload) -> bool:
    return type(payload) is not Arrow and type(payload) is not Batch
