"""Gives a query's result the types and names that JSON, Parquet and CSV can all hold. Everything here blocks."""

import itertools
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow
import pyarrow.compute
import pyarrow.types as kinds

from flowgen.api import PermanentError
from flowgen.events.statements import quoted

# As Arrow, these would lose digits or their offset, be DuckDB's private bytes, or have no place in Parquet.
_CASTS = {
    "hugeint": "DECIMAL(38, 0)",
    "uhugeint": "DECIMAL(38, 0)",
    "union": "JSON",
    "variant": "JSON",
    **dict.fromkeys(("bignum", "bit", "enum", "geometry", "interval", "time with time zone"), "VARCHAR"),
}


def with_casts(query: str, result: duckdb.DuckDBPyRelation) -> str | None:
    """The query inside one that casts its columns, if any needs it. Each of its lines keeps its number."""
    casts = [_portable(kind) for kind in result.types]
    if not any(casts):
        return None
    columns = (f"#{place}::{cast}" if cast else f"#{place}" for place, cast in enumerate(casts, 1))
    return f"SELECT {', '.join(columns)} FROM ({query}\n)"


def batches_of(result: duckdb.DuckDBPyRelation, names: list[str], size: int) -> Iterator[pyarrow.RecordBatch]:
    """There is always one, though it may be empty."""
    names = _distinct(names)
    with result.to_arrow_reader(size) as reader:
        first = next(reader, None) or pyarrow.RecordBatch.from_pylist([], reader.schema)
        for batch in itertools.chain([first], reader):
            for name, column in zip(names, batch.columns, strict=True):
                if _has_infinite_time(column):
                    raise PermanentError(f"the column '{name}' has an infinite date or time; cast it to VARCHAR")
            yield batch.rename_columns(names)


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gains _1, _2 and so on, as in a subquery."""
    reserved, seen, distinct = {name.lower() for name in names}, set(), []
    for name in names:
        if name.lower() in seen:
            name = next(other for n in itertools.count(1) if (other := f"{name}_{n}").lower() not in reserved)
            reserved.add(name.lower())
        seen.add(name.lower())
        distinct.append(name)
    return distinct


def _portable(kind: Any) -> str | None:
    """The type to cast to, or None if this one will do."""
    if kind.id not in ("list", "array", "map", "struct", "tuple"):
        return _CASTS.get(kind.id)
    members = kind.children[:1] if kind.id == "array" else kind.children
    casts = [_portable(member) for _, member in members]
    if not any(casts) and kind.id != "array":  # Parquet cannot read back a null among lists of a fixed size
        return None
    types = [cast or str(member) for cast, (_, member) in zip(casts, members, strict=True)]
    if kind.id == "struct":
        types = [f"{quoted(name)} {text}" for text, (name, _) in zip(types, members, strict=True)]
    return f"{types[0]}[]" if kind.id in ("list", "array") else f"{kind.id}({', '.join(types)})"


def _has_infinite_time(column: pyarrow.Array) -> bool:
    """DuckDB stores one as the largest count, which would pass for a real date."""
    kind = column.type
    if kinds.is_struct(kind):
        return any(map(_has_infinite_time, column.flatten()))
    if kinds.is_list(kind) or kinds.is_map(kind):
        return _has_infinite_time(column.values)
    if not (kinds.is_timestamp(kind) or kinds.is_date(kind)):
        return False
    ends = pyarrow.compute.min_max(column).values()
    return any(end.is_valid and abs(end.value) == 2 ** (kind.bit_width - 1) - 1 for end in ends)
