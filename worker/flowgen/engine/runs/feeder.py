"""Cuts a source's arrivals into runs that the tasks below have room for, and sends them one after another."""

from collections import deque
from time import perf_counter
from weakref import WeakKeyDictionary

from flowgen.api.runs import Arrivals
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import SHORTEST_RUN, Entrance
from flowgen.engine.nodes import TIME_SLICE, Outlet
from flowgen.engine.runs.records import Owner, Records, RunAck
from flowgen.engine.runs.stages import BufferStage, Exit, Pause, SinkStage, Trip

# While there is no room for a run, and no sink that will soon make some, this many records go on as events.
_SINGLES_AT_A_TIME, _MOST_TIMES_WITHOUT_ROOM = 16, 8
# How long a flow does without runs when its tasks keep having no room for one, or have let most records of one go.
_SECONDS_OF_REST = 1.0
# A task that begins to wait in the middle of a run holds up the rest of it, so a run has an end even if room has none.
_LONGEST_RUN = 512
# One record in a buffer keeps the data of all that arrived with it. Beyond this, no more than half of it may be idle.
_SPARE_BYTES = 4 * 2**20


class RunFeeder:
    """It implements the entrance's `Feeder`. Make it once the flow's tasks have started."""

    def __init__(self, entrance: Entrance) -> None:
        self.waiting = 0
        self.yield_at = 0.0
        self.scattered = 0
        self._entrance = entrance
        self._exit = Exit(entrance, self)
        ends = [end for stage in self._exit.stages for end in stage.ends()]
        self._sinks = [end for end in ends if isinstance(end, SinkStage)]
        self._buffers = [end.node for end in ends if isinstance(end, BufferStage)]
        self._can_carry = self._exit.carries_runs and not (entrance.context.flow.tracer or _gathers_messages(entrance))
        self._rests_until = 0.0
        self._runs: deque[Records] = deque()
        self._acks: dict[RunAck, None] = {}
        self._trip: Trip | None = None
        self._taken_back = self._times_without_room = 0
        self._bytes_kept: WeakKeyDictionary[RunAck, int] = WeakKeyDictionary()
        self._bytes_unchecked = 0

    @property
    def is_worthwhile(self) -> bool:
        return self._can_carry and not self._entrance.supervisor.stopped and perf_counter() >= self._rests_until

    @property
    def is_busy(self) -> bool:
        return self.waiting > 0 or self._trip is not None

    def submit(self, arrivals: Arrivals, owner: Owner, timeout: float | None) -> None:
        entrance = self._entrance
        ack = RunAck(entrance, arrivals, owner, timeout, self._acks.pop)
        self._acks[ack] = None
        self._runs.append(Records(ack, range(ack.left), arrivals.data))
        self.waiting += ack.left
        size = sum(arrivals.sizes)
        if self._buffers:
            self._limit_idle_data(ack, size)
        if entrance.enter_together(ack.left, size):
            self.feed_soon() if entrance.is_settling else entrance.supervisor.call(self._feed)

    def feed_soon(self) -> None:
        # Not at once, so that the slots which one answer of a broker frees make one run.
        self._entrance.supervisor.soon(self._feed)

    taken = feed_soon

    def queue_all(self) -> None:
        while self._runs:
            self._queue(self.waiting)

    def take_back(self, run: Records) -> None:
        self._taken_back = len(run)
        for event in reversed(run.events()):
            self._entrance.enqueue(event, first=True)

    def dissolve(self) -> None:
        self.queue_all()
        for sink in self._sinks:
            sink.dissolve()
        for ack in list(self._acks):
            ack.dissolve()

    def _limit_idle_data(self, ack: RunAck, size: int) -> None:
        entrance = self._entrance
        spare = min(entrance.max_bytes / 4, _SPARE_BYTES)
        if self._bytes_unchecked > spare:
            self._bytes_unchecked = 0
            if sum(self._bytes_kept.values()) > 2 * entrance.bytes + spare:
                for buffer in self._buffers:
                    entrance.supervisor.soon(buffer.dissolve_runs)
        self._bytes_kept[ack] = size
        self._bytes_unchecked += size

    def _feed(self) -> None:
        self.yield_at = perf_counter() + TIME_SLICE
        trip = self._trip = self._trip or self._send_runs()
        pause = next(trip, None)
        if pause is Pause.FOR_A_TURN:
            self.feed_soon()
        elif pause is None:
            self._trip = None
            self._entrance.taken()

    def _send_runs(self) -> Trip:
        entrance = self._entrance
        while self._runs and entrance.first_queued is None:
            if entrance.gate is not None and not entrance.gate.is_open:
                self.queue_all()
            elif busy := next((sink.node for sink in self._sinks if sink.is_worth_waiting_for(self.waiting)), None):
                busy.on_room = self.taken
                yield Pause.UNTIL_TAKEN
            elif (room := self._exit.room()) >= min(SHORTEST_RUN, self.waiting):
                run = self._take(min(room, _LONGEST_RUN))
                self.scattered = self._taken_back = self._times_without_room = 0
                yield from self._exit.leave(run)
                entrance.stats.emitted += len(run) - self._taken_back
                if self.scattered > len(run) / 2:
                    self._rest()
                elif self._runs and perf_counter() > self.yield_at:
                    yield Pause.FOR_A_TURN
            elif self._times_without_room < _MOST_TIMES_WITHOUT_ROOM:
                self._times_without_room += 1
                self._queue(_SINGLES_AT_A_TIME)
            else:
                self._rest()

    def _rest(self) -> None:
        self._rests_until, self._times_without_room = perf_counter() + _SECONDS_OF_REST, 0
        self.queue_all()

    def _take(self, most: int) -> Records:
        run = self._runs[0]
        if len(run) > most:
            run, self._runs[0] = run.part(0, most), run.part(most)
        else:
            self._runs.popleft()
        self.waiting -= len(run)
        return run

    def _queue(self, most: int) -> None:
        for event in self._take(most).events():
            self._entrance.enqueue(event)


def _gathers_messages(entrance: Entrance) -> bool:
    """A buffer with `flush_on_completion` must find every event of a message, and could not see those in a run."""
    below: list[Outlet] = [entrance]
    for outlet in below:
        below += [child for child in outlet.children if child not in below]
    return any(isinstance(node, BatchNode) and node.task.per_message for node in below)
