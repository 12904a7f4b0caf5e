"""Waiting for a condition, and reading the logs of flows that run in this process."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Callable, Iterator

import structlog
from structlog.typing import EventDict


async def eventually(condition: Callable[[], object], timeout: float = 20.0, what: str | None = None) -> object:
    """Waits until `condition()`, which may be async, is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if time.monotonic() >= deadline:
            raise AssertionError(f"timed out waiting for {what or inspect.getsource(condition).strip()}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)


@contextlib.contextmanager
def captured_logs() -> Iterator[list[EventDict]]:
    """Log entries, as dicts with `event`, `log_level`, `at` and their fields."""

    def stamp(logger: object, level: str, entry: EventDict) -> EventDict:
        return {**entry, "at": time.monotonic()}

    with structlog.testing.capture_logs([stamp]) as entries:
        yield entries
