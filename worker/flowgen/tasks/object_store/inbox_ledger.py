"""The versions of the files that an inbox is done with but that are still in its folder.

They are held in memory, and stored in a few cursors, so neither a look nor a restart costs a request for each file.
"""

import asyncio
import re
from collections.abc import Container
from enum import StrEnum

from flowgen.api import Cursor, Inlet, PositionEdit, TaskContext
from flowgen.errors import PermanentError

# A million files, which is the most that a listing has, leave each part under the 1 MiB of a NATS message.
_PARTS = 16
_RECORD_LENGTH = 12  # a version and its mark
_FILES_FOR_EACH_CHECK = 1000
_MOST_CHECKED_BYTES = 700_000
_SPARE_BYTES = 8192  # for the flow's other cursors


class Mark(StrEnum):
    READ = "."
    UNREADABLE = "!"
    GIVEN_UP = "?"  # it became a dead letter, or was dropped


class Full(Exception):
    pass


class Ledger:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._parts: list[dict[str, str]] = [{} for _ in range(_PARTS)]
        self._cursors: list[Cursor] = []
        self._changed: set[int] = set()
        self._room = 0

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    async def open(self, inlet: Inlet) -> None:
        """In each new term as leader it takes in what other leaders have stored."""
        opened = await asyncio.gather(*(inlet.cursors.open(f"files.{index}") for index in range(_PARTS)))
        for index, cursor in enumerate(opened):
            if cursor not in self._cursors:
                text, part = cursor.position or "", self._parts[index]
                ends = range(_RECORD_LENGTH - 1, len(text), _RECORD_LENGTH)
                stored = {text[end + 1 - _RECORD_LENGTH : end]: text[end] for end in ends}
                if part.keys() - stored.keys():
                    self._changed.add(index)
                part.update(stored)
        self._cursors = opened

    def mark_of(self, version: str) -> str | None:
        return self._parts[_part_of(version)].get(version)

    def note(self, version: str, mark: Mark) -> None:
        index = _part_of(version)
        self._parts[index][version] = mark
        self._changed.add(index)

    def keep_only(self, listed: Container[str]) -> None:
        for index, part in enumerate(self._parts):
            for version in [version for version in part if version not in listed]:
                del part[version]
                self._changed.add(index)

    def save(self) -> None:
        while self._changed and self._cursors:
            index = self._changed.pop()
            self._cursors[index].move("".join(map("".join, self._parts[index].items())))

    async def make_room(self, unfinished: int) -> None:
        """Raises `Full` unless the store can take one more file beside the unfinished ones."""
        if not self._room:
            store, key = self._context.flow.state.cursors, f"{self._context.name}.room"
            size = min((unfinished + _FILES_FOR_EACH_CHECK) * _RECORD_LENGTH, _MOST_CHECKED_BYTES) + _SPARE_BYTES
            self.save()
            try:
                await asyncio.gather(*(cursor.flush() for cursor in self._cursors))
                await store.put(key, b"0" * size, ttl=60)
            except PermanentError as error:
                raise Full(str(error)) from None
            await store.delete(key)
            self._room = _FILES_FOR_EACH_CHECK
        self._room -= 1


def checked_position(edit: PositionEdit) -> str:
    """Of one that a user has written, which can only be one that was saved earlier."""
    names, text = [f"files.{index}" for index in range(_PARTS)], edit.position
    record = rf"[-\w]{{{_RECORD_LENGTH - 1}}}[{''.join(Mark)}]"
    if edit.name not in names or not isinstance(text, str) or not re.fullmatch(f"({record})*", text, re.ASCII):
        raise ValueError("an inbox's cursors hold hashes of finished files; delete them to read the files again")
    return text


def _part_of(version: str) -> int:
    return sum(version.encode()) % _PARTS
