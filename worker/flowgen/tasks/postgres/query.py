"""postgres_query: runs a statement for each event, and streams its rows."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

from flowgen.api import Arrow, Event, PermanentError, Processor, TaskContext, Template
from flowgen.events import values
from flowgen.events.statements import Statement
from flowgen.tasks.postgres.config import PostgresQueryConfig
from flowgen.tasks.postgres.connecting import explain, is_outage
from flowgen.tasks.postgres.pool import Pool, Session
from flowgen.tasks.postgres.privileges import missing_grant
from flowgen.tasks.postgres.results import Results
from flowgen.tasks.postgres.sql_text import first_word, query_template
from flowgen.tasks.postgres.texts import writer_of
from flowgen.tasks.postgres.types import Type

_READS = ("select", "with", "values", "table")
_PRIVILEGES = dict.fromkeys(_READS, "SELECT") | {
    "insert": "SELECT, INSERT",
    "update": "SELECT, UPDATE",
    "delete": "SELECT, DELETE",
    "merge": "SELECT, INSERT, UPDATE, DELETE",
}
# Any other statement, such as SET, may leave something behind for the next event.
_LEAVE_NO_TRACE = (*_PRIVILEGES, "call", "show", "explain")
_MOST_CELLS_ON_THE_LOOP = 2048
_PARAMETER_TYPES = "SELECT parameter_types::oid[] FROM pg_catalog.pg_prepared_statements WHERE name = 'flowgen'"

Parameters = list[str | None]


class PostgresQuery(Processor[PostgresQueryConfig]):
    _query: Statement

    def __init__(self, config: PostgresQueryConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._parameters = [Template(source, f"parameters[{index}]") for index, source in enumerate(config.parameters)]
        self._pool: Pool | None = None
        self._unfit_for_a_cursor = ""

    async def start(self) -> None:
        self._query = query_template(await self.context.text_of(self.config.query))
        self._pool = Pool(self.config, self.context)
        await self._pool.check_login()

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    async def process(self, event: Event) -> AsyncIterator[Event]:
        assert self._pool is not None
        query = self._query.text(event)
        verb = first_word(query)
        given = [parameter.value(event) for parameter in self._parameters]
        async with self._pool.session() as session:
            session.is_reusable = verb in _LEAVE_NO_TRACE
            try:
                with session.deadline():
                    parameters = await _as_texts(given, session, query, verb)
                async with contextlib.aclosing(self._batches(session, query, verb, parameters)) as batches:
                    async for batch, is_last in batches:
                        if not is_last:
                            yield self.output(event, batch)
            except psycopg.Error as error:
                if error.sqlstate is None or is_outage(error):
                    raise
                with session.deadline():
                    await session.roll_back()
                    if grant := await missing_grant(error, session, _PRIVILEGES.get(verb, "ALL")):
                        raise explain(error, grant) from None
                raise
        yield self.output(event, batch)

    async def _batches(
        self, session: Session, query: str, verb: str, parameters: Parameters
    ) -> AsyncGenerator[tuple[Arrow, bool]]:
        """Each with whether it is the last, which comes after the commit. No timeout runs while one is being taken."""
        size = self.config.batch_size
        with session.deadline():
            has_cursor = verb in _READS and await self._declare(session, query, parameters)
            result = await (self._fetch(session) if has_cursor else _run(session, query, parameters))
            columns = range(result.nfields)
            names = [(result.fname(column) or b"").decode() for column in columns]
            results = Results(names, await session.types.of(map(result.ftype, columns)))
        start = 0
        while True:
            end = min(start + size, result.ntuples)
            if (end - start) * len(names) > _MOST_CELLS_ON_THE_LOOP:
                batch = await asyncio.to_thread(results.batch, result, start, end)
            else:
                batch = results.batch(result, start, end)
            start = end
            if has_cursor and end == size:
                result.clear()
                with session.deadline():
                    result, start = await self._fetch(session), 0
            is_last = start == result.ntuples
            yield Arrow(batch), is_last
            if is_last:
                return

    async def _declare(self, session: Session, query: str, parameters: Parameters) -> bool:
        """False for what a cursor cannot hold, such as a WITH that writes, or SELECT INTO."""
        if query == self._unfit_for_a_cursor:
            return False
        await _run(session, "BEGIN")
        try:
            await _run(session, f"DECLARE flowgen NO SCROLL CURSOR FOR {query}", parameters)
        except (psycopg.errors.FeatureNotSupported, psycopg.errors.SyntaxError):
            await session.roll_back()
            self._unfit_for_a_cursor = query
            return False
        return True

    async def _fetch(self, session: Session) -> PGresult:
        result = await _run(session, f"FETCH {self.config.batch_size} FROM flowgen")
        if result.ntuples < self.config.batch_size:
            await _run(session, "COMMIT")
        return result


async def _run(session: Session, statement: str, parameters: Parameters | None = None) -> PGresult:
    cursor = await psycopg.AsyncRawCursor(session.connection).execute(statement, parameters or None)
    assert cursor.pgresult is not None
    return cursor.pgresult


async def _as_texts(given: list[Any], session: Session, query: str, verb: str) -> Parameters:
    """Each in the text of the type that the query needs there. A list may be an array or JSON, and text base64."""
    types: list[Type] = []
    if verb in _PRIVILEGES and any(isinstance(value, list | str | float) for value in given):
        asked = await session.connection.execute(f"DEALLOCATE ALL; PREPARE flowgen AS {query}\n; {_PARAMETER_TYPES}")
        while asked.nextset():
            pass
        [(oids,)] = await asked.fetchall()
        types = await session.types.of(oids)
    texts: Parameters = []
    for index, value in enumerate(given):
        # A string for a json parameter is JSON text, as one from Arrow is.
        write = writer_of(types[index], is_typed=type(value) is str) if index < len(types) else values.text
        try:
            texts.append(text := None if value is None else write(value))
        except values.Misfit as misfit:
            raise PermanentError(f"parameters[{index}]: {misfit}") from None
        if text and "\0" in text:
            raise PermanentError(f"parameters[{index}]: PostgreSQL's text cannot hold a NUL character")
    return texts
