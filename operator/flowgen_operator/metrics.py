"""The operator's own metrics. They speak for every Flow, also one that has no pod to scrape."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowgen_operator.autoscaling import is_resting
from flowgen_operator.names import Body, Key

Outcome = Literal["success", "blocked", "conflict", "error"]


class _Shown(NamedTuple):
    conditions: list[tuple[str, str, bool]]  # the type, the reason, and whether it is True
    last_success: str | None
    is_stopped: bool
    due: str | None


class Metrics(Collector):
    """A standby reconciles nothing, so it has no Flows to show."""

    def __init__(self) -> None:
        self.is_leader = False
        self._flows: dict[Key, _Shown] = {}
        self._reconciles: dict[str, int] = dict.fromkeys(get_args(Outcome), 0)

    def show(self, flow: Key, spec: Body, status: Body) -> None:
        conditions = [(item["type"], item["reason"], item["status"] == "True") for item in status.get("conditions", [])]
        # The conditions of an invalid Flow do not tell this.
        is_at_zero = is_resting(status.get("autoscaling", {})) if "autoscaling" in spec else spec.get("replicas") == 0
        is_stopped = bool(spec.get("suspend")) or is_at_zero
        due = status.get("runs", {}).get("dueTime")
        self._flows[flow] = _Shown(conditions, status.get("lastSuccessTime"), is_stopped, due)

    def forget(self, flow: Key) -> None:
        self._flows.pop(flow, None)

    def count(self, outcome: Outcome) -> None:
        self._reconciles[outcome] += 1

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("flowgen_operator_leader", "1 if this operator holds the Lease.", int(self.is_leader))
        reconciles = CounterMetricFamily("flowgen_operator_reconciles", "Reconciles of Flows.", labels=["outcome"])
        for outcome, count in self._reconciles.items():
            reconciles.add_metric([outcome], count)
        conditions = GaugeMetricFamily(
            "flowgen_operator_flow_condition",
            "1 if the Flow's condition is True, and else 0.",
            labels=["flow_namespace", "flow", "condition", "reason"],
        )
        successes = GaugeMetricFamily(
            "flowgen_operator_flow_last_success_timestamp_seconds",
            "The Flow's status.lastSuccessTime.",
            labels=["flow_namespace", "flow"],
        )
        stopped = GaugeMetricFamily(
            "flowgen_operator_flow_stopped",
            "1 if the Flow is suspended or scaled to zero, and else 0.",
            labels=["flow_namespace", "flow"],
        )
        due = GaugeMetricFamily(
            "flowgen_operator_flow_schedule_due_timestamp_seconds",
            "Of a Flow that runs as a CronJob, the first scheduled time since its last success.",
            labels=["flow_namespace", "flow"],
        )
        for flow, shown in self._flows.items():
            if shown.due:
                due.add_metric(flow, datetime.fromisoformat(shown.due).timestamp())
            stopped.add_metric(flow, int(shown.is_stopped))
            for kind, reason, holds in shown.conditions:
                conditions.add_metric([*flow, kind, reason], int(holds))
            if shown.last_success:
                successes.add_metric(flow, datetime.fromisoformat(shown.last_success).timestamp())
        yield from (reconciles, conditions, successes, stopped, due)
