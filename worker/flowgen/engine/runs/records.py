"""The one ack of messages that arrived together, and the runs in which their records travel."""

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter, time_ns
from typing import Any, NamedTuple, Protocol

from flowgen.api.context import IdempotencyKey
from flowgen.api.runs import Arrivals, RecordData, as_payload
from flowgen.engine.entrance import Entrance, MessageAck
from flowgen.events.event import Event, Origin
from flowgen.events.ids import uuid7
from flowgen.events.payloads import Payload

# Records are named by their index in their `Arrivals`.
Numbers = Sequence[int]
_TICK = 1e-8


class Owner(Protocol):
    """The redelivery policy's side of some arrivals."""

    def acked(self, numbers: Numbers) -> None: ...

    def single(self, number: int, event: Event, size: int) -> MessageAck:
        """Makes the ack of a message that leaves its run. Its outcome goes there, and not to `acked`."""

    def place_of(self, number: int) -> tuple[Any, ...] | None: ...


class Stamp(NamedTuple):
    """Which task last emitted a run, and when."""

    origin: Origin
    timestamp: int


class RunAck:
    """It keeps the counts of an `Ack` for each message, until that message needs an ack of its own.

    From then on, what is said here of that message is passed to its ack. So a message can leave at any time, even
    while a record of it is still in some run.
    """

    def __init__(
        self,
        entrance: Entrance,
        arrivals: Arrivals,
        owner: Owner,
        timeout: float | None,
        on_empty: Callable[["RunAck"], None],
    ) -> None:
        self.arrivals = arrivals
        self.owner = owner
        self.left = count = len(arrivals.data)  # messages that have neither ended nor left
        self.singles: dict[int, MessageAck] = {}
        self._entrance = entrance
        self._timeout = timeout
        self._on_empty = on_empty
        self._began = perf_counter()
        self._timestamp = time_ns() // 1000
        self._pending, self._resting = [1] * count, [0] * count
        self._events: dict[int, Event] = {}
        self._timer: asyncio.Handle | None = None
        if timeout is not None:
            self._timer = entrance.supervisor.later(timeout, entrance.dissolve_runs)

    def source_event(self, number: int) -> Event:
        """It has an ack once `single` has been called."""
        event = self._events.get(number)
        if event is None:
            subject, id, meta, timestamp = self.arrivals.envelope_of(number)
            if meta is None:
                meta = {"correlation_id": uuid7()}
            elif "correlation_id" not in meta:
                meta["correlation_id"] = uuid7()
            context = self._entrance.context
            event = self._events[number] = Event(
                as_payload(self.arrivals.data[number]),
                context.name if subject is None else subject,
                id,
                meta,
                self._timestamp if timestamp is None else timestamp,
                context.origin,
                None,
            )
        return event

    def single(self, number: int) -> MessageAck:
        message = self.singles.get(number)
        if message is None:
            pending, resting = self._pending[number], self._resting[number]
            assert pending, "its message has ended"
            event = self.source_event(number)
            message = event.ack = self.singles[number] = self.owner.single(number, event, self.arrivals.sizes[number])
            message.pending, message.resting, message.at_rest = pending, resting, pending == resting
            # Timeouts and aborts go by when messages began, and must keep their order.
            self._entrance.take_over(message, event, self._began + number * _TICK, self._timeout)
            self._pending[number] = 0
            self._count_off(1)
        return message

    def dissolve(self) -> None:
        for number, pending in enumerate(self._pending):
            if pending:
                self.single(number)

    def copy(self, numbers: Numbers, copies: int) -> None:
        numbers, singles = self._split(numbers)
        pending = self._pending
        for number in numbers:
            pending[number] += copies
        for message in singles:
            message.pending += copies

    def release(self, numbers: Numbers) -> None:
        numbers, singles = self._split(numbers)
        pending, resting, ended, rested = self._pending, self._resting, [], 0
        for number in numbers:
            left = pending[number] = pending[number] - 1
            if not left:
                ended.append(number)
            elif left == resting[number]:
                rested += 1
        self._move(-rested)
        if ended:
            self._count_off(len(ended))
            size = sum(map(self.arrivals.sizes.__getitem__, ended))
            self._entrance.ack_together(len(ended), size, perf_counter() - self._began, lambda: self.owner.acked(ended))
        for message in singles:
            message.release()

    def rest(self, numbers: Numbers) -> None:
        numbers, singles = self._split(numbers)
        pending, resting, rested = self._pending, self._resting, 0
        for number in numbers:
            now = resting[number] = resting[number] + 1
            if now == pending[number]:
                rested += 1
        self._move(-rested)
        for message in singles:
            message.rest()

    def wake(self, numbers: Numbers) -> None:
        numbers, singles = self._split(numbers)
        pending, resting, woken = self._pending, self._resting, 0
        for number in numbers:
            if (before := resting[number]) == pending[number]:
                woken += 1
            resting[number] = before - 1
        self._move(woken)
        for message in singles:
            message.wake()

    def _split(self, numbers: Numbers) -> tuple[Numbers, Sequence[MessageAck]]:
        singles = self.singles
        if not singles:
            return numbers, ()
        return [n for n in numbers if n not in singles], [singles[n] for n in numbers if n in singles]

    def _move(self, count: int) -> None:
        if count:
            self._entrance.moving += count
            self._entrance.announce_change()

    def _count_off(self, count: int) -> None:
        self.left -= count
        if not self.left:
            if self._timer is not None:
                self._timer.cancel()
            self._on_empty(self)


class Records:
    """It implements `flowgen.api.Run`. Like an event, each record holds one count of its message's ack."""

    __slots__ = ("ack", "data", "numbers", "stamp")

    def __init__(self, ack: RunAck, numbers: Numbers, data: list[RecordData], stamp: Stamp | None = None) -> None:
        self.ack = ack
        self.numbers = numbers
        self.data = data
        self.stamp = stamp  # None while they are as their source gave them

    def __len__(self) -> int:
        return len(self.data)

    def part(self, start: int, end: int | None = None) -> "Records":
        if not start and (end is None or end >= len(self.data)):
            return self
        return Records(self.ack, self.numbers[start:end], self.data[start:end], self.stamp)

    def texts(self) -> list[bytes]:
        if set(map(type, self.data)) == {bytes}:
            return self.data  # type: ignore[return-value]
        texts = []
        for data in self.data:
            if isinstance(data, bytes):
                texts.append(data)
            elif data.is_slow_to_read():
                break
            else:
                try:
                    texts.append(data.json())
                except Exception:  # it meets that error again as an event, and fails with it
                    break
        return texts

    def preview(self, index: int) -> Event:
        source = self.ack.source_event(self.numbers[index])
        if self.stamp is None:
            return source
        origin, timestamp = self.stamp
        return Event(as_payload(self.data[index]), source.subject, source.id, source.meta, timestamp, origin, None)

    def idempotency_keys(self) -> list[IdempotencyKey | None] | None:
        if not self.ack.arrivals.have_ids:
            return None
        envelope_of, place_of = self.ack.arrivals.envelope_of, self.ack.owner.place_of
        return [None if (id := envelope_of(n)[1]) is None else IdempotencyKey(id, place_of(n)) for n in self.numbers]

    def event(self, index: int) -> Event:
        """The record leaves its run, and its count goes with the event."""
        message = self.ack.single(self.numbers[index])
        event = self.preview(index)
        event.ack = message
        return event

    def events(self) -> list[Event]:
        return [self.event(index) for index in range(len(self.data))]

    def payloads(self) -> list[Payload]:
        return list(map(as_payload, self.data))
