"""One consumer's life in its group: it reads its partitions, commits, hands them over, and notices when it is stuck.

A partition is paused by not asking for its records. aiokafka then holds one fetch of it and fetches no more, whereas
its own `pause` throws that fetch away.
"""

import asyncio
import contextlib
import math
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors

from flowgen.api import Inlet, Source
from flowgen.errors import TransientError
from flowgen.tasks.kafka.clients import Consumer, FetchedRecord, end_tasks
from flowgen.tasks.kafka.cluster import Cluster, explain
from flowgen.tasks.kafka.config import KafkaSubscribeConfig
from flowgen.tasks.kafka.offsets import Offsets, Starts
from flowgen.tasks.kafka.partition import Partition

if TYPE_CHECKING:
    from flowgen.tasks.kafka.registry.decoding import Decoder

_NO_PARTITION = TopicPartition("", -1)  # naming none at all would mean every one
_FIRST_POLL, _MOST_PER_POLL = 16, 512
_POLLS_IN_A_BUDGET = 8
_POLL_MS = 250
# In seconds.
_COMMIT_INTERVAL = 1.0
_POLL_BESIDE_PAUSED = 0.02
_LONGEST_HANDOVER = 5.0
_LEAST_PATIENCE = 5.0
_SHORT_WAIT = 1.5
# However long `session_timeout` is, a silence of this length is shown, and a lag of this age is not.
_SILENCE = 12.0


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: Consumer,
        cluster: Cluster,
        starts: Starts,
        inlet: Inlet,
        source: Source[KafkaSubscribeConfig],
        decoder: "Decoder | None",
    ) -> None:
        config = source.config
        self.consumer = consumer
        self.partitions: dict[TopicPartition, Partition] = {}
        self._lag, self._lag_measured_at = 0, -math.inf
        self._source = source
        self._cluster = cluster
        self._config = config
        self._starts = starts
        self._inlet = inlet
        self._decoder = decoder
        self._log = source.log.bind(group=starts.group, topic=config.topic)
        self._patience = max(config.session_timeout, _LEAST_PATIENCE)
        self._generation: int | None = None  # None during a rebalance
        self._rebalancing_since = self._heard_at = monotonic()
        self._feeding = False
        self._records_per_poll = _FIRST_POLL
        self._unopened: set[TopicPartition] | None = None
        self._room = asyncio.Event()
        self._committing = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._leaving: asyncio.Task[None] | None = None

    @property
    def lag(self) -> int | None:
        return self._lag if monotonic() - self._lag_measured_at < _SILENCE else None

    async def run(self) -> None:
        """Raises when this consumer should be replaced. Once cancelled, it leaves when its records have settled."""
        self.consumer.subscribe([self._config.topic], listener=self)
        reading = asyncio.create_task(self._read())
        self._tasks = [reading, *map(asyncio.create_task, (self._keep_up(), self._stay(), self._show_silence()))]
        try:
            ended, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            reading.cancel()
            for partition in self.partitions.values():
                partition.stop()
            self._tasks.append(asyncio.create_task(self._leave_when_done()))
            raise
        first = ended.pop()
        raise (not first.cancelled() and first.exception()) or TransientError(f"{self._cluster}: the consumer stopped")

    async def leave(self) -> None:
        """Commits what is done, and disconnects. Takes a few seconds at most, whatever the brokers do."""
        if self._leaving is None:
            self._leaving = asyncio.create_task(self._leave())
        await asyncio.shield(self._leaving)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._unopened = None
        self._rebalancing_since = monotonic()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_LONGEST_HANDOVER, self._config.max_poll_interval / 2)):
                    await self._finish_records()
            await self._commit_last()
        finally:
            self._generation = None
            self._close_partitions()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        # No heartbeat is sent until this returns, so the reader does the work.
        self._generation = self.consumer.generation
        self._heard_at = monotonic()
        self._unopened = set(assigned)
        self._room.set()

    async def _read(self) -> None:
        skipped_at = monotonic()
        while True:
            if self._unopened is not None:
                await self._open(self._unopened)
            self._feeding = True
            await self._feed()
            self._feeding = False
            paused = await self._fetch()
            if monotonic() - skipped_at > _COMMIT_INTERVAL / 4:
                skipped_at = monotonic()
                for name, partition in list(self.partitions.items()):
                    if not partition.stopped:
                        partition.skip_to(await self.consumer.position(name))
            if paused:
                timer = asyncio.get_running_loop().call_later(_POLL_BESIDE_PAUSED, self._room.set)
                await self._room.wait()
                timer.cancel()

    async def _open(self, assigned: set[TopicPartition]) -> None:
        """Finds where each partition goes on. Gives up as soon as the next rebalance begins."""
        consumer, topic, generation = self.consumer, self._config.topic, self.consumer.generation
        committed: Offsets = {}
        if not assigned.issubset(consumer.partitions_of(topic)):
            await consumer.reaches_a_broker()  # another member saw the new partitions first
            return
        while assigned and not (committed := await consumer.group_offsets(topic)):
            if self._unopened is not assigned:
                return
            # One member chooses the start for all, or their choices would overwrite each other's progress.
            if TopicPartition(topic, 0) not in assigned or not await self._starts.commit_first(consumer, generation):
                await asyncio.sleep(0.1)
        offsets = await consumer.beginning_offsets(list(assigned - committed.keys())) | committed
        if self._unopened is not assigned:
            return
        self._unopened = None
        self._starts.has_read |= bool(assigned)
        for name in sorted(assigned):
            self._read_from(name, offsets[name], committed.get(name))
        self._log.info("Reading partitions", offsets={str(name.partition): offsets[name] for name in sorted(assigned)})
        self._source.connected()

    def _read_from(self, name: TopicPartition, offset: int, committed: int | None) -> None:
        self.consumer.seek(name, offset)
        self.partitions[name] = Partition(name, offset, committed, self._inlet, self._window_changed, self._decoder)

    def _window_changed(self, full: bool) -> None:
        if not full:
            self._room.set()

    async def _feed(self) -> None:
        inlet = self._inlet
        await inlet.wait_for_room()
        for partition in list(self.partitions.values()):
            while partition.fetched and self._has_room(partition):
                inlet.set_paused(False)
                partition.feed()
                await inlet.wait_for_room()

    def _has_room(self, partition: Partition) -> bool:
        if partition.waits_for_a_schema:
            return False
        if self._inlet.window == 1:  # nothing overtakes a record, not even from another partition
            return not any(other.watermark.full for other in self.partitions.values())
        return not partition.watermark.full

    async def _fetch(self) -> bool:
        """Fetches for the partitions that have run out. True if there is nothing to do but wait for room."""
        self._room.clear()
        open_ones = [partition for partition in self.partitions.values() if not partition.stopped]
        hungry = [partition.name for partition in open_ones if not partition.fetched]
        at_once = len(hungry) < len(open_ones) or not open_ones
        if open_ones and not at_once:
            self._flush_buffers_if_held_up(open_ones)
        try:
            fetched = hungry and await self.consumer.getmany(
                *hungry, timeout_ms=0 if at_once else _POLL_MS, max_records=self._records_per_poll
            )
        except errors.OffsetOutOfRangeError as error:
            for name, offset in error.args[0].items():
                await self._go_on_after_loss(name, offset)
            return False
        except UnicodeDecodeError:
            raise TransientError(
                f"cannot read '{self._config.topic}' past a record with a header name that is not UTF-8; "
                f"move the offset of the group '{self._starts.group}' beyond it"
            ) from None
        if fetched:
            self._size_next_poll(fetched)
            for partition in open_ones:
                if partition.name in fetched:
                    partition.take(fetched[partition.name])
        if not at_once or any(partition.fetched and self._has_room(partition) for partition in open_ones):
            return False
        if open_ones and not open_ones[0].stopped:
            self._flush_buffers_if_held_up(open_ones)
        return True

    def _size_next_poll(self, fetched: dict[TopicPartition, list[FetchedRecord]]) -> None:
        # The broker's limits count compressed bytes, and a poll unpacks as many records as it is asked for.
        largest = max(len(records[at].value or b"") for records in fetched.values() for at in (0, -1))
        fitting = self._inlet.max_bytes / _POLLS_IN_A_BUDGET / max(largest, 1)
        self._records_per_poll = int(max(min(fitting, 4 * self._records_per_poll, _MOST_PER_POLL), 1))

    def _flush_buffers_if_held_up(self, partitions: list[Partition]) -> None:
        # A window that is full only of failed records has nothing in a buffer, and must not cut the others' batches.
        self._inlet.set_paused(
            any(partition.watermark.full and partition.watermark.in_flow for partition in partitions)
        )

    async def _go_on_after_loss(self, name: TopicPartition, lost: int) -> None:
        partition = self.partitions.get(name)
        offset = await self._starts.after_loss(self.consumer, name, lost)
        if partition is None or partition.stopped:
            return
        if offset >= lost:
            self.consumer.seek(name, offset)
            partition.skip_to(offset)
        else:
            partition.close()
            self._read_from(name, offset, None)

    async def _stay(self) -> None:
        """A poll that is always under way keeps the member in its group, however long the flow takes."""
        while True:
            await self.consumer.getmany(_NO_PARTITION, timeout_ms=1000)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            self._cluster.login.options()  # raises once the credentials are withdrawn
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    if self._generation is not None:
                        await self._commit()
                        committed = await self.consumer.group_offsets(self._config.topic)
                        self._heard_at = monotonic()
                        await self._measure_lag(committed)
                    elif await self.consumer.reaches_a_broker():
                        self._heard_at = monotonic()
            if trouble := self._trouble():
                raise TransientError(f"{self._cluster} {trouble}; connecting again")

    async def _show_silence(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            if monotonic() - (heard_at := self._heard_at) > _SILENCE:
                self._source.disconnected(f"{self._cluster} has not answered for {_SILENCE:g}s")
                while self._heard_at == heard_at or self._generation is None:
                    await asyncio.sleep(_COMMIT_INTERVAL)
                self._source.connected()

    def _trouble(self) -> str | None:
        now = monotonic()
        if now - self._heard_at > self._patience:
            return f"has not answered for {self._patience:g}s"
        if not self.consumer.partitions_of(self._config.topic):
            return f"no longer has the topic '{self._config.topic}'"
        longest_rebalance = self._config.max_poll_interval + self._config.session_timeout + self._patience
        if self._generation is None and now - self._rebalancing_since > longest_rebalance:
            return f"has not let this worker into the group for {longest_rebalance:g}s"
        for partition in self.partitions.values():
            if partition.starved_for > self._patience:
                return f"has sent nothing from {partition} for {self._patience:g}s, although it has more"
        return None

    async def _measure_lag(self, committed: Offsets) -> None:
        topic = self._config.topic
        ends: Offsets = {}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHORT_WAIT):
                ends = await self.consumer.end_offsets(self.consumer.partitions_of(topic, with_leader=True))
        if ends:
            self._lag = sum(max(end - committed.get(name, 0), 0) for name, end in ends.items())
            self._lag_measured_at = monotonic()
        for name, partition in self.partitions.items():
            # While the reader waits for the flow, it asks for nothing.
            partition.note_end(None if self._feeding else ends.get(name))

    async def _commit(self) -> None:
        async with self._committing:
            moved = {each: each.done for each in self.partitions.values() if each.done != each.committed}
            if not moved or self._generation is None:
                return
            if await self.consumer.commit_as(self._generation, {each.name: done for each, done in moved.items()}):
                for partition, done in moved.items():
                    partition.committed = done

    async def _commit_last(self) -> None:
        cause = "the group has moved on"
        try:
            async with asyncio.timeout(_SHORT_WAIT):
                await self._commit()
        except (errors.KafkaError, TimeoutError) as error:
            cause = explain(error)
        if any(each.committed is not None and each.done != each.committed for each in self.partitions.values()):
            self._log.warning("Could not commit the last offsets, so some records will repeat", error=cause)

    async def _finish_records(self) -> None:
        partitions = list(self.partitions.values())
        for partition in partitions:
            partition.stop()
        if partitions:
            self._inlet.set_paused(True)  # buffers flush
        for partition in partitions:
            await partition.watermark.wait_until_done()

    def _close_partitions(self) -> None:
        partitions, self.partitions = self.partitions, {}
        for partition in partitions.values():
            partition.close()

    async def _leave_when_done(self) -> None:
        await self._finish_records()
        await self.leave()

    async def _leave(self) -> None:
        try:
            for partition in self.partitions.values():
                partition.stop()
            await end_tasks(self._tasks)
            await self._commit_last()
        finally:
            self._close_partitions()
            await self.consumer.abandon()
