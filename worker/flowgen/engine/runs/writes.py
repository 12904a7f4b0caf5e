"""Records of a run that a sink is writing. Each holds one of the sink's slots, as a job would."""

from collections.abc import Callable, Sequence
from time import perf_counter

from flowgen.api.deferred import Deferred
from flowgen.engine.processing import ProcessorNode
from flowgen.engine.runs.records import Records
from flowgen.events.event import Event
from flowgen.events.payloads import Payload


class Write:
    """It implements `flowgen.api.RunWrite`."""

    __slots__ = ("_began", "_node", "_on_end", "_open", "_run", "_singles")

    def __init__(self, node: ProcessorNode, run: Records, on_end: Callable[["Write"], None]) -> None:
        self._node = node
        self._run = run
        self._on_end = on_end
        self._began = perf_counter()
        self._open: set[int] = set()
        self._singles: dict[int, tuple[Event, Deferred]] = {}

    def begin(self, count: int) -> None:
        self._open.update(range(count))
        self._node.free -= count
        self._node.stats.received += count

    def succeed(self, indices: Sequence[int], output_of: Callable[[int], Payload]) -> None:
        self._node.supervisor.call(self._succeed, indices, output_of)

    def take_out(self, index: int) -> tuple[Event, Deferred]:
        if index not in self._singles:
            self._open.remove(index)
            event, deferred = self._singles[index] = self._run.event(index), Deferred()
            self._node.free += 1  # its job takes the slot over
            deferred.waiter = self._node.adopt(event, self._began)
            if not self._open:
                self._on_end(self)
        return self._singles[index]

    def dissolve(self) -> None:
        for index in sorted(self._open):
            self.take_out(index)

    def _succeed(self, indices: Sequence[int], output_of: Callable[[int], Payload]) -> None:
        node, run, singles = self._node, self._run, self._singles
        together = [index for index in indices if index not in singles] if singles else indices
        alone = [index for index in indices if index in singles] if singles else ()
        if count := len(together):
            before = len(self._open)
            self._open.difference_update(together)
            if before - len(self._open) != count:
                raise RuntimeError(f"the task '{node.context.name}' confirmed a record that it was not writing")
            if not self._open:
                self._on_end(self)
            node.stats.observe_many(count, perf_counter() - self._began)
            node.stats.emitted += count
            node.note_success(self, self._began)
            run.ack.release(run.numbers if count == len(run) else [run.numbers[index] for index in together])
            node.free += count - 1
            node.taken()
        for index in alone:
            event, deferred = singles[index]
            deferred.succeed(node.task.output(event, output_of(index)))
