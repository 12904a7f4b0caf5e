"""aiokafka's clients, with what they lack. This is the only file that touches their private parts."""

import asyncio
import contextlib
import logging
import random
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import aiokafka.conn
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.structs import OffsetAndMetadata

from flowgen.errors import PermanentError
from flowgen.tasks.kafka.hedging import first_answer
from flowgen.tasks.kafka.login import Login

NO_GENERATION = -1  # commits under it are accepted only while the group has no members

_BATCH_FORMAT = 2
_ALL_REPLICAS = -1
_SECONDS_TO_DISCONNECT = 1.0
_SECONDS_BETWEEN_TRIES = 0.1

# It logs each failed attempt, ten times a second. The tasks report the same trouble once, with its cause.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class InvalidRecordError(errors.BrokerResponseError):  # type: ignore[misc]
    errno = 87
    message = "INVALID_RECORD"
    description = "The record breaks a rule of the topic; a compacted topic, for one, needs a key."


# aiokafka takes this answer for an unknown error, after which a batch may or may not have been written.
errors.kafka_errors[InvalidRecordError.errno] = InvalidRecordError


class _OAuthAuthenticator(aiokafka.conn.OAuthAuthenticator):  # type: ignore[misc]
    """A broker refuses a token with a challenge (RFC 7628), which aiokafka takes for a welcome."""

    async def step(self, payload: bytes | None) -> Any:
        if not payload:
            return await super().step(payload)
        self._sasl_oauth_token_provider.refused()
        return b"\x01", True  # the broker answers this with its error


aiokafka.conn.OAuthAuthenticator = _OAuthAuthenticator


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    """Used for its connections, metadata and producer id. Its own sender costs several tasks and timers a request."""

    def __init__(self, login: Login, **options: Any) -> None:
        super().__init__(**login.options(), **options)
        self._connections = _Connections(self.client, login)

    async def start_from(self, broker: str) -> None:
        self.client._bootstrap_servers = broker
        await self.start()

    def new_batch(self, sequence: int, most_bytes: int) -> Any:
        """`sequence` numbers its first record. The broker stores a batch once, however often it is sent."""
        identity, codec = self._txn_manager, self._message_accumulator._compression_type
        return DefaultRecordBatchBuilder(
            _BATCH_FORMAT, codec, False, identity.producer_id, identity.producer_epoch, sequence, most_bytes
        )

    async def produce(
        self, leader: int | None, batches: Mapping[str, list[tuple[int, bytes]]]
    ) -> dict[tuple[str, int], int | errors.KafkaError]:
        """Sends once. Gives each partition's first offset, if all in-sync replicas have its batch, or its error."""
        try:
            if leader is None or leader < 0:
                raise errors.LeaderNotAvailableError()
            request = ProduceRequest(None, _ALL_REPLICAS, self._request_timeout_ms, list(batches.items()))
            answer = await self.client.send(leader, request)
        except errors.KafkaError as error:
            return {(topic, number): error for topic, rows in batches.items() for number, _ in rows}
        return {
            (topic, number): errors.for_code(code)() if code else offset
            for topic, rows in answer.topics
            for number, code, offset, *_ in rows
        }

    async def wait_to_resend(self) -> None:
        await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        await self.client.force_metadata_update()  # the leader may have changed

    async def abandon(self) -> None:
        """Unlike `stop`, returns while the brokers are down. Batches that are on their way get no answer."""
        self._closed = True
        await end_tasks([self._sender.sender_task])
        await self._connections.close()


class FetchedRecord(Protocol):
    offset: int
    timestamp: int | None  # in Unix milliseconds
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class _Fetches(OrderedDict[TopicPartition, Any]):
    """Has each fetch give its records as they are parsed. Copying one to a `ConsumerRecord` costs more than that."""

    def __setitem__(self, partition: TopicPartition, fetch: Any) -> None:
        if isinstance(fetch, FetchResult):
            fetch._partition_records._consumer_record = lambda _, record: record
        super().__setitem__(partition, fetch)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, login: Login, **options: Any) -> None:
        super().__init__(**login.options(), **options)
        self._connections = _Connections(self._client, login)

    async def start(self) -> None:
        """`getmany` will give `FetchedRecord`s."""
        await super().start()
        self._fetcher._records = _Fetches()

    @property
    def generation(self) -> int:
        return int(self._coordinator.generation)

    async def watch_topic(self, topic: str) -> None:
        await self._client._wait_on_metadata(topic)

    async def reaches_a_broker(self) -> bool:
        return bool(await self._client.force_metadata_update())

    def partitions_of(self, topic: str, with_leader: bool = False) -> list[TopicPartition]:
        cluster = self._client.cluster
        numbers = (cluster.available_partitions_for_topic if with_leader else cluster.partitions_for_topic)(topic)
        return [TopicPartition(topic, number) for number in sorted(numbers or ())]

    async def group_offsets(self, topic: str) -> dict[TopicPartition, int]:
        """What the group has committed. `committed` takes a coordinator that is still loading for "nothing"."""
        coordinator = self._coordinator
        numbers = [partition.partition for partition in self.partitions_of(topic)]
        while True:
            await coordinator.ensure_coordinator_known()
            try:
                answer = await coordinator._send_req(OffsetFetchRequest(self._group_id, [(topic, numbers)]))
                rows = [row for _, rows in answer.topics for row in rows]
                if code := getattr(answer, "error_code", 0) or next((row[-1] for row in rows if row[-1]), 0):
                    coordinator.coordinator_dead()
                    raise errors.for_code(code)()
                return {TopicPartition(topic, number): offset for number, offset, *_ in rows if offset >= 0}
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    async def commit_as(self, generation: int, offsets: Mapping[TopicPartition, int]) -> bool:
        """False if that generation is over. `commit` would try under the next, and could move an offset backwards."""
        coordinator = self._coordinator
        entries = {partition: OffsetAndMetadata(offset, "") for partition, offset in offsets.items()}
        while True:
            await coordinator.ensure_coordinator_known()
            if coordinator.generation != generation:
                return False
            try:
                await coordinator._do_commit_offsets(None, entries)
                return True
            except (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError):
                return False
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    async def abandon(self) -> None:
        """Leaves the group if it can. Unlike `stop`, returns while the brokers are down."""
        self._closed = True
        try:
            if group := self._coordinator:
                await end_tasks([group._coordination_task, self._fetcher._fetch_task])
                await end_tasks([group._heartbeat_task, group._commit_refresh_task, *self._fetcher._pending_tasks])
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_DISCONNECT):
                        await group._maybe_leave_group()
        finally:
            await self._connections.close()


class _Connections:
    """Has a client open each connection with the credentials of that moment, and none once it is closed.

    It also keeps a broker that hangs from holding up the others. aiokafka opens one connection at a time, asks one
    broker at a time for metadata, and waits out each request to a broker that the cluster has already given up on.
    """

    def __init__(self, client: Any, login: Login) -> None:
        self._client = client
        self._login = login
        self._options = login.options()
        self._closed = False
        self._opening: dict[tuple[Any, int], asyncio.Task[Any]] = {}
        self._connect, client._get_conn = client._get_conn, self._get
        client._get_conn_lock_value = contextlib.nullcontext()
        client._metadata_update = self._update_metadata

    async def _get(self, node: Any, *, group: int = ConnectionGroup.DEFAULT, **options: Any) -> Any:
        if self._closed:
            return None
        key = (node, group)
        if (connection := self._client._conns.get(key)) is not None and connection.connected():
            return connection
        opening = self._opening.get(key)
        if opening is None or opening.done():
            self._renew_login()
            opening = self._opening[key] = asyncio.create_task(self._connect(node, group=group, **options))
        await asyncio.wait([opening])
        return None if opening.cancelled() else opening.result()

    def _renew_login(self) -> None:
        with contextlib.suppress(PermanentError):  # the task meets the same error, and reports it
            if (current := self._login.options()) is not self._options:
                self._options = current
                for name, value in current.items():
                    setattr(self._client, f"_{name}", value)

    async def _update_metadata(self, cluster: Any, topics: Iterable[str] | None) -> bool:
        # A routine look-up must not bring a deleted topic back, with the broker's default settings.
        request = MetadataRequest(None if topics is None else list(topics), allow_auto_topic_creation=False)

        async def ask(node: Any) -> Any:
            with contextlib.suppress(TimeoutError, errors.KafkaError):
                if (connection := await self._get(node)) is not None:
                    answer = await connection.send(request)
                    return answer if answer.brokers else None
            return None

        nodes = [broker.nodeId for broker in self._client.cluster.brokers()] or ["bootstrap"]
        metadata = await first_answer(random.sample(nodes, len(nodes)), ask)
        if metadata is None:
            cluster.failed_update(None)
            return False
        cluster.update_metadata(metadata)
        self._hang_up_on_all_but({node for node, *_ in metadata.brokers})
        return True

    def _hang_up_on_all_but(self, members: set[int]) -> None:
        """Their requests fail at once, and so go to the brokers that have taken over."""
        for (node, _), opening in self._opening.items():
            if node not in members:
                opening.cancel()
        for (node, _), connection in list(self._client._conns.items()):
            if node not in members:
                connection.close()

    async def close(self) -> None:
        self._closed = True
        await end_tasks(self._opening.values())
        with contextlib.suppress(OSError, errors.KafkaError):
            async with asyncio.timeout(_SECONDS_TO_DISCONNECT):
                await self._client.close()
        if (update := self._client._md_update_fut) is not None and not update.done():
            update.set_result(False)


async def end_tasks(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Cancels until they have ended, since aiokafka swallows a cancellation here and there."""
    started = [task for task in tasks if task is not None]
    while running := [task for task in started if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=0.02)
    for task in started:
        if not task.cancelled():
            task.exception()
