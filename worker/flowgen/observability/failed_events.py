"""Keeps the last events that a task failed, as short previews, so that they can be looked at afterwards."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from flowgen.engine.entrance import size_of
from flowgen.engine.graph import Step
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.observability.masking import Mask
from flowgen.observability.previews import preview

MOST_FAILED, MOST_RETRIED = 10, 3
_SECONDS_BETWEEN_PREVIEWS = 0.5
_SHARE_OF_A_CORE = 0.03
# Of the events that are larger, only the newest waits for its preview.
_LARGE_BYTES = 2**20


class _Attempt(NamedTuple):
    at: float
    event: Event  # a copy without the ack
    identity: tuple[int, int]  # the same for all attempts at one event
    error: str
    number: int
    will_retry: bool


class _Kept(NamedTuple):
    at: float
    identity: tuple[int, int]
    number: int
    will_retry: bool
    line: bytes
    secrets: set[str]


class FailedEvents:
    """A task's `on_failure`. A failure only joins a short queue, which a thread turns into previews now and then."""

    def __init__(self) -> None:
        self.kept: list[_Kept] = []  # oldest first
        # Apart, so that retries which end well never push out an event that failed for good.
        self._failed: deque[_Attempt] = deque(maxlen=MOST_FAILED)
        self._retried: deque[_Attempt] = deque(maxlen=MOST_RETRIED)
        self._large: _Attempt | None = None
        self._work: asyncio.Task[None] | None = None

    def __call__(self, event: Event, error: str, number: int, will_retry: bool) -> None:
        copy = event.copy()
        copy.ack = None
        attempt = _Attempt(time.time(), copy, (id(event), event.timestamp), error, number, will_retry)
        if size_of(event.payload) > _LARGE_BYTES:
            self._large = attempt
        else:
            (self._retried if will_retry else self._failed).append(attempt)
        if self._work is None:
            self._work = asyncio.create_task(self._keep_previews())

    async def _keep_previews(self) -> None:
        try:
            while self._failed or self._retried or self._large:
                self.kept, seconds = await asyncio.to_thread(_with_previews, self.kept, self._take())
                await asyncio.sleep(max(_SECONDS_BETWEEN_PREVIEWS, seconds / _SHARE_OF_A_CORE))
        finally:
            self._work = None

    def _take(self) -> list[_Attempt]:
        attempts = [*self._retried, *self._failed, *([self._large] if self._large else [])]
        self._retried.clear()
        self._failed.clear()
        self._large = None
        return sorted(attempts, key=lambda attempt: attempt.at)


def keep_failed_events(steps: Iterable[Step]) -> None:
    for step in steps:
        step.stats.on_failure = FailedEvents()


def kept_by(step: Step) -> list[_Kept]:
    return step.stats.on_failure.kept if isinstance(step.stats.on_failure, FailedEvents) else []


def _with_previews(kept: list[_Kept], attempts: list[_Attempt]) -> tuple[list[_Kept], float]:
    """Also returns the processor time that it took."""
    began = time.thread_time()
    for at, event, identity, error, number, will_retry in attempts:
        mask = Mask()
        shown = {"event": preview(event, mask), "error": mask.error(error)}
        line = json_codec.dumps({"at": at, "attempt": number, "will_retry": will_retry, **shown})
        kept = [old for old in kept if not (old.will_retry and old.identity == identity and old.number < number)]
        kept.append(_Kept(at, identity, number, will_retry, bytes(memoryview(line)), mask.known))
    failed, retried = [one for one in kept if not one.will_retry], [one for one in kept if one.will_retry]
    return sorted(
        [*failed[-MOST_FAILED:], *retried[-MOST_RETRIED:]], key=lambda one: one.at
    ), time.thread_time() - began
