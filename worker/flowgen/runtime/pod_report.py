"""Decides what a pod's report says. Each change makes the operator reconcile, so it changes only for news."""

from collections.abc import Iterable

from flowgen.api.config import SourceConfig
from flowgen.api.context import Problem
from flowgen.flows.resource import (
    MOST_PROBLEMS,
    SECONDS_BETWEEN_BACKLOGS,
    SECONDS_BETWEEN_SUCCESSES,
    PodReport,
    ReportedProblem,
    backlog_has_moved,
)
from flowgen.observability.masking import Mask
from flowgen.observability.running_flow import backlog_of
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.runtime.demand import Demand

# A problem marks the Flow as degraded, which one refused connection must not.
_SECONDS_UNTIL_LASTING = 6.0
# Errors often differ from one message to the next, and newer wording alone is little news.
_SECONDS_BETWEEN_REWORDINGS = 60.0
# A busy flow's backlog swings by what it holds, and by what it gets through in about this long.
_SECONDS_OF_SWING = 5.0
_SECONDS_UNTIL_IDLE = 60.0
_LONGEST_MESSAGE = 500


class PodReports:
    def __init__(self) -> None:
        self._report = PodReport(problems=[])
        self._problems_since: dict[tuple[str, str], float] = {}
        self._worded_at = self._success_at = self._backlog_at = self._busy_at = -float("inf")
        self._acked, self._acked_at, self._rate = 0, 0.0, 0.0
        self._demand = Demand()

    def current(
        self, now: float, problems: Iterable[Problem], flows: list[WatchedFlow], at_exit: bool = False
    ) -> PodReport:
        old = self._report
        lasting = self._lasting(now, list(problems), at_exit)
        verdict = next((flow.health.verdict for flow in flows if flow.health.verdict), None)
        unhealthy = verdict and _spelt(Problem(verdict.task, verdict.reason, verdict.message))
        health_changed = _cause(unhealthy) != _cause(old.unhealthy)
        changes: dict[str, object] = {}
        if (lasting, unhealthy) != (old.problems, old.unhealthy) and (
            health_changed
            or at_exit
            or list(map(_cause, lasting)) != list(map(_cause, old.problems))
            or now - self._worded_at >= _SECONDS_BETWEEN_REWORDINGS
        ):
            changes |= {"problems": lasting, "unhealthy": unhealthy}
            self._worded_at = now
        if (warnings := _warnings(flows)) != old.warnings:
            changes["warnings"] = warnings
        changes |= self._last_success(now, flows, at_once=health_changed)
        demand = self._demand.fields(now, [flow.running for flow in flows if flow.running])
        changes |= {name: value for name, value in demand.items() if value != getattr(old, name)}
        changes |= self._backlog(now, flows, is_healthy=unhealthy is None, writes_anyway=bool(changes))
        self._report = old.model_copy(update=changes) if changes else old
        return self._report

    def _lasting(self, now: float, found: list[Problem], at_exit: bool) -> list[ReportedProblem]:
        since = self._problems_since = {item[:2]: self._problems_since.get(item[:2], now) for item in found}
        lasting = {item for item in found if at_exit or now - since[item[:2]] >= _SECONDS_UNTIL_LASTING}
        return [_spelt(item) for item in sorted(lasting)[:MOST_PROBLEMS]]

    def _last_success(self, now: float, flows: list[WatchedFlow], at_once: bool) -> dict[str, object]:
        health = max((flow.health for flow in flows), key=lambda health: health.last_success or 0, default=None)
        if health is None or health.last_success is None or int(health.last_success) == self._report.last_success:
            return {}
        if not (at_once or health.last_success_was_scheduled or now - self._success_at >= SECONDS_BETWEEN_SUCCESSES):
            return {}
        self._success_at = now
        return {"last_success": int(health.last_success), "scheduled": health.last_success_was_scheduled}

    def _backlog(
        self, now: float, flows: list[WatchedFlow], is_healthy: bool, writes_anyway: bool
    ) -> dict[str, object]:
        running = [flow.running for flow in flows if flow.running]
        sources = [(flow, step) for flow in running for step in flow.steps if isinstance(step.config, SourceConfig)]
        known = [waiting for pair in sources if (waiting := backlog_of(*pair)) is not None]
        backlog = sum(known) if known else None
        inlets = [inlet for flow in running for graph in flow.graphs for _, inlet in graph.sources]
        acked = sum(step.stats.acked for _, step in sources)
        if acked != self._acked or any(inlet.unfinished for inlet in inlets):
            self._busy_at = now
        if now - self._acked_at >= _SECONDS_OF_SWING:
            self._rate = max((acked - self._acked) / (now - self._acked_at), self._rate / 2)
            self._acked, self._acked_at = acked, now
        is_busy = is_healthy and now - self._busy_at < _SECONDS_UNTIL_IDLE
        noise = sum(inlet.window for inlet in inlets) + round(self._rate * _SECONDS_OF_SWING) if is_busy else 0
        has_moved = backlog_has_moved(self._report.backlog, backlog, noise)
        if not (writes_anyway or (has_moved and now - self._backlog_at >= SECONDS_BETWEEN_BACKLOGS)):
            return {}
        if has_moved:
            self._backlog_at = now
        return {"backlog": backlog, "backlog_noise": 0 if backlog is None else noise}


def _warnings(flows: list[WatchedFlow]) -> list[str]:
    found = sorted(item for flow in flows if flow.running for item in flow.running.context.warnings.items())
    return [Mask().text(f"{task}: {text}", _LONGEST_MESSAGE) for task, text in found[:MOST_PROBLEMS]]


def _cause(problem: ReportedProblem | None) -> tuple[str, str] | None:
    return None if problem is None else (problem.task, problem.reason)


def _spelt(problem: Problem) -> ReportedProblem:
    message = Mask().text(problem.message, _LONGEST_MESSAGE)
    return ReportedProblem(task=problem.task, reason=problem.reason, message=message)
