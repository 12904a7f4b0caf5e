"""What the redelivery policy and a watermark keep for messages that travel in runs. Each is an `Owner`."""

from collections.abc import Callable, Sequence
from typing import Any

from flowgen.api.runs import Arrivals
from flowgen.delivery.stream_messages import RunMember, StreamMessage
from flowgen.engine.entrance import MessageAck
from flowgen.events.event import Event

# Makes the ack of a first delivery, from its key and size.
NewDelivery = Callable[[Any, int], MessageAck]


class QueueRun:
    def __init__(self, keys: Sequence[Any], ack_all: Callable[[list[Any]], None], new_delivery: NewDelivery) -> None:
        self._keys = keys
        self._ack_all = ack_all
        self._new_delivery = new_delivery

    def acked(self, numbers: Sequence[int]) -> None:
        self._ack_all(list(map(self._keys.__getitem__, numbers)))

    def single(self, number: int, event: Event, size: int) -> MessageAck:
        return self._new_delivery(self._keys[number], size)

    def place_of(self, number: int) -> tuple[Any, ...] | None:
        key = self._keys[number]
        return key if isinstance(key, tuple) else None


class StreamRun:
    """One entry of a watermark, which stands for the messages of a run that its position has not passed."""

    content: object = True  # as a `StreamMessage` has until it is done

    def __init__(
        self,
        position_of: Callable[[int], Any],
        arrivals: Arrivals,
        on_acked: Callable[["StreamRun", Sequence[int]], None],
        new_delivery: NewDelivery,
    ) -> None:
        self.members: dict[int, RunMember] = {}  # those that have left the run
        self._position_of = position_of
        self._arrivals: Arrivals | None = arrivals
        self._together = len(arrivals.data)  # messages that have neither succeeded nor left
        self._on_acked = on_acked
        self._new_delivery = new_delivery
        self._is_done = bytearray(len(arrivals.data))
        self._first = 0

    @property
    def is_passed(self) -> bool:
        return self._first == len(self._is_done)

    @property
    def position(self) -> Any:
        """That of the last message which it has passed."""
        return self._position_of(self._first - 1)

    @property
    def first(self) -> StreamMessage | None:
        """The message that holds the position back, if that has left the run."""
        return self.members.get(self._first)

    @property
    def name_of_first(self) -> object:
        """If that is still in the run."""
        assert self._arrivals is not None
        return self._arrivals.envelope_of(self._first)[1] or self._position_of(self._first)

    def acked(self, numbers: Sequence[int]) -> None:
        self._count_off(len(numbers))
        self._on_acked(self, numbers)

    def single(self, number: int, event: Event, size: int) -> MessageAck:
        content = (event.payload, event.subject, event.id, event.meta, event.timestamp, size)
        member = self.members[number] = RunMember(self._position_of(number), content)
        member.run, member.number = self, number
        delivery = member.delivery = self._new_delivery(member, size)
        self._count_off(1)
        return delivery

    def place_of(self, number: int) -> None:
        return None

    def mark_done(self, numbers: Sequence[int]) -> None:
        is_done = self._is_done
        for number in numbers:
            is_done[number] = 1

    def pass_done(self) -> int:
        """Moves past the messages that are done, and returns how many those were."""
        before, first = self._first, self._is_done.find(0, self._first)
        self._first = len(self._is_done) if first < 0 else first
        return self._first - before

    def _count_off(self, count: int) -> None:
        """A failing message may hold the position for long, while the source's budget no longer counts the others."""
        self._together -= count
        if not self._together:
            stops = [number - 1 for number in (*self.members, len(self._is_done)) if number]
            self._position_of = {number: self._position_of(number) for number in stops}.__getitem__
            self._arrivals = None
