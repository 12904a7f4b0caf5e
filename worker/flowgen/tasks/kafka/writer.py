"""One producer's life: sorts records into partitions, sends them in batches, and settles each from its batch's answer.

A broker has one request on its way at a time, with a batch for each partition, and what arrives meanwhile is the next.
So batches grow with the load, nothing lingers when there is none, and records keep their order.
"""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import groupby, islice
from operator import itemgetter
from time import time_ns
from typing import Any, TypeAlias

from aiokafka import TopicPartition, errors

from flowgen.api import Deferred, Json, Payload, RunWrite, TaskContext
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.tasks.kafka.clients import InvalidRecordError, Producer, end_tasks
from flowgen.tasks.kafka.cluster import Cluster, explain
from flowgen.tasks.kafka.config import KafkaProduceConfig
from flowgen.tasks.kafka.keys import partition_of
from flowgen.tasks.kafka.records import Headers

_BATCH_BYTES = 256 * 1024
_MOST_RECORDS = 10_000
_SEQUENCE_NUMBERS = 2**31
_METADATA_MAX_AGE_MS = 5000  # how soon a broker that has left the cluster is noticed
_REQUESTS_IN_AN_ATTEMPT = 4  # so that there is time to send a batch again, to a new leader
_CANNOT_WRITE = "CannotWrite"
# Answers that mean that nothing was written, because of some record in the batch.
_BAD_RECORD = (
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.CorruptRecordException,
    errors.InvalidTimestampError,
    InvalidRecordError,
)
_FORBIDDEN = (errors.TopicAuthorizationFailedError, errors.InvalidTopicError)


# Who waits for it, as an event's `Deferred` and the event, or a run's write and an index. Then key, value and headers.
Record: TypeAlias = tuple[Deferred | RunWrite, Any, bytes | None, bytes | None, Headers]

_waiter_of = itemgetter(0)


class _Lane:
    """The records of one partition that are not settled yet, those on their way first."""

    __slots__ = ("batch", "count", "deadline", "most", "partition", "records", "sequence")

    def __init__(self, partition: TopicPartition) -> None:
        self.partition = partition
        self.records: deque[Record] = deque()
        self.deadline: asyncio.TimerHandle | None = None  # None while it has nothing to send
        self.batch = b""  # of the first `count` records; kept until it is answered, since a resend must be the same
        self.count = 0
        self.sequence = 0  # of the first record
        self.most = _MOST_RECORDS


class _Topic:
    __slots__ = ("early", "lanes", "turns")

    def __init__(self) -> None:
        self.early: list[Record] = []  # came before the partitions were known
        self.lanes: list[_Lane] = []
        self.turns: deque[_Lane] = deque()  # those that have a leader, for records with no key


class Writer:
    """Once `broken`, it has failed all its records and takes no more: their sequence numbers are in doubt."""

    def __init__(
        self,
        cluster: Cluster,
        config: KafkaProduceConfig,
        context: TaskContext,
        output: Callable[[Event, Payload], Event],
    ) -> None:
        self.broken = False
        self._cluster = cluster
        self._config = config
        self._context = context
        self._output = output
        self._topics: dict[str, _Topic] = {}
        self._due: dict[int | None, list[_Lane]] = {}  # by leader, while a task is sending to it
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing: asyncio.Task[None] | None = None
        self._connecting = asyncio.Lock()
        self._connected = False
        self._producer = Producer(
            cluster.login,
            **cluster.client_options,
            enable_idempotence=True,
            acks="all",
            compression_type=None if config.compression == "none" else config.compression,
            metadata_max_age_ms=_METADATA_MAX_AGE_MS,
            request_timeout_ms=min(max(round(config.ack_timeout * 1000 / _REQUESTS_IN_AN_ATTEMPT), 1000), 2**31 - 1),
        )
        self._producer.client.cluster.add_listener(self._learn_partitions)

    async def prepare(self, name: str | None) -> None:
        """Connects, and makes sure of a topic."""
        with self._cluster.errors_as_transient():
            async with asyncio.timeout(self._config.ack_timeout):
                async with self._connecting:
                    if not self._connected:
                        await self._cluster.reach()
                        await self._producer.start_from(self._cluster.last_reached)
                        self._connected = True
                if name is not None:
                    await self._find_or_create(name)
                    await self._producer.partitions_for(name)
                    self._topics.setdefault(name, _Topic())
                    self._learn_partitions(self._producer.client.cluster)

    def write(self, name: str, record: Record) -> None:
        topic = self._topics.get(name)
        if topic is None:
            topic = self._topics[name] = _Topic()
            self._spawn(self._open(name))
        if not topic.lanes:
            topic.early.append(record)
            return
        if (key := record[2]) is None:
            lane = topic.turns[0]
            topic.turns.rotate(-1)
        else:
            lane = topic.lanes[partition_of(key, len(topic.lanes))]
        lane.records.append(record)
        if lane.deadline is None:
            self._begin_batch(lane)

    def write_keyless(self, name: str, records: list[Record]) -> None:
        """Does what `write` would for each."""
        topic = self._topics.get(name)
        if topic is None or not topic.lanes:
            for record in records:
                self.write(name, record)
            return
        turns = topic.turns
        for first, lane in enumerate(islice(turns, len(records))):
            lane.records += records[first :: len(turns)]
            if lane.deadline is None:
                self._begin_batch(lane)
        turns.rotate(-len(records))

    def close(self) -> asyncio.Task[None]:
        self.broken = True
        for topic in self._topics.values():
            for lane in topic.lanes:
                if lane.deadline is not None:
                    lane.deadline.cancel()
        if self._closing is None:
            self._closing = asyncio.create_task(self._disconnect())
        return self._closing

    async def _disconnect(self) -> None:
        await end_tasks(self._tasks)
        await self._producer.abandon()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._break(error)

    def _break(self, error: BaseException) -> None:
        if self.broken:
            return
        self.close()
        cause = str(error) if isinstance(error, FlowgenError) else f"{self._cluster}: {explain(error)}"
        self._context.report(_CANNOT_WRITE, cause)
        topics, self._topics = self._topics, {}
        for topic in topics.values():
            for record in [*(record for lane in topic.lanes for record in lane.records), *topic.early]:
                _fail(record, TransientError(cause))

    async def _find_or_create(self, name: str) -> None:
        if await self._cluster.has_topic(name):
            return
        if not self._config.create_or_update:
            raise PermanentError(f"the topic '{name}' does not exist; create it, or set create_or_update: true")
        if await self._cluster.create_topic(name, self._config.topic_options):
            self._context.log.info("Created a topic", topic=name, partitions=self._config.topic_options.partitions)

    async def _open(self, name: str) -> None:
        try:
            await self.prepare(name)
        except FlowgenError as error:
            if not self._connected:
                raise
            if name in self._topics and not self._topics[name].lanes:
                for record in self._topics.pop(name).early:
                    _fail(record, error)

    def _learn_partitions(self, metadata: Any) -> None:
        for name, topic in self._topics.items():
            count = len(metadata.partitions_for_topic(name) or ())
            topic.lanes += [_Lane(TopicPartition(name, number)) for number in range(len(topic.lanes), count)]
            led = metadata.available_partitions_for_topic(name) or range(len(topic.lanes))
            if len(led) != len(topic.turns) or any(lane.partition.partition not in led for lane in topic.turns):
                topic.turns = deque(topic.lanes[number] for number in sorted(led))
            if topic.lanes:
                early, topic.early = topic.early, []
                for record in early:
                    self.write(name, record)

    def _begin_batch(self, lane: _Lane) -> None:
        lane.deadline = self._loop.call_later(self._config.ack_timeout, self._break, TimeoutError())
        self._queue_for_leader(lane)

    def _queue_for_leader(self, lane: _Lane) -> None:
        leader = self._producer.client.cluster.leader_for_partition(lane.partition)
        if leader not in self._due:
            self._due[leader] = []
            self._spawn(self._send_all(leader))
        self._due[leader].append(lane)

    async def _send_all(self, leader: int | None) -> None:
        while (lanes := self._due[leader]) and not self.broken:
            self._due[leader] = []
            resent = {lane for lane in lanes if lane.batch}
            batches: dict[str, list[tuple[int, bytes]]] = {}
            for lane in lanes:
                topic, number = lane.partition
                batches.setdefault(topic, []).append((number, lane.batch or self._build_batch(lane)))
            answers = await self._producer.produce(leader, batches)
            for lane in lanes:
                if not self.broken:
                    self._answered(lane, answers[lane.partition], lane in resent)
            if self._due[leader]:
                # The slots that were just freed are filled in this turn. Without it, two half batches take turns.
                await asyncio.sleep(0)
        del self._due[leader]

    def _build_batch(self, lane: _Lane) -> bytes:
        builder = self._producer.new_batch(lane.sequence, _BATCH_BYTES)
        append, now, count = builder.append, time_ns() // 1_000_000, 0
        for _, _, key, value, headers in islice(lane.records, lane.most):
            if append(count, now, key, value, headers) is None:
                break
            count += 1
        lane.count, lane.batch = count, bytes(builder.build())
        return lane.batch

    def _answered(self, lane: _Lane, answer: int | errors.KafkaError, resent: bool) -> None:
        if isinstance(answer, int):
            self._context.recover(_CANNOT_WRITE)
            lane.sequence = (lane.sequence + lane.count) % _SEQUENCE_NUMBERS
            lane.most = min(lane.most * 2, _MOST_RECORDS)
            self._written(lane, answer)
        elif answer.retriable:
            self._spawn(self._resend(lane))
            return
        elif isinstance(answer, _BAD_RECORD + _FORBIDDEN) and not resent:
            # Had an earlier try been stored, the next batch would reuse its numbers and could pass for a repeat of it.
            self._refused(lane, answer)
        else:
            raise answer
        assert lane.deadline is not None
        lane.deadline.cancel()
        lane.deadline, lane.batch = None, b""
        if lane.records:
            self._begin_batch(lane)

    def _written(self, lane: _Lane, offset: int) -> None:
        take, partition = lane.records.popleft, lane.partition
        for waiter, records in groupby([take() for _ in range(lane.count)], _waiter_of):
            if isinstance(waiter, Deferred):
                waiter.succeed(self._output(next(records)[1], _place(partition, offset)))
                offset += 1
            else:
                indices = [record[1] for record in records]
                waiter.succeed(indices, functools.partial(_place_in_run, partition, offset, indices))
                offset += len(indices)

    async def _resend(self, lane: _Lane) -> None:
        await self._producer.wait_to_resend()
        self._queue_for_leader(lane)

    def _refused(self, lane: _Lane, refusal: Exception) -> None:
        count = lane.count
        if count > 1 and isinstance(refusal, _BAD_RECORD):
            lane.most = count // 2  # until the bad one is alone
            return
        # A missing permission is not the record's fault, and may yet be granted.
        kind = TransientError if isinstance(refusal, errors.TopicAuthorizationFailedError) else PermanentError
        for _ in range(count):
            record = lane.records.popleft()
            what = f"a record of {len(record[3] or b''):,} bytes"
            _fail(record, kind(f"the topic '{lane.partition.topic}' refused {what}: {explain(refusal)}"))


def _fail(record: Record, error: Exception) -> None:
    waiter, index = record[:2]
    (waiter if isinstance(waiter, Deferred) else waiter.take_out(index)[1]).fail(error)


def _place(partition: TopicPartition, offset: int) -> Payload:
    return Json({"topic": partition.topic, "partition": partition.partition, "offset": offset})


def _place_in_run(partition: TopicPartition, first_offset: int, indices: list[int], index: int) -> Payload:
    return _place(partition, first_offset + indices.index(index))
