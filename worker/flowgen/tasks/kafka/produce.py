"""The `kafka_produce` task."""

import re
from itertools import repeat
from typing import TYPE_CHECKING

from flowgen.api import Deferred, Processor, Run, RunWrite, TaskContext
from flowgen.errors import FlowgenError, PermanentError
from flowgen.events.event import Event
from flowgen.events.ids import uuid7
from flowgen.events.payloads import Json, Payload
from flowgen.events.templates import Template
from flowgen.tasks.kafka import binary, records
from flowgen.tasks.kafka.cluster import Cluster
from flowgen.tasks.kafka.config import OWN_HEADERS, KafkaProduceConfig, topic_name
from flowgen.tasks.kafka.login import Login
from flowgen.tasks.kafka.writer import Record, Writer

if TYPE_CHECKING:
    from flowgen.tasks.kafka.registry.framing import Framing

# A broker answers a request beyond 100 MiB by closing the connection, which would look like an outage.
MAX_RECORD_BYTES = 64 * 2**20


class KafkaProduce(Processor[KafkaProduceConfig]):
    def __init__(self, config: KafkaProduceConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._topic = Template(config.topic, "topic")
        self._fixed_topic = None if self._topic.constant is None else _checked(self._topic.constant)
        self._key = None if config.message_key is None else Template(config.message_key, "message_key")
        self._key_needs_id = bool(re.search(r"\bevent\.id\b", config.message_key or ""))
        self._headers = [(name, Template(value, f"headers.{name}")) for name, value in config.headers.items()]
        self._traces = context.flow.tracer is not None
        self._has_headers = bool(self._headers or self._traces or config.copy_headers)
        self._writer: Writer | None = None
        self._framing: Framing | None = None

    async def start(self) -> None:
        await self.close()
        login = Login(self.context.flow.credentials, self.config.credentials_path)
        self._cluster = Cluster(self.config.brokers, login)
        await self._new_writer().prepare(self._fixed_topic)
        if self.config.schema_registry is not None:
            from flowgen.tasks.kafka.registry.framing import Framing  # loads pyarrow

            self._framing = Framing(self.config.schema_registry, self.context, self._write)
            await self._framing.start(self._fixed_topic)

    async def close(self) -> None:
        if self._framing is not None:
            await self._framing.close()
        if self._writer is not None:
            await self._writer.close()

    def preload(self, payload: Payload) -> None:
        if isinstance(payload, Json):  # the other formats are sent as they are
            payload.json()

    def process(self, event: Event) -> Deferred:
        deferred = Deferred()
        if self._framing is None:
            self._write(event, deferred)
        else:
            self._framing.line.add(event, deferred)
        return deferred

    def write_run(self, run: Run, write: RunWrite) -> int:
        if self._framing is not None or not (values := run.texts()):
            return 0
        try:
            writer = self._working_writer()
        except FlowgenError:  # here and below, `process` meets that error again, and fails the event with it
            return 0
        reads_events = self._key is not None or self._has_headers or b"null" in values
        if self._fixed_topic and not reads_events and max(map(len, values)) <= MAX_RECORD_BYTES:
            keyless: list[Record] = list(zip(repeat(write), range(len(values)), repeat(None), values, repeat([])))
            writer.write_keyless(self._fixed_topic, keyless)
            return len(values)
        for index in range(len(values)):
            try:
                topic, key, value, headers = self._render(run.preview(index))
            except Exception:
                return index
            writer.write(topic, (write, index, key, value, headers))
        return len(values)

    def _write(self, event: Event, deferred: Deferred) -> None:
        topic, key, value, headers = self._render(event)
        self._working_writer().write(topic, (deferred, event, key, value, headers))

    def _render(self, event: Event) -> tuple[str, bytes | None, bytes | None, records.Headers]:
        """The topic, key, value and headers of its record."""
        topic = self._fixed_topic or self._topic_for(event)
        key = None if self._key is None else self._key_for(event, self._key, topic)
        value: bytes | None
        headers: records.Headers
        if self._framing is None or self._framing.value is None or records.is_tombstone(event):
            value, headers = records.encode(event)
        else:
            value, headers = self._framing.value.encode(topic, event.payload), []
        size = len(value or b"") + len(key or b"")
        if self._has_headers:
            self._add_headers(event, headers)
            size += sum(len(content or b"") for _, content in headers)
        if size > MAX_RECORD_BYTES:
            raise PermanentError(f"the record has {size:,} bytes, and the limit is {MAX_RECORD_BYTES // 2**20} MiB")
        return topic, key, value, headers

    def _working_writer(self) -> Writer:
        if self.config.credentials_path is not None:
            self._cluster.login.options()  # raises once the credentials are withdrawn
        writer = self._writer
        return self._new_writer() if writer is None or writer.broken else writer

    def _add_headers(self, event: Event, headers: records.Headers) -> None:
        for name, template in self._headers:
            if (content := binary.rendered(template, event)) is not None:
                headers.append((name, content))
        if self._traces:
            given = dict(headers)
            headers += [
                (name, text.encode()) for name, text in self.context.trace_of(event.meta).items() if name not in given
            ]
        if self.config.copy_headers and isinstance(copied := event.meta.get("headers"), dict):
            taken = {*dict(headers), *self.config.headers}
            if self._framing is not None:  # readers would believe these over the new framing
                taken.update(name for part, name in records.SCHEMA_ID_HEADERS.items() if getattr(self._framing, part))
            headers += [
                (name, binary.from_meta(value, f"meta.headers.{name}"))
                for name, value in copied.items()
                if name not in taken and not name.startswith(OWN_HEADERS)
            ]

    def _new_writer(self) -> Writer:
        self._writer = Writer(self._cluster, self.config, self.context, self.output)
        return self._writer

    def _topic_for(self, event: Event) -> str:
        topic = _checked(self._topic.text(event))
        if topic.startswith("__") and not self.config.topic.startswith("__"):
            raise PermanentError(f"topic: an event cannot choose '{topic}', since '__' marks Kafka's own topics")
        return topic

    def _key_for(self, event: Event, template: Template, topic: str) -> bytes | None:
        if self._key_needs_id and event.id is None:
            event = event.copy()
            event.id = uuid7()
        if self._framing is not None and self._framing.key is not None:
            return self._framing.framed_key(topic, template, event)
        return binary.rendered(template, event)


def _checked(topic: str) -> str:
    try:
        return topic_name(topic)
    except ValueError as error:
        raise PermanentError(f"topic: {error}") from None
