"""The model of mssql_query."""

import re
from collections.abc import Iterator
from typing import Annotated

from flowgen.api import Checking, Finding, ProcessorConfig
from flowgen.errors import PermanentError
from flowgen.events import templates
from flowgen.settings import POSITIVE, Duration, ResourceRef, Templated, TextOrResource, option, required
from flowgen.tasks.mssql.tsql import DIALECT

_MOST_PARAMETERS = 2098  # the server takes 2,100, and the query and its declarations are two of them
_PARAMETER = re.compile(r"(?<![\w@])@p([1-9]\d{0,3})\b(?!\s*=)", re.IGNORECASE)
_DECLARES = re.compile(r"\b(?:declare|create|alter)\b", re.IGNORECASE)
_GO = re.compile(r"^[ \t]*go[ \t\r]*$", re.IGNORECASE | re.MULTILINE)


class MssqlQueryConfig(ProcessorConfig):
    """Runs T-SQL on Microsoft SQL Server and emits the rows as Arrow batches.

    It emits the first result set, or one empty batch when there are no rows. See [SQL Server](../data/sql-server.md).
    """

    waits_on_service = True

    credentials_path: str = required("A JSON file with the host, database and login.")
    query: TextOrResource = required("The T-SQL to run for each event, inline or as a resource.")
    parameters: list[Templated] = option(
        [], "Values for @p1, @p2 and so on, bound as text.", max_length=_MOST_PARAMETERS
    )
    batch_size: int = option(10_000, "The most rows in one event.", ge=1)
    max_connections: int = option(10, "The most connections that this task opens.", ge=1, le=1000)
    connection_timeout: Annotated[Duration, POSITIVE] = option("30s", "How long a login may take.")
    query_timeout: Annotated[Duration, POSITIVE] = option("2m", "How long to wait for each batch of rows.")
    transaction: bool = option(True, "Run the query in a transaction, so that an error undoes all of it.")

    def slots(self) -> int:
        return self.max_in_flight or self.max_connections

    def check(self, checking: Checking) -> Iterator[Finding]:
        query: str | None
        if isinstance(self.query, ResourceRef):
            resource = self.query.resource
            query = checking.read_resource(resource) if checking.read_resource else None
        else:
            resource, query = None, self.query
        if query is not None:
            for message in self._mistakes_in(query):
                yield Finding(message, ("query",), resource=resource)

    def _mistakes_in(self, query: str) -> Iterator[str]:
        if not query.strip():
            yield "the query is empty"
        try:
            templates.check(query, per_event=True)
        except PermanentError as error:
            yield str(error)
        code = DIALECT.code(query)
        if _GO.search(code):
            yield "GO is a command of SQL Server's tools, not T-SQL. Remove it, or use one task for each part"
        highest = max(map(int, _PARAMETER.findall(code)), default=0)
        if highest > len(self.parameters) and not _DECLARES.search(code):
            yield f"the query uses @p{highest}, but `parameters` has {len(self.parameters)}"
