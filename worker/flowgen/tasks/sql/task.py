"""sql: runs a query over each event's rows, and streams the result."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator
from time import perf_counter

import pyarrow

from flowgen import environment
from flowgen.api import Arrow, Event, PermanentError, Processor, TaskContext, TransientError, compile_value
from flowgen.events import schemas
from flowgen.events.templates import fill_in_environment, variables_in
from flowgen.known_secrets import SHORTEST
from flowgen.tasks.sql import inputs
from flowgen.tasks.sql.config import ENV_PLACEHOLDER, LookupTable, SqlConfig
from flowgen.tasks.sql.query import Query
from flowgen.tasks.sql.session import Session
from flowgen.tasks.sql.statement import mistake_in, without_semicolons

_SECONDS_BETWEEN_LOOKS = 0.1


class Sql(Processor[SqlConfig]):
    _query: Query
    _variables: list[str]  # of the environment, in the query and its parameters

    def __init__(self, config: SqlConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._parameters = compile_value(config.parameters, "parameters")
        self._sessions: set[Session] = set()
        self._idle: list[Session] = []
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        config, context = self.config, self.context
        text = await context.text_of(config.query)
        self._variables = [*variables_in(text), *variables_in(str(config.parameters))]
        text = ENV_PLACEHOLDER.sub(lambda found: fill_in_environment(found[0], os.environ), text)
        if mistake := await asyncio.to_thread(mistake_in, text, len(config.parameters)):
            raise self._without_environment(str(mistake))
        schema = schemas.columns(await context.text_of(config.row_schema)) if config.row_schema else None
        tables = {name: await self._load(name, table) for name, table in config.tables.items()}
        self._query = Query(config, without_semicolons(text), schema, tables)

    async def close(self) -> None:
        for session in list(self._sessions):
            self._retire(session)
        await asyncio.gather(*self._closing)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        parameters = self._parameters(event)
        session = self._idle.pop() if self._idle else Session(self.config.memory_limit())
        self._sessions.add(session)
        seconds_left, is_complete = self.config.timeout, False
        try:
            step = session.begin(lambda connection: self._query.run(connection, event.payload, parameters))
            for number in itertools.count(1):
                deadline = perf_counter() + seconds_left
                if (batch := await self._outcome(step, event, deadline)) is None:
                    break
                seconds_left = deadline - perf_counter()  # the wait for the next task does not count
                id = f"{event.id}-part{number}" if event.id and number > 1 else event.id
                yield self.output(event, Arrow(batch), id=id)
                step = session.fetch()
            is_complete = True
        finally:
            if is_complete:
                self._idle.append(session)
            else:  # it may still be at work, and some errors leave a database unusable
                self._retire(session)

    async def _outcome(
        self, step: "asyncio.Future[pyarrow.RecordBatch | None]", event: Event, deadline: float
    ) -> pyarrow.RecordBatch | None:
        try:
            while not step.done():
                if (left := deadline - perf_counter()) <= 0:
                    raise PermanentError(f"the query did not finish within timeout ({self.config.timeout:g}s)")
                await asyncio.wait([step], timeout=min(left, _SECONDS_BETWEEN_LOOKS))
                # A query has no effect that could land late, so nothing is gained by letting it finish.
                if not step.done() and self.context.outcome_of(event).abandoned:
                    raise TransientError("the query was interrupted, since its source no longer waits for it")
            return step.result()
        except PermanentError as error:
            raise self._without_environment(str(error)) from None
        finally:
            step.cancel()

    def _without_environment(self, message: str) -> PermanentError:
        """DuckDB quotes a value that it cannot use, and that may be a secret."""
        names = {" ".join(environment.text_of(name).split()): name for name in self._variables}
        for value in sorted(names, key=len, reverse=True):
            if len(value) >= SHORTEST:
                message = message.replace(value, f"{{{{env.{names[value]}}}}}")
        return PermanentError(message)

    def _retire(self, session: Session) -> None:
        if session in self._sessions:
            self._sessions.remove(session)
            closing = asyncio.create_task(session.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def _load(self, name: str, table: LookupTable) -> pyarrow.RecordBatch:
        try:
            content = await self.context.flow.resources.require_bytes(table.resource)
            schema = await self.context.text_of(table.row_schema) if table.row_schema else None
            return await asyncio.to_thread(inputs.lookup_table, content, table, schema, self.config.memory_limit())
        except PermanentError as error:
            raise PermanentError(f"tables.{name}: {error}") from None
