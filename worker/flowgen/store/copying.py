"""Copies one flow's state from store to store: it compares, writes what differs, and compares again.

The source is only read. The destination's lease is held meanwhile, so no leader starts there on half of the state.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import NamedTuple

from flowgen.errors import FlowgenError, PermanentError
from flowgen.events import json_codec
from flowgen.store.interface import Entry, FlowState, Store
from flowgen.store.leases import DURATION, Lease, holder_name
from flowgen.store.marks import MARK, uid_in

_READS_AT_ONCE = 32
# Writes that wait together are one request to a ConfigMap.
_MOST_WRITES_AT_ONCE = 2000
_MOST_BYTES_AT_ONCE = 4 * 1024 * 1024
# A TTL counts from its write, which may wait for its turn, so a copy expires a little after its original.
_SECONDS_OF_DRIFT = 10.0
_KEYS_TO_NAME = 5


@dataclass
class Copied:
    cursors: int = 0
    cache: int = 0
    written: int = 0
    deleted: int = 0


class _Pair(NamedTuple):
    """One key in both stores."""

    kind: str
    key: str
    original: Entry | None
    copy: Entry | None

    def agrees(self) -> bool:
        original, copy = self.original, self.copy
        if original is None:
            return copy is None or (copy.expires is not None and copy.expires < time.time() + _SECONDS_OF_DRIFT)
        if copy is None:
            return original.expires is not None and original.expires <= time.time()
        if original.expires is None or copy.expires is None:
            return (original.value, original.expires) == (copy.value, copy.expires)
        return original.value == copy.value and abs(original.expires - copy.expires) < _SECONDS_OF_DRIFT

    def conflicts(self) -> bool:
        return self.copy is not None and not self.agrees()


class _Keys:
    """Counts keys, and names the first few. Values may be secret, so none is shown."""

    def __init__(self) -> None:
        self.count = 0
        self._names: list[str] = []

    def add(self, pair: _Pair) -> None:
        self.count += 1
        if self.count <= _KEYS_TO_NAME:
            self._names.append(f"{pair.kind} {pair.key[:80]!r}")

    def __str__(self) -> str:
        more = self.count - len(self._names)
        return ", ".join(self._names) + (f" and {more:,} more" if more else "")


async def refuse_while_held(lease: Lease, place: str, tell: Callable[[str], None]) -> None:
    """The lease of a worker that crashed is waited out, as a standby would."""
    told: set[str] = set()

    def waiting(holder: str) -> None:
        if holder not in told:
            told.add(holder)
            tell(f"The lease in the {place} names {holder}. Waiting to see whether it is still renewed.")

    if holder := await lease.live_holder(waiting):
        raise PermanentError(f"{holder} holds the flow's lease in the {place}; stop the flow's workers first")


async def refuse_another_flows(source: FlowState, destination: FlowState, uid: str, take_over: str | None) -> None:
    """A flow file has no `uid`, so it stands for the Flow that has marked the source."""
    theirs = uid_in(await destination.leases.get(MARK))
    if theirs not in (None, take_over, uid or uid_in(await source.leases.get(MARK))):
        raise PermanentError(
            f"another Flow, with the uid {theirs}, has used this identity in the destination. Nothing was copied. "
            "`kubectl get flows -A -o custom-columns=NS:.metadata.namespace,NAME:.metadata.name,UID:.metadata.uid` "
            f"shows whether it still exists. If it is gone and its state may go too, add --take-over={theirs}"
        )


class StateCopy:
    def __init__(
        self,
        source: FlowState,
        destination: FlowState,
        overwrite: bool,
        tell: Callable[[str], None],
        lease_duration: float = DURATION,
    ) -> None:
        # Cursors go last, so that an interrupted copy has no position without the cache that belongs to it.
        self._parts = {"cache key": (source.cache, destination.cache), "cursor": (source.cursors, destination.cursors)}
        self._overwrite = overwrite
        self._tell = tell
        self._name = f"a state copy on {holder_name()}"
        self._old_lease = Lease(source.leases, self._name, lease_duration)
        self._new_lease = Lease(destination.leases, self._name, lease_duration)
        self._done = Copied()

    async def run(self) -> Copied:
        await refuse_while_held(self._old_lease, "source", self._tell)
        await refuse_while_held(self._new_lease, "destination", self._tell)
        old_lease = await self._old_lease.stored()
        # A leader whose epoch is below a cursor's takes itself for deposed, and its clock may be behind the last one's.
        epoch = max(old_lease[1], await self._survey())
        await self._new_lease.acquire(_refuse_newcomer, above_epoch=epoch)
        keeping = asyncio.create_task(self._new_lease.keep())
        try:
            for kind in self._parts:
                await self._write(kind)
            await self._check()
            # Two stores may differ only in their cache, and then the source's lease is ours too.
            if await self._old_lease.stored() not in (old_lease, (self._name, self._new_lease.epoch)):
                raise PermanentError("a worker took the source's lease during the copy; stop it, and copy again")
            if keeping.done():
                raise PermanentError("the destination's lease was lost during the copy; copy again")
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
            with contextlib.suppress(FlowgenError):  # it then lapses
                await self._new_lease.release()
        return self._done

    async def _survey(self) -> int:
        """Refuses before anything is written. Gives the highest epoch of a cursor."""
        conflicts, originals, epoch = _Keys(), 0, 0
        for kind in self._parts:
            async for pair in self._pairs(kind):
                originals += pair.original is not None
                if pair.conflicts():
                    conflicts.add(pair)
                if kind == "cursor" and pair.original:
                    epoch = max(epoch, _epoch_of(pair.original))
        if conflicts.count and not originals:
            raise PermanentError("the source has no state of this flow and the destination has, so nothing was copied")
        if conflicts.count and not self._overwrite:
            raise PermanentError(
                f"the destination has other state of this flow: {conflicts}. Nothing was copied. "
                "--overwrite makes it the same as the source's"
            )
        return epoch

    async def _write(self, kind: str) -> None:
        waiting: list[_Pair] = []
        size = 0
        async for pair in self._pairs(kind):
            if not pair.agrees():
                waiting.append(pair)
                size += len(pair.original.value) if pair.original else 0
            if len(waiting) >= _MOST_WRITES_AT_ONCE or size >= _MOST_BYTES_AT_ONCE:
                await self._write_together(waiting)
                waiting, size = [], 0
        await self._write_together(waiting)

    async def _write_together(self, pairs: list[_Pair]) -> None:
        pairs.sort(key=lambda pair: pair.original is not None)  # deleting makes room
        outcomes = await asyncio.gather(*map(self._write_one, pairs), return_exceptions=True)
        for pair, outcome in zip(pairs, outcomes, strict=True):
            if isinstance(outcome, FlowgenError):
                raise PermanentError(f"cannot copy the {pair.kind} {pair.key[:80]!r}: {outcome}")
            if isinstance(outcome, BaseException):
                raise outcome

    async def _write_one(self, pair: _Pair) -> None:
        """A key that someone else has written meanwhile is left for the check to report."""
        store = self._parts[pair.kind][1]
        if pair.copy is not None and not self._overwrite:
            return
        if pair.original is None:
            await store.delete(pair.key)
            self._done.deleted += 1
            return
        ttl = None if pair.original.expires is None else max(pair.original.expires - time.time(), 0.001)
        if self._overwrite:
            await store.put(pair.key, pair.original.value, ttl)
        elif await store.compare_and_set(pair.key, pair.original.value, None, ttl) is None:
            return
        self._done.written += 1

    async def _check(self) -> None:
        different, counts = _Keys(), dict.fromkeys(self._parts, 0)
        for kind in self._parts:
            async for pair in self._pairs(kind):
                counts[kind] += pair.original is not None
                if not pair.agrees():
                    different.add(pair)
        if different.count:
            raise PermanentError(
                f"the stores differ after the copy: {different}. A worker may still be using one of them; "
                "stop it, and copy again with --overwrite"
            )
        self._done.cache, self._done.cursors = counts["cache key"], counts["cursor"]

    async def _pairs(self, kind: str) -> AsyncIterator[_Pair]:
        source, destination = self._parts[kind]
        listed = set(await source.list()), set(await destination.list())
        keys = sorted(listed[0] | listed[1])
        for start in range(0, len(keys), _READS_AT_ONCE):
            some = keys[start : start + _READS_AT_ONCE]
            originals, copies = await _read(source, some, listed[0]), await _read(destination, some, listed[1])
            for key in some:
                yield _Pair(kind, key, originals.get(key), copies.get(key))


async def _read(store: Store, keys: list[str], listed: set[str]) -> dict[str, Entry | None]:
    keys = [key for key in keys if key in listed]
    return dict(zip(keys, await asyncio.gather(*map(store.get, keys)), strict=True))


def _epoch_of(cursor: Entry) -> int:
    """Notes about crashes and records of syncs lie among the cursors, and have none."""
    try:
        return int(json_codec.loads(cursor.value)["epoch"])
    except (FlowgenError, LookupError, TypeError, ValueError):
        return 0


def _refuse_newcomer(holder: str) -> None:
    raise PermanentError(f"{holder} has taken the flow's lease in the destination; stop the flow's workers first")
