"""Refuses whatever could reorder, repeat or skip the messages on their way to a task that `needs_order`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowgen.api import FieldPath, Finding, ProcessorConfig, RedeliveringConfig, TaskConfig
from flowgen.tasks.core.config import BufferConfig, LogConfig


class Placed(NamedTuple):
    config: TaskConfig
    path: FieldPath
    parents: int


def check_way(way: Sequence[Placed], has_dead_letters: bool) -> Iterator[Finding]:
    """`way` has the tasks above it, and then the task."""
    needs = f"'{way[-1].config.name}' needs every message in order"
    if has_dead_letters:
        yield Finding(f"{needs}, but dead_letter would set some aside; remove it", ("dead_letter",))
    is_batched = False
    for task in way:
        problems = list(_problems(task.config, is_batched, is_last=task is way[-1]))
        if task.parents > 1:
            problems.append((("depends_on",), "events of several tasks would mix here; depend on only one"))
        for field, problem in problems:
            yield Finding(f"{needs}, but {problem}", (*task.path, *field))
        is_batched |= isinstance(task.config, BufferConfig)


def _problems(config: TaskConfig, is_batched: bool, is_last: bool) -> Iterator[tuple[FieldPath, str]]:
    if is_batched and isinstance(config, ProcessorConfig) and config.when is not None:
        yield ("when",), "when would skip whole batches, whose meta is only their first event's; put it on the buffer"
    if isinstance(config, RedeliveringConfig) and config.max_deliver is not None:
        yield ("max_deliver",), "max_deliver would skip some; remove it"
    elif isinstance(config, BufferConfig):
        for field in ("partition_key", "flush_on_completion"):
            if getattr(config, field):
                yield (field,), f"with {field} one batch can overtake another; remove it"
    elif isinstance(config, ProcessorConfig):
        if config.order_by is not None:
            yield ("order_by",), "order_by keeps only the order of each key; remove it"
        elif config.max_in_flight not in (None, 1) if is_last else not config.keeps_order():
            yield ("max_in_flight",), "here one event can overtake another; set max_in_flight: 1"
        if is_last or isinstance(config, LogConfig):
            return
        if is_batched:
            yield (), "this task would lose track of the messages in a batch; move it above the buffer"
        elif config.may_split() and config.into is None:
            yield (), "this task can make several events of one; remove it, or have it give one result"
