"""Finds the tasks that can change the order of events, for sinks where the last write wins."""

from collections.abc import Iterable, Iterator

from flowgen.api.config import Finding, RedeliveringConfig, SourceConfig, TaskConfig


def check_order(tasks: Iterable[TaskConfig], write: str, target: str, field: str) -> Iterator[Finding]:
    """`tasks` are those above the sink, and then the sink."""
    if names := _reordering(tasks):
        yield Finding(
            f"an older {write} can overtake a newer one for the same {target}; set max_in_flight: 1 on "
            f"{', '.join(map(repr, names))}, or any_order: true here",
            (field,),
            warning=True,
        )


def _reordering(tasks: Iterable[TaskConfig]) -> list[str]:
    """The tasks that may hold several events at once and finish them out of turn."""
    names = []
    several = False
    for task in tasks:
        if isinstance(task, SourceConfig):
            several |= not task.keeps_order()
            if isinstance(task, RedeliveringConfig) and not task.keeps_order():
                names.append(task.name)
        else:
            if several and not task.keeps_order():
                names.append(task.name)
            several |= task.may_split()
    return names
