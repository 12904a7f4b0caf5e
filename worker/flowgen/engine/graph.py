"""One running copy of a flow's tasks, wired together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from flowgen.api.config import ProcessorConfig, SourceConfig, TaskConfig
from flowgen.api.context import FlowContext, TaskContext
from flowgen.api.stats import TaskStats
from flowgen.api.task import Batcher, Processor, Source, Task
from flowgen.engine import budgets
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import Entrance
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.processing import ProcessorNode
from flowgen.engine.supervisor import Supervisor, without_exit
from flowgen.engine.throttle import Throttle
from flowgen.engine.timeouts import Timeouts
from flowgen.engine.tracked import TrackedNode
from flowgen.errors import PermanentError
from flowgen.events.event import Origin

Inlet = TypeVar("Inlet", bound=Entrance)


@dataclass(frozen=True)
class Step:
    """One task of a checked flow. Its parents are earlier steps, by index."""

    task_type: str
    task_class: type[Task[Any]]
    config: TaskConfig
    parents: tuple[int, ...]
    stats: TaskStats = field(default_factory=TaskStats)  # shared by parallel instances, and kept across restarts


class Graph(Generic[Inlet]):
    """The flow's runner builds it, starts its tasks, calls `route_failures`, runs its sources, and ends with `abort`.

    An error that belongs to no event goes to `on_crash`, whose owner must then abort this graph and build another.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        flow: FlowContext,
        on_crash: Callable[[Exception], None],
        first: bool = True,
        inlet_class: Callable[[Source[Any], Supervisor, Timeouts], Inlet] = Entrance,  # type: ignore[assignment]
        counts_failures: bool = False,
    ) -> None:
        """Only the `first` of a flow's parallel instances has the sources that must run once.

        With `counts_failures`, processors gather the evidence that tells an outage from a bad message.
        """
        self.tasks: list[Task[Any]] = []
        self.outlets: dict[int, Outlet] = {}
        self.sources: list[tuple[Source[Any], Inlet]] = []
        self.supervisor = Supervisor(on_crash)
        self._timeouts = Timeouts(self.supervisor)
        self._inlet_class = inlet_class
        self._tracks = counts_failures or flow.tracer is not None
        local_tasks = {step.config.name for step in steps if not step.config.reaches_outside}
        above: dict[int, dict[Outlet, None]] = {}
        for index, step in enumerate(steps):
            parents = [parent for parent in step.parents if parent in self.outlets]
            if (step.config.runs_once and not first) if isinstance(step.config, SourceConfig) else not parents:
                continue
            outlet = self._build(step, TaskContext(flow, step.config.name, Origin(index, step.task_type), step.stats))
            self.outlets[index] = outlet
            above[index] = {other: None for parent in parents for other in (*above[parent], self.outlets[parent])}
            if isinstance(outlet, Node):
                for parent in parents:
                    self.outlets[parent].connect(outlet)
                outlet.joins_branches = len(parents) > 1
                outlet.answers_callers = all(map(_leaves_requests_alone, above[index]))
                if isinstance(step.config, ProcessorConfig) and step.config.needs_order():
                    from flowgen.engine.in_order import watch

                    watch([*above[index], outlet])
            if isinstance(outlet, BatchNode):
                outlet.entrances = [other for other in above[index] if isinstance(other, Entrance)]
                outlet.ancestors = [other for other in above[index] if isinstance(other, Node)]
                outlet.splitter.local_tasks = local_tasks
                outlet.max_bytes = budgets.bytes_of_buffer(outlet)
                for entrance in outlet.entrances:
                    entrance.on_stopped.append(outlet.look_soon)
        for outlet in self.outlets.values():
            if any(child.when is not None for child in outlet.children):
                from flowgen.engine.routing import Router

                outlet.send = outlet.own_send = Router(outlet)
        self.nodes = [outlet for outlet in self.outlets.values() if isinstance(outlet, Node)]
        self._timeouts.nodes = [node for node in self.nodes if isinstance(node, ProcessorNode)]
        for _, inlet in self.sources:
            below = [node for index, node in self.outlets.items() if inlet in above[index] and isinstance(node, Node)]
            inlet.window, inlet.max_bytes = budgets.window_of(inlet, below), budgets.bytes_of_source(inlet, below)

    def route_failures(self) -> None:
        """Lets a failed event end at once where nothing below would look at it. Tasks know that once started."""
        for node in reversed(self.nodes):
            node.failures_matter_below = any(
                child.failures_matter_below or (isinstance(child, ProcessorNode) and child.task.takes_failed)
                for child in node.children
            )

    def abort(self) -> None:
        """Cancels all work, discards all staged effects, and fails every message that is still in the flow."""
        self.supervisor.stop()
        for _, inlet in self.sources:
            inlet.withdraw_all()
        for node in self.nodes:
            node.abort()
        for _, inlet in self.sources:
            inlet.abort()

    def _build(self, step: Step, context: TaskContext) -> Outlet:
        try:
            with without_exit():
                task = step.task_class(step.config, context)
        except PermanentError as error:
            raise PermanentError(f"task '{context.name}': {error}") from None
        self.tasks.append(task)
        if isinstance(task, Source):
            inlet = self._inlet_class(task, self.supervisor, self._timeouts)
            self.sources.append((task, inlet))
            return inlet
        if task.config.rate_limit:
            context.pace.limit_to(task.config.rate_limit)
        if isinstance(task, Batcher):
            node = BatchNode(task, self.supervisor)
            if task.config.rate_limit:
                node.receive = Throttle(node).offer
            return node
        assert isinstance(task, Processor)
        if task.config.needs_order():
            from flowgen.engine.in_order import InOrderNode

            return InOrderNode(task, self.supervisor)
        # Two parents may send the very same event, which a tracked node tells apart before the task sees it.
        is_tracked = self._tracks or task.config.order_by or task.config.into or len(step.parents) > 1
        return (TrackedNode if is_tracked else ProcessorNode)(task, self.supervisor)


def _leaves_requests_alone(outlet: Outlet) -> bool:
    """A service's answer, or a buffer's mix of several requests, is not the caller's to mend or to see."""
    return isinstance(outlet, Entrance) or (
        isinstance(outlet, ProcessorNode) and not outlet.task.config.reaches_outside
    )
