"""A lease on one key of a store.

No two clocks are compared. A standby takes the lease once it has seen the record stay the same for `DURATION`, and
the holder steps down when it has not managed to renew for somewhat less than that.

A store on one machine also has a lock, which the holder keeps for as long as it lives. Nobody takes the lease without
the lock, and whoever gets the lock need not wait for the lease to lapse.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any

from flowgen.errors import PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.store.interface import Entry, Store

FORMAT_VERSION = 1
DURATION = 15.0
_KEY = "leader"
_UNNAMED = "another process"  # it has the lock, and is about to write its name


def holder_name() -> str:
    return os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"


class Lease:
    def __init__(self, store: Store, holder: str, duration: float = DURATION) -> None:
        self.epoch = 0  # grows with each new holder
        self._store = store
        self._holder = holder
        self._duration = duration
        self._renew_every = duration / 5
        self._poll_every = duration / 15
        self._renewed_at = 0.0
        self._revision: int | None = None
        self._seen: tuple[int | None, float] = (None, 0.0)
        self._has_held = False
        self._lock = store.lock()

    @property
    def has_lock(self) -> bool:
        return self._lock is not None

    async def live_holder(self, on_waiting: Callable[[str], None]) -> str | None:
        """Who is seen to renew the lease, or None once it is free or has lapsed. This writes nothing."""
        first = await self._store.get(_KEY)
        if self._lock:
            is_free = self._lock.take()
            self._lock.free()
            if not is_free:
                return str(_read(first)["holder"] or _UNNAMED)
            if self._held_our_lock(_read(first)):
                return None
        self._seen = (first.revision if first else None, time.monotonic())
        entry = first
        while (holder := _read(entry)["holder"]) and time.monotonic() - self._seen[1] < self._duration:
            if entry != first:
                return str(holder)
            on_waiting(holder)
            await asyncio.sleep(self._poll_every)
            entry = await self._store.get(_KEY)
        return holder if entry != first else None

    async def stored(self) -> tuple[str | None, int]:
        """The holder and the epoch that the store has now."""
        record = _read(await self._store.get(_KEY))
        return record["holder"], record["epoch"]

    async def acquire(self, on_waiting: Callable[[str], None], above_epoch: int = 0) -> None:
        """Waits for the lease. `on_waiting` is told who holds it meanwhile."""
        while True:
            may_lead = self._lock is None or self._lock.take()
            entry = await self._store.get(_KEY)
            record = _read(entry)
            revision = entry.revision if entry else None
            if revision != self._seen[0]:
                self._seen = (revision, time.monotonic())
            lapsed = time.monotonic() - self._seen[1] >= self._duration
            # Our own name on a lease that we never held is this pod's last container, which has ended.
            inherited = record["holder"] == self._holder and not self._has_held
            if may_lead and (record["holder"] is None or lapsed or inherited or self._held_our_lock(record)):
                # The time keeps epochs growing even if the lease was deleted and its cursors were kept.
                self.epoch = max(record["epoch"] + 1, above_epoch + 1, time.time_ns() // 1_000_000)
                if await self._write(self._holder, revision):
                    self._has_held = True
                    return
            else:
                on_waiting(record["holder"] or _UNNAMED)
                await asyncio.sleep(self._poll_every)

    async def keep(self) -> None:
        """Renews the lease, and returns when it is lost or can no longer be vouched for."""
        wait = self._renew_every
        while True:
            try:
                async with asyncio.timeout(self._renewed_at + self._duration * 0.8 - time.monotonic()):
                    await asyncio.sleep(wait)
                    if not await self._update(self._holder):
                        return
                wait = self._renew_every
            except TimeoutError:
                if time.monotonic() - self._renewed_at >= self._duration * 0.75:
                    return
                wait = self._poll_every
            except (TransientError, OSError):
                wait = self._poll_every

    async def release(self) -> None:
        try:
            await self._update(None)
        finally:
            self.unlock()

    def unlock(self) -> None:
        if self._lock:
            self._lock.free()

    def _held_our_lock(self, record: dict[str, Any]) -> bool:
        """If so, its holder has ended. One whose lock file was deleted may be alive, and is waited for as usual."""
        return self._lock is not None and record.get("lock") == self._lock.inode

    async def _update(self, holder: str | None) -> bool:
        if await self._write(holder, self._revision):
            return True
        # An earlier write may have gone through although its answer was lost.
        entry = await self._store.get(_KEY)
        record = _read(entry)
        ours = (record["holder"], record["epoch"]) == (self._holder, self.epoch)
        return ours and entry is not None and await self._write(holder, entry.revision)

    async def _write(self, holder: str | None, revision: int | None) -> bool:
        began = time.monotonic()
        record = {"version": FORMAT_VERSION, "holder": holder, "epoch": self.epoch, "renewed_at": time.time()}
        if self._lock:
            record["lock"] = self._lock.inode
        written = await self._store.compare_and_set(_KEY, json_codec.dumps(record), revision)
        if written is not None:
            self._revision, self._renewed_at = written, began
        return written is not None


def _read(entry: Entry | None) -> dict[str, Any]:
    if entry is None:
        return {"holder": None, "epoch": 0}
    record = json_codec.loads(entry.value)
    if not isinstance(record, dict) or record.get("version") != FORMAT_VERSION:
        raise PermanentError("the flow's lease is in a format that this version of Flowgen cannot read")
    return record
