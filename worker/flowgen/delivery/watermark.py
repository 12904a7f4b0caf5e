"""Progress through one ordered stream, for sources whose broker knows only a position.

The position moves only past messages that have all succeeded, and a failed message is delivered again from here. The
window is counted from that position, so a message that keeps failing pauses its stream rather than being left behind.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from time import time_ns
from typing import Any, Generic, TypeVar

from flowgen.api.config import RedeliveringConfig
from flowgen.api.runs import Arrivals
from flowgen.delivery.crash_guard import CrashGuard
from flowgen.delivery.dead_letter_format import Message
from flowgen.delivery.dead_letters import DeadLetters
from flowgen.delivery.failure_counts import FailureCounts
from flowgen.delivery.redelivery import Redelivery, one_by_one
from flowgen.delivery.runs import StreamRun
from flowgen.delivery.stream_messages import RunMember, StreamMessage, UndecodedMessage
from flowgen.engine.entrance import Entrance, size_of
from flowgen.errors import PermanentError
from flowgen.events.payloads import Payload

Position = TypeVar("Position")

_STUCK = "MessageStuck"
_SECONDS_UNTIL_STUCK = 30.0


class GuardedEntrance(Entrance):
    """An entrance that knows its flow's dead_letter chain, if there is one."""

    dead_letters: DeadLetters | None = None
    crash_guard: CrashGuard | None = None


class StreamWatermark(Generic[Position]):
    """It implements `flowgen.api.Watermark`. To the redelivery policy it is the broker, and so an `Acknowledger`."""

    def __init__(
        self,
        inlet: GuardedEntrance,
        config: RedeliveringConfig,
        stream: str,
        on_progress: Callable[[Position], None],
        on_full: Callable[[bool], None] | None = None,
    ) -> None:
        self.full = False
        self.in_flow = 0
        self._inlet = inlet
        self._config = config
        self._stream = stream
        self._on_progress = on_progress
        self._on_full = on_full or inlet.set_paused
        self._policy = Redelivery[StreamMessage](inlet, config, self, self._name, inlet.dead_letters, FailureCounts())
        self._messages: deque[StreamMessage | StreamRun] = deque()
        self._length = 0  # with each message of a run counted
        self._timers: dict[StreamMessage, asyncio.TimerHandle] = {}
        self._reserved = 0  # the bytes of messages that have failed and are not in the flow
        self._watchdog: asyncio.TimerHandle | None = None
        self._guard = inlet.crash_guard
        self._submitted = 0
        self._opened_at = time_ns() // 1000
        self._reported = False
        self._stopped = False
        self._closed = False

    def __len__(self) -> int:
        return self._length

    @property
    def room(self) -> int:
        return 0 if self.full else max(min(self._inlet.window - self._length, self._inlet.room), 0)

    def submit(
        self,
        position: Position,
        payload: Payload,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        size: int | None = None,
    ) -> None:
        size = size_of(payload) if size is None else size
        message = StreamMessage(position, (payload, subject, id, {} if meta is None else meta, timestamp, size))
        self._messages.append(message)
        self._length += 1
        self._deliver(message, None if self._guard is not None and self._may_have_crashed(timestamp) else 1)
        if not self.full and self._length >= self._inlet.window:
            self._fill()

    def submit_run(self, position_of: Callable[[int], Position], arrivals: Arrivals) -> None:
        count, guard = len(arrivals.data), self._guard
        has_suspects = guard is not None and self._submitted < guard.suspects_in_a_stream(self._inlet.window)
        feeder = None if has_suspects or self._inlet.rewinds else self._policy.feeder_for(arrivals)
        if feeder is None:
            for index, message in one_by_one(arrivals):
                self.submit(position_of(index), *message)
            return
        run = StreamRun(position_of, arrivals, self._acked_in_run, self._policy.new_delivery)
        self._messages.append(run)
        self._length += count
        self._submitted += count
        self.in_flow += count
        feeder.submit(arrivals, run, self._config.ack_timeout)
        if not self.full and self._length >= self._inlet.window:
            self._fill()

    def submit_undecoded(
        self,
        position: Position,
        payload: Payload,
        decode: Callable[[], tuple[Payload, dict[str, Any]]],
        subject: str,
        id: str,
        meta: dict[str, Any],
        timestamp: int | None,
    ) -> None:
        message = UndecodedMessage(position, (payload, subject, id, meta, timestamp, size_of(payload)))
        message.decode = decode
        self._messages.append(message)
        self._length += 1
        self._decode_and_deliver(message)
        if not self.full and self._length >= self._inlet.window:
            self._fill()

    def pass_over(self, position: Position) -> None:
        if not self._messages:
            if not self._closed:
                self._on_progress(position)
        elif isinstance(last := self._messages[-1], StreamMessage) and last.content is None:
            last.position = position
        else:
            self._messages.append(StreamMessage(position, None))
            self._length += 1

    async def wait_for_room(self) -> None:
        await self._inlet.wait_for_room()
        while self.full:
            await self._inlet.wait_for_change()
            await self._inlet.wait_for_room()

    async def wait_until_done(self) -> None:
        while self.in_flow or (self._messages and not self._stopped):
            await self._inlet.wait_for_change()

    def stop(self) -> None:
        self._stopped = True
        for timer in (*self._timers.values(), self._watchdog):
            if timer is not None:
                timer.cancel()
        self._timers.clear()
        self._reserve(-self._reserved)
        self._inlet.context.recover(_STUCK, self._stream)

    def close(self) -> None:
        self.stop()
        self._closed = True
        self._inlet.dissolve_runs()
        for entry in reversed(self._messages):
            for message in reversed(entry.members.values()) if isinstance(entry, StreamRun) else [entry]:
                if message.delivery is not None:
                    message.delivery.abandon()
        if self.full:
            self.full = False
            self._on_full(False)

    def ack(self, message: StreamMessage, /) -> None:
        message.delivery = None
        if type(message) is RunMember:
            message.content = None
            self._acked_in_run(message.run, (message.number,))
            return
        self.in_flow -= 1
        if not self._closed:
            message.content = None
            if message is self._messages[0]:
                self._advance()

    drop = ack

    def retry(self, message: StreamMessage, delay: float, /) -> None:
        message.delivery = None
        self.in_flow -= 1
        if self._stopped or message.content is None:
            return
        self._reserve(message.content[-1])
        self._timers[message] = self._inlet.supervisor.later(delay, self._deliver_again, message)
        record = self._policy.counts.get(message)
        head = self._messages[0]
        is_first = message is (head.first if isinstance(head, StreamRun) else head)
        if is_first and record is not None and record.failure and record.failed_deliveries:
            cause = f"in '{record.failure.task}': {record.failure.message}"
            self._report(f"holds back its cursor: delivery {record.failed_deliveries} failed {cause}")

    def _acked_in_run(self, run: StreamRun, numbers: Sequence[int]) -> None:
        self.in_flow -= len(numbers)
        if not self._closed:
            run.mark_done(numbers)
            if run is self._messages[0]:
                self._advance()

    def _deliver(self, message: StreamMessage, deliveries: int | None) -> None:
        assert message.content is not None
        payload, subject, id, meta, timestamp, size = message.content
        self.in_flow += 1
        delivery = self._policy.submit(message, payload, subject, id, meta, timestamp, size, deliveries)
        message.delivery = None if delivery.settled else delivery

    def _decode_and_deliver(self, message: UndecodedMessage) -> None:
        assert message.content is not None
        payload, subject, id, meta, timestamp, size = message.content
        self.in_flow += 1
        try:
            payload, meta = message.decode()
        except PermanentError as error:
            delivery = self._policy.refuse(message, Message(payload, subject, id, meta, timestamp), size, str(error))
        else:
            delivery = self._policy.submit(message, payload, subject, id, meta, timestamp, size)
        message.delivery = None if delivery.settled else delivery

    def _fill(self) -> None:
        self.full = True
        self._watchdog = self._inlet.supervisor.later(_SECONDS_UNTIL_STUCK, self._report_slow)
        self._on_full(True)

    def _deliver_again(self, message: StreamMessage) -> None:
        assert message.content is not None
        del self._timers[message]
        self._reserve(-message.content[-1])
        if isinstance(message, UndecodedMessage):
            self._decode_and_deliver(message)
        else:
            self._deliver(message, 1)

    def _reserve(self, size: int) -> None:
        self._reserved += size
        self._inlet.reserve(size)

    def _may_have_crashed(self, timestamp: int | None) -> bool:
        """Whether an earlier worker may have died with it: it is near the start, and was there before the start."""
        assert self._guard is not None
        self._submitted += 1
        is_near = self._submitted <= self._guard.suspects_in_a_stream(self._inlet.window)
        return is_near and (timestamp is None or timestamp < self._opened_at)

    def _advance(self) -> None:
        messages, last = self._messages, None
        while messages:
            head = messages[0]
            if head.content is None:
                last = messages.popleft()
                self._length -= 1
            elif type(head) is StreamRun and (passed := head.pass_done()):
                last = head
                self._length -= passed
                if head.is_passed:
                    messages.popleft()
            else:
                break
        if last is None:
            return
        self._on_progress(last.position)
        if self._reported:
            self._reported = False
            self._inlet.context.recover(_STUCK, self._stream)
        if self.full and self._has_room():
            self.full = False
            if self._watchdog is not None:
                self._watchdog.cancel()
            self._on_full(False)

    def _has_room(self) -> bool:
        return self._length < self._inlet.window

    def _report_slow(self) -> None:
        if not self._reported:
            self._report(f"has kept its stream paused for {_SECONDS_UNTIL_STUCK:g}s")

    def _report(self, trouble: str) -> None:
        self._reported = True
        self._inlet.context.report(_STUCK, f"The {self._name(self._messages[0])} {trouble}", self._stream)

    def _name(self, message: StreamMessage | StreamRun) -> str:
        if isinstance(message, StreamRun):
            if message.first is None:
                return f"message {message.name_of_first} of {self._stream}"
            message = message.first
        id = message.content[2] if message.content else None
        return f"message {id or message.position} of {self._stream}"
