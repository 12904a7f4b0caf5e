"""A worker's note in the store that it is trying messages which may have crashed an earlier one.

A worker that stops in good order removes its note. So a note whose writer is dead tells of a crash.
"""

import asyncio
import os
import secrets
import socket
import time
from collections import Counter

from pydantic import BaseModel, ConfigDict, ValidationError

from flowgen.store.interface import Store

PREFIX = ".crashes."  # no task's name starts with a dot, so no cursor has such a key
SECONDS_BETWEEN_RENEWALS = 30.0
# The writer of a note on another host counts as dead once it has missed some renewals.
_SECONDS_UNTIL_DEAD = 4 * SECONDS_BETWEEN_RENEWALS
_SECONDS_A_NOTE_LASTS = 86_400.0
_MOST_COUNTS = 100

_open_in_this_process: set[str] = set()


class _Note(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: int = 1
    host: str
    pid: int
    written_at: float
    crashes: int
    alone: str | None
    counts: dict[str, int]


class CrashJournal:
    def __init__(self, store: Store) -> None:
        self.crashes = 0  # in a row, each with suspects in the flow
        self.counts: Counter[str] = Counter()  # of each message, the crashes at which it was alone in the flow
        self.written = False
        self._store = store
        self._key = PREFIX + secrets.token_hex(8)
        self._host = os.environ.get("POD_NAME") or socket.gethostname()
        self._alone: str | None = None
        self._inherited: list[str] = []
        self._writing = asyncio.Lock()

    async def read(self) -> list[str]:
        """Takes over the notes of dead workers. Returns the messages that were alone in the flow when they died."""
        notes = {}
        for key in await self._store.list(PREFIX):
            if (entry := await self._store.get(key)) and (note := _parsed(entry.value)):
                notes[key] = note
        dead = {key: note for key, note in notes.items() if self._is_dead(key, note)}
        for note in notes.values():
            self.counts |= Counter(note.counts)
        alone = [note.alone for note in dead.values() if note.alone is not None]
        self.counts.update(alone)
        self.crashes = max((note.crashes for note in dead.values()), default=0) + len(dead) - len(alone)
        self._inherited = list(dead)
        return alone

    async def write(self, alone: str | None) -> None:
        """Returns once it is stored, so that a crash from then on is known."""
        self._alone = alone
        await self.renew()

    def forget_alone(self) -> None:
        """For when it could not be written that no message is alone any longer. The next renewal says so."""
        self._alone = None

    async def renew(self) -> None:
        async with self._writing:
            _open_in_this_process.add(self._key)
            # Before its own, or a crash in between would count the dead workers' crashes twice.
            while self._inherited:
                await self._store.delete(self._inherited[-1])
                self._inherited.pop()
            note = _Note(
                host=self._host,
                pid=os.getpid(),
                written_at=time.time(),
                crashes=self.crashes,
                alone=self._alone,
                counts=dict(self.counts.most_common(_MOST_COUNTS)),
            )
            self.written = True
            await self._store.put(self._key, note.model_dump_json().encode(), _SECONDS_A_NOTE_LASTS)

    async def remove(self) -> None:
        async with self._writing:
            if self.written:
                await self._store.delete(self._key)
                self.written = False
                _open_in_this_process.discard(self._key)

    def _is_dead(self, key: str, note: _Note) -> bool:
        if time.time() - note.written_at > _SECONDS_UNTIL_DEAD:
            return True
        if note.host != self._host:
            return False
        # A restarted container's worker has the pid of the one that died.
        return key not in _open_in_this_process if note.pid == os.getpid() else not _is_running(note.pid)


def _parsed(value: bytes) -> _Note | None:
    """None for the note of a later version, which is left alone."""
    try:
        note = _Note.model_validate_json(value)
    except ValidationError:
        return None
    return note if note.version == 1 and note.pid > 0 else None


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
