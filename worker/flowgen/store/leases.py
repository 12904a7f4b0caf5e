"""A lease on one key of a store.

No two clocks are compared. A standby takes the lease once it has seen the record stay the same for `DURATION`, and
the holder steps down when it has not managed to renew for somewhat less than that.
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

    async def live_holder(self, on_waiting: Callable[[str], None]) -> str | None:
        """Who is seen to renew the lease, or None once it is free or has lapsed. This writes nothing."""
        first = await self._store.get(_KEY)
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
            entry = await self._store.get(_KEY)
            record = _read(entry)
            revision = entry.revision if entry else None
            if revision != self._seen[0]:
                self._seen = (revision, time.monotonic())
            lapsed = time.monotonic() - self._seen[1] >= self._duration
            # Our own name on a lease that we never held is this pod's last container, which has ended.
            inherited = record["holder"] == self._holder and not self._has_held
            if record["holder"] is None or lapsed or inherited:
                # The time keeps epochs growing even if the lease was deleted and its cursors were kept.
                self.epoch = max(record["epoch"] + 1, above_epoch + 1, time.time_ns() // 1_000_000)
                if await self._write(self._holder, revision):
                    self._has_held = True
                    return
            else:
                on_waiting(record["holder"])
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
        await self._update(None)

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
