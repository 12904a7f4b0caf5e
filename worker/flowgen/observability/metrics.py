"""Prometheus metrics, read from the engine's own counters at each scrape, so that events pay nothing for them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flowgen.api.config import SourceConfig
from flowgen.api.context import FlowContext
from flowgen.api.stats import DURATION_BOUNDS
from flowgen.api.task import Source
from flowgen.delivery.inlet import SourceInlet
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import Entrance
from flowgen.engine.graph import Graph, Step
from flowgen.engine.nodes import Node, Outlet
from flowgen.errors import describe

_LABELS = ["flow", "task", "task_type"]
_COUNTERS = {
    "received": ("flowgen_task_events_received", "Events that the task started on."),
    "emitted": ("flowgen_task_events_emitted", "Events that the task passed on."),
    "filtered": ("flowgen_task_events_filtered", "Events for which the task emitted nothing."),
    "failed": ("flowgen_task_events_failed", "Events that failed in the task after their last attempt."),
    "retries": ("flowgen_task_retries", "Attempts that failed and were tried again."),
}


class RunningFlow(Protocol):
    context: FlowContext
    steps: list[Step]
    graphs: list[Graph[SourceInlet]]
    ready: bool
    restarts: int

    @property
    def leading(self) -> bool | None: ...


def in_flight(outlet: Outlet | None) -> int:
    if isinstance(outlet, Entrance):
        return outlet.unsettled
    if isinstance(outlet, BatchNode):
        return outlet.holding
    return outlet.slots - outlet.free if isinstance(outlet, Node) else 0


class FlowMetrics(Collector):
    def __init__(self, flows: Callable[[], Iterable[RunningFlow]]) -> None:
        self._flows = flows

    def collect(self) -> Iterator[Metric]:
        flows = list(self._flows())
        yield from _task_metrics(flows)
        yield from _source_metrics(flows)
        ready = GaugeMetricFamily("flowgen_flow_ready", "1 while the flow is taking events.", labels=["flow"])
        restarts = CounterMetricFamily("flowgen_flow_restarts", "Restarts after a task died.", labels=["flow"])
        leader = GaugeMetricFamily("flowgen_flow_leader", "1 while this worker holds the lease.", labels=["flow"])
        for flow in flows:
            if flow.leading is not None:
                leader.add_metric([flow.context.name], flow.leading)
            ready.add_metric([flow.context.name], flow.ready)
            restarts.add_metric([flow.context.name], flow.restarts)
        yield from (ready, restarts, leader)


def _steps(flows: Sequence[RunningFlow]) -> Iterator[tuple[RunningFlow, int, Step, list[str]]]:
    for flow in flows:
        for index, step in enumerate(flow.steps):
            yield flow, index, step, [flow.context.name, step.config.name, step.task_type]


def _task_metrics(flows: Sequence[RunningFlow]) -> Iterator[Metric]:
    counters = {field: CounterMetricFamily(*about, labels=_LABELS) for field, about in _COUNTERS.items()}
    holding = GaugeMetricFamily(
        "flowgen_task_in_flight", "Events that the task holds; for a source, unsettled messages.", labels=_LABELS
    )
    durations = HistogramMetricFamily(
        "flowgen_task_duration_seconds",
        "Time per event, retries included; for a source, until the message settled.",
        labels=_LABELS,
    )
    tokens = CounterMetricFamily(
        "flowgen_ai_tokens", "Tokens that models have read and written.", labels=[*_LABELS, "provider", "model", "kind"]
    )
    for flow, index, step, labels in _steps(flows):
        for more, count in step.stats.tokens.items():
            tokens.add_metric([*labels, *more], count)
        for field, counter in counters.items():
            counter.add_metric(labels, getattr(step.stats, field))
        holding.add_metric(labels, sum(in_flight(graph.outlets.get(index)) for graph in flow.graphs))
        buckets = zip([*map(str, DURATION_BOUNDS), "+Inf"], itertools.accumulate(step.stats.durations), strict=True)
        durations.add_metric(labels, list(buckets), step.stats.seconds)
    yield from (*counters.values(), holding, durations, tokens)


def _source_metrics(flows: Sequence[RunningFlow]) -> Iterator[Metric]:
    messages = CounterMetricFamily(
        "flowgen_source_messages", "Deliveries of source messages, by how they ended.", labels=[*_LABELS, "outcome"]
    )
    dropped = CounterMetricFamily("flowgen_source_dropped", "Messages that the source gave up on.", labels=_LABELS)
    dead_lettered = CounterMetricFamily(
        "flowgen_source_dead_letters", "Messages that the dead_letter chain took.", labels=_LABELS
    )
    refused = CounterMetricFamily(
        "flowgen_source_refused", "Requests turned away before the flow had them.", labels=[*_LABELS, "status"]
    )
    backlog = GaugeMetricFamily(
        "flowgen_source_backlog", "Messages that wait at the broker or are not yet acknowledged.", labels=_LABELS
    )
    for flow, _, step, labels in _steps(flows):
        if not isinstance(step.config, SourceConfig):
            continue
        messages.add_metric([*labels, "acked"], step.stats.acked)
        messages.add_metric([*labels, "failed"], step.stats.nacked)
        dropped.add_metric(labels, step.stats.dropped)
        dead_lettered.add_metric(labels, step.stats.dead_lettered)
        for status, count in step.stats.refused.items():
            refused.add_metric([*labels, str(status)], count)
        copies = [source for graph in flow.graphs for source, _ in graph.sources if source.config is step.config]
        if known := [waiting for source in copies if (waiting := _backlog_of(source)) is not None]:
            backlog.add_metric(labels, max(known))
    yield from (messages, dropped, dead_lettered, refused, backlog)


def _backlog_of(source: Source[Any]) -> int | None:
    """One source's mistake must not take all metrics away."""
    try:
        backlog = source.backlog()
        return None if backlog is None else int(backlog)
    except Exception as error:
        source.log.warning("The source could not tell its backlog", error=describe(error))
        return None
