"""A flow's cache as this worker sees it: the store, overlaid with the writes of messages that are not yet acked.

Everything here runs on the event loop.
"""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from flowgen.api.context import Outcome, Staged
from flowgen.errors import TransientError
from flowgen.store.interface import Entry, Store

MAX_SWAP_ATTEMPTS = 50


class Value(NamedTuple):
    """What a `put` or a `delete` leaves."""

    text: str | None
    expires: float | None = None  # on the monotonic clock

    @staticmethod
    def lasting(text: str, ttl: float | None) -> "Value":
        return Value(text, None if ttl is None else time.monotonic() + ttl)

    def ttl(self) -> float | None:
        return None if self.expires is None else self.expires - time.monotonic()

    def current(self) -> str | None:
        return None if self.expires is not None and self.expires <= time.monotonic() else self.text


@dataclass(eq=False)
class Write:
    key: str
    value: Value
    order: int
    writer: Outcome


@dataclass(eq=False)
class Reads:
    """What one run has read, and whether any of it has changed since."""

    keys: set[str] = field(default_factory=set)
    prefixes: set[str] = field(default_factory=set)
    writers: set[Outcome] = field(default_factory=set)  # of the staged values among them
    stale: bool = False


class _Key:
    """Exists while a key has staged writes, or an immediate one under way."""

    __slots__ = ("due", "lock", "stored", "users", "writes")

    def __init__(self) -> None:
        self.writes: dict[int, Write] = {}  # by order
        self.stored = 0  # the order of the last write that reached the store
        self.due: Write | None = None  # the latest write whose message has ended well
        self.lock = asyncio.Lock()
        self.users = 0

    def visible(self) -> Write | None:
        latest = next(reversed(self.writes.values()), None)
        return latest if latest is not None and latest.order > self.stored else None


class StagedCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys: dict[str, _Key] = {}
        self._orders = itertools.count(1)
        self.readers: set[Reads] = set()
        # Held by a run that had to start again, so that other runs cannot keep getting ahead of it.
        self.turn = asyncio.Lock()

    async def get(self, key: str, reads: Reads) -> str | None:
        reads.keys.add(key)
        if staged := self._visible(key):
            reads.writers.add(staged.writer)
            return staged.value.current()
        entry = await self._store.get(key)
        return entry and _text(entry.value)

    async def list_keys(self, prefix: str, reads: Reads) -> set[str]:
        reads.prefixes.add(prefix)
        # Taken first: a write may be stored, and leave the overlay, just after the store has answered.
        staged = [write for key in self._keys if key.startswith(prefix) and (write := self._visible(key))]
        reads.writers.update(write.writer for write in staged)
        return overlay(set(await self._store.list(prefix)), {write.key: write.value for write in staged})

    def stage(self, values: Mapping[str, Value], writer: Outcome, task: str) -> Staged:
        """The writes are visible from now on, so the caller must stage the result at once."""
        writes = [Write(key, value, next(self._orders), writer) for key, value in values.items()]
        for write in writes:
            self._enter(write.key).writes[write.order] = write
            self._changed(write.key)
        return StagedWrites(self, writes, task)

    async def swap(
        self, key: str, change: Callable[[Value], Value | None], own: Value | None, reads: Reads
    ) -> str | None:
        """Atomically stores `change(current)` and returns its text, unless it is None.

        `own` is the asking run's private write, if it has one. That and any staged write count as the current value.
        """
        async with self._holding(key) as state:
            for attempt in range(MAX_SWAP_ATTEMPTS):
                entry = await self._store.get(key)
                staged = state.visible()
                pending = own or (staged and staged.value)
                current = pending or _stored(entry)
                value = change(current if current.current() is not None else Value(None))
                if value is None or value.text is None:
                    if staged and not own:
                        reads.writers.add(staged.writer)
                    return None
                order = next(self._orders)
                revision = entry.revision if entry else None
                if await self._store.compare_and_set(key, value.text.encode(), revision, _ttl(value)) is not None:
                    state.stored = order
                    self._changed(key)
                    return value.text
                await asyncio.sleep(random.random() * min(0.001 * 2**attempt, 0.1))
        raise TransientError("other workers keep changing a cache key that the task updates")

    async def store(self, write: Write) -> None:
        state = self._keys[write.key]
        if state.due is None or state.due.order < write.order:
            state.due = write
        async with state.lock:
            # Messages that end together on one key share a single trip to the store.
            latest = state.due if state.due is not None and state.due.order > write.order else write
            if write.order > state.stored:
                text = latest.value.current()
                if text is None:
                    await self._store.delete(write.key)
                else:
                    await self._store.put(write.key, text.encode(), _ttl(latest.value))
                state.stored = latest.order
        self.forget(write)

    def forget(self, write: Write) -> None:
        state = self._keys.get(write.key)
        if state is None or write.order not in state.writes:
            return
        if state.visible() is write:
            self._changed(write.key)
        if state.due is write:
            state.due = None
        del state.writes[write.order]
        self._leave(write.key)

    def _visible(self, key: str) -> Write | None:
        state = self._keys.get(key)
        return state.visible() if state else None

    def _changed(self, key: str) -> None:
        for reads in self.readers:
            if key in reads.keys or any(key.startswith(prefix) for prefix in reads.prefixes):
                reads.stale = True

    def _enter(self, key: str) -> _Key:
        state = self._keys.get(key)
        if state is None:
            state = self._keys[key] = _Key()
        state.users += 1
        return state

    def _leave(self, key: str) -> None:
        state = self._keys[key]
        state.users -= 1
        if not state.users:
            del self._keys[key]

    @contextlib.asynccontextmanager
    async def _holding(self, key: str) -> AsyncIterator[_Key]:
        state = self._enter(key)
        try:
            async with state.lock:
                yield state
        finally:
            self._leave(key)


class StagedWrites:
    """One run's writes, as an effect of its message."""

    def __init__(self, cache: StagedCache, writes: list[Write], task: str) -> None:
        self._cache = cache
        self._writes = writes
        self.task = task

    async def commit(self) -> None:
        if len(self._writes) == 1:
            await self._cache.store(self._writes[0])
            return
        for start in range(0, len(self._writes), 64):
            stores = (self._cache.store(write) for write in self._writes[start : start + 64])
            for outcome in await asyncio.gather(*stores, return_exceptions=True):
                if outcome is not None:
                    raise outcome

    def discard(self) -> None:
        for write in self._writes:
            self._cache.forget(write)


def overlay(keys: set[str], values: Mapping[str, Value]) -> set[str]:
    present = {key for key, value in values.items() if value.current() is not None}
    return (keys - values.keys()) | present


def _stored(entry: Entry | None) -> Value:
    if entry is None:
        return Value(None)
    return Value.lasting(_text(entry.value), None if entry.expires is None else entry.expires - time.time())


def _text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def _ttl(value: Value) -> float | None:
    ttl = value.ttl()
    return None if ttl is None else max(ttl, 0.001)
