"""postgres_write: appends, upserts or deletes the rows of each event in one transaction."""

import functools

import psycopg

from flowgen.api import Event, Json, Payload, PermanentError, Processor, TaskContext
from flowgen.tasks.postgres.config import PostgresWriteConfig
from flowgen.tasks.postgres.connecting import explain, is_outage
from flowgen.tasks.postgres.mirror import mirror
from flowgen.tasks.postgres.pool import Pool, Session
from flowgen.tasks.postgres.privileges import missing_grant
from flowgen.tasks.postgres.sql_text import TableName
from flowgen.tasks.postgres.tables import Table, describe
from flowgen.tasks.postgres.writing import Writing

_PRIVILEGES = {None: "INSERT", "upsert": "SELECT, INSERT, UPDATE", "delete": "SELECT, DELETE"}
_MOST_TABLES_KEPT = 1000
_LARGE_BYTES = 32 * 2**10  # from here, turning rows into text takes more than a few milliseconds


class _Altered(Exception):
    """The table is no longer as it was described."""


class PostgresWrite(Processor[PostgresWriteConfig]):
    def __init__(self, config: PostgresWriteConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._name = TableName(config.table)
        self._tables: dict[tuple[str, ...], Table] = {}
        self._pool: Pool | None = None

    async def start(self) -> None:
        self._pool = Pool(self.config, self.context)
        await self._pool.check_login()

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    async def process(self, event: Event) -> Event:
        assert self._pool is not None
        if self.config.change_type == "mirror":
            return self.output(event, Json(await mirror(event, self._name, self.context, self._pool)))
        name = self._name.parts(event)
        async with self._pool.session() as session:
            with session.deadline():
                try:
                    count = await self._write_as_it_is_now(session, name, event.payload)
                except psycopg.errors.InsufficientPrivilege as error:
                    privileges = _PRIVILEGES[self.config.change_type]
                    grant = await missing_grant(error, session, privileges, name[0] if len(name) > 1 else "")
                    raise explain(error, grant) from None
        return self.output(event, Json({"table": ".".join(name), "rows_written": count}))

    async def _write_as_it_is_now(self, session: Session, name: tuple[str, ...], payload: Payload) -> int:
        """Tries the table as it was last described, and again for as long as that turns out to have changed."""
        table = self._tables.get(name) or await self._describe(session, name)
        while True:
            try:
                return await self._write(session, table, payload)
            except (PermanentError, psycopg.Error, _Altered) as error:
                if isinstance(error, psycopg.Error) and is_outage(error):
                    raise
                await session.roll_back()
                tried, table = table, await self._describe(session, name)
                if table == tried and not isinstance(error, _Altered):
                    raise

    async def _describe(self, session: Session, name: tuple[str, ...]) -> Table:
        if len(self._tables) >= _MOST_TABLES_KEPT:
            self._tables.clear()
        table = self._tables[name] = await describe(session, name)
        return table

    async def _write(self, session: Session, table: Table, payload: Payload) -> int:
        change_type = self.config.change_type
        if change_type and not table.key:
            raise PermanentError(
                f"{table.name} has no primary key to {change_type} by. To add one, run: "
                f"ALTER TABLE {table.name} ADD PRIMARY KEY (...)"
            )
        writing = Writing(session, table, payload.is_slow_to_read() or payload.size() > _LARGE_BYTES)
        if not (blocks := await writing.blocks_of(payload, change_type)):
            return 0
        # One COPY straight into the table is a transaction by itself, and reads its text as the columns then are.
        is_one_statement = len(blocks) == 1 and not (change_type or table.refuses_copy)
        if not is_one_statement:
            await session.connection.execute("BEGIN")
        elif not await table.is_current(session):
            raise _Altered
        try:
            if change_type == "upsert":
                count = await writing.upsert(blocks, self.config.any_order)
            else:
                count = await (writing.delete if change_type else writing.append)(blocks)
        except (psycopg.DataError, psycopg.IntegrityError) as error:
            place = await writing.compute(functools.partial(writing.place_of, error))
            raise PermanentError(f"{', '.join(filter(None, [table.name, place]))}: {explain(error)}") from None
        if not is_one_statement:
            # The write has locked the table, so it cannot be altered between this check and the commit.
            if not await table.is_current(session):
                raise _Altered
            await session.connection.execute("COMMIT")
        return count
