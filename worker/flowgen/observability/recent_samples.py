"""A tap whose samples the page collects. Streams would use up the six connections that a browser has for a host."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

_MOST_SAMPLES = 15
_SECONDS_AFTER_LAST_READ = 3.0


class RecentSamples:
    """It ends by itself once nobody reads it."""

    def __init__(self, next_line: Callable[[], Awaitable[bytes | None]]) -> None:
        self._lines: deque[tuple[float, bytes]] = deque(maxlen=_MOST_SAMPLES)
        self._read_at = time.monotonic()
        self.sampling = asyncio.create_task(self._sample(next_line))

    def after(self, moment: float) -> list[tuple[float, bytes]]:
        """Each line with the time at which it was taken, oldest first."""
        self._read_at = time.monotonic()
        return [(at, line) for at, line in self._lines if at > moment]

    async def _sample(self, next_line: Callable[[], Awaitable[bytes | None]]) -> None:
        while time.monotonic() - self._read_at < _SECONDS_AFTER_LAST_READ:
            if line := await next_line():
                self._lines.append((time.time(), line))
