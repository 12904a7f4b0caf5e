"""Copies tables as they were at one point of the stream, so that each change is either in the copy or after it."""

import contextlib
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Callable

import psycopg

from flowgen.tasks.postgres import slots
from flowgen.tasks.postgres.changes import COPYING, Change, Operation, Position, Table, lsn_text
from flowgen.tasks.postgres.connecting import Connection
from flowgen.tasks.postgres.copy_channel import CopyChannel
from flowgen.tasks.postgres.publication import Published, ask
from flowgen.tasks.postgres.slot_progress import Progress
from flowgen.tasks.postgres.sql_text import listed

_BYTES_IN_A_BATCH = 4 * 2**20
_BYTES_IN_FLOW = 16 * 2**20

# Row security must fail the copy and not filter it, since the stream ignores it.
_SETTINGS = """
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('row_security', 'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')
"""
# pg_class is read in the snapshot, and the functions see the present.
_IS_UNCHANGED = """
SELECT to_regclass({0})::oid = {1}::oid AND NOT EXISTS (
    SELECT FROM pg_class WHERE relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)
        AND oid = ANY(ARRAY(SELECT relid::oid FROM pg_partition_tree({1}::oid)) || {1}::oid)
)
"""


async def take_snapshot(replication: Connection) -> int:
    """Begins a transaction that sees all that was committed before the returned LSN, and nothing else."""
    name = f"flowgen_copy_{uuid.uuid4().hex}"
    await replication.execute(_SETTINGS)
    await replication.execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
    lsn = await slots.create(replication, name, for_snapshot=True)
    await slots.drop(replication, name)
    return lsn


class Copy:
    """One attempt. The stream must have been read up to the snapshot, and no further."""

    def __init__(self, snapshot: Connection, lsn: int, progress: Progress, batch_size: int) -> None:
        self._snapshot = snapshot
        self._progress = progress
        self._batch_size = batch_size
        self._sizes: deque[int] = deque()  # of the batches that are not acknowledged
        self._bytes = 0
        progress.read = max(progress.read, Position(lsn, COPYING, -1))

    async def run(self, tables: list[Published]) -> list[Published]:
        """Returns the tables that it copied. A table that was altered after the snapshot needs a new one."""
        progress = self._progress
        # A message that is delivered again must not land after one that replaces it, so each step waits for the last.
        await self._until_all_are_acked()
        # A mirror may hold the rows of a slot that is gone, and would hear nothing of a table that is now empty.
        repeated = [table for table in tables if progress.inlet.rewinds or progress.has_emitted(table)]
        await progress.note_copies(tables, are_done=False)
        for table in repeated:
            await self._submit("truncate", self._described(table))
        await self._until_all_are_acked()
        copied = [table for table in tables if await self._copy(table)]
        await self._snapshot.close()
        await self._until_all_are_acked()
        await progress.note_copies(copied, are_done=True)
        return copied

    async def _copy(self, published: Published) -> bool:
        columns = listed(column.name for column in published.columns)
        only = "" if published.is_partitioned else "ONLY "  # tables that inherit are published by themselves
        query = f"SELECT {columns} FROM {only}{published.sql_name} WHERE {published.row_filter or 'true'}"
        await self._snapshot.execute("SAVEPOINT unlocked")
        if is_unchanged := await self._lock(published, query):
            table = self._described(published)
            async with contextlib.aclosing(self._batches(query)) as batches:
                async for rows in batches:
                    await self._submit("copy", table, rows)
        await self._snapshot.execute("ROLLBACK TO unlocked; RELEASE unlocked")
        return is_unchanged

    async def _lock(self, table: Published, query: str) -> bool:
        """Returns false for a table that has been rewritten since, which an older snapshot would see as empty."""
        try:
            await self._snapshot.execute(f"{query} LIMIT 0")
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
            return False
        return bool((await ask(self._snapshot, _IS_UNCHANGED, table.sql_name, table.oid))[0][0])

    async def _batches(self, query: str) -> AsyncGenerator[bytes, None]:
        channel = CopyChannel(self._snapshot)
        await channel.begin(f"COPY ({query}) TO STDOUT")
        rows, count = bytearray(), 0
        while (taken := channel.take(1))[0] >= 0:
            if not taken[0]:
                await channel.receive()
                continue
            rows += taken[1]
            count += 1
            if count == self._batch_size or len(rows) >= _BYTES_IN_A_BATCH:
                yield bytes(rows)
                rows, count = bytearray(), 0
        await channel.end()
        if count:
            yield bytes(rows)

    def _described(self, table: Published) -> Table:
        return Table(self._progress.source, table.schema, table.name, table.columns)

    async def _submit(self, operation: Operation, table: Table, rows: bytes = b"") -> None:
        progress = self._progress
        await self._pause_until(self._has_room)
        await progress.watermark.wait_for_room()
        position = progress.read = progress.last_submitted = progress.read._replace(number=progress.read.number + 1)
        self._sizes.append(len(rows))
        self._bytes += len(rows)
        lsn = lsn_text(position.lsn)
        meta = {"schema": table.schema, "table": table.name, "lsn": lsn, "operation_type": operation}
        change = Change(operation, table, position, rows)
        progress.watermark.submit(position, change, table.name, f"{lsn}-copy-{position.number}", meta)

    def _has_room(self) -> bool:
        while len(self._sizes) > len(self._progress.watermark):
            self._bytes -= self._sizes.popleft()
        return self._bytes < _BYTES_IN_FLOW

    async def _until_all_are_acked(self) -> None:
        await self._pause_until(lambda: not len(self._progress.watermark))

    async def _pause_until(self, condition: Callable[[], bool]) -> None:
        """Meanwhile the buffers below are told that nothing more comes."""
        inlet = self._progress.inlet
        try:
            while not condition():
                inlet.set_paused(True)
                await inlet.wait_for_change()
        finally:
            inlet.set_paused(self._progress.watermark.full)
