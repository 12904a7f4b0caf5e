"""How a flow is doing right now, for the live view: its phase and health, and each task's rates and totals."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from flowgen.api.config import SourceConfig
from flowgen.engine.batching import BatchNode
from flowgen.engine.graph import Step
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.processing import ProcessorNode
from flowgen.observability.bottleneck import Load, find_bottleneck
from flowgen.observability.failed_events import kept_by
from flowgen.observability.masking import Mask
from flowgen.observability.running_flow import RunningFlow, backlog_of, in_flight, is_connected
from flowgen.observability.watched_flow import WatchedFlow

ONLY_ON_LOOPBACK = "(shown only on loopback)"
_SECONDS_BETWEEN_READINGS = 0.5
# Batches come and go, and the mark should not blink with them.
_SECONDS_A_BOTTLENECK_STAYS = 2.5

_ShowError = Callable[[str | None], str | None]


class _Reading(NamedTuple):
    received: float
    emitted: float
    failed: float
    refused: float
    ended: float
    seconds: float  # of the events that have ended
    busy_seconds: float  # and of those that it still holds


class Overview:
    """It follows one run of one flow. Rates are over the time since the look before."""

    def __init__(self) -> None:
        self._read_at = 0.0
        self._readings: list[_Reading] = []
        self._changes: list[_Reading] = []
        self._interval: float | None = None
        self._bottleneck: str | None = None
        self._bottleneck_at = 0.0

    def of_watched(self, watched: WatchedFlow, with_errors: bool) -> dict[str, Any]:
        flow, health, (phase, why) = watched.running, watched.health, watched.phase()
        show = _errors_of(flow, with_errors)
        verdict = health.verdict and {**health.verdict._asdict(), "message": show(health.verdict.message)}
        unbuilt: dict[str, Any] = {
            "ready": False,
            "bottleneck": None,
            "problems": [],
            "tasks": [],
            "interval": None,
            "backlog": None,
        }
        return {
            **(self.of(flow, with_errors) if flow else unbuilt),
            "name": watched.name,
            "phase": phase,
            "why": why if phase in ("standby", "finished") else show(why),
            "unhealthy": verdict and {**verdict, "since": health.since},
            "last_success": health.last_success,
        }

    def of(self, flow: RunningFlow, with_errors: bool) -> dict[str, Any]:
        self._read(flow)
        show, fed_by = _errors_of(flow, with_errors), self._fed_by(flow)
        tasks = [self._task(flow, index, show) | {"fed_by": names} for index, names in enumerate(fed_by)]
        problems = flow.context.problems.values() if with_errors else ()
        backlogs = [task["backlog"] for task in tasks if task.get("backlog") is not None]
        return {
            "name": flow.context.name,
            "ready": flow.ready,
            "bottleneck": self._bottleneck if flow.ready else None,
            "problems": [{**problem._asdict(), "message": show(problem.message)} for problem in problems],
            "tasks": tasks,
            "interval": self._interval,
            "backlog": sum(backlogs) if backlogs else None,
        }

    def _read(self, flow: RunningFlow) -> None:
        now = time.perf_counter()
        if self._readings and now - self._read_at < _SECONDS_BETWEEN_READINGS:
            return
        ages = [_ages_of_jobs(_outlets(flow, index), now) for index in range(len(flow.steps))]
        readings = [_reading_of(step, sum(held)) for step, held in zip(flow.steps, ages, strict=True)]
        self._changes = [
            _Reading(*(max(after - before, 0) for after, before in zip(new, old, strict=True)))
            for new, old in zip(readings, self._readings or readings, strict=True)
        ]
        self._interval = now - self._read_at if self._readings else None
        self._readings, self._read_at = readings, now
        loads = [self._load(_outlets(flow, index), self._changes[index], held) for index, held in enumerate(ages)]
        if (found := find_bottleneck(flow, loads)) is not None:
            self._bottleneck, self._bottleneck_at = flow.steps[found].config.name, now
        elif now - self._bottleneck_at > _SECONDS_A_BOTTLENECK_STAYS:
            self._bottleneck = None

    def _rate(self, change: float) -> float:
        return change / self._interval if self._interval else 0.0

    def _load(self, outlets: list[Outlet], change: _Reading, ages: list[float]) -> Load:
        if not (slots := _slots(outlets)):
            return Load(_waiting(outlets), 0, 0.0, 0.0)
        latency = change.seconds / change.ended if change.ended else 0.0
        return Load(_waiting(outlets), slots, self._rate(change.busy_seconds), max([latency, *ages]))

    def _fed_by(self, flow: RunningFlow) -> list[list[str]]:
        """For each task, the parents that have sent it events. Failed ones go only where a handler is below."""
        fed_by: list[list[str]] = []
        sends_failed: list[bool] = []
        for index, step in enumerate(flow.steps):
            node = next(iter(_outlets(flow, index)), None)
            handles = isinstance(node, ProcessorNode) and node.task.takes_failed
            passes_on = isinstance(node, Node) and node.failures_matter_below
            failing = [parent for parent in step.parents if sends_failed[parent] and (handles or passes_on)]
            sends_failed.append(passes_on and bool(self._changes[index].failed or (failing and not handles)))
            takes_any = not getattr(step.config, "when", None) or self._changes[index].received
            feeding = [one for one in step.parents if (takes_any and self._changes[one].emitted) or one in failing]
            fed_by.append([flow.steps[parent].config.name for parent in feeding])
        return fed_by

    def _task(self, flow: RunningFlow, index: int, show: _ShowError) -> dict[str, Any]:
        step, outlets, change = flow.steps[index], _outlets(flow, index), self._changes[index]
        stats, kept, is_source = step.stats, kept_by(step), isinstance(step.config, SourceConfig)
        timed = change if change.ended else self._readings[index]
        task = {
            "name": step.config.name,
            "type": step.task_type,
            "is_source": is_source,
            "parents": [flow.steps[parent].config.name for parent in step.parents],
            "rate": self._rate(change.received),
            "latency": timed.seconds / timed.ended if timed.ended else None,
            "in_flight": sum(map(in_flight, outlets)),
            "slots": _slots(outlets) or None,
            "waiting": _waiting(outlets),
            "received": stats.received,
            "emitted": stats.emitted,
            "filtered": stats.filtered,
            "skipped": stats.skipped,
            **{name: value for name in ("when", "into") if (value := show(getattr(step.config, name, None)))},
            "failed": stats.failed + stats.nacked,
            "retries": stats.retries,
            "last_error": show(stats.last_error),
            "kept": len(kept),
            "kept_at": kept[-1].at if kept else None,
        }
        return task | {"refused_rate": self._rate(change.refused)} | _source(flow, step, show) if is_source else task


def _source(flow: RunningFlow, step: Step, show: _ShowError) -> dict[str, Any]:
    stats, failure = step.stats, step.stats.last_failure
    return {
        "acked": stats.acked,
        "dropped": stats.dropped,
        "dead_lettered": stats.dead_lettered,
        "refused": {str(status): count for status, count in sorted(stats.refused.items())},
        "gaps": stats.gaps,
        "connected": is_connected(flow, step),
        "backlog": backlog_of(flow, step) if flow.ready else None,
        "last_failure": failure and {"task": failure.task, "message": show(failure.message)},
    }


def _errors_of(flow: RunningFlow | None, with_errors: bool) -> _ShowError:
    if not with_errors:
        return lambda text: text and ONLY_ON_LOOPBACK
    return Mask(
        secret for step in (flow.steps if flow else ()) for one in kept_by(step) for secret in one.secrets
    ).error


def _reading_of(step: Step, seconds_held: float) -> _Reading:
    stats = step.stats
    counts = (stats.received, stats.emitted, stats.failed, stats.refused.total(), sum(stats.durations))
    return _Reading(*counts, stats.seconds, stats.seconds + seconds_held)


def _outlets(flow: RunningFlow, index: int) -> list[Outlet]:
    return [graph.outlets[index] for graph in flow.graphs if index in graph.outlets]


def _ages_of_jobs(outlets: list[Outlet], now: float) -> list[float]:
    return [now - job.began for node in outlets if isinstance(node, ProcessorNode) for job in node.jobs.values()]


def _slots(outlets: list[Outlet]) -> int:
    return sum(node.slots for node in outlets if isinstance(node, Node) and not isinstance(node, BatchNode))


def _waiting(outlets: list[Outlet]) -> int:
    return sum(len(node.waiting) or int(node.on_room is not None) for node in outlets if isinstance(node, Node))
