"""Keeps a task's log readable in an outage: each cause in full at first, then counts, then the recovery."""

import asyncio
import logging
import re
from dataclasses import dataclass
from typing import Any

from structlog.typing import FilteringBoundLogger

from flowgen.api.stats import TaskStats

# A handful of failures is easier to debug one by one.
_IN_FULL = 5
_MOST_CAUSES = 10
_SECONDS_BETWEEN_LOOKS = 5.0
_FIRST_INTERVAL, _LONGEST_INTERVAL = 10.0, 60.0
_SECONDS_TO_FORGET = 600.0
_LONGEST_EXAMPLE = 500
# Numbers and ids, which differ between the errors of one cause.
_VARYING = re.compile(r"[0-9a-fA-F-]*\d[\w-]*")
_COMPARED_CHARACTERS = 300


@dataclass(slots=True)
class _Cause:
    level: int
    seen: int = 0
    untold: int = 0
    example: str = ""


class Repeats:
    """One for each task, across its parallel instances and restarts."""

    def __init__(self, log: FilteringBoundLogger, stats: TaskStats) -> None:
        self._log = log
        self._stats = stats
        self._causes: dict[tuple[str, str | None], _Cause] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._interval, self._waited, self._quiet = _FIRST_INTERVAL, 0.0, 0.0
        self._successes = 0  # as of the last failure

    def log(self, level: int, text: str, cause: str, /, **fields: Any) -> bool:
        """Returns whether the line was written. If not, it is counted, and written only at the debug level."""
        key: tuple[str, str | None] = (text, _VARYING.sub("0", cause[:_COMPARED_CHARACTERS]))
        if key not in self._causes and len(self._causes) >= _MOST_CAUSES:
            key = (text, None)
        if (known := self._causes.get(key)) is None:
            known = self._causes[key] = _Cause(level)
        known.seen += 1
        self._quiet, self._successes = 0.0, self._count_successes()
        if self._timer is None:
            self._look_later()
        if known.seen > 1:
            fields.pop("exc_info", None)
        is_written = known.seen <= _IN_FULL
        if not is_written:
            known.untold, known.example = known.untold + 1, cause[:_LONGEST_EXAMPLE]
        self._log.log(level if is_written else logging.DEBUG, fields.pop("event", text), **fields)
        return is_written

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._tell_counts()

    def look(self, seconds: float) -> None:
        self._waited += seconds
        has_recovered = self._quiet > 0 and self._count_successes() != self._successes
        self._quiet += seconds
        if has_recovered or self._waited >= self._interval:
            self._tell_counts()
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL)
        if has_recovered or self._quiet >= _SECONDS_TO_FORGET:
            if has_recovered and any(cause.seen > _IN_FULL for cause in self._causes.values()):
                self._log.info("The task works again", failures=sum(cause.seen for cause in self._causes.values()))
            self._causes.clear()
            self._interval = _FIRST_INTERVAL

    def _tell_counts(self) -> None:
        for (text, pattern), cause in self._causes.items():
            if cause.untold:
                example = {"error" if pattern is not None else "other_errors_such_as": cause.example}
                self._log.log(cause.level, f"Repeated: {text}", times=cause.untold, **example)
                cause.untold = 0
        self._waited = 0.0

    def _count_successes(self) -> int:
        stats = self._stats
        # A source emits whatever becomes of its messages.
        return stats.acked if stats.acked or stats.nacked else stats.emitted + stats.filtered

    def _look_later(self) -> None:
        def look() -> None:
            self._timer = None
            self.look(_SECONDS_BETWEEN_LOOKS)
            if self._causes:
                self._look_later()

        self._timer = asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_LOOKS, look)
