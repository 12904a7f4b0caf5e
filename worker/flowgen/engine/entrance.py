"""Where a source's messages enter the graph: the queue before the first task, and each message's ack."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from time import perf_counter, time_ns
from typing import Any, Protocol

from flowgen.api.context import IdempotencyKey, Span, TaskContext
from flowgen.api.replies import Replies
from flowgen.api.task import Source
from flowgen.engine.acks import Ack, History
from flowgen.engine.nodes import TIME_SLICE
from flowgen.engine.spans import begin_span, end_span
from flowgen.engine.supervisor import Supervisor
from flowgen.engine.timeouts import Timeouts
from flowgen.engine.window import Window
from flowgen.errors import describe
from flowgen.events.event import Event, Failure
from flowgen.events.ids import uuid7
from flowgen.events.payloads import Payload, not_a_payload

# Fewer messages cost less as events.
SHORTEST_RUN = 4


def size_of(payload: Payload) -> int:
    try:
        return payload.size()
    except Exception:
        if not isinstance(payload, Payload):
            raise not_a_payload(payload) from None
        return 0  # it has no JSON form, which the first task that reads it will say


class MessageAck(Ack):
    """One delivery of one source message. It holds its place in the window until the last of its events has ended.

    Its callback runs exactly once, with `failure` None for success: at that end, or sooner if it times out.
    """

    __slots__ = (
        "_abandoned",
        "_began",
        "_entrance",
        "_event",
        "_on_settled",
        "_timer",
        "aborted",
        "at_rest",
        "failure",
        "size",
        "tag",
        "withdrawn",
    )

    def __init__(
        self,
        entrance: "Entrance",
        on_settled: Callable[["MessageAck"], None],
        tag: Any,
        size: int,
        replies: Replies | None = None,
        history: History | None = None,
    ) -> None:
        Ack.__init__(self, replies, history)
        self._entrance = entrance
        self._on_settled: Callable[[MessageAck], None] | None = on_settled
        self._began = perf_counter()
        self._timer: asyncio.TimerHandle | None = None
        self._event: Event | None = None  # kept until it has ended, or its source has tried to take it back
        self.tag = tag  # the source's own handle on the message
        self.size = size
        self.failure: Failure | None = None
        self.withdrawn = self.aborted = self.at_rest = self._abandoned = False
        entrance.live.add(self)
        entrance.unsettled += 1
        entrance.moving += 1
        entrance.bytes += size

    @property
    def settled(self) -> bool:
        return self._on_settled is None

    @property
    def id(self) -> str | None:
        return None if self._event is None else self._event.id

    @property
    def original(self) -> Payload | None:
        return None if self._event is None else self._event.payload

    @property
    def abandoned(self) -> bool:
        return self._abandoned

    @property
    def may_have_come_again(self) -> bool:
        return self._event is None

    disowned = may_have_come_again

    @property
    def is_waiting(self) -> bool:
        return self._event is not None and self._entrance._is_waiting(self, self._event)

    def idempotency_key(self) -> IdempotencyKey | None:
        if (id := self.id) is None:
            return None
        return IdempotencyKey(id, self.tag if isinstance(self.tag, tuple) else None)

    def withdraw(self) -> bool:
        event, self._event = self._event, None
        if event is None or not self._entrance._retract(self, event):
            return False
        self.withdrawn = True
        self.finish(Failure(self._entrance.context.name, "the flow did not take it in time", False, alone=False))
        return True

    def abandon(self) -> None:
        """For a message that will come again: withdraws it or, if it has started, lets it run on with no retries."""
        if not self.withdraw() and self in self._entrance.live:
            self._abandoned = True
            self._entrance.timeouts.stop_retries(self)

    def finish(self, failure: Failure | None) -> None:
        """Settles a message that no task has: one that was withdrawn, or that went to the dead_letter chain."""
        if not self.aborted:
            self.ended_well = failure is None
            self._settle(failure)

    def abort(self) -> None:
        if self in self._entrance.live:
            self.aborted = True
            if self.at_rest:
                self._set_resting(False)
            super().abort()
            self.failure = None
            self._settle(Failure(self._entrance.context.name, "the flow stopped before it finished", False, False))

    def _time_out(self, seconds: float) -> None:
        entrance = self._entrance
        # A scheduled run never comes again, so what it has begun is its only chance.
        self.abandon() if entrance.redelivers else self.withdraw()
        if not self.withdrawn:
            self.failure = entrance.timeouts.explain(self, entrance.context.name, seconds, self._began)
        assert self.failure is not None
        self._log_failure(self.failure)
        # Where order matters, the next delivery must not start beside an attempt that may yet land.
        if not (entrance.redelivers and entrance.window == 1):
            self._settle(self.failure, runs_on=True)

    def _supervisor(self) -> Supervisor:
        return self._entrance.supervisor

    def _set_resting(self, resting: bool) -> None:
        self.at_rest = resting
        entrance = self._entrance
        entrance.moving += -1 if resting else 1
        entrance.announce_change()

    def _settle(self, failure: Failure | None, runs_on: bool = False) -> None:
        entrance = self._entrance
        if not runs_on:
            entrance.live.remove(self)
            entrance.moving -= 1
            entrance.bytes -= self.size
            self._event = None
        if failure is not None and self.failure is not None and not failure.permanent:
            failure = self.failure  # it timed out, which is why it was not retried
        on_settled, self._on_settled = self._on_settled, None
        was_settling, entrance._settling = entrance._settling, True
        try:
            if on_settled is not None:
                if self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
                self.failure = failure
                entrance.unsettled -= 1
                stats = entrance.stats
                stats.observe(perf_counter() - self._began)
                if failure is None:
                    stats.acked += 1
                else:
                    stats.nacked += 1
                    stats.failed_transiently += not failure.permanent
                    stats.last_failure = failure
                on_settled(self)
            if entrance._on_room is not None:
                entrance._on_room()
        except BaseException as error:
            entrance.fail_to_settle(error)
        entrance._settling = was_settling
        if entrance._waiters:
            entrance.announce_change()

    def _log_failure(self, failure: Failure) -> None:
        self._entrance.context.log_failure("Task failed", failure.message, task=failure.task)


class Feeder(Protocol):
    """Holds an entrance's runs, which wait behind its queue. While it is busy, the entrance is blocked."""

    waiting: int

    @property
    def is_busy(self) -> bool: ...

    def feed_soon(self) -> None:
        """It calls the entrance's `taken` when it has nothing more to send, or the queue must go first."""

    def queue_all(self) -> None:
        """Moves the records that wait into the entrance's queue."""

    def dissolve(self) -> None:
        """Gives every record an ack of its own, and every write a job, for the rare work that needs those."""


class Gate(Protocol):
    @property
    def is_open(self) -> bool:
        """Whether it admits every message that has not been delivered before."""

    def admits(self, entrance: "Entrance", message: MessageAck) -> bool:
        """If it does not, the message and those behind it wait until the gate calls `resume`."""


class Entrance(Window):
    """A source calls `submit` while there is room. Messages queue here, in order, until the first tasks take them.

    `abort` fails every message that is still in the flow, so a source hears of each one exactly once.
    """

    __slots__ = ("_blocked", "_queue", "_settling", "_traces", "feeder", "gate", "unsettled")

    def __init__(self, source: Source[Any], supervisor: Supervisor, timeouts: Timeouts) -> None:
        super().__init__(source.context, supervisor)
        self.source = source
        self.timeouts = timeouts
        self.unsettled = 0  # submitted, and the source has not been told the outcome
        self.gave_up = False  # a message failed for good, so the worker exits with 1
        self.redelivers = False
        self.feeder: Feeder | None = None
        self.gate: Gate | None = None
        self.gated = False  # the gate has refused the first of the queue
        self.held = False  # the gate lets one message at a time into the whole flow
        self._queue: OrderedDict[MessageAck, Event] = OrderedDict()
        self._blocked = False
        self._settling = False
        self._traces = source.context.flow.tracer is not None

    @property
    def queued(self) -> int:
        return len(self._queue) + (self.feeder.waiting if self.feeder else 0)

    @property
    def is_settling(self) -> bool:
        """Whether its source is being told an outcome, deep inside other tasks' calls."""
        return self._settling

    @property
    def first_queued(self) -> MessageAck | None:
        return next(iter(self._queue), None)

    @property
    def is_stopped(self) -> bool:
        """Whether it takes in nothing new for now."""
        return self._exhausted or self.full

    @property
    def may_send_more(self) -> bool:
        """While it is stopped. A full window opens when a moving message settles, which is worth waiting for."""
        if self.held and self.gated:
            return self.moving > self.queued
        is_feeding = self.feeder is not None and self.feeder.is_busy
        return bool(self._queue) or is_feeding or (self.moving > 0 and not self._exhausted)

    def crash(self, error: Exception) -> None:
        self.supervisor.crash(error)

    on_crash = crash

    def drop(self, what: str, failure: Failure) -> None:
        self.stats.dropped += 1
        self.stats.resolved[failure.task] += 1
        self.stats.last_loss = failure
        self.gave_up = True
        self.context.log.error(f"Gave up on {what}", failed_task=failure.task, error=failure.message)

    def submit(
        self,
        payload: Payload,
        on_settled: Callable[[MessageAck], None],
        tag: Any = None,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        timeout: float | None = None,
        replies: Replies | None = None,
        size: int | None = None,
        history: History | None = None,
    ) -> MessageAck:
        """`meta` becomes the event's, and gains an id."""
        if meta is None:
            meta = {"correlation_id": uuid7()}
        elif "correlation_id" not in meta:
            meta["correlation_id"] = uuid7()
        context = self.context
        if self._traces:
            span, meta = begin_span(context, meta, is_source=True)
            on_settled = _ending_span(context, span, on_settled)
        message = MessageAck(self, on_settled, tag, size_of(payload) if size is None else size, replies, history)
        event = message._event = Event(
            payload,
            context.name if subject is None else subject,
            id,
            meta,
            time_ns() // 1000 if timestamp is None else timestamp,
            context.origin,
            message,
        )
        self.stats.received += 1
        if self._blocked:
            if self.feeder is not None:
                self.feeder.queue_all()
            self._queue[message] = event
        elif self._settling:
            # A settling callback runs deep inside other tasks' calls, which this message must not overtake.
            self._queue[message] = event
            self._blocked = True
            self.supervisor.soon(self.taken)
        elif self.gate is not None and not self.gate.admits(self, message):
            self._queue[message] = event
            self._blocked = True
            self.gated = True
        else:
            self.stats.emitted += 1
            try:
                if not self.send(event, self):
                    self._blocked = True
            except BaseException as error:
                self.supervisor.crash(error)
        if message._on_settled is not None:
            if self.supervisor.stopped:  # a source that is slow to end must not leave a message with no outcome
                self._queue.clear()
                self.supervisor.loop.call_soon(message.abort)
            elif timeout is not None:
                message._timer = self.supervisor.later(timeout, message._time_out, timeout)
            if self.on_stopped and self.full:
                self._tell_buffers()
        return message

    def taken(self) -> None:
        queue = self._queue
        yield_at = perf_counter() + TIME_SLICE
        while queue:
            if self.gate is not None and not self.gate.admits(self, next(iter(queue))):
                self.gated = True
                return
            self.stats.emitted += 1
            if not self.send(queue.popitem(last=False)[1], self):
                return
            if queue and perf_counter() > yield_at:
                self.supervisor.soon(self.taken)
                return
        if self.feeder is not None and self.feeder.waiting:
            self.feeder.feed_soon()
        else:
            self._blocked = False

    def enter_together(self, count: int, size: int) -> bool:
        """Counts the messages of a run. Returns whether nothing is before them, so that their feeder must start."""
        self.in_runs += count
        self.unsettled += count
        self.moving += count
        self.bytes += size
        self.stats.received += count
        if self.on_stopped and self.full:
            self._tell_buffers()
        was_blocked, self._blocked = self._blocked, True
        return not was_blocked

    def ack_together(self, count: int, size: int, seconds: float, tell_source: Callable[[], None]) -> None:
        """Does for messages of a run what a `MessageAck` does when it ends well."""
        self.in_runs -= count
        self.unsettled -= count
        self.moving -= count
        self.bytes -= size
        self.stats.observe_many(count, seconds)
        self.stats.acked += count
        was_settling, self._settling = self._settling, True
        try:
            tell_source()
            if self._on_room is not None:
                self._on_room()
        except BaseException as error:
            self.fail_to_settle(error)
        self._settling = was_settling
        if self._waiters:
            self.announce_change()

    def take_over(self, message: MessageAck, event: Event, began: float, timeout: float | None) -> None:
        """For a message that has left its run, and that its new ack has counted once more."""
        self.in_runs -= 1
        self.unsettled -= 1
        self.moving -= 1
        self.bytes -= message.size
        message._event, message._began = event, began
        if timeout is not None:
            left = max(began + timeout - perf_counter(), 0.0)
            message._timer = self.supervisor.later(left, message._time_out, timeout)

    def enqueue(self, event: Event, first: bool = False) -> None:
        """For the feeder, while the entrance is blocked."""
        self._queue[event.ack] = event
        self._queue.move_to_end(event.ack, last=not first)

    def dissolve_runs(self) -> None:
        if self.feeder is not None:
            self.feeder.dissolve()

    def fail_to_settle(self, error: BaseException) -> None:
        self.context.log.error("The source could not settle a message", error=describe(error))
        self.supervisor.crash(error)

    def set_held(self, held: bool) -> None:
        self.held = held
        if held:
            self._tell_buffers()

    def resume(self) -> None:
        if self.gated:
            self.gated = False
            self.supervisor.call(self.taken)

    def divert(self, message: MessageAck) -> Event:
        """Takes a message out of the queue, for its caller to `finish`."""
        if message._timer is not None:
            message._timer.cancel()
        message._event = None
        return self._queue.pop(message)

    def withdraw_all(self) -> None:
        self.dissolve_runs()
        for message in list(self._queue):
            message.withdraw()

    def abort(self) -> None:
        self._blocked = True  # nothing that is submitted from now on reaches a task
        self.dissolve_runs()
        self._queue.clear()
        for message in sorted(self.live, key=attrgetter("_began")):
            message.abort()

    def _is_waiting(self, message: MessageAck, event: Event) -> bool:
        # Later records of a run that is under way cannot be taken back, and they must not go on after a gap.
        children = [] if self.feeder is not None and self.feeder.is_busy else self.children
        return message in self._queue or (bool(children) and all(child.is_waiting(event) for child in children))

    def _retract(self, message: MessageAck, event: Event) -> bool:
        if self._queue.pop(message, None) is not None:
            return True
        if not self._is_waiting(message, event):
            return False
        for freed in [child.retract(event) for child in self.children]:
            if freed is not None:
                self.supervisor.soon(freed.taken)
        return True


def _ending_span(
    context: TaskContext, span: Span | None, on_settled: Callable[[MessageAck], None]
) -> Callable[[MessageAck], None]:
    def settled(message: MessageAck) -> None:
        end_span(context, span, message.failure.message if message.failure else None)
        on_settled(message)

    return settled
