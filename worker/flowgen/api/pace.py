"""`rate_limit` and `Retry-After`: when a task may next call its service."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Annotated, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from flowgen.durations import parse_duration

_RATE = re.compile(r"\s*(\d{1,7})\s*/\s*(\d*)\s*([a-z]+)\s*")
# Timers fire late, so a fast rate is reached only by giving a few turns at once.
_SECONDS_OF_CATCHING_UP = 0.02


class Rate(NamedTuple):
    turns: int
    seconds: float


def _parse_rate(text: object) -> Rate:
    if isinstance(text, Rate):
        return text
    match = _RATE.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError("a rate is a whole number for a time, such as 10/s, 600/m or 100/15m")
    rate = Rate(int(match[1]), parse_duration(f"{match[2] or 1}{match[3]}"))
    if not (rate.turns and rate.seconds):
        raise ValueError("a rate must be above zero")
    return rate


RateLimit = Annotated[Rate, PlainValidator(_parse_rate), WithJsonSchema({"type": "string"})]


class Pace:
    """Gives turns evenly and in order, and never more than the rate in any of its periods.

    There is one for each task, across its parallel instances and restarts.
    """

    def __init__(self) -> None:
        self.interval = 0.0
        self.is_in_use = False
        self.on_first_use: list[Callable[[], None]] = []
        self._seconds = 0.0
        self._given: deque[float] = deque(maxlen=0)
        self._next = self._held_until = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.Handle | None = None

    def limit_to(self, rate: Rate) -> None:
        if not self.interval:
            self.interval, self._seconds = rate.seconds / rate.turns, rate.seconds
            self._given = deque(maxlen=rate.turns)
            self._begin()

    def hold(self, seconds: float) -> None:
        self._held_until = max(self._held_until, monotonic() + seconds)
        self._begin()

    def turn(self) -> asyncio.Future[None] | None:
        """None if it is the caller's turn now. Cancelling the future gives up the place in the line."""
        if self._timer is None and (now := monotonic()) >= self._due():
            self._give(now, now)
            return None
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        if self._timer is None:
            self._serve_later()
        return turn

    def _begin(self) -> None:
        self.is_in_use = True
        while self.on_first_use:
            self.on_first_use.pop()()

    def _due(self) -> float:
        is_spent = bool(self._given) and len(self._given) == self._given.maxlen
        return max(self._next, self._held_until, self._given[0] + self._seconds if is_spent else 0.0)

    def _give(self, now: float, counted_from: float) -> None:
        self._next = max(self._next, counted_from) + self.interval
        self._given.append(now)

    def _serve_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(max(self._due() - monotonic(), 0.001), self._serve)

    def _serve(self) -> None:
        now, waiting = monotonic(), self._waiting
        while waiting and (waiting[0].cancelled() or now >= self._due()):
            if not (turn := waiting.popleft()).cancelled():
                self._give(now, now - _SECONDS_OF_CATCHING_UP)
                turn.set_result(None)
        # The line stays closed until those who were just served have run, or a newcomer would overtake them.
        self._timer = asyncio.get_running_loop().call_soon(self._reopen)

    def _reopen(self) -> None:
        self._timer = None
        if self._waiting:
            self._serve_later()
