"""The plain counters that the engine keeps for each task. Metrics, health and the live view read them now and then."""

import contextlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flowgen.events.event import Event, Failure

DURATION_BOUNDS = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
SHORTEST = DURATION_BOUNDS[0]

# Takes the task's input, the error, the number of the attempt, and whether another attempt follows.
OnFailure = Callable[[Event, str, int, bool], None]


class Measure(NamedTuple):
    """Work whose end is known. `done` is called only to show progress."""

    total: int
    unit: str
    done: Callable[[], int]


class TaskStats:
    __slots__ = (
        "acked",
        "acked_undelivered",
        "cancelled",
        "dead_lettered",
        "dropped",
        "durations",
        "emitted",
        "failed",
        "failed_transiently",
        "filtered",
        "gap_messages",
        "gaps",
        "last_error",
        "last_failure",
        "last_loss",
        "measures",
        "nacked",
        "on_failure",
        "overtaken",
        "passed_on_failed",
        "received",
        "refused",
        "resolved",
        "retries",
        "rows_emitted",
        "rows_taken",
        "seconds",
        "skipped",
        "tokens",
    )

    def __init__(self) -> None:
        self.received = self.emitted = self.filtered = self.failed = self.retries = 0
        self.skipped = 0  # events that its `when` did not take
        self.cancelled = 0  # events that ended with no outcome of their own, as in a restart
        self.acked = self.nacked = self.dropped = self.dead_lettered = 0  # source messages
        self.acked_undelivered = 0  # of `acked`, those that were set aside, as dead letters are
        self.passed_on_failed = 0  # failed events that it looked at and left failed, as `log` does
        # Of Arrow batches: those that it streamed out, and those that it was given and has finished with.
        self.rows_emitted = self.rows_taken = 0
        self.measures: list[Measure] = []
        self.failed_transiently = 0  # of `failed` or `nacked`
        self.overtaken = 0  # of `nacked`, where another message has succeeded since this one first failed
        self.gaps = self.gap_messages = 0  # what the broker deleted before it was read
        self.refused: Counter[int] = Counter()  # requests turned away, by status
        # Failures that it put an end to, as a handler or by a drop or a dead letter, by the task that had failed.
        self.resolved: Counter[str] = Counter()
        self.tokens: Counter[tuple[str, str, str]] = Counter()  # by provider, model and kind
        self.durations = [0] * (len(DURATION_BOUNDS) + 1)
        self.seconds = 0.0
        self.last_error: str | None = None
        self.last_failure: Failure | None = None  # of a source's message
        self.last_loss: Failure | None = None  # of one that was dropped or became a dead letter
        self.on_failure: OnFailure | None = None

    @contextlib.contextmanager
    def measuring(self, total: int, unit: str, done: Callable[[], int]) -> Iterator[None]:
        """Shows a share and the time left on a terminal, while the block runs."""
        self.measures.append(measure := Measure(total, unit, done))
        try:
            yield
        finally:
            self.measures.remove(measure)

    def observe(self, seconds: float) -> None:
        self.seconds += seconds
        self.durations[0 if seconds <= SHORTEST else bisect_left(DURATION_BOUNDS, seconds)] += 1

    def observe_many(self, count: int, seconds_each: float) -> None:
        self.seconds += count * seconds_each
        self.durations[bisect_left(DURATION_BOUNDS, seconds_each)] += count
