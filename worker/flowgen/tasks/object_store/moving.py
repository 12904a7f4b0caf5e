"""The `move` operation: each file is copied, and deleted only once its copy is whole."""

import tempfile
from typing import Any, BinaryIO

from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.json_codec import type_name
from flowgen.events.payloads import Json
from flowgen.tasks.object_store.locations import Location, Urls
from flowgen.tasks.object_store.operation import Operation
from flowgen.tasks.object_store.stores.content import codings_of, open_content
from flowgen.tasks.object_store.stores.interface import Entry, Store, same_content
from flowgen.tasks.object_store.stores.pool import Stores

MAX_UNPACKED_BYTES = 4 * 2**30


class Move(Operation):
    def prepare(self) -> None:
        config = self.config
        self._destination = self.urls("destination")
        self._source = self.urls("source", wildcards=True) if config.source_files is None else None
        self._from_event = self.urls("source_files") if isinstance(config.source_files, str) else None
        listed = config.source_files if isinstance(config.source_files, list) else []
        self._listed = [Urls(url, "source_files", config.within) for url in listed]

    async def process(self, event: Event) -> Event:
        destination = self._destination.of(event)
        moved = self.task.context.progress(event, set[Location])
        if self._source:
            source = self._source.template.text(event)
            files = await self.blocking(self._found, self._source.of(event))
        else:
            files = list(dict.fromkeys(self._named(event)))
            source = f"[{len(files)} files]"
        for location, entry in (await self.blocking(self._plan, files, destination)).items():
            if entry:
                await self.blocking(move, self.stores, entry, destination.child(location.name))
            moved.add(location)
        result = {"source": source, "destination": self._destination.template.text(event), "files_moved": len(moved)}
        return self.task.output(event, Json(result))

    def _found(self, where: Location) -> list[Location]:
        store = self.stores.of(where)
        files = [entry.location for entry in store.find(where)]
        return files or [where] * (where.pattern is None and store.stat(where) is not None)

    def _named(self, event: Event) -> list[Location]:
        if self._from_event is None:
            return [urls.of(event) for urls in self._listed]
        items: Any = self._from_event.template.value(event)
        if not isinstance(items, list):
            raise PermanentError(f"source_files must give a list, but gives {type_name(items)}")
        urls: list[Any] = [item.get("url") if isinstance(item, dict) else item for item in items]
        for index, url in enumerate(urls):
            if not isinstance(url, str):
                raise PermanentError(f"source_files[{index}] is neither a URL nor a file that `list` gave")
        return [self._from_event.from_event(url) for url in urls]

    def _plan(self, files: list[Location], destination: Location) -> dict[Location, Entry | None]:
        """Refuses the whole move if any part of it would lose a file. None stands for one that has moved already."""
        by_name: dict[str, Location] = {}
        plan = {}
        for location in files:
            target = destination.child(location.name)
            if target.is_in(location):
                raise PermanentError(f"{location} is in the destination already")
            if (other := by_name.setdefault(location.name, location)) != location:
                raise PermanentError(f"{other} and {location} would both become {target}")
            source_store, target_store = self.stores.of(location), self.stores.of(target)
            entry, there = source_store.stat(location), target_store.stat(target)
            if entry is None and there is None:
                raise PermanentError(f"there is no file {location}")
            if entry and there and not self.config.overwrite and not are_equal(self.stores, entry, there):
                raise PermanentError(f"{target} exists and differs from {location}; `overwrite: true` replaces it")
            plan[location] = entry
        return plan


def are_equal(stores: Stores, one: Entry, other: Entry) -> bool:
    store, other_store = stores.of(one.location), stores.of(other.location)
    codings, other_codings = codings_of(store, one), codings_of(other_store, other)
    if one.size != other.size and not codings and not other_codings:
        return False
    return same_content(open_content(store, one, codings), open_content(other_store, other, other_codings))


def move(stores: Stores, entry: Entry, target: Location) -> None:
    source_store, target_store = stores.of(entry.location), stores.of(target)
    codings = codings_of(source_store, entry)
    if source_store is target_store:
        source_store.copy(entry, target)
        # A copy that is made in parts loses its Content-Encoding.
        if codings and not ((copy := target_store.stat(target)) and codings_of(target_store, copy) == codings):
            _send(open_content(source_store, entry, codings), entry, target_store, target)
    elif entry.location.system == "file":
        _upload(f"/{entry.location.key}", entry.size, target_store, target)
    else:
        _send(open_content(source_store, entry, codings), entry, target_store, target)
    if (now := source_store.stat(entry.location)) and not entry.is_version_of(now):
        raise TransientError(f"{entry.location} changed while it was moved")
    source_store.delete(entry.location)


def _send(file: BinaryIO, entry: Entry, store: Store, target: Location) -> None:
    with file, tempfile.NamedTemporaryFile() as spool:
        while part := file.read(2**22):
            spool.write(part)
            if spool.tell() > max(entry.size, MAX_UNPACKED_BYTES):
                raise PermanentError(
                    f"{entry.location} unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB, the limit for moving an "
                    "object with a Content-Encoding to another store"
                )
        spool.flush()
        _upload(spool.name, spool.tell(), store, target)


def _upload(path: str, size: int, store: Store, target: Location) -> None:
    store.upload(path, target)
    if (copy := store.stat(target)) is None or copy.size != size:
        raise TransientError(f"the copy at {target} does not have the {size:,} bytes that were to be sent")
