"""What a source's `run` is given: its entrance to the graph, with redelivery, watermarks and cursors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from flowgen.api.config import RedeliveringConfig
from flowgen.api.context import FlowContext
from flowgen.api.inlet import Acknowledger, Unfold
from flowgen.api.task import Source
from flowgen.delivery.crash_guard import CrashGuard
from flowgen.delivery.cursors import Cursors
from flowgen.delivery.dead_letters import DeadLetter, DeadLetterConfig, DeadLetters
from flowgen.delivery.failure_counts import FailureCounts
from flowgen.delivery.redelivery import Key, Redelivery
from flowgen.delivery.watermark import GuardedEntrance, StreamWatermark
from flowgen.engine.graph import Graph, Step
from flowgen.engine.supervisor import Supervisor
from flowgen.engine.timeouts import Timeouts
from flowgen.engine.unfolding import Unfolder

Position = TypeVar("Position")


class SourceInlet(GuardedEntrance):
    """It implements `flowgen.api.Inlet`."""

    unfolder: Unfolder | None = None

    def __init__(self, source: Source[Any], supervisor: Supervisor, timeouts: Timeouts) -> None:
        super().__init__(source, supervisor, timeouts)
        self.cursors = Cursors(source.context)
        config = source.config
        self._config = (
            config
            if isinstance(config, RedeliveringConfig)
            else RedeliveringConfig(name=config.name, retry=config.retry)
        )

    def open_queue(
        self, acknowledger: Acknowledger[Key], name_of: Callable[[Key], str] = "message {}".format
    ) -> Redelivery[Key]:
        # Any of the flow's parallel instances may be given the next delivery, and a restart must not start it afresh.
        counts = self.context.flow.per_flow.get(FailureCounts, key=self.context.name)
        return Redelivery(self, self._config, acknowledger, name_of, self.dead_letters, counts)

    def unfold_with(self, unfold: Unfold, at_once: int = 1) -> None:
        if self.unfolder is None:
            self.unfolder = Unfolder(self.source, self.supervisor, unfold, at_once)
            self.unfolder.insert_below(self)

    def open_stream(
        self, name: str, on_progress: Callable[[Position], None], on_full: Callable[[bool], None] | None = None
    ) -> StreamWatermark[Position]:
        if self.rewinds:
            from flowgen.delivery.rewinding import RewindingWatermark

            return RewindingWatermark(self, self._config, name, on_progress, on_full)
        return StreamWatermark(self, self._config, name, on_progress, on_full)


def build_graph(
    steps: Sequence[Step], flow: FlowContext, on_crash: Callable[[Exception], None], first: bool = True
) -> Graph[SourceInlet]:
    """A graph whose sources can deliver again, joined to its dead_letter chain."""
    counts_failures = any(
        isinstance(config, DeadLetterConfig) or (isinstance(config, RedeliveringConfig) and config.max_deliver)
        for config in (step.config for step in steps)
    )
    graph = Graph(steps, flow, on_crash, first, SourceInlet, counts_failures)
    chain = next((inlet for source, inlet in graph.sources if isinstance(source, DeadLetter)), None)
    for source, inlet in graph.sources:
        if chain is not None and inlet is not chain:
            inlet.dead_letters = DeadLetters(chain, inlet)
            if source.config.listener is None:  # callers cannot be kept waiting
                inlet.crash_guard = flow.per_flow.get(CrashGuard, lambda: CrashGuard(flow))
                inlet.crash_guard.watch(inlet, inlet.dead_letters)
    return graph
