"""State that outlives a killed worker and needs no server. It is for one worker at a time."""

import sqlite3
import time
from pathlib import Path

from flowgen.store.interface import Backend, FlowState
from flowgen.store.memory import MemoryStore


class _FileStore(MemoryStore):
    """It answers from memory, and copies each write to the database before it returns."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        super().__init__()
        self._database = database
        self._name = name

    async def load(self) -> None:
        rows = self._database.execute("SELECT key, value, expires FROM entries WHERE store = ?", (self._name,))
        for key, value, expires in rows.fetchall():
            await super().put(key, value, None if expires is None else expires - time.time())

    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        await super().put(key, value, ttl)
        self._save(key, value, ttl)

    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        if (written := await super().compare_and_set(key, value, revision, ttl)) is not None:
            self._save(key, value, ttl)
        return written

    async def delete(self, key: str) -> None:
        await super().delete(key)
        self._database.execute("DELETE FROM entries WHERE store = ? AND key = ?", (self._name, key))

    def _save(self, key: str, value: bytes, ttl: float | None) -> None:
        row = (self._name, key, value, None if ttl is None else time.time() + ttl)
        self._database.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", row)


class FileBackend(Backend):
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None)
        # Only the process is ever killed, so nothing needs to reach the disk.
        self._database.executescript("""
            PRAGMA synchronous = OFF;
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS entries (store, key, value, expires, PRIMARY KEY (store, key));
        """)

    async def open(self, identity: str) -> FlowState:
        stores = [_FileStore(self._database, f"{identity}/{part}") for part in ("cache", "cursors", "leases")]
        for store in stores:
            await store.load()
        return FlowState(*stores)

    async def close(self) -> None:
        self._database.close()
