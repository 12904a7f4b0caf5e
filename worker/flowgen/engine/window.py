"""How much of a source is in the flow, in messages and in bytes, and waiting for that to change."""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter

from flowgen.api.context import TaskContext
from flowgen.engine.acks import Ack
from flowgen.engine.nodes import TIME_SLICE, Outlet
from flowgen.engine.supervisor import Supervisor


class Window(Outlet):
    __slots__ = (
        "_on_room",
        "_paused",
        "_waiters",
        "_yield_at",
        "bytes",
        "in_runs",
        "live",
        "max_bytes",
        "moving",
        "on_stopped",
        "rewinds",
        "window",
    )

    def __init__(self, context: TaskContext, supervisor: Supervisor) -> None:
        super().__init__(context, supervisor)
        self.window = 1
        self.max_bytes: float = math.inf
        self.live: set[Ack] = set()  # in the flow, even if timed out
        self.in_runs = 0  # in the flow too, with no ack of their own
        self.bytes = 0
        self.moving = 0  # live, and not at rest in a buffer
        self.on_stopped: list[Callable[[], None]] = []  # told when no more may come for now
        self.rewinds = False  # a task below needs its messages in order, also after a failure
        self._paused = False
        self._exhausted = False
        self._on_room: Callable[[], None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._yield_at = 0.0

    @property
    def unfinished(self) -> int:
        return len(self.live) + self.in_runs

    @property
    def room(self) -> int:
        room = self.window - len(self.live) - self.in_runs
        return room if room > 0 and self.bytes < self.max_bytes else 0

    @property
    def room_in_bytes(self) -> float:
        return max(self.max_bytes - self.bytes, 0)

    @property
    def full(self) -> bool:
        return self._paused or len(self.live) + self.in_runs >= self.window or self.bytes >= self.max_bytes

    @property
    def exhausted(self) -> bool:
        return self._exhausted

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        if paused:
            self._tell_buffers()

    def set_exhausted(self, exhausted: bool) -> None:
        self._exhausted = exhausted
        if exhausted:
            self._tell_buffers()

    def when_room_opens(self, callback: Callable[[], None]) -> None:
        self._on_room = callback

    def reserve(self, size: int) -> None:
        """Counts bytes that the source holds outside the flow. A negative size gives them back."""
        self.bytes += size
        if size < 0:
            self.announce_change()
        elif self.full:
            self._tell_buffers()

    async def wait_for_room(self) -> None:
        while len(self.live) + self.in_runs >= self.window or self.bytes >= self.max_bytes:
            await self.next_change()
        if perf_counter() > self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = perf_counter() + TIME_SLICE

    async def wait_for_change(self) -> None:
        await self.next_change()

    def next_change(self) -> asyncio.Future[None]:
        change = self.supervisor.loop.create_future()
        self._waiters.append(change)
        return change

    async def wait_until_drained(self) -> None:
        while self.unfinished:
            await self.next_change()

    def announce_change(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _tell_buffers(self) -> None:
        for tell in self.on_stopped:
            tell()
