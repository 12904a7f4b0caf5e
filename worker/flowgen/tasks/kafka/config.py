"""The fields of `kafka_subscribe` and `kafka_produce`."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from flowgen.api import Checking, Finding, ProcessorConfig, RedeliveringConfig
from flowgen.errors import did_you_mean
from flowgen.settings import PER_EVENT, POSITIVE, Duration, OptionalDuration, Settings, Templated, option, required
from flowgen.tasks.kafka.registry.config import ReadingRegistry, WritingRegistry

OWN_HEADERS = "flowgen."

_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_BROKER = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?")
_LONGEST_GROUP_TIMEOUT = 86_400


def topic_name(name: str) -> str:
    if not _TOPIC.fullmatch(name):
        raise ValueError(f"{name[:300]!r} cannot be a topic's name, which is 1 to 249 letters, digits, '.', '_' or '-'")
    return name


def _topic_or_template(topic: str) -> str:
    return topic if "{{" in topic else topic_name(topic)


def _brokers(text: str) -> str:
    brokers = text.replace(",", " ").split()
    matches = [_BROKER.fullmatch(broker) for broker in brokers]
    if not brokers or not all(match and 0 < int(match[1] or 9092) < 65536 for match in matches):
        raise ValueError("must be host:port, or several with commas between, and with no scheme or login")
    return ",".join(brokers)


def _start_offset(text: str) -> str:
    if text in ("earliest", "latest"):
        return text
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        meant = did_you_mean(text, ("earliest", "latest"))
        raise ValueError(f"must be earliest, latest or a time such as 2026-01-31T08:00:00Z.{meant}") from None
    if time.tzinfo is None:
        raise ValueError("the time needs a zone, as in 2026-01-31T08:00:00Z")
    return time.isoformat()


def _group_timeout(seconds: float) -> float:
    if not 1 <= seconds <= _LONGEST_GROUP_TIMEOUT:
        raise ValueError("must be between a second and a day")
    return seconds


def _booleans_as_text(entries: Any) -> Any:
    if not isinstance(entries, dict):
        return entries
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in entries.items()}


BrokerList = Annotated[str, AfterValidator(_brokers)]
GroupTimeout = Annotated[Duration, AfterValidator(_group_timeout)]
TextMap = Annotated[dict[str, str], BeforeValidator(_booleans_as_text)]

_BROKERS = "Brokers to start from, as host:port with commas between."
_CREDENTIALS = "A JSON file with `sasl` and `ssl` settings."


class KafkaSubscribeConfig(RedeliveringConfig):
    """Reads a Kafka topic in a consumer group, and commits an offset once every record before it has succeeded.

    The data is JSON if the value parses, null for a tombstone, and otherwise bytes. `meta` has `partition`, `offset`,
    `key` and `headers`.
    """

    brokers: BrokerList = option("localhost:9092", _BROKERS)
    topic: Annotated[str, AfterValidator(topic_name)] = required("The topic to read.")
    credentials_path: str | None = option(None, _CREDENTIALS, min_length=1)
    group_id: str | None = option(
        None, "The consumer group; by default flowgen.<flow identity>.<task>.", min_length=1, max_length=255
    )
    start_offset: Annotated[str, AfterValidator(_start_offset)] = option(
        "latest", "Where a group that has no offsets starts: `earliest`, `latest` or an RFC 3339 time."
    )
    session_timeout: GroupTimeout = option("10s", "A worker that is silent for this long loses its partitions.")
    max_poll_interval: GroupTimeout = option("5m", "How long the group waits for a worker to rejoin in a rebalance.")
    schema_registry: ReadingRegistry | None = option(None, "Decode Avro and JSON that carry a registry's schema id.")


class TopicOptions(Settings):
    """How a missing topic is created."""

    partitions: int = option(1, "The number of partitions.", ge=1, le=1_000_000)
    replication_factor: int | None = option(
        None, "The number of brokers that hold each partition; by default the cluster's own setting.", ge=1, le=32_767
    )
    retention: Annotated[OptionalDuration, POSITIVE] = option(None, "How long records are kept, as retention.ms.")
    config: TextMap = option({}, "Kafka's own topic settings, which win over `retention`.")


class KafkaProduceConfig(ProcessorConfig):
    """Writes each event's data as one Kafka record, and emits `{topic, partition, offset}` once all replicas have it.

    Null data is written as a tombstone, unless it was read from Kafka as a JSON `null`.
    """

    waits_on_service = True

    brokers: BrokerList = option("localhost:9092", _BROKERS)
    topic: Annotated[Templated, AfterValidator(_topic_or_template)] = required("The topic to write to.")
    credentials_path: str | None = option(None, _CREDENTIALS, min_length=1)
    message_key: Templated | None = option(None, "The record's key, which picks its partition.")
    headers: Annotated[TextMap, PER_EVENT] = option({}, "Headers to write; the values are templates.")
    copy_headers: bool = option(False, "Also write those in `meta.headers`, but for names that `headers` has.")
    schema_registry: WritingRegistry | None = option(None, "Write Avro or JSON with a registry's schema id.")
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = option("none", "How batches are compressed.")
    create_or_update: bool = option(False, "Create the topic if it is missing; an existing one is never changed.")
    topic_options: TopicOptions = option({}, "How a missing topic is created.")
    ack_timeout: Annotated[Duration, POSITIVE] = option("30s", "The longest wait for the brokers in one attempt.")

    def check(self, checking: Checking) -> Iterable[Finding]:
        for name in self.headers:
            if name.startswith(OWN_HEADERS):
                yield Finding(f"names that start with '{OWN_HEADERS}' describe the record's format", ("headers", name))
        if "topic_options" in self.model_fields_set and not self.create_or_update:
            yield Finding("has no effect without create_or_update: true", ("topic_options",), warning=True)
        if isinstance(registry := self.schema_registry, WritingRegistry):
            yield from registry.value.check(checking, ("schema_registry", "value"))
            if registry.key is not None:
                yield from registry.key.check(checking, ("schema_registry", "key"))
                if self.message_key is None:
                    yield Finding("has no effect without message_key", ("schema_registry", "key"), warning=True)
