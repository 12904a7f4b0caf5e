"""A source's stored positions: written at most once a second and at stop, and fenced against a deposed leader."""

import asyncio
from typing import Any

from flowgen.api.context import TaskContext
from flowgen.errors import PermanentError, TransientError, describe
from flowgen.events import json_codec
from flowgen.store.interface import Entry

FORMAT_VERSION = 1
_SECONDS_BETWEEN_WRITES = 1.0


class Deposed(TransientError):
    def __init__(self) -> None:
        super().__init__("a newer leader has taken over the cursor")


class Cursor:
    """`position` is any JSON value, or None when nothing is stored yet."""

    def __init__(self, context: TaskContext, key: str, epoch: int | None) -> None:
        self.position: Any = None
        self._context = context
        self._store = context.flow.state.cursors
        self._key = key
        self._epoch = epoch
        self._stored_epoch = 0
        self._revision: int | None = None
        self._dirty = False
        self._deposed = False
        self._writing = asyncio.Lock()
        self._writer: asyncio.Task[None] | None = None

    def move(self, position: Any) -> None:
        """Call it only for progress that has been acked."""
        self.position = position
        self._dirty = True
        if self._writer is None and not self._deposed:
            self._writer = asyncio.get_running_loop().create_task(self._write_while_dirty())

    async def flush(self) -> None:
        async with self._writing:
            while self._dirty:
                if self._deposed:
                    raise Deposed
                position = self.position
                if await self._write(position):
                    self._dirty = position is not self.position
                    return
                self._note(await self._store.get(self._key))

    async def claim(self) -> None:
        """Loads the position. A leader first stamps its epoch, which stops an earlier leader's writes."""
        while True:
            self.position = self._note(await self._store.get(self._key))
            if self._deposed:
                raise Deposed
            if self._epoch is None or self._epoch == self._stored_epoch or await self._write(self.position):
                return

    async def close(self) -> None:
        if self._writer is not None:
            self._writer.cancel()
        try:
            await self.flush()
        finally:
            self._deposed = True
            self._context.recover("CursorNotSaved")

    async def _write(self, position: Any) -> bool:
        record = {"version": FORMAT_VERSION, "epoch": self._epoch or self._stored_epoch, "position": position}
        revision = await self._store.compare_and_set(self._key, json_codec.dumps(record), self._revision)
        if revision is not None:
            self._revision = revision
        return revision is not None

    def _note(self, entry: Entry | None) -> Any:
        if entry is None:
            self._revision = None
            return None
        record = json_codec.loads(entry.value)
        if not isinstance(record, dict) or record.get("version") != FORMAT_VERSION:
            raise PermanentError(f"the cursor '{self._key}' is in a format that this version of Flowgen cannot read")
        self._revision, self._stored_epoch = entry.revision, record["epoch"]
        if self._epoch is not None and self._stored_epoch > self._epoch:
            self._deposed = True
        return record["position"]

    async def _write_while_dirty(self) -> None:
        while self._dirty and not self._deposed:
            try:
                await self.flush()
                self._context.recover("CursorNotSaved")
            except Exception as error:
                self._context.report("CursorNotSaved", f"Cannot save the cursor '{self._key}': {describe(error)}")
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
        self._writer = None


class Cursors:
    """The cursors that one source has open in its present term."""

    def __init__(self, context: TaskContext) -> None:
        self.epoch: int | None = None  # None when the source is not leader-elected
        self._context = context
        self._open: dict[str, Cursor] = {}

    async def open(self, name: str = "") -> Cursor:
        """A source that is run again in the same term gets the same cursor, with its unsaved progress."""
        key = f"{self._context.name}.{name}" if name else self._context.name
        if key not in self._open:
            cursor = Cursor(self._context, key, self.epoch)
            await cursor.claim()
            self._open[key] = cursor
        return self._open[key]

    async def close(self) -> None:
        while self._open:
            key, cursor = self._open.popitem()
            try:
                await cursor.close()
            except Exception as error:
                self._context.log.warning(
                    f"Could not save the cursor '{key}', so some messages may repeat", error=describe(error)
                )
