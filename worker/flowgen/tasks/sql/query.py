"""Runs the task's query on one event. Everything here blocks."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow

from flowgen.api import Payload, PermanentError
from flowgen.tasks.sql import inputs, results
from flowgen.tasks.sql.config import SqlConfig
from flowgen.tasks.sql.sandbox import mistake_of

_SMALLEST_DEFAULT_BATCH = 10_000
_MISSING_COLUMN = re.compile(
    r'(?:Referenced column|does not have a column named) "(.+?)"'
    # The last is said of `sum(cents) AS cents`.
    r'|Column "(.+?)" (?:does not exist on|in \w+ list not|referenced that exists in the SELECT clause)'
)
# DuckDB takes no table without a column.
_NO_COLUMNS = "(no columns)"
_UNUSED = pyarrow.record_batch({_NO_COLUMNS: []})


@dataclass(frozen=True)
class Query:
    config: SqlConfig
    text: str
    schema: pyarrow.Schema | None
    tables: dict[str, pyarrow.RecordBatch]

    def run(
        self, connection: duckdb.DuckDBPyConnection, payload: Payload, parameters: list[Any]
    ) -> Generator[pyarrow.RecordBatch, None, None]:
        # A query that uses only its parameters works on any data.
        rows = inputs.table_of(payload, self.schema) if "event" in self.text.lower() else _UNUSED
        size = self.config.batch_size or max(rows.num_rows, _SMALLEST_DEFAULT_BATCH)
        try:
            parameters = [inputs.parameter(connection, f"${n}", value) for n, value in enumerate(parameters, 1)]
            for name, table in self.tables.items():
                connection.register(name, table)
            if rows.num_columns:
                yield from self._batches(connection, self._bound(connection, rows, parameters), parameters, size)
            else:
                yield from self._on_nothing(connection, parameters, size)
        except (duckdb.Error, OSError, pyarrow.ArrowInvalid) as error:  # after its first batch, pyarrow raises them
            raise self._explained(error) from None

    def _bound(
        self, connection: duckdb.DuckDBPyConnection, rows: pyarrow.RecordBatch, parameters: list[Any]
    ) -> duckdb.DuckDBPyRelation:
        connection.register("event", rows)
        try:
            return connection.sql(self.text, params=parameters or None)
        except duckdb.ProgrammingError:
            connection.execute(self.text, parameters)  # fails in the same way, but names the line
            raise

    def _batches(
        self, connection: duckdb.DuckDBPyConnection, result: duckdb.DuckDBPyRelation, parameters: list[Any], size: int
    ) -> Iterator[pyarrow.RecordBatch]:
        names = result.columns
        if casting := results.with_casts(self.text, result):
            result = connection.sql(casting, params=parameters or None)
        return results.batches_of(result, names, size)

    def _on_nothing(
        self, connection: duckdb.DuckDBPyConnection, parameters: list[Any], size: int
    ) -> Generator[pyarrow.RecordBatch, None, None]:
        """An empty array names no columns, so it is given those that the query asks for. A count is then 0."""
        names = [_NO_COLUMNS]
        while True:
            try:
                result = self._bound(connection, pyarrow.record_batch({name: [] for name in names}), parameters)
                break
            except duckdb.BinderException as error:
                missing = _MISSING_COLUMN.search(str(error))
                if missing is None or (name := missing[1] or missing[2]) in names:
                    yield pyarrow.record_batch({})  # it needs their types too
                    return
                names.append(name)
        for batch in self._batches(connection, result, parameters, size):
            yield batch.select([name for name in batch.schema.names if name != _NO_COLUMNS])

    def _explained(self, error: Exception) -> PermanentError:
        mistake = mistake_of(error)
        if mistake.cause.startswith("Out of Memory"):
            return PermanentError(
                f"the query needs more than max_memory ({self.config.memory_limit_text()}); "
                "raise that, or give it fewer rows at a time"
            )
        if mistake.cause.startswith("Permission Error"):
            return PermanentError(f"{mistake}. A query reads only `event` and the files named in `tables`")
        if _MISSING_COLUMN.search(mistake.cause):
            return PermanentError(f"{mistake}. If only some events have that column, declare it in `schema`")
        return PermanentError(str(mistake))
