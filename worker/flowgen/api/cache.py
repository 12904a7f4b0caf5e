"""The flow's cache, as one attempt at one event sees it."""

import asyncio
import re
from collections.abc import Callable
from typing import Self

from flowgen.api.context import TaskContext
from flowgen.api.staging import Reads, StagedCache, Value, overlay
from flowgen.errors import PermanentError
from flowgen.events.event import Event

_INTEGER = re.compile(r"-?[0-9]{1,19}")
_BYTES_PER_ENTRY = 400


class CacheSession:
    """What `ctx.cache` is made of. Read and write inside `with`, then call `stage` without awaiting in between.

    `put` and `delete` stay private until `stage`, so an attempt that fails leaves none behind. They may be called from
    a thread; all else belongs to the event loop. Past `max_bytes` of them, a write raises the error `too_much`.
    """

    def __init__(
        self,
        context: TaskContext,
        max_bytes: int = 256 * 2**20,
        too_much: str = "one event wrote too much to the cache",
    ) -> None:
        self._context = context
        self._cache = _cache_of(context)
        self._room = max_bytes
        self._too_much = too_much
        self._reads = Reads()
        self._writes: dict[str, Value] = {}
        self._had_effect = False
        self.is_open = False

    @staticmethod
    def turn(context: TaskContext) -> asyncio.Lock:
        """An attempt that has lost a race may hold this, so that others cannot keep getting ahead of it."""
        return _cache_of(context).turn

    def __enter__(self) -> Self:
        self._cache.readers.add(self._reads)
        self.is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self.is_open = False
        self._cache.readers.discard(self._reads)

    async def get(self, key: str) -> str | None:
        """Sees this attempt's own writes, and those that other messages have staged."""
        if key in self._writes:
            return self._writes[key].current()
        return await self._cache.get(key, self._reads)

    def put(self, key: str, value: str, ttl: float | None = None) -> None:
        """`ttl` is in seconds."""
        self._write(key, Value.lasting(value, ttl))

    def delete(self, key: str) -> None:
        """Does nothing to a key that is not there."""
        self._write(key, Value(None))

    async def list_keys(self, prefix: str) -> list[str]:
        """Sorted, and as `get` sees them."""
        own = {key: value for key, value in self._writes.items() if key.startswith(prefix)}
        return sorted(overlay(await self._cache.list_keys(prefix, self._reads), own))

    async def put_if_absent(self, key: str, value: str, ttl: float | None = None) -> bool:
        """Immediate and atomic."""
        stored = await self._swap(key, lambda current: Value.lasting(value, ttl) if current.text is None else None)
        return stored is not None

    async def increment(self, key: str, by: int = 1, ttl: float | None = None) -> int | None:
        """Immediate and atomic. None if the key holds no integer, or the sum would not fit in 64 bits."""

        def add(current: Value) -> Value | None:
            if current.text is not None and not _INTEGER.fullmatch(current.text):
                return None
            total = int(current.text or 0) + by
            # Counting does not put off the end of a window.
            value = Value.lasting(str(total), ttl) if current.expires is None else Value(str(total), current.expires)
            return value if -(2**63) <= total < 2**63 else None

        total = await self._swap(key, add)
        return None if total is None else int(total)

    async def wait_for_turn(self) -> None:
        """Lets an attempt that holds the turn finish first. Await it last inside `with`."""
        if self._writes:
            async with self._cache.turn:
                pass

    def stage(self, event: Event, *, emitted: bool, despite_race: bool = False) -> bool:
        """Makes the writes part of the event's message. `emitted` says whether the attempt gave any event.

        Returns False, and does nothing, if another attempt has changed what this one read. It should then run again.
        """
        context = self._context
        followed, own = self._reads.writers, context.outcome_of(event)
        if emitted and followed:
            # This may be a writer's own redelivery, whose ack would stand for both. A later task may yet filter it.
            followed = {writer for writer in followed if writer is not own and writer.may_have_come_again}
        if self._reads.stale and (self._writes or followed) and not self._had_effect and not despite_race:
            return False
        for writer in followed:
            context.depend_on(event, writer)
        if self._writes:
            context.stage(event, self._cache.stage(self._writes, own, context.name))
        return True

    def _write(self, key: str, value: Value) -> None:
        room = self._room - _size(key, value)
        if replaced := self._writes.get(key):
            room += _size(key, replaced)
        if room < 0:
            raise PermanentError(self._too_much)
        self._room, self._writes[key] = room, value

    async def _swap(self, key: str, change: Callable[[Value], Value | None]) -> str | None:
        stored = await self._cache.swap(key, change, self._writes.get(key), self._reads)
        if stored is not None:
            self._had_effect = True
            self._writes.pop(key, None)
        return stored


def _cache_of(context: TaskContext) -> StagedCache:
    return context.flow.per_flow.get(StagedCache, lambda: StagedCache(context.flow.state.cache))


def _size(key: str, value: Value) -> int:
    return _BYTES_PER_ENTRY + len(key) + len(value.text or "")
