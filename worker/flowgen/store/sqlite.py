"""State in a SQLite file, for the processes of one machine."""

import asyncio
import hashlib
import sqlite3
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from flowgen.errors import PermanentError
from flowgen.store.file_lock import FileLock
from flowgen.store.interface import Access, Backend, Change, Entry, FlowState, Store
from flowgen.store.sqlite_file import SqliteFile

_MOST_BYTES = 256 * 1024 * 1024
_SECONDS_BETWEEN_LOOKS = 0.2
_LIVE = "FROM entries WHERE flow = ? AND kind = ? AND (expires IS NULL OR expires > ?)"


class SqliteStore(Store):
    def __init__(self, file: SqliteFile, identity: str, kind: str) -> None:
        self._file = file
        self._place = (_encoded(identity), kind)

    async def get(self, key: str) -> Entry | None:
        return await self._file.run(lambda connection: self._read(connection, key))

    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        _check_size(key, value)
        await self._file.run(lambda connection: self._write(connection, key, value, ttl), writes=True)

    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        def swap(connection: sqlite3.Connection) -> int | None:
            entry = self._read(connection, key)
            return self._write(connection, key, value, ttl) if (entry.revision if entry else None) == revision else None

        _check_size(key, value)
        return await self._file.run(swap, writes=True)

    async def delete(self, key: str) -> None:
        statement, values = "DELETE FROM entries WHERE flow = ? AND kind = ? AND key = ?", (*self._place, _encoded(key))
        await self._file.run(lambda connection: connection.execute(statement, values).rowcount, writes=True)

    async def list(self, prefix: str = "") -> list[str]:
        return [*await self._revisions(prefix)]

    async def watch(self, prefix: str = "") -> AsyncGenerator[Change, None]:
        """SQLite tells no process of another's writes, so this polls."""
        seen: dict[str, int] = {}
        while True:
            found = await self._revisions(prefix)
            for key in sorted(seen.keys() | found.keys()):
                if seen.get(key) != found.get(key):
                    entry = await self.get(key)
                    yield Change(key, entry.value if entry else None)
            seen = found
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def lock(self) -> FileLock:
        return FileLock(Path(f"{self._file.path}-locks", hashlib.sha256(self._place[0]).hexdigest()[:32]))

    async def _revisions(self, prefix: str) -> dict[str, int]:
        def read(connection: sqlite3.Connection) -> dict[str, int]:
            start = _encoded(prefix)
            rows = connection.execute(
                f"SELECT key, revision {_LIVE} AND key >= ? AND key < ? ORDER BY key",
                (*self._place, time.time(), start, start + b"\xff"),  # UTF-8 never has that byte
            )
            return {key.decode(errors="surrogatepass"): revision for key, revision in rows}

        return await self._file.run(read)

    def _read(self, connection: sqlite3.Connection, key: str) -> Entry | None:
        query = f"SELECT CAST(value AS BLOB), revision, expires {_LIVE} AND key = ?"
        rows = connection.execute(query, (*self._place, time.time(), _encoded(key))).fetchall()
        return Entry(*rows[0]) if rows else None

    def _write(self, connection: sqlite3.Connection, key: str, value: bytes, ttl: float | None) -> int | None:
        statement = "INSERT OR REPLACE INTO entries (flow, kind, key, value, expires) VALUES (?, ?, ?, ?, ?)"
        expires = None if ttl is None else time.time() + ttl
        return connection.execute(statement, (*self._place, _encoded(key), value, expires)).lastrowid


class SqliteBackend(Backend):
    def __init__(self, path: str, access: Access = "create") -> None:
        self._file = SqliteFile(path, access)

    async def open(self, identity: str) -> FlowState:
        await self._file.open()
        return FlowState(*(SqliteStore(self._file, identity, kind) for kind in ("cache", "cursors", "leases")))

    async def close(self) -> None:
        await self._file.close()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _check_size(key: str, value: bytes) -> None:
    """Beforehand, since SQLite's own refusal would fail the other writes of the transaction."""
    if len(_encoded(key)) + len(value) > _MOST_BYTES:
        raise PermanentError(f"a key and its value may have {_MOST_BYTES >> 20} MiB in a state file")
