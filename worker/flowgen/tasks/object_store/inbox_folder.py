"""An inbox's folder: which files are in it, and how they leave. Everything here blocks."""

import datetime
import os
from pathlib import Path

from flowgen.errors import PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.tasks.object_store import hive_folders, locations, moving
from flowgen.tasks.object_store.config import MoveTo, ObjectStoreInboxConfig
from flowgen.tasks.object_store.locations import Location, Urls
from flowgen.tasks.object_store.stores.interface import Entry
from flowgen.tasks.object_store.stores.pool import Stores

_NOTE = ".error.json"
_LONGEST_LOCAL_NAME = 255


class InboxFolder:
    def __init__(self, config: ObjectStoreInboxConfig, stores: Stores) -> None:
        self._config = config
        self._stores = stores
        self.glob = glob = Urls(config.path, "path", None, wildcards=True).of(None)
        self._base = glob.with_key(glob.fixed_folder if glob.pattern else glob.key)
        self._own = [locations.parse(url) for url in config.own_folders().values()]
        for folder in self._own:
            if folder.is_in(self._base) and self._base.is_in(folder):
                raise PermanentError(f"{folder} is the folder that the inbox reads; name another, or a subfolder")

    def reach(self) -> None:
        for location in (self.glob, *self._own):
            self._stores.of(location).reach(location)

    def files(self, remembered: int) -> dict[str, Entry]:
        """By version, oldest first."""
        glob, store = self.glob, self._stores.of(self.glob)
        entries = store.find(glob)
        if not entries and glob.pattern is None and (entry := store.stat(glob)):
            entries = [entry]
        # To take a volume that is not mounted for an empty folder would forget every file.
        if not entries and remembered and glob.system == "file":
            folder = Path("/", self._base.key)
            if remembered == 1 and glob.pattern is None and folder.suffix:  # `path` names one file, which may leave
                folder = folder.parent
            if not folder.exists():
                raise TransientError(f"the folder file://{folder} is missing")
        inner = tuple(f"{folder.key}/" for folder in self._own if folder.is_in(self._base))
        entries.sort(key=lambda entry: entry.modified)
        return {
            entry.version(): entry
            for entry in entries
            if not entry.location.key.startswith(inner) and not hive_folders.is_marker(entry.location, glob)
        }

    def named(self, url: str) -> Entry | None:
        """The file that a dead letter names."""
        if not (location := locations.parse(url)).is_in(self._base):
            raise PermanentError(f"{location} is not in {self._base}")
        return self._stores.of(location).stat(self.glob.with_key(location.key))

    def is_unchanged(self, entry: Entry) -> bool:
        return entry.is_version_of(self._stores.of(entry.location).stat(entry.location))

    def clear_away(self, entry: Entry) -> None:
        """A file that was replaced since it was read holds rows that nobody has seen, and stays."""
        if not self.is_unchanged(entry):
            return
        if isinstance(on_success := self._config.on_success, MoveTo):
            moving.move(self._stores, entry, self._place_for(entry, on_success.move_to))
        else:
            self._stores.of(entry.location).delete(entry.location)

    def quarantine(self, entry: Entry, error: str, rows: int) -> None:
        assert self._config.quarantine
        if not self.is_unchanged(entry):
            return
        target = self._place_for(entry, self._config.quarantine, len(_NOTE))
        note = {
            "file": locations.printable(str(entry.location)),
            "error": error,
            "rows_emitted": rows,
            "failed_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds").replace("+00:00", "Z"),
        }
        self._stores.of(target).put(target.with_key(target.key + _NOTE), json_codec.dumps(note), True)
        moving.move(self._stores, entry, target)

    def _place_for(self, entry: Entry, url: str, spare_bytes: int = 0) -> Location:
        """Its path below the inbox's folder is kept. Where a different file has that name, its version is added."""
        folder, file = locations.parse(url), entry.location
        path = file.key[len(self._base.key) :].lstrip("/") or file.name
        stem, dot, extensions = file.name.partition(".")
        for name in (file.name, f"{stem}-{entry.version()}{dot}{extensions}"):
            if folder.system == "file" and len(os.fsencode(name)) + spare_bytes > _LONGEST_LOCAL_NAME:
                name = f"{locations.stem_of(file)}-{entry.version()}{Path(file.name).suffix[:10]}"
            target = folder.with_key(f"{folder.key}/{path.removesuffix(file.name)}{name}".lstrip("/"))
            there = self._stores.of(target).stat(target)
            if there is None or moving.are_equal(self._stores, entry, there):
                return target
        raise PermanentError(f"{target} exists and differs from {file}")
