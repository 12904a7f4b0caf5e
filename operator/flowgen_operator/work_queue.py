"""The one queue of Flows to reconcile. A key waits in it at most once, and is never worked on twice at a time."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable

import structlog

from flowgen_operator.api import ApiError
from flowgen_operator.names import Key

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 60.0

# Rank, then order of arrival.
_Place = tuple[int, int]
Work = Callable[[Key], Awaitable[bool]]


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.PriorityQueue[tuple[_Place, Key]] = asyncio.PriorityQueue()
        self._wanted: dict[Key, _Place] = {}
        self._arrivals = itertools.count()
        self._started: dict[Key, float] = {}
        self._failures: dict[Key, int] = {}
        self._retries: dict[Key, asyncio.TimerHandle] = {}

    def add(self, key: Key, *, urgent: bool = False, routine: bool = False) -> None:
        """An urgent key, such as that of a Flow that was just edited, goes first. A resync's routine keys go last."""
        place = (0 if urgent else 2 if routine else 1, next(self._arrivals))
        if key not in self._wanted or place < self._wanted[key]:
            self._wanted[key] = place
            if key not in self._started:
                self._ready.put_nowait((place, key))

    def add_later(self, key: Key, seconds: float) -> None:
        """Any work on the key before then calls this off."""
        if earlier := self._retries.get(key):
            earlier.cancel()
        self._retries[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    def longest_running(self) -> float:
        """For how many seconds the oldest unfinished work has run."""
        now = time.monotonic()
        return now - min(self._started.values(), default=now)

    async def run(self, work: Work, workers: int) -> None:
        """`work` returns False, or raises, to have its key tried again after a growing wait."""
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(self._keep_working(work))

    async def _keep_working(self, work: Work) -> None:
        while True:
            place, key = await self._ready.get()
            if self._wanted.get(key) != place:
                continue  # it was moved ahead
            del self._wanted[key]
            self._started[key] = time.monotonic()
            if retry := self._retries.pop(key, None):
                retry.cancel()
            if await self._attempt(work, key):
                self._failures.pop(key, None)
            else:
                failures = self._failures.get(key, 0)
                self._failures[key] = failures + 1
                self.add_later(key, min(_FIRST_WAIT * 2 ** min(failures, 16), _LONGEST_WAIT))
            del self._started[key]
            if key in self._wanted:
                self._ready.put_nowait((self._wanted[key], key))

    async def _attempt(self, work: Work, key: Key) -> bool:
        try:
            return await work(key)
        except ApiError as error:
            # Losing a race with another writer is routine.
            if error.status not in (404, 409) or key in self._failures:
                structlog.get_logger().warning("Cannot reconcile; will try again", flow=str(key), cause=str(error))
        except Exception:
            structlog.get_logger().exception("Cannot reconcile; will try again", flow=str(key))
        return False
