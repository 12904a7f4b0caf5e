"""What metrics, health and the live view may read of a flow that has been built."""

from collections.abc import Iterator
from logging import WARNING
from typing import Any, Protocol

from flowgen.api.context import CANNOT_CONNECT, DISCONNECTED, FlowContext
from flowgen.api.task import ScheduleState, Source
from flowgen.delivery.inlet import SourceInlet
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import Entrance
from flowgen.engine.graph import Graph, Step
from flowgen.engine.nodes import Node, Outlet
from flowgen.errors import describe


class RunningFlow(Protocol):
    context: FlowContext
    steps: list[Step]
    graphs: list[Graph[SourceInlet]]
    ready: bool
    restarts: int
    last_death: str | None

    @property
    def leading(self) -> bool | None: ...

    @property
    def leader(self) -> str | None: ...

    @property
    def stopping(self) -> bool: ...


def in_flight(outlet: Outlet | None) -> int:
    if isinstance(outlet, Entrance):
        return outlet.unsettled
    if isinstance(outlet, BatchNode):
        return outlet.holding
    return outlet.slots - outlet.free if isinstance(outlet, Node) else 0


def copies_of(flow: RunningFlow, step: Step) -> Iterator[tuple[Source[Any], SourceInlet]]:
    """A source in each of the parallel instances that has it."""
    return (pair for graph in flow.graphs for pair in graph.sources if pair[0].config is step.config)


def schedules_of(flow: RunningFlow, step: Step) -> list[ScheduleState]:
    """A plugin's source may keep something else of its own under that name."""
    return [source.schedule for source, _ in copies_of(flow, step) if isinstance(source.schedule, ScheduleState)]


def is_connected(flow: RunningFlow, step: Step) -> bool:
    problems, name = flow.context.problems, step.config.name
    return (name, DISCONNECTED) not in problems and (name, CANNOT_CONNECT) not in problems


def backlog_of(flow: RunningFlow, step: Step) -> int | None:
    """None unless the source can measure it now. A figure from before an outage would only mislead."""
    if not is_connected(flow, step):
        return None
    known = [waiting for source, _ in copies_of(flow, step) if (waiting := _ask_for_backlog(source)) is not None]
    return max(known, default=None)


def _ask_for_backlog(source: Source[Any]) -> int | None:
    """One source's mistake must not take all metrics away."""
    try:
        backlog = source.backlog()
        return None if backlog is None else max(int(backlog), 0)
    except Exception as error:
        source.context.log_failure("The source could not tell its backlog", describe(error), WARNING)
        return None
