"""Converts large payloads on a thread, on their way to a task that would otherwise do so on the event loop."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Protocol

from flowgen.engine.supervisor import Supervisor
from flowgen.events.event import Event
from flowgen.events.payloads import Json


class Sender(Protocol):
    def taken(self) -> None: ...


class Preloader:
    """An event stays in its sender's slot meanwhile, and later ones wait behind it. So order and backpressure hold."""

    def __init__(
        self, supervisor: Supervisor, preload: Callable[[Event], object], forward: Callable[[Event, Sender], bool]
    ) -> None:
        self.line: deque[tuple[Event, Sender]] = deque()
        self._supervisor = supervisor
        self._preload = preload
        self._forward = forward
        self._working = False

    def offer(self, event: Event, sender: Sender) -> bool:
        if not self.line and (type(event.payload) is Json or not event.payload.is_slow_to_read()):
            return self._forward(event, sender)
        self.line.append((event, sender))
        if not self._working:
            self._working = True
            self._supervisor.spawn(self._work())
        return False

    async def _work(self) -> None:
        while self.line:
            event, sender = self.line[0]
            if event.payload.is_slow_to_read():
                # The task will meet the same error, and fail the event with it.
                with contextlib.suppress(Exception):
                    await asyncio.to_thread(self._preload, event)
            self.line.popleft()
            if self._forward(event, sender):
                sender.taken()
        self._working = False
