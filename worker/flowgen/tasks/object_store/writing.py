"""The `write` operation. Unless `file_name` says so, a file never replaces another with different content."""

import contextlib
import hashlib
import io
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from urllib.parse import quote

from flowgen.errors import FlowgenError, PermanentError
from flowgen.events import schemas
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.events.templates import Template
from flowgen.tasks.object_store import formats, partitions
from flowgen.tasks.object_store.config import INBOX_TIMESTAMP
from flowgen.tasks.object_store.drift import Drift
from flowgen.tasks.object_store.locations import Location
from flowgen.tasks.object_store.operation import Operation
from flowgen.tasks.object_store.stores.interface import Exists, same_content

_LONGEST_STEM = 180  # a local name has at most 255 bytes


@dataclass(slots=True)
class _Progress:
    unique_stem: str = field(default_factory=lambda: f"{time.time_ns() // 1000}-{secrets.token_hex(4)}")
    suffixes: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)


class Write(Operation):
    def prepare(self) -> None:
        config = self.config
        if self.schema is not None:
            schemas.check(self.schema, as_table=config.format not in ("auto", "avro"))
        self._path = self.urls("path")
        self._file_name = Template(config.file_name, "file_name") if config.file_name else None
        self._being_written: set[Location] = set()
        self._drift = Drift(self.task.log)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        base = self._path.of(event)
        progress = self.task.context.progress(event, _Progress)
        # Every part is encoded before any is written.
        for folder, file in (await self.blocking(self._encode, event, base)).items():
            if file.columns is not None:
                self._drift.note(str(base), file.columns)
            if folder not in progress.written:
                location, e_tag = await self._write(event, base, folder, file, progress)
                progress.written.add(folder)
                result = {"status": "success", "path": location.key, "url": str(location)}
                yield self.task.output(event, Json({**result, "size": len(file.content), "e_tag": e_tag}), id=e_tag)

    def _encode(self, event: Event, base: Location) -> dict[str, formats.Encoding]:
        options, schema, keys = self.config, self.schema, self.config.partition_keys
        files, folder = {}, ""
        try:
            parts = partitions.split(event.payload, keys, _time_of(event), schema)
            if partitions.columns_among(keys):
                schema = None  # it has been applied
                if options.format == "auto":
                    options = options.model_copy(update={"format": formats.NATURAL[event.payload.format]})
            for folder, part in parts.items():
                files[folder] = formats.plan_write(part, options, schema)
        except PermanentError as error:
            name = self._file_name.text(event) if self._file_name else quote(event.id or "", safe="=")[:_LONGEST_STEM]
            where = "/".join(filter(None, (str(base), folder, name)))
            raise PermanentError(f"cannot write {where if name else f'a file in {where}'}: {error}") from None
        return {folder: file for folder, file in files.items() if file}

    async def _write(
        self, event: Event, base: Location, folder: str, file: formats.Encoding, progress: _Progress
    ) -> tuple[Location, str | None]:
        if self._file_name:
            name = self._file_name.text(event)
            if name.rpartition("/")[2] in ("", "."):
                raise PermanentError("file_name is empty")
            ending = f".{file.extension}" if self.task.config.add_extension else ""
            location = base.child(f"{folder}/{name.removesuffix(ending)}{ending}")
        elif not event.id:
            location = base.child(f"{folder}/{progress.unique_stem}.{file.extension}")
        else:
            stem = f"{folder}/{quote(event.id, safe='=')[:_LONGEST_STEM]}"
            location = base.child(f"{stem}.{file.extension}")
            if folder not in progress.suffixes:
                digest = await self.blocking(lambda: hashlib.sha256(file.content).hexdigest()[:24])
                progress.suffixes[folder] = f"{digest}-{self.task.context.occurrence(event, (location, digest))}"
            # An equal sibling must not pass for a repeat.
            if progress.suffixes[folder].endswith("-1") and location not in self._being_written:
                self._being_written.add(location)
                try:
                    with contextlib.suppress(Exists):
                        return location, await self.blocking(self._create, location, file.content)
                finally:
                    self._being_written.discard(location)
            location = base.child(f"{stem}-{progress.suffixes[folder]}.{file.extension}")
        return location, await self.blocking(lambda: self.stores.of(location).put(location, file.content, True))

    def _create(self, location: Location, content: bytes) -> str | None:
        store = self.stores.of(location)
        with contextlib.suppress(Exists):
            return store.put(location, content, replace=False)
        with contextlib.suppress(FlowgenError):  # the login may only be allowed to write
            there = store.stat(location)
            if there and there.size == len(content) and same_content(store.open(there), io.BytesIO(content)):
                return there.e_tag
        raise Exists(f"{location} exists")


def _time_of(event: Event) -> int:
    """A batch of an inbox must land in the same partition each time, though a script gives it a new timestamp."""
    of_file = event.meta.get(INBOX_TIMESTAMP)
    return of_file if event.id and type(of_file) is int else event.timestamp
