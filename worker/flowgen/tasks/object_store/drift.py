"""Warns when the Parquet files of one folder get types that other tools cannot read as one table."""

from collections.abc import Iterator

import pyarrow
import pyarrow.types as kinds
from structlog.typing import FilteringBoundLogger

from flowgen.events import arrow_view

_MOST_COLUMNS = 10_000
_MOST_WARNINGS = 100


class Drift:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._types: dict[tuple[str, str], str] = {}
        self._warned: set[str] = set()
        self._last: tuple[str, pyarrow.Schema] | None = None

    def note(self, folder: str, schema: pyarrow.Schema) -> None:
        if self._last == (folder, schema):
            return
        self._last = (folder, schema)
        if len(self._types) > _MOST_COLUMNS:
            self._types.clear()
        for column, kind in (leaf for field in schema for leaf in _leaves(field.name, field.type)):
            if kind == "null":
                self._warn("A column has only nulls, and so no type", column)
            elif (earlier := self._types.setdefault((folder, column), kind)) != kind:
                self._warn("A column has another type than in an earlier file", column, was=earlier, now=kind)

    def _warn(self, what: str, column: str, **fields: str) -> None:
        if column not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(column)
            self._log.warning(f"{what}; set `schema` so that the files read as one table", column=column, **fields)


def _leaves(path: str, kind: pyarrow.DataType) -> Iterator[tuple[str, str]]:
    if kinds.is_struct(kind):
        for field in kind:
            yield from _leaves(f"{path}.{field.name}", field.type)
    elif kinds.is_map(kind) or arrow_view.is_list(kind):
        yield from _leaves(f"{path}[]", kind.item_type if kinds.is_map(kind) else kind.value_type)
    else:
        yield path, str(kind)
