"""The `kafka_subscribe` task."""

import asyncio
from typing import TYPE_CHECKING, Any

from flowgen.api import Bytes, Inlet, Payload, Source, TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.kafka import records
from flowgen.tasks.kafka.clients import NO_GENERATION, Consumer
from flowgen.tasks.kafka.cluster import Cluster
from flowgen.tasks.kafka.config import KafkaSubscribeConfig
from flowgen.tasks.kafka.login import Login
from flowgen.tasks.kafka.member import Member
from flowgen.tasks.kafka.offsets import Starts
from flowgen.tasks.kafka.registry.pending import Pending

if TYPE_CHECKING:
    from flowgen.tasks.kafka.registry.decoding import Decoder

_SECONDS_TO_CONNECT = 30.0
_CONSUMER_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",  # a lost offset must not pass in silence
    "isolation_level": "read_committed",
    "max_partition_fetch_bytes": 512 * 1024,
    "fetch_max_bytes": 16 * 2**20,
    "fetch_max_wait_ms": 100,  # a busy partition waits this long for a fetch of the quiet ones
    "metadata_max_age_ms": 5000,  # how soon new partitions are noticed
}


class KafkaSubscribe(Source[KafkaSubscribeConfig]):
    tells_connection = True

    def __init__(self, config: KafkaSubscribeConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self.group = config.group_id or f"flowgen.{context.flow.identity}.{config.name}"
        self.member: Member | None = None
        self._starts = Starts(config, context, self.group)
        self._unused: Consumer | None = None
        self._decoder: Decoder | None = None

    async def start(self) -> None:
        """Fixes the start without joining: a worker whose other tasks cannot start must not take partitions."""
        await self._disconnect()
        self._decoder = self._decoder or self._new_decoder()
        login = Login(self.context.flow.credentials, self.config.credentials_path)
        self._cluster = Cluster(self.config.brokers, login)
        with self._cluster.errors_as_transient():
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                consumer = await self._connect()
                if not await consumer.group_offsets(self.config.topic):
                    await self._starts.commit_first(consumer, NO_GENERATION)

    async def run(self, inlet: Inlet) -> None:
        await self.finish()
        with self._cluster.errors_as_transient():
            try:
                async with asyncio.timeout(_SECONDS_TO_CONNECT):
                    consumer = self._unused or await self._connect()
                self._unused = None
                self.member = Member(consumer, self._cluster, self._starts, inlet, self, self._decoder)
                await self.member.run()
            except Exception:
                await self._disconnect()
                raise

    async def finish(self) -> None:
        if self.member is not None:
            await self.member.leave()

    async def close(self) -> None:
        await self._disconnect()
        if self._decoder is not None:
            await self._decoder.registry.close()

    async def decode_again(self, payload: Payload, meta: dict[str, Any]) -> tuple[Payload, dict[str, Any]]:
        self._decoder = self._decoder or self._new_decoder()
        value = payload.content if isinstance(payload, Bytes) else None
        if self._decoder is None or self.config.schema_registry is None:
            return records.decode(value, meta["headers"]), meta
        while True:
            try:
                return self._decoder.decode(value, meta)
            except Pending as pending:
                await asyncio.wait([pending.lookup], timeout=self.config.schema_registry.timeout)
                if not pending.lookup.done():
                    raise PermanentError("the schema registry does not answer") from None

    def backlog(self) -> int | None:
        """The lag of the whole group, so every replica reports the same."""
        return None if self.member is None else self.member.lag

    @property
    def partition_count(self) -> int:
        return len(self.member.consumer.partitions_of(self.config.topic)) if self.member else 0

    def _new_decoder(self) -> "Decoder | None":
        if self.config.schema_registry is None:
            return None
        from flowgen.tasks.kafka.registry.decoding import Decoder  # loads pyarrow

        return Decoder(self.config.schema_registry, self.context)

    async def _disconnect(self) -> None:
        await self.finish()
        unused, self._unused = self._unused, None
        if unused is not None:
            await unused.abandon()

    async def _connect(self) -> Consumer:
        config, cluster = self.config, self._cluster
        if not await cluster.has_topic(config.topic):
            raise TransientError(f"the topic '{config.topic}' does not exist on {cluster}")
        session_ms = round(config.session_timeout * 1000)
        poll_ms = round(config.max_poll_interval * 1000)
        consumer = self._unused = Consumer(
            cluster.login,
            **cluster.client_options,
            **_CONSUMER_OPTIONS,
            group_id=self.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 1000),  # it is also how a member learns of a rebalance
            max_poll_interval_ms=poll_ms,
            rebalance_timeout_ms=poll_ms,
            request_timeout_ms=max(session_ms + 10_000, 40_000),  # joining may wait for a dead member to expire
        )
        await consumer.start()
        await consumer.watch_topic(config.topic)
        return consumer
