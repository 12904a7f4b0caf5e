"""A database and the thread that works on it, for one query at a time."""

import asyncio
import contextlib
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import duckdb
import pyarrow

from flowgen.tasks.sql.sandbox import open_database

Batches = Generator[pyarrow.RecordBatch, None, None]
_SECONDS_BETWEEN_INTERRUPTS = 0.02


class Session:
    """The task calls `begin`, then `fetch` until that gives None. It may then begin again, or else must `close`.

    DuckDB limits the memory of a database and not of a query, so queries that run side by side cannot share one. Each
    query has a new connection, which takes with it whatever the query has set, such as a random seed.
    """

    def __init__(self, memory_limit: float) -> None:
        self._memory_limit = memory_limit
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sql")
        self._database: duckdb.DuckDBPyConnection | None = None
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._batches: Batches | None = None
        self._step: Future[Any] | None = None

    def begin(self, run: Callable[[duckdb.DuckDBPyConnection], Batches]) -> "asyncio.Future[pyarrow.RecordBatch]":
        return self._submit(self._open, run)

    def fetch(self) -> "asyncio.Future[pyarrow.RecordBatch | None]":
        return self._submit(self._next)

    async def close(self) -> None:
        """Interrupts the query if it is at work."""
        self._interrupt()
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(closed)

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> "asyncio.Future[Any]":
        self._step = self._thread.submit(work, *arguments)
        return asyncio.wrap_future(self._step)

    def _interrupt(self) -> None:
        if self._step and not self._step.done():
            if connection := self._connection:
                with contextlib.suppress(duckdb.Error):  # it has just closed
                    connection.interrupt()
            # DuckDB forgets an interrupt that comes before its query has begun.
            asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_INTERRUPTS, self._interrupt)

    def _open(self, run: Callable[[duckdb.DuckDBPyConnection], Batches]) -> pyarrow.RecordBatch | None:
        self._database = self._database or open_database(self._memory_limit)
        self._connection = self._database.cursor()
        self._batches = run(self._connection)
        return self._next()

    def _next(self) -> pyarrow.RecordBatch | None:
        assert self._batches is not None
        if (batch := next(self._batches, None)) is None:
            self._release()
        return batch

    def _release(self) -> None:
        batches, connection, self._batches, self._connection = self._batches, self._connection, None, None
        if batches:
            batches.close()
        if connection:
            connection.close()

    def _close(self) -> None:
        self._release()
        if self._database:
            self._database.close()
