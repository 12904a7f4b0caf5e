"""The models of the PostgreSQL tasks."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from flowgen.api import (
    Checking,
    Duration,
    Finding,
    PermanentError,
    ProcessorConfig,
    SourceConfig,
    Templated,
    TextOrResource,
    check_order,
    option,
    required,
)
from flowgen.settings import POSITIVE, ResourceRef
from flowgen.tasks.postgres.cdc_config import PostgresCdcConfig as PostgresCdcConfig
from flowgen.tasks.postgres.login_config import PostgresLogin
from flowgen.tasks.postgres.sql_text import TableName, code_of, first_word, query_template

_PARAMETER = re.compile(r"(?<![\w$])\$([1-9]\d{0,4})\b")
_UNESCAPED = re.compile(r"\{\{\{\s*event\b|\A\s*\{\{\s*event\b[^{}]*\}\}\s*\Z")


class PostgresProcessorConfig(PostgresLogin, ProcessorConfig):
    waits_on_service = True

    max_connections: int = option(10, "The most connections that this task opens.", ge=1, le=1000)
    query_timeout: Annotated[Duration, POSITIVE] = option("2m", "How long a write or a batch of rows may take.")

    def slots(self) -> int:
        return 1 if self.needs_order() else self.max_in_flight or self.max_connections


class PostgresQueryConfig(PostgresProcessorConfig):
    """Runs a statement on PostgreSQL and emits the rows as Arrow batches.

    It emits one empty batch when there are no rows. See [PostgreSQL](../data/postgres.md).
    """

    query: TextOrResource = required("The statement to run for each event, inline or as a resource.")
    parameters: list[Templated] = option([], "Values for $1, $2 and so on.", max_length=65_535)
    batch_size: int = option(10_000, "The most rows in one event.", ge=1, le=2**31 - 1)

    def check(self, checking: Checking) -> Iterator[Finding]:
        if (query := checking.text_of(self.query)) is None:
            return
        resource = self.query.resource if isinstance(self.query, ResourceRef) else None
        if broken := list(checking.template_problems(self.query, "query")):
            yield from broken
            return
        if _UNESCAPED.search(query):
            message = "triple braces, or a placeholder that is the whole query, let an event's text run as SQL"
            yield Finding(message, ("query",), warning=True, resource=resource)
        for message in self._mistakes_in(query):
            yield Finding(message, ("query",), resource=resource)

    def _mistakes_in(self, query: str) -> Iterator[str]:
        code = code_of(query)
        is_whole = "{{" not in code  # or a placeholder may hold more of the statement
        try:
            if is_whole:
                first_word(query)
            if "{{env" not in query:
                query_template(query)
        except PermanentError as error:
            yield str(error)
        used, given = set(map(int, _PARAMETER.findall(code))), len(self.parameters)
        if max(used, default=0) > given:
            yield f"the query uses ${max(used)}, but `parameters` has {given}"
        elif is_whole and (unused := set(range(1, given + 1)) - used):
            yield f"`parameters` has {given}, but the query does not use ${min(unused)}"


class PostgresWriteConfig(PostgresProcessorConfig):
    """Appends, upserts, deletes or mirrors rows in a PostgreSQL table.

    The data is an object, an array of objects, Arrow, Avro or a buffer's batch. Each event is one transaction, and the
    output is `{table, rows_written}`. See [PostgreSQL](../data/postgres.md) and
    [mirroring](../data/postgres-mirror.md).
    """

    table: Templated = required("`name` or `schema.name`, in its exact case and without quotes.", min_length=1)
    change_type: Literal["upsert", "delete", "mirror"] | None = option(
        None, "What to do by primary key; unset, it appends."
    )
    any_order: bool = option(False, "Says that the order of these changes does not matter, so lint does not warn.")

    def may_split(self) -> bool:
        return False

    def needs_order(self) -> bool:
        return self.change_type == "mirror"

    def check(self, checking: Checking) -> Iterator[Finding]:
        if "{{" not in self.table:
            try:
                TableName(self.table)
            except PermanentError as error:
                yield Finding(str(error).removeprefix("table: "), ("table",))
        if self.change_type == "upsert" and not self.any_order:
            yield from check_order((*checking.upstream, self), "upsert", "row", "change_type")
        for task in checking.upstream if self.needs_order() else ():
            if isinstance(task, SourceConfig) and not isinstance(task, PostgresCdcConfig):
                yield Finding(f"a mirror takes only the events of postgres_cdc, not of '{task.name}'", ("change_type",))
