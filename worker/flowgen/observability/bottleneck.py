"""Finds the task that holds a flow's other tasks, or its source, up."""

from collections.abc import Sequence
from typing import NamedTuple

from flowgen.api.config import SourceConfig
from flowgen.api.task import Batcher
from flowgen.engine.graph import Step
from flowgen.observability.running_flow import RunningFlow, backlog_of, copies_of

# With nothing waiting anywhere, a task is still the limit if it fills its slots, or takes this much of the one thread.
_BUSY_SLOTS, _BUSY_THREAD = 0.8, 0.25
# Sources fetch in batches, so the window of one that is held back is not always full.
_FULL_WINDOW = 0.5
# A source is held back by its tasks only if they are at work for this much of the time.
_AT_WORK = 0.5


class Load(NamedTuple):
    """A task's last second. All is 0 for a source, and all but `waiting` for a buffer."""

    waiting: int
    slots: int
    busy_slots: float  # on average
    seconds_for_one: float


def find_bottleneck(flow: RunningFlow, loads: Sequence[Load]) -> int | None:
    steps = flow.steps
    above: list[set[int]] = []
    for step in steps:
        above.append({other for parent in step.parents for other in (parent, *above[parent])})
    # Events wait before the slow task, and before all above it. So it is the last one that has any waiting.
    backed_up = {index for index, load in enumerate(loads) if load.waiting}
    if last := backed_up - {other for index in backed_up for other in above[index]}:
        return max(last, key=lambda index: (loads[index].waiting, index))
    shares = {index: _share_of_capacity(steps[index], load) for index, load in enumerate(loads) if load.slots}
    if shares and max(shares.values()) >= 1:
        return max(shares, key=shares.__getitem__)
    for source, step in enumerate(steps):
        below = [index for index in range(len(steps)) if source in above[index]]
        is_at_work = sum(loads[index].busy_slots for index in below) >= _AT_WORK
        if isinstance(step.config, SourceConfig) and is_at_work and _is_held_back(flow, step, below, loads):
            return max(below, key=lambda index: loads[index].seconds_for_one)
    return None


def _share_of_capacity(step: Step, load: Load) -> float:
    waits = getattr(step.config, "waits_on_service", False)
    return load.busy_slots / (load.slots * _BUSY_SLOTS if waits else _BUSY_THREAD)


def _is_held_back(flow: RunningFlow, step: Step, below: list[int], loads: Sequence[Load]) -> bool:
    """A schedule waits for its last run, and a buffer turns a full window into a few events. Neither fills slots."""
    seconds_to: dict[int, float] = {}
    for index in below:
        before = max(seconds_to.get(parent, 0.0) for parent in flow.steps[index].parents)
        seconds_to[index] = before + loads[index].seconds_for_one
    has_buffer = any(issubclass(flow.steps[index].task_class, Batcher) for index in below)
    for source, inlet in copies_of(flow, step):
        if source.schedule is not None:
            return max(seconds_to.values()) >= source.schedule.period
        if inlet.full or inlet.unsettled >= inlet.window * _FULL_WINDOW or (backlog_of(flow, step) or 0) > inlet.window:
            return True
        if has_buffer and source.config.listener is not None:  # its callers wait for their batch
            return True
    return False
