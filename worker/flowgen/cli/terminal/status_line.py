"""A line below the logs that is redrawn in place."""

import asyncio
import contextlib
import os
import sys
import time
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator

from flowgen.runtime.logs import keep_below_logs, one_line

_SECONDS_BETWEEN_DRAWS = 0.2
# Work that ends sooner would only make the line flicker.
_SECONDS_BEFORE_THE_FIRST = 0.5
_SECONDS_OF_A_RATE = 5.0
_BETWEEN = " | "


@contextlib.contextmanager
def status_line(parts: Callable[[], list[str]]) -> Iterator[None]:
    """`parts` gives the most important first, and none while there is nothing to show."""
    drawing = asyncio.create_task(_keep_drawing(parts))
    try:
        yield
    finally:
        drawing.cancel()
        keep_below_logs("")


async def _keep_drawing(parts: Callable[[], list[str]]) -> None:
    last_idle = time.monotonic()
    while os.environ.get("TERM") != "dumb":
        await asyncio.sleep(_SECONDS_BETWEEN_DRAWS)
        if not (now := parts()):
            last_idle = time.monotonic()
        is_due = time.monotonic() - last_idle >= _SECONDS_BEFORE_THE_FIRST and not _is_in_the_background()
        with contextlib.suppress(OSError):  # the terminal has been closed
            # Writing to the last column would wrap on some terminals.
            keep_below_logs(
                _fitted(now, (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1) if is_due else ""
            )


def _is_in_the_background() -> bool:
    """After `flowgen run &`, the last line belongs to the shell's prompt."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    except OSError:  # no shell controls this terminal
        return False


def _fitted(parts: list[str], columns: int) -> str:
    line, *others = map(one_line, parts)
    for part in others:
        if _width(longer := line + _BETWEEN + part) <= columns:
            line = longer
    while _width(line) > columns:
        line = line[:-1]
    return line


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


class Rate:
    """How fast a count has grown in the last few seconds."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def of(self, count: int) -> float:
        now = time.monotonic()
        self._samples.append((now, count))
        while now - self._samples[0][0] > _SECONDS_OF_A_RATE:
            self._samples.popleft()
        then, earlier = self._samples[0]
        return (count - earlier) / (now - then) if now > then else 0.0
