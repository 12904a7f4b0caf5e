"""What a flow has read, delivered and failed on, for its closing log record and for a terminal."""

from collections.abc import Sequence

from flowgen.api.task import Batcher, Source
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.engine.graph import Step

Figures = dict[str, int]


def figures_of(steps: Sequence[Step]) -> dict[str, Figures]:
    """By task. A source has `read`, a sink only `delivered`, and a task between them `handled`.

    A figure after the first is left out when it is zero. So is a task between that only passed events on.
    """
    parents = {parent for step in steps for parent in step.parents}
    found = {}
    for index, step in enumerate(steps):
        if isinstance(step.config, DeadLetterConfig):
            continue
        if issubclass(step.task_class, Source):
            figures = _of_source(step)
        elif index not in parents:
            figures = _of_sink(step)
        else:
            figures = _of_task_between(step)
        first = next(iter(figures))
        figures = {name: count for name, count in figures.items() if count or name == first}
        if first != "handled" or step.config.reaches_outside or figures.keys() - {"handled", "rows"}:
            found[step.config.name] = figures
    return found


def _of_source(step: Step) -> Figures:
    stats = step.stats
    return {
        "read": stats.received,
        "rows_emitted": stats.rows_emitted,
        # The message of a dead letter is acknowledged too.
        "delivered": stats.acked - stats.acked_undelivered,
        "failed": stats.nacked,
        "dead_letters": stats.dead_lettered,
        "dropped": stats.dropped,
    }


def _of_sink(step: Step) -> Figures:
    stats = step.stats
    return {"delivered": _succeeded(step), "rows": stats.rows_taken, "failed": stats.failed, "retries": stats.retries}


def _of_task_between(step: Step) -> Figures:
    stats, handled = step.stats, _succeeded(step)
    emitted = stats.emitted - stats.passed_on_failed
    return {
        "handled": handled,
        "rows": stats.rows_taken,
        "emitted": emitted if stats.rows_emitted or emitted != handled - stats.filtered else 0,
        "rows_emitted": stats.rows_emitted,
        "filtered": stats.filtered,
        "failed": stats.failed,
        "retries": stats.retries,
    }


def _succeeded(step: Step) -> int:
    stats = step.stats
    if issubclass(step.task_class, Batcher):
        return stats.received
    # Each event that has left a processor was timed.
    return max(sum(stats.durations) - stats.failed - stats.cancelled - stats.passed_on_failed, 0)
