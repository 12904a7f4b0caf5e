"""Prometheus metrics, read from the engine's own counters at each scrape, so that events pay nothing for them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flowgen.api.config import SourceConfig
from flowgen.api.stats import DURATION_BOUNDS
from flowgen.api.task import ScheduleState
from flowgen.engine.graph import Step
from flowgen.observability.running_flow import RunningFlow, backlog_of, copies_of, in_flight, is_connected
from flowgen.observability.watched_flow import WatchedFlow

_LABELS = ["flow", "task", "task_type"]
_COUNTERS = {
    "received": ("flowgen_task_events_received", "Events that the task started on."),
    "emitted": ("flowgen_task_events_emitted", "Events that the task passed on."),
    "filtered": ("flowgen_task_events_filtered", "Events for which the task emitted nothing."),
    "skipped": ("flowgen_task_events_skipped", "Events that the task's `when` did not take."),
    "failed": ("flowgen_task_events_failed", "Events that failed in the task after their last attempt."),
    "retries": ("flowgen_task_retries", "Attempts that failed and were tried again."),
}


class FlowMetrics(Collector):
    def __init__(self, flows: Callable[[], Iterable[WatchedFlow]]) -> None:
        self._flows = flows

    def collect(self) -> Iterator[Metric]:
        watched = list(self._flows())
        flows = [flow.running for flow in watched if flow.running is not None]
        yield from _health_metrics(watched)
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
    lag = GaugeMetricFamily(
        "flowgen_source_lag_bytes", "Bytes of the database's log that the source has not confirmed.", labels=_LABELS
    )
    gaps = CounterMetricFamily(
        "flowgen_source_gaps", "Times that the source found messages deleted before it had read them.", labels=_LABELS
    )
    missed = CounterMetricFamily(
        "flowgen_source_gap_messages", "Messages in those gaps, as far as the broker tells.", labels=_LABELS
    )
    connected = GaugeMetricFamily(
        "flowgen_source_connected", "0 while the source has lost its service, and else 1.", labels=_LABELS
    )
    due = GaugeMetricFamily(
        "flowgen_schedule_due_timestamp_seconds",
        "The scheduled time of the first run since the last successful one.",
        labels=_LABELS,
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
        gaps.add_metric(labels, step.stats.gaps)
        missed.add_metric(labels, step.stats.gap_messages)
        if (waiting := backlog_of(flow, step)) is not None:
            backlog.add_metric(labels, waiting)
        connected.add_metric(labels, is_connected(flow, step))
        for source, inlet in copies_of(flow, step):
            if isinstance(source.lag_bytes, int):
                lag.add_metric(labels, source.lag_bytes)
            if isinstance(source.schedule, ScheduleState) and source.schedule.due is not None and not inlet.exhausted:
                due.add_metric(labels, source.schedule.due)
    yield from (messages, dropped, dead_lettered, refused, gaps, missed, backlog, lag, connected, due)


def _health_metrics(flows: Sequence[WatchedFlow]) -> Iterator[Metric]:
    healthy = GaugeMetricFamily("flowgen_flow_healthy", "1 while the flow is delivering, or idle.", labels=["flow"])
    reasons = GaugeMetricFamily(
        "flowgen_flow_unhealthy_reason",
        "1 for why the flow is not healthy, and the task at fault. It is absent for a healthy flow.",
        labels=["flow", "reason", "task"],
    )
    last_success = GaugeMetricFamily(
        "flowgen_flow_last_success_timestamp_seconds", "When this worker last delivered a message.", labels=["flow"]
    )
    for flow in flows:
        health = flow.health
        healthy.add_metric([flow.name], health.verdict is None)
        if health.verdict is not None:
            reasons.add_metric([flow.name, health.verdict.reason, health.verdict.task], 1)
        if health.last_success is not None:
            last_success.add_metric([flow.name], health.last_success)
    yield from (healthy, reasons, last_success)
