"""How a flow is doing right now, for the live view: each task's rates, and the one that holds the others up."""

import time
from typing import Any, NamedTuple

from flowgen.api.config import SourceConfig
from flowgen.engine.batching import BatchNode
from flowgen.engine.graph import Step
from flowgen.engine.nodes import Node
from flowgen.observability.running_flow import RunningFlow, in_flight

_SECONDS_BETWEEN_READINGS = 0.5
# With nothing waiting anywhere, a task is still the limit if it fills its slots, or takes this much of the one thread.
_BUSY_SLOTS, _BUSY_THREAD = 0.8, 0.25


class _Reading(NamedTuple):
    received: int
    ended: int
    seconds: float


class Overview:
    """Rates are over the time since the look before."""

    def __init__(self) -> None:
        self._read_at = 0.0
        self._readings: list[_Reading] = []
        self._changes: list[_Reading] = []
        self._interval = 1.0

    def of(self, flow: RunningFlow, with_errors: bool) -> dict[str, Any]:
        self._read(flow)
        tasks = [self._task(flow, index, step, with_errors) for index, step in enumerate(flow.steps)]
        problems = [problem._asdict() for problem in flow.context.problems.values()] if with_errors else []
        index = self._bottleneck(flow.steps, tasks)
        facts = {"ready": flow.ready, "bottleneck": None if index is None else tasks[index]["name"]}
        return {"name": flow.context.name, **facts, "problems": problems, "tasks": tasks}

    def _read(self, flow: RunningFlow) -> None:
        now = time.monotonic()
        if len(self._readings) == len(flow.steps) and now - self._read_at < _SECONDS_BETWEEN_READINGS:
            return
        readings = [_Reading(step.stats.received, sum(step.stats.durations), step.stats.seconds) for step in flow.steps]
        earlier = self._readings if len(self._readings) == len(readings) else readings
        self._changes = [
            _Reading(max(new.received - old.received, 0), max(new.ended - old.ended, 0), new.seconds - old.seconds)
            for new, old in zip(readings, earlier, strict=True)
        ]
        self._readings, self._interval, self._read_at = readings, now - self._read_at, now

    def _task(self, flow: RunningFlow, index: int, step: Step, with_errors: bool) -> dict[str, Any]:
        outlets = [graph.outlets[index] for graph in flow.graphs if index in graph.outlets]
        nodes = [outlet for outlet in outlets if isinstance(outlet, Node) and not isinstance(outlet, BatchNode)]
        stats, change = step.stats, self._changes[index]
        timed = change if change.ended else self._readings[index]
        return {
            "name": step.config.name,
            "type": step.task_type,
            "is_source": isinstance(step.config, SourceConfig),
            "parents": [flow.steps[parent].config.name for parent in step.parents],
            "rate": change.received / self._interval,
            "latency": timed.seconds / timed.ended if timed.ended else None,
            "in_flight": sum(map(in_flight, outlets)),
            "slots": sum(node.slots for node in nodes) or None,
            "waiting": sum(len(outlet.waiting) for outlet in outlets if isinstance(outlet, Node)),
            "received": stats.received,
            "failed": stats.failed + stats.nacked,
            "retries": stats.retries,
            "last_error": stats.last_error if with_errors else stats.last_error and "(shown only on loopback)",
        }

    def _bottleneck(self, steps: list[Step], tasks: list[dict[str, Any]]) -> int | None:
        """Events wait before the slow task, and before all above it. So it is the last one that has any waiting."""
        backed_up = {index for index, task in enumerate(tasks) if task["waiting"]}
        if last := backed_up - {parent for index in backed_up for parent in steps[index].parents}:
            return max(last, key=lambda index: (tasks[index]["waiting"], index))
        loads = {}
        for index, (step, task) in enumerate(zip(steps, tasks, strict=True)):
            if task["slots"]:
                enough = (
                    task["slots"] * _BUSY_SLOTS if getattr(step.config, "waits_on_service", False) else _BUSY_THREAD
                )
                loads[index] = self._changes[index].seconds / self._interval / enough
        busiest = max(loads, key=loads.__getitem__, default=None)
        return busiest if busiest is not None and loads[busiest] >= 1 else None
