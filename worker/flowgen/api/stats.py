"""The plain counters that the engine keeps for each task. They are read only when metrics are scraped."""

from bisect import bisect_left
from collections import Counter

DURATION_BOUNDS = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
SHORTEST = DURATION_BOUNDS[0]


class TaskStats:
    __slots__ = (
        "acked",
        "dead_lettered",
        "dropped",
        "durations",
        "emitted",
        "failed",
        "filtered",
        "last_error",
        "nacked",
        "received",
        "refused",
        "retries",
        "seconds",
        "tokens",
    )

    def __init__(self) -> None:
        self.received = self.emitted = self.filtered = self.failed = self.retries = 0
        self.acked = self.nacked = self.dropped = self.dead_lettered = 0  # source messages
        self.refused: Counter[int] = Counter()  # requests turned away, by status
        self.tokens: Counter[tuple[str, str, str]] = Counter()  # by provider, model and kind
        self.durations = [0] * (len(DURATION_BOUNDS) + 1)
        self.seconds = 0.0
        self.last_error: str | None = None

    def observe(self, seconds: float) -> None:
        self.seconds += seconds
        self.durations[0 if seconds <= SHORTEST else bisect_left(DURATION_BOUNDS, seconds)] += 1
