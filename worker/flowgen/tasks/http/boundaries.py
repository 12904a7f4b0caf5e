"""Where each incremental request has got to: the flow's cache, overlaid with the runs that are not yet acked.

A run starts from the latest run before it, acked or not. Its own boundary then vouches for that run's records too, so
it is stored only once that run, and each one before it, is acked. If one of them fails, those after it are forgotten,
and the next run starts from before the failure.

Workers only move the stored value forward. One that has gone back was edited, and earlier runs must not undo that.
"""

import asyncio
import weakref
from typing import Literal

from flowgen.api import Outcome
from flowgen.errors import TransientError
from flowgen.store.interface import Store
from flowgen.tasks.http.incremental import Boundary

_MAX_SWAP_ATTEMPTS = 50


class Boundaries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._trails: weakref.WeakValueDictionary[str, Trail] = weakref.WeakValueDictionary()

    def trail(self, key: str) -> "Trail":
        """It lives for as long as some run holds it, so a tenant that is idle costs no memory."""
        trail = self._trails.get(key)
        if trail is None:
            trail = self._trails[key] = Trail(self._store, key)
        return trail


class Trail:
    """The runs of one request."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self.turn = asyncio.Lock()  # runs that fetched side by side would emit the same records
        self._storing = asyncio.Lock()
        self.unstored: dict[StagedRun, None] = {}  # oldest first
        self.rewinds = 0  # how often the stored value was seen to have gone back
        self._known: Boundary | None = None  # the stored value, as last read or written

    def latest(self) -> "StagedRun | None":
        return next(reversed(self.unstored), None)

    async def stored(self) -> Boundary | None:
        async with self._storing:
            await self._read()
            return self._known

    async def store(self, boundary: Boundary, rewinds: int) -> None:
        """Never moves the value back, whatever another worker has stored. `rewinds` is as of the run's start."""
        async with self._storing:
            for _ in range(_MAX_SWAP_ATTEMPTS):
                revision = await self._read()
                if rewinds != self.rewinds:
                    return
                joined = boundary.joined(self._known)
                if await self._store.compare_and_set(self._key, joined.written(), revision) is not None:
                    self._known = joined
                    return
        raise TransientError("incremental: other workers keep changing the stored value")

    async def _read(self) -> int | None:
        """Returns the stored value's revision."""
        entry = await self._store.get(self._key)
        before, self._known = self._known, entry and Boundary.read(entry.value)
        if before is not None and (self._known is None or self._known.rank.compare(before.rank) < 0):
            self.rewinds += 1
            self.unstored.clear()
        return entry.revision if entry else None


class StagedRun:
    """A run's boundary, as an effect of its message."""

    def __init__(
        self, trail: Trail, rewinds: int, boundary: Boundary, earlier: "StagedRun | None", writer: Outcome, task: str
    ):
        self.task = task
        self.boundary = boundary
        self.writer = writer
        self._trail = trail
        self._rewinds = rewinds
        self._later: list[StagedRun] = []
        # `cleared`: it and all the runs before it are acked.
        self._state: Literal["open", "acked", "cleared", "void"] = "open"
        self._waits = earlier is not None and earlier._state != "cleared"
        if rewinds != trail.rewinds or (earlier is not None and earlier._state == "void"):
            self._state = "void"
            return
        trail.unstored[self] = None
        if earlier is not None and self._waits:
            earlier._later.append(self)

    async def commit(self) -> None:
        if self._state == "void":
            return
        self._state = "acked"
        if self._waits:
            return
        cleared, boundary = [self], self.boundary
        for run in cleared:  # which grows
            run._state = "cleared"
            boundary = boundary.joined(run.boundary)
            for later in run._later:
                later._waits = False
            cleared += [later for later in run._later if later._state == "acked"]
            run._later = []
        try:
            await self._trail.store(boundary, self._rewinds)
        finally:
            for run in cleared:
                self._trail.unstored.pop(run, None)

    def discard(self) -> None:
        if self._state == "cleared":  # only the store failed; its records have arrived
            return
        void = [self]
        for run in void:  # which grows
            run._state = "void"
            self._trail.unstored.pop(run, None)
            void += run._later
            run._later = []
