"""The `read` operation."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace

from flowgen.api import Outcome
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.tasks.object_store import hive_folders
from flowgen.tasks.object_store.bytes_read import BytesRead
from flowgen.tasks.object_store.file_reader import FileReader
from flowgen.tasks.object_store.locations import Location
from flowgen.tasks.object_store.operation import Operation
from flowgen.tasks.object_store.stores.interface import Entry

_Version = tuple[Location, str | None]


class Read(Operation):
    def prepare(self) -> None:
        self._reader = FileReader(self.config, self.schema, self.stores, self.task.context)
        self._path = self.urls("path", wildcards=True)
        self._claims = self.task.context.flow.per_flow.get(_Claims, key=self.task.name)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        context = self.task.context
        emitted = context.progress(event, Counter[_Version])
        files, columns = await self.blocking(self._files, self._path.of(event)), None
        if self.config.hive_partitioning:
            columns = await self.blocking(hive_folders.Columns, (entry.location for entry in files), self.schema)
        bytes_read = BytesRead()
        with context.stats.measuring(sum(entry.size for entry in files), "byte", bytes_read):
            for entry in files:
                version, deletion = (entry.location, entry.e_tag), None
                if self.config.delete_after_read:
                    if (earlier := self._claims.get(version)) and not earlier.outcome.failed:
                        context.depend_on(event, earlier.outcome)
                        continue
                    deletion = _Deletion(self, self._claims, entry, context.outcome_of(event))
                meta = {**event.meta, "file": entry.location.key}
                payloads = self._reader.payloads(entry, columns, bytes_read)
                try:
                    count = 0
                    while (payload := await self.blocking(next, payloads, None)) is not None:
                        count += 1
                        if count > emitted[version]:  # a retry goes on where it stopped
                            emitted[version] = count
                            yield self.task.output(event, payload, meta=meta)
                    if entry.location.system == "file" and not await self.blocking(self.is_unchanged, entry):
                        raise TransientError(f"{entry.location} changed while it was read")
                except BaseException as error:
                    if isinstance(error, FlowgenError):
                        error.meta = {"file": entry.location.key}
                    if deletion:
                        deletion.discard()
                    raise
                if deletion:
                    context.stage(event, deletion)

    def is_unchanged(self, entry: Entry) -> bool:
        return entry.is_version_of(self.stores.of(entry.location).stat(entry.location))

    def _files(self, where: Location) -> list[Entry]:
        store = self.stores.of(where)
        if where.pattern is not None:
            return [entry for entry in store.find(where) if not hive_folders.is_marker(entry.location, where)]
        if entry := store.stat(where):
            return [entry]
        if self.config.if_missing == "skip":
            return []
        hint = f"; to read a folder's files, use {where}/*" if next(store.entries(where, False), None) else ""
        with contextlib.suppress(PermanentError):  # a login may be allowed to read only the one key
            if not hint and where.key and store.stat(replace(where, key=f"{where.key}.bin")):
                hint = "; it exists with .bin added, as a write of bytes does unless it has `add_extension: false`"
        error = PermanentError(f"there is no file {where}{hint}")
        error.meta = {"file": where.key}
        raise error


class _Claims(dict[_Version, "_Deletion"]):
    """The files that are read but not yet deleted, which the next trigger must not read again."""

    async def close(self) -> None:
        self.clear()


class _Deletion:
    def __init__(self, operation: Read, claims: _Claims, entry: Entry, outcome: Outcome) -> None:
        self.task = operation.task.name
        self.outcome = outcome
        self._operation = operation
        self._claims = claims
        self._entry = entry
        claims[entry.location, entry.e_tag] = self

    async def commit(self) -> None:
        await self._operation.blocking(self._delete)
        self.discard()

    def discard(self) -> None:
        version = (self._entry.location, self._entry.e_tag)
        if self._claims.get(version) is self:
            del self._claims[version]

    def _delete(self) -> None:
        # A file that was replaced since holds rows that nobody has read.
        if self._operation.is_unchanged(self._entry):
            self._operation.stores.of(self._entry.location).delete(self._entry.location)
