"""The `sql` task's model."""

import dataclasses
import importlib.util
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from flowgen.api import (
    PER_EVENT,
    Checking,
    Duration,
    Finding,
    ProcessorConfig,
    ResultShape,
    TextOrResource,
    check_schema,
    option,
    required,
)
from flowgen.errors import PermanentError
from flowgen.settings import POSITIVE, VERBATIM, ByteBudget, ResourceRef
from flowgen.store.resources import NotText
from flowgen.tasks.object_store.format_options import FormatOptions

ENV_PLACEHOLDER = re.compile(r"\{\{\{\s*env\.\w+\s*\}\}\}|\{\{\s*env\.\w+\s*\}\}")
_EVENT_PLACEHOLDER = re.compile(r"\{\{[^{}]*(?<!\w)(?<!env\.)event\b[^{}]*\}\}")
_DEFAULT_MEMORY = 256 * 2**20


class LookupTable(FormatOptions):
    """A file among the resources, which is read once, at start."""

    resource: Annotated[str, VERBATIM] = required("The key of the file, such as countries.csv.", min_length=1)
    infer_types_from: Literal["start", "whole_file"] = option("whole_file", "What CSV column types are taken from.")


class SqlConfig(ProcessorConfig):
    """Runs a DuckDB query over each event's rows, and emits the result as Arrow batches.

    The rows are the table `event`. A query sees one event, never a whole file, and cannot touch files or the network.
    No rows give one empty batch. See [SQL](../writing/sql.md).
    """

    reaches_outside = False

    query: TextOrResource = required("One SELECT statement, inline or as a resource.")
    parameters: Annotated[list[Any], PER_EVENT] = option([], "Values for $1, $2 and so on.", max_length=1000)
    tables: dict[str, LookupTable] = option({}, "Lookup tables, by the name that the query uses.", max_length=64)
    # BaseModel has a method named `schema`.
    row_schema: TextOrResource | None = option(
        None, "Columns that `event` always has, and their types, as an Arrow or Avro schema.", alias="schema"
    )
    batch_size: int | None = option(
        None, "The most rows in one event. Unset, as many as the input has, or 10,000.", ge=1, le=10_000_000
    )
    timeout: Annotated[Duration, POSITIVE] = option("30s", "How long a query may work on one event.")
    max_memory: ByteBudget = option(None, "The most memory for one query and for one lookup table. Unset, 256MiB.")

    def memory_limit(self) -> float:
        return self.max_memory or _DEFAULT_MEMORY

    def memory_limit_text(self) -> str:
        return "unlimited" if math.isinf(self.memory_limit()) else f"{self.memory_limit() / 2**20:.4g} MiB"

    def result_shape(self) -> ResultShape:
        return "rows"

    def resource_keys(self, checking: Checking) -> Iterable[str]:
        return [*super().resource_keys(checking), *(table.resource for table in self.tables.values())]

    def check(self, checking: Checking) -> Iterator[Finding]:
        if (query := checking.text_of(self.query)) is not None:
            resource = self.query.resource if isinstance(self.query, ResourceRef) else None
            for message, line in self._mistakes_in(query):
                yield Finding(message, ("query",), line=line, resource=resource)
        yield from check_schema(self.row_schema, checking, as_table=True)
        yield from self._check_tables(checking)
        if self._gets_single_rows(checking):
            message = (
                "events come here one row at a time, and a query takes about as long for one row as for thousands; "
                "put a buffer before this task, or set batch_size if each event does hold many rows"
            )
            yield Finding(message, warning=True)

    def _mistakes_in(self, query: str) -> Iterator[tuple[str, int | None]]:
        if found := _EVENT_PLACEHOLDER.search(query):
            message = (
                f"event text reaches a query only as a parameter: write ${len(self.parameters) + 1}, with no quotes, "
                f'in place of {found[0]}, and add "{found[0]}" to `parameters`'
            )
            yield message, query.count("\n", 0, found.start()) + 1
        # The operator has no DuckDB. What is not checked here is checked when the task starts.
        elif not ENV_PLACEHOLDER.search(query) and importlib.util.find_spec("duckdb"):
            from flowgen.tasks.sql.statement import mistake_in

            if mistake := mistake_in(query, len(self.parameters)):
                yield mistake

    def _check_tables(self, checking: Checking) -> Iterator[Finding]:
        taken = {"event"}
        for name, table in self.tables.items():
            if name.lower() in taken or not name:
                yield Finding(f"the table name '{name}' is taken; names in SQL ignore case", ("tables", name))
            taken.add(name.lower())
            for found in check_schema(table.row_schema, checking, as_table=table.format not in ("auto", "avro")):
                yield dataclasses.replace(found, field=("tables", name, *found.field))
            place = ("tables", name, "resource")
            try:
                if checking.read_resource is None:
                    yield Finding(f"'{table.resource}' was not checked, as no resources were given", place, True)
                elif checking.read_resource(table.resource) is None:
                    yield Finding(f"there is no resource '{table.resource}'", place)
            except NotText:
                pass  # Parquet, say
            except PermanentError as error:
                yield Finding(str(error), place)

    def _gets_single_rows(self, checking: Checking) -> bool:
        # A buffer would change what `into`, and a parameter that is taken from the event, mean.
        if self.into or self.batch_size or _EVENT_PLACEHOLDER.search(str(self.parameters)):
            return False
        for task in reversed(checking.upstream):
            if task.rows_in_an_event != "as_in_its_input" and not getattr(task, "into", None):
                return task.rows_in_an_event == "one"
        return False
