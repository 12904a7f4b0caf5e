"""A DuckDB database that holds nothing, and can reach nothing outside its own memory."""

import math
import re
from typing import NamedTuple

import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "secret_directory": "none",  # the default would show the home folder
    "python_enable_replacements": False,
    "temp_directory": "",
    # The engine runs events side by side. One thread also gives the same rows in the same order on a redelivery.
    "threads": 1,
    "async_threads": 0,
}
_EXCERPT = re.compile(r"\n+LINE (\d+):.*", re.DOTALL)


class Mistake(NamedTuple):
    cause: str
    line: int | None = None

    def __str__(self) -> str:
        return f"query, line {self.line}: {self.cause}" if self.line else f"query: {self.cause}"


def open_database(memory_limit: float = math.inf) -> duckdb.DuckDBPyConnection:
    limit = "-1" if math.isinf(memory_limit) else f"{memory_limit:.0f}B"
    database = duckdb.connect(config={**_SETTINGS, "memory_limit": limit})
    # These two belong to an extension, and so cannot be given above. They would follow the machine's locale.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true")
    return database


def mistake_of(error: Exception) -> Mistake:
    """DuckDB's message on one line, without its excerpt of the query, which may hold a value of the environment."""
    excerpt = _EXCERPT.search(text := str(error))
    return Mistake(" ".join(_EXCERPT.sub("", text).split()), int(excerpt[1]) if excerpt else None)
