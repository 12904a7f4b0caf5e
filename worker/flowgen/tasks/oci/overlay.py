"""Lays an image's layers over each other, as a container runtime would."""

from collections.abc import Callable
from typing import TypeAlias

from flowgen.tasks.oci.archives import Entry
from flowgen.tasks.syncing.snapshots import File

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"

_Folder: TypeAlias = dict[str, "File | _Folder"]


class Overlay:
    def __init__(self, count_entry: Callable[[], None]) -> None:
        self._root: _Folder = {}
        self._count_entry = count_entry

    def add(self, entries: list[Entry], facts: dict[str, str]) -> None:
        # Whiteouts go first: they hide only what lower layers hold, wherever they stand in their own.
        for entry in sorted(entries, key=lambda entry: not entry.path.rpartition("/")[2].startswith(_WHITEOUT)):
            *parents, name = entry.path.split("/")
            if any(parent.startswith(_WHITEOUT) for parent in parents):
                continue
            folder = self._folder(parents)
            if name == _OPAQUE:
                folder.clear()
            elif name.startswith(_WHITEOUT):
                folder.pop(name.removeprefix(_WHITEOUT), None)
            elif entry.content is not None:
                folder[name] = File(entry.path, entry.content, facts)
            elif not entry.is_folder:
                folder.pop(name, None)  # a link takes the place of what was there, and is not emitted
            elif not isinstance(folder.get(name), dict):
                folder[name] = {}

    def files(self) -> list[File]:
        files, pending = [], [self._root]
        while pending:
            for item in pending.pop().values():
                if isinstance(item, dict):
                    pending.append(item)
                else:
                    files.append(item)
        return sorted(files, key=lambda file: file.path)

    def _folder(self, steps: list[str]) -> _Folder:
        folder = self._root
        for step in steps:
            inner = folder.get(step)
            if not isinstance(inner, dict):
                self._count_entry()
                inner = folder[step] = {}
            folder = inner
        return folder
