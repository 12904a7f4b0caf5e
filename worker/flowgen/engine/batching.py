"""Runs a buffer: holds events, joins their acks, and flushes before it can stall the flow or fill the memory."""

import asyncio
import dataclasses
import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from time import perf_counter, time_ns
from typing import Any, Protocol

from flowgen.api.task import Batcher
from flowgen.engine.acks import Ack, failure_of
from flowgen.engine.batch_ack import BatchAck
from flowgen.engine.entrance import Entrance
from flowgen.engine.nodes import Node
from flowgen.engine.spans import begin_span, end_span
from flowgen.engine.splitting import Splitter
from flowgen.engine.supervisor import Supervisor, as_exception
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Json, Payload

# An event that is filtered above a buffer never tells it so. While that could matter, the buffer looks this often,
# which keeps the cost out of every other task's path.
_LOOK_INTERVAL = 0.01
# What an open batch costs with its timer. Counting it bounds the number of partitions, however small their events.
_BYTES_PER_PARTITION = 1024

_Key = tuple[str | None, Ack | None]


class HeldRun(Protocol):
    """Records of a run, at rest in a batch that is filling."""

    def __len__(self) -> int: ...

    def wake(self) -> None: ...

    def acks(self) -> Iterator[Ack]: ...

    def events(self) -> list[Event]: ...

    def batch(self, owner: "BatchNode", pieces: list[Any], reason: str) -> BatchAck:
        """The ack of a batch that has this among its pieces."""


def events_of(pieces: list[Any]) -> list[Event]:
    return [event for piece in pieces for event in ([piece] if type(piece) is Event else piece.events())]


@dataclasses.dataclass(slots=True)
class _Filling:
    pieces: list[Any]  # events, and `HeldRun`s
    timer: asyncio.TimerHandle
    began: float
    count: int = 0
    bytes: int = 0
    run: HeldRun | None = None  # one of them, if there are any


class BatchNode(Node):
    """It has one slot, which is taken while a batch waits for the next task."""

    def __init__(self, task: Batcher[Any], supervisor: Supervisor) -> None:
        super().__init__(task, supervisor, slots=1)
        self.task = task
        self.entrances: list[Entrance] = []
        self.ancestors: list[Node] = []
        self.max_bytes: float = math.inf
        self.holding = 0
        self.splitter = Splitter(task.context.log, self._try_again)
        self._sent: set[BatchAck] = set()
        self._bytes = 0
        self._filling: OrderedDict[_Key, _Filling] = OrderedDict()  # oldest first
        self._outgoing: deque[BatchAck] = deque()
        self._next_look: asyncio.Handle | None = None
        self._look_is_due = False

    def start(self, event: Event) -> None:
        if event.failure is None:
            self.stats.received += 1
            try:
                partition, size = self.task.admit(event), event.payload.size()
                hash(partition)
            except BaseException as error:
                event = self.as_failed(event, as_exception(error))
            else:
                self._add(event, partition, size)
                return
        if not self.pass_on_failed(event, self):
            self.free -= 1

    def taken(self) -> None:
        while self._outgoing:
            if not self._send_batch(self._outgoing.popleft()):
                return
        super().taken()

    def held(self) -> Iterator[Ack]:
        for filling in self._filling.values():
            for piece in filling.pieces:
                yield from (piece.ack,) if type(piece) is Event else piece.acks()
        yield from self._outgoing

    def abort(self) -> None:
        super().abort()
        for filling in self._filling.values():
            filling.timer.cancel()
        self._filling.clear()
        self._outgoing.clear()
        self.holding = self._bytes = 0
        while self._sent:
            self._sent.pop().abort()

    def look_soon(self) -> None:
        """Asks it to see whether anything more can reach it."""
        if self._filling and not self._look_is_due:
            if self._next_look is not None:
                self._next_look.cancel()
            self._look_is_due = True
            self._next_look = self.supervisor.soon(self._look)

    def batch_ended(self, batch: BatchAck, failure: Failure | None) -> None:
        self._sent.remove(batch)
        self.splitter.batch_ended(batch, failure)

    def room_in_batch(self) -> int:
        filling = self._filling.get((None, None))
        return self.task.size - (filling.count if filling else 0)

    def fits(self, count: int, size: int) -> bool:
        """Whether that many events would join the batch of a task with no partitions, and cause no early flush."""
        return count <= self.room_in_batch() and self._bytes + size <= self.max_bytes

    def add_run(self, run: HeldRun, size: int) -> None:
        """Call it if the run `fits`."""
        self.stats.received += len(run)
        filling = self._put((None, None), run, len(run), size)
        filling.run = run
        self._after_adding((None, None), filling)

    def dissolve_runs(self) -> None:
        """Makes events of the records that it holds or has sent, so that none keeps the rest of its run in memory."""
        for filling in self._filling.values():
            if filling.run is not None:
                filling.pieces, filling.run = events_of(filling.pieces), None
        for batch in (*self._sent, *self._outgoing):
            batch.dissolve_runs()

    def _add(self, event: Event, partition: str | None, size: int) -> None:
        # Batches are sent only once this event is in its place, since sending may bring in the next one.
        while self._bytes + size > self.max_bytes and self._filling:
            self._close(next(iter(self._filling)), "source_full")
        key = (partition, event.ack if self.task.per_message else None)
        filling = self._put(key, event, 1, size)
        event.ack.rest()
        self._after_adding(key, filling)

    def _put(self, key: _Key, piece: Event | HeldRun, count: int, size: int) -> _Filling:
        filling = self._filling.get(key)
        if filling is None:
            timer = self.supervisor.later(self.task.timeout, self._flush, key, "timeout")
            filling = self._filling[key] = _Filling([], timer, perf_counter())
            size += _BYTES_PER_PARTITION if len(self._filling) > 1 else 0
        filling.pieces.append(piece)
        filling.count += count
        filling.bytes += size
        self._bytes += size
        self.holding += count
        return filling

    def _after_adding(self, key: _Key, filling: _Filling) -> None:
        if filling.count >= self.task.size:
            self._close(key, "size")
        elif self.task.per_message or self._sources_are_stopped():
            self.look_soon()
        if self._outgoing:
            self._send_outgoing()

    def _flush(self, key: _Key, reason: str) -> None:
        if key in self._filling:  # sending an earlier batch may have filled this one
            self._close(key, reason)
            self._send_outgoing()

    def _close(self, key: _Key, reason: str) -> None:
        filling = self._filling.pop(key)
        filling.timer.cancel()
        self.holding -= filling.count
        self._bytes -= filling.bytes
        self.stats.observe(perf_counter() - filling.began)
        pieces, run = filling.pieces, filling.run
        for piece in pieces:
            (piece.ack if type(piece) is Event else piece).wake()
        self._outgoing.append(
            BatchAck(self, pieces, key[0], reason) if run is None else run.batch(self, pieces, reason)
        )

    def _try_again(self, batches: list[BatchAck]) -> None:
        # They go ahead of newer batches. The ack that calls this may be deep inside another task's call.
        self._outgoing.extendleft(reversed(batches))
        self.supervisor.soon(self._send_outgoing)

    def _send_outgoing(self) -> None:
        while self._outgoing and self.free:
            if not self._send_batch(self._outgoing.popleft()):
                self.free -= 1

    def _send_batch(self, batch: BatchAck) -> bool:
        task = self.task
        self._sent.add(batch)
        # A batch goes on in the trace of its first event, and is linked to the others.
        span, meta = (
            begin_span(self.context, batch.first_meta, others=batch.events[1:])
            if self.context.flow.tracer
            else (None, batch.first_meta)
        )
        end_span(self.context, span)
        event = Event(Json(None), task.name, None, meta, time_ns() // 1000, task.origin, batch)
        try:
            event.payload = batch.combine(task)
            if not isinstance(event.payload, Payload):
                raise TypeError(f"combine returned {type(event.payload).__name__}")
        except BaseException as raised:
            error = as_exception(raised)
        else:
            self.stats.emitted += 1
            return self.send(event, self)
        # There is no event that a handler could be given.
        self.record_failure(event, failure_of(task.name, error), error, attempts=1)
        batch.release()
        return True

    def _sources_are_stopped(self) -> bool:
        stopped = True
        for entrance in self.entrances:
            if entrance.held:
                return True
            stopped = stopped and entrance.is_stopped
        return stopped

    def _look(self) -> None:
        self._look_is_due = False
        self._next_look = None
        if self.task.per_message:
            self._flush_completed()
        if self._sources_are_stopped() and self._nothing_can_arrive():
            reason = "shutdown" if all(entrance.exhausted for entrance in self.entrances) else "source_full"
            for key in list(self._filling):
                self._flush(key, reason)
        if self._filling and self._next_look is None and (self.task.per_message or self._sources_are_stopped()):
            self._next_look = self.supervisor.later(_LOOK_INTERVAL, self._look)

    def _flush_completed(self) -> None:
        coming = set(self._coming())
        candidates = [key for key in self._filling if key[1] not in coming]
        messages = {message for ack in coming for message in ack.messages()} if candidates else set()
        complete = {ack for ack in {key[1] for key in candidates} if ack and messages.isdisjoint(ack.messages())}
        for key in candidates:
            if key[1] in complete:
                self._flush(key, "completion")

    def _coming(self) -> Iterator[Ack]:
        for node in (self, *self.ancestors):
            yield from node.arriving()
        for node in self.ancestors:
            yield from node.held()

    def _nothing_can_arrive(self) -> bool:
        return not any(entrance.may_send_more for entrance in self.entrances) and next(self._coming(), None) is None
