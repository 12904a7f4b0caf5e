"""A state file: its schema, and one connection on a thread of its own, so that the event loop never waits."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.store.config import real_path
from flowgen.store.interface import Access

APPLICATION_ID = int.from_bytes(b"Flow")
FORMAT_VERSION = 1
_SCHEMA = (
    # AUTOINCREMENT never gives a number twice, so a revision does not come back after a delete.
    """CREATE TABLE entries (
        revision INTEGER PRIMARY KEY AUTOINCREMENT,
        flow BLOB NOT NULL, kind TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, expires REAL,
        UNIQUE (flow, kind, key))""",
    "CREATE INDEX expiries ON entries (expires) WHERE expires IS NOT NULL",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_SWEEP = "DELETE FROM entries WHERE revision IN (SELECT revision FROM entries WHERE expires <= ? LIMIT ?)"
_SWEPT_AT_ONCE = 1000
_SECONDS_TO_WAIT = 5.0
_HEADER_BYTES = 100
_NOT_OURS = "is not a Flowgen state file, so it was left as it is. Name another file"
_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another process, which may be suspended or in a long transaction",
    sqlite3.SQLITE_FULL: "cannot grow, because its disk is full",
    sqlite3.SQLITE_READONLY: "is read-only, or its folder is",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check the permissions of the file and of its folder",
    sqlite3.SQLITE_NOTADB: _NOT_OURS,
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup, or delete it to start afresh",
    sqlite3.SQLITE_IOERR: "cannot be read or written; its disk may be full or failing",
}
_MAY_PASS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL)

_Result = TypeVar("_Result")


class _Request(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    answer: asyncio.Future[Any]


class SqliteFile:
    """Requests that wait together share one transaction, and so one sync of the disk."""

    def __init__(self, name: str, access: Access) -> None:
        self.path = real_path(name)
        self._name = name
        self._access = access
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._waiting: list[_Request] = []
        self._serving: asyncio.Task[None] | None = None
        self._is_closed = False

    async def open(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._open)

    async def run(self, work: Callable[[sqlite3.Connection], _Result], writes: bool = False) -> _Result:
        """A write is on the disk when this returns."""
        if self._is_closed:
            raise TransientError(self._says("is closed"))
        answer: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(work, writes, answer))
        self._serving = self._serving or asyncio.create_task(self._serve())
        return await answer

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._serving:
            await asyncio.wait([self._serving])
        if self._connection:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown(wait=False)

    async def _serve(self) -> None:
        try:
            while batch := [request for request in self._waiting if not request.answer.done()]:
                self._waiting = []
                try:
                    results = await asyncio.get_running_loop().run_in_executor(self._thread, self._transact, batch)
                except Exception as error:
                    # Never permanent, since no message is to blame.
                    for request in batch:
                        if not request.answer.done():
                            request.answer.set_exception(TransientError(str(self._explained(error))))
                    continue
                for request, result in zip(batch, results, strict=True):
                    if not request.answer.done():
                        request.answer.set_result(result)
        finally:
            self._serving = None

    def _transact(self, batch: list[_Request]) -> list[Any]:
        connection = self._connection
        assert connection is not None and self._opened is not None
        if not any(request.writes for request in batch):
            return [request.work(connection) for request in batch]
        # SQLite would go on writing to a file that nobody can open again.
        if not (self.path.exists() and os.path.samestat(self.path.stat(), self._opened)):
            raise TransientError(self._says("was deleted or replaced while in use. Restart Flowgen"))
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_SWEEP, (time.time(), _SWEPT_AT_ONCE + len(batch)))
            return [request.work(connection) for request in batch]

    def _open(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        while self._connection is None:
            try:
                self._opened = self._find()
                self._connection = self._connect()
            except (sqlite3.Error, OSError) as error:
                # SQLite does not wait by itself when two processes switch a new file to WAL at once.
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._explained(error) from None
                time.sleep(0.02)

    def _find(self) -> os.stat_result:
        if not self.path.exists():
            if self._access != "create":
                raise PermanentError(self._says("does not exist"))
            if not self.path.parent.is_dir():
                raise PermanentError(self._says(f"cannot be created, because there is no folder {self.path.parent}"))
            with contextlib.suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)  # a cache may hold tokens
        if not self.path.is_file():
            raise PermanentError(self._says("must be a regular file, such as state.db"))
        found = self.path.stat()
        if 0 < found.st_size < _HEADER_BYTES:  # SQLite takes a file of one byte for an empty one
            raise PermanentError(self._says(_NOT_OURS))
        if found.st_nlink > 1 and self._access != "read":
            raise PermanentError(self._says("has several hard links, which SQLite cannot keep consistent. Use a copy"))
        return found

    def _connect(self) -> sqlite3.Connection:
        with contextlib.ExitStack() as unless_sound:
            connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw", _SECONDS_TO_WAIT, isolation_level=None, uri=True
            )
            unless_sound.callback(connection.close)
            is_new = self._is_new(connection)  # first, since the file of another program must not be changed
            if self._access == "read" and is_new:
                raise PermanentError(self._says("is empty"))
            if self._access != "read":
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA fullfsync = ON")  # macOS does not flush the drive without it
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for statement in _SCHEMA if self._is_new(connection) else ():
                        connection.execute(statement)
                    connection.execute(_SWEEP, (time.time(), _SWEPT_AT_ONCE))  # which a read-only file refuses
            unless_sound.pop_all()
            return connection

    def _is_new(self, connection: sqlite3.Connection) -> bool:
        owner, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (owner, version, tables) == (0, 0, 0):
            return True
        if owner != APPLICATION_ID:
            raise PermanentError(self._says(_NOT_OURS))
        if version != FORMAT_VERSION:
            cause = f"has format {version}, and this version of Flowgen reads format {FORMAT_VERSION}. Upgrade Flowgen"
            raise PermanentError(self._says(cause))
        return False

    def _explained(self, error: Exception) -> FlowgenError:
        if isinstance(error, FlowgenError):
            return error
        reason = error.strerror if isinstance(error, OSError) else error
        message = self._says(_CAUSES.get(_code(error), f"cannot be used: {reason}"))
        return TransientError(message) if _code(error) in _MAY_PASS else PermanentError(message)

    def _says(self, what: str) -> str:
        return f"the state file {self._name} {what}"


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
