"""How a run passes each kind of task.

`enter` and `leave` are generators. They yield whenever the run has to pause, and the feeder sends nothing else
meanwhile, so no record overtakes another. Any part of a run can be sent as single events instead, at any time.
"""

import asyncio
import enum
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from time import perf_counter, time_ns
from typing import Protocol

from flowgen.api.config import OTHERWISE
from flowgen.api.runs import RecordData
from flowgen.api.task import Batcher, Processor
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import Entrance
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.preloading import Sender
from flowgen.engine.processing import ProcessorNode
from flowgen.engine.routing import Router
from flowgen.engine.runs.batches import RestingRecords
from flowgen.engine.runs.records import Records, Stamp
from flowgen.engine.runs.writes import Write
from flowgen.events.event import Event

# A write that takes longer becomes jobs, which health checks and the live view can see.
_SECONDS_AS_A_RUN = 0.25
# Under a backlog, a sink is sent its next run once this share of its slots is free. Else runs would split ever further.
_SHARE_OF_SLOTS = 1 / 8
# A task that stops this often within a few records gets the rest of the run as events.
_MOST_EARLY_STOPS, _EARLY = 2, 4
# A task prepares all that it is shown. After a stop it is shown twice what it has just handled, and at least this.
_LEAST_SHOWN = 8


class Pause(enum.Enum):
    FOR_A_TURN = enum.auto()  # of the event loop
    UNTIL_TAKEN = enum.auto()


Trip = Iterator[Pause]


class Traveller(Sender, Protocol):
    yield_at: float
    scattered: int  # records that a task could not handle in their run

    def take_back(self, run: Records) -> None:
        """The last records of the run, which no task has had, wait at their source again."""


def scatter(run: Records, send: Callable[[Event, Sender], bool], traveller: Traveller) -> Trip:
    for index in range(len(run)):
        if not send(run.event(index), traveller):
            yield Pause.UNTIL_TAKEN
        elif perf_counter() > traveller.yield_at:
            yield Pause.FOR_A_TURN


class Exit:
    """The way from a task to its children."""

    def __init__(self, outlet: Outlet, traveller: Traveller) -> None:
        self.stages = [_stage_of(child, traveller) for child in outlet.children]
        self._outlet = outlet
        self._traveller = traveller
        self._router = outlet.own_send if isinstance(outlet.own_send, Router) else None
        self._is_at_source = isinstance(outlet, Entrance)
        if self._is_at_source and self._router is None and len(self.stages) == 1:
            self.stages[0].is_first = True
        # Runs cost more than they save if every record has to leave them.
        self.carries_runs = not self.stages or (
            any(stage.carries_runs for stage in self.stages)
            and all(stage.carries_runs or stage.node.when is not None for stage in self.stages)
        )

    def room(self) -> int:
        """The longest run that would not have to wait."""
        if self._outlet.is_watched:
            return 0
        return min([stage.room() for stage in self.stages], default=sys.maxsize)

    def leave(self, run: Records) -> Trip:
        if self._router is not None:
            yield from self._route(self._router, run)
        elif not self.stages:
            run.ack.release(run.numbers)
        else:
            if len(self.stages) > 1:
                run.ack.copy(run.numbers, len(self.stages) - 1)
            for stage in self.stages:
                yield from stage.enter(run)

    def _route(self, router: Router, run: Records) -> Trip:
        traveller, early_stops, shown = self._traveller, 0, len(run)
        while run and not router.line and early_stops <= _MOST_EARLY_STOPS:
            count, verdicts = min(len(run), shown), {}
            for child, condition in router.conditions.items():
                verdicts[child] = condition.test_run(run.part(0, count), traveller.yield_at - perf_counter())
                if not (count := len(verdicts[child])):
                    break
            if count:
                yield from self._dispatch(run.part(0, count), verdicts)
            else:
                yield from scatter(run.part(0, 1), router, traveller)
            early_stops = early_stops + 1 if count < _EARLY else 0
            run, shown = run.part(count or 1), max(2 * count, _LEAST_SHOWN)
            if run and perf_counter() > traveller.yield_at:
                yield Pause.FOR_A_TURN
        traveller.scattered += len(run)
        if self._is_at_source:
            traveller.take_back(run)
        else:
            yield from scatter(run, router, traveller)

    def _dispatch(self, run: Records, verdicts: dict[Node, list[bool]]) -> Trip:
        run.ack.copy(run.numbers, len(self.stages) - 1)
        for stage in self.stages:
            if stage.node.when is None:
                yield from stage.enter(run)
                continue
            takes = verdicts.get(stage.node, ())
            if stage.node.when == OTHERWISE:
                takes = [not any(row[1:]) for row in zip(run.numbers, *verdicts.values(), strict=False)]
            if skipped := [number for number, is_taken in zip(run.numbers, takes, strict=False) if not is_taken]:
                stage.node.stats.skipped += len(skipped)
                run.ack.release(skipped)
            if numbers := list(compress(run.numbers, takes)):
                yield from stage.enter(Records(run.ack, numbers, list(compress(run.data, takes)), run.stamp))


class Stage:
    """A task that knows nothing of runs."""

    carries_runs = False
    is_first = False  # every record comes straight from the source to it, and to no other task

    def __init__(self, node: Node, traveller: Traveller) -> None:
        self.node = node
        self.traveller = traveller

    def room(self) -> int:
        return self.node.free if self.node.is_open else 0

    def enter(self, run: Records) -> Trip:
        return scatter(run, self.node.receive, self.traveller)

    def ends(self) -> Iterator["Stage"]:
        """The stages, from this one down, that pass no run on."""
        yield self


class _ProcessorStage(Stage):
    node: ProcessorNode

    def _takes_a_run(self) -> bool:
        node = self.node
        return node.is_open and node.task.takes_runs and not node.context.pace.is_in_use


class InlineStage(_ProcessorStage):
    """A task that never waits. It needs one slot for a whole run."""

    def __init__(self, node: ProcessorNode, traveller: Traveller) -> None:
        super().__init__(node, traveller)
        self._exit = Exit(node, traveller)
        self.carries_runs = self._exit.carries_runs

    def _takes_a_run(self) -> bool:
        # The output of a job could reach some branches before the run, and others after it.
        return self.node.free == self.node.slots and super()._takes_a_run()

    def room(self) -> int:
        return self._exit.room() if self._takes_a_run() else 0

    def ends(self) -> Iterator[Stage]:
        return (end for stage in self._exit.stages for end in stage.ends())

    def enter(self, run: Records) -> Trip:
        node, traveller, early_stops, shown = self.node, self.traveller, 0, len(run)
        while run and self._takes_a_run() and early_stops <= _MOST_EARLY_STOPS:
            began = perf_counter()
            results, finish = node.task.process_run(run.part(0, shown), traveller.yield_at - began)
            count, seconds = len(results), perf_counter() - began
            node.free -= 1
            if count:
                node.stats.observe_many(count, seconds / (count + (finish is not None)))
                node.note_success(run, began)
                yield from self._pass_on(run.part(0, count), results)
            if finish is None:
                node.taken()
                if not count:
                    yield from scatter(run.part(0, 1), node.receive, traveller)
            else:
                node.stats.received += 1
                node.free += 1  # its job takes the slot over
                node.adopt(run.event(count), perf_counter() - seconds / (count + 1)).call(finish)
            early_stops = early_stops + 1 if count < _EARLY else 0
            run, shown = run.part(count + (finish is not None or not count)), max(2 * count, _LEAST_SHOWN)
            if run and perf_counter() > traveller.yield_at:
                yield Pause.FOR_A_TURN
        if early_stops > _MOST_EARLY_STOPS:
            traveller.scattered += len(run)
        if self.is_first:
            traveller.take_back(run)
        else:
            yield from scatter(run, node.receive, traveller)

    def _pass_on(self, run: Records, results: Sequence[RecordData | None]) -> Trip:
        stats, numbers = self.node.stats, run.numbers
        data = [result for result in results if result is not None]
        stats.received += len(results)
        stats.emitted += len(data)
        if len(data) < len(results):
            stats.filtered += len(results) - len(data)
            numbers = [number for number, result in zip(run.numbers, results, strict=True) if result is not None]
            run.ack.release([number for number, result in zip(run.numbers, results, strict=True) if result is None])
        if data:
            yield from self._exit.leave(
                Records(run.ack, numbers, data, Stamp(self.node.task.origin, time_ns() // 1000))
            )


class SinkStage(_ProcessorStage):
    """A task that waits, at the end of a branch. Each record takes a slot."""

    carries_runs = True

    def __init__(self, node: ProcessorNode, traveller: Traveller) -> None:
        super().__init__(node, traveller)
        self._writes: dict[Write, asyncio.Handle] = {}

    def is_worth_waiting_for(self, records: int) -> bool:
        """Whether it is too full for that many, and answers are due that will make room for a longer run.

        In an outage it has no writes that are young enough, and events back up as they do without runs.
        """
        return bool(self._writes) and self.node.free < min(records, self.node.slots * _SHARE_OF_SLOTS)

    def room(self) -> int:
        return self.node.free if self._takes_a_run() and not self.node.is_watched else 0

    def enter(self, run: Records) -> Trip:
        node, count = self.node, 0
        if room := self.room():
            fitting = run.part(0, room)
            write = Write(node, fitting, self._ended)
            if count := node.task.write_run(fitting, write):
                write.begin(count)
                self._writes[write] = node.supervisor.later(_SECONDS_AS_A_RUN, write.dissolve)
            else:
                self.traveller.scattered += len(run)
        if count < len(run):
            yield from scatter(run.part(count), node.receive, self.traveller)

    def dissolve(self) -> None:
        for write in list(self._writes):
            write.dissolve()

    def _ended(self, write: Write) -> None:
        self._writes.pop(write).cancel()
        self.node.end_wait_for_room()


class BufferStage(Stage):
    node: BatchNode
    carries_runs = True

    def room(self) -> int:
        return self.node.room_in_batch() if self.node.is_open else 0

    def enter(self, run: Records) -> Trip:
        texts = run.texts()
        size = sum([len(data) if isinstance(data, bytes) else data.size() for data in run.data[: len(texts)]])
        if len(texts) == len(run) and self.node.is_open and self.node.fits(len(run), size):
            run.ack.rest(run.numbers)
            self.node.add_run(RestingRecords(run.ack, run.numbers, run.data, run.stamp), size)
        else:
            yield from super().enter(run)


def _stands_in(kind: type, for_runs: str, *for_events: str) -> bool:
    """Whether a task has a method for runs, which no subclass has outdated by changing what it does with events."""
    nearest = next(base for base in kind.__mro__ if not vars(base).keys().isdisjoint((for_runs, *for_events)))
    return for_runs in vars(nearest) and nearest not in (Batcher, Processor)


def _stage_of(node: Node, traveller: Traveller) -> Stage:
    # Below a join, one message can come twice, and tasks tell such events apart by their message's own ack.
    if isinstance(node, BatchNode | ProcessorNode) and not node.joins_branches:
        config, kind = node.task.config, type(node.task)
        if isinstance(node, BatchNode):
            is_plain = not (node.task.partitioned or config.rate_limit)
            if is_plain and _stands_in(kind, "combine_data", "combine", "admit"):
                return BufferStage(node, traveller)
        elif not (config.order_by or config.into or config.rate_limit or config.needs_order()):
            if _stands_in(kind, "process_run", "process"):
                return InlineStage(node, traveller)
            if _stands_in(kind, "write_run", "process") and not node.children and node.slots > 1:
                return SinkStage(node, traveller)
    return Stage(node, traveller)
