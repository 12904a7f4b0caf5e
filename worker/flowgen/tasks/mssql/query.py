"""mssql_query: runs T-SQL for each event and streams its first result set."""

from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow
from flowgen.events.statements import Statement
from flowgen.events.templates import Template, as_text
from flowgen.tasks.mssql.columns import Columns
from flowgen.tasks.mssql.config import MssqlQueryConfig
from flowgen.tasks.mssql.login import Login
from flowgen.tasks.mssql.pool import Pool
from flowgen.tasks.mssql.session import Part
from flowgen.tasks.mssql.tsql import DIALECT

_MOST_DECIMAL_DIGITS = 38


class MssqlQuery(Processor[MssqlQueryConfig]):
    _query: Statement

    def __init__(self, config: MssqlQueryConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._parameters = [Template(source, f"parameters[{index}]") for index, source in enumerate(config.parameters)]
        self._pool: Pool | None = None
        self._warned: set[str] = set()

    async def start(self) -> None:
        config = self.config
        self._query = Statement(await self.context.text_of(config.query), "query", DIALECT)
        credentials = self.context.flow.credentials.open(config.credentials_path, Login)
        self._pool = Pool(credentials, config.max_connections, config.connection_timeout)
        async with self._pool.connection():
            pass

    async def close(self) -> None:
        if self._pool:
            self._pool.close()

    async def process(self, event: Event) -> AsyncIterator[Event]:
        assert self._pool is not None
        config = self.config
        query = self._query.text(event)
        if "\0" in query:
            raise PermanentError("query: a NUL character cannot be part of a query. Pass the value in `parameters`")
        parameters = [_as_parameter(parameter.value(event)) for parameter in self._parameters]
        async with self._pool.connection() as connection:
            parts = connection.session.run(query, parameters, config.batch_size, config.transaction)
            while True:
                part = await connection.call(
                    parts.__next__, config.query_timeout, "did not answer within query_timeout"
                )
                if part.last:
                    break
                yield self._emitted(event, part)
        yield self._emitted(event, part)

    def _emitted(self, event: Event, part: Part) -> Event:
        self._warn_about(part.columns)
        return self.output(event, Arrow(part.batch), f"{event.subject}.{self.name}")

    def _warn_about(self, columns: Columns) -> None:
        if columns.guessed:
            self._warn_once("SQL Server cannot describe this query, so column types come from its first rows")
        if columns.cut_to_microseconds:
            self._warn_once(
                "The driver drops the seventh decimal of a second; CONVERT a column to text to keep it",
                columns=columns.cut_to_microseconds,
            )

    def _warn_once(self, message: str, **details: Any) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.log.warning(message, **details)


def _as_parameter(value: Any) -> str | None:
    if value is None:
        return None
    text = as_text(value)
    # The server does not read 1e-7 as a decimal.
    if isinstance(value, float | Decimal) and "e" in text.lower():
        number = Decimal(text)
        if abs(number.adjusted()) <= _MOST_DECIMAL_DIGITS:
            return format(number, "f")
    return text
