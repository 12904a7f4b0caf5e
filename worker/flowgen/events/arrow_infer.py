"""Finds the Arrow types that hold some rows exactly."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events import values
from flowgen.events.values import Misfit, Temporal

MAX_COLUMNS = 10_000

_UNKNOWN = pyarrow.null()
_SCALARS = {str: pyarrow.string(), bool: pyarrow.bool_(), bytes: pyarrow.binary()}

# The values of a column that are not null, and the row of each.
Column = tuple[list[Any], list[int]]


def infer_schema(rows: Sequence[dict[str, Any]], declared: pyarrow.Schema | None = None) -> pyarrow.Schema:
    """Types in `declared` are kept; the rows decide those that it lacks or leaves as null."""
    return pyarrow.schema(_fields((list(rows), list(range(len(rows)))), list(declared or ()), ""))


def _fields(objects: Column, declared: list[pyarrow.Field], parent: str) -> list[pyarrow.Field]:
    known = {field.name: field for field in declared}
    columns: dict[str, Column] = {name: ([], []) for name in known}
    for item, row in zip(*objects, strict=True):
        for name, value in item.items():
            column = columns.get(name)
            if column is None:
                if len(columns) == MAX_COLUMNS:
                    cause = (
                        f"there are more than {MAX_COLUMNS} columns; for keys that are data, use a schema with a map"
                    )
                    raise Misfit(cause, parent + name).in_row(row)
                column = columns[name] = ([], [])
            if value is not None:
                column[0].append(value)
                column[1].append(row)
    fields = []
    for name, column in columns.items():
        field = known.get(name, pyarrow.field(name, _UNKNOWN))
        kind = _type(column, field.type, parent + name)
        fields.append(field.with_type(kind).with_nullable(field.nullable or len(column[0]) < len(objects[0])))
    return fields


def _type(column: Column, declared: pyarrow.DataType, path: str) -> pyarrow.DataType:
    cells, rows = column
    found = set(map(type, cells))
    unknown = declared == _UNKNOWN
    if found == {dict} and (unknown or kinds.is_struct(declared)):
        fields = _fields(column, [] if unknown else list(declared), f"{path}.")
        # Parquet cannot store a struct with no fields.
        return pyarrow.struct(fields) if fields else pyarrow.map_(pyarrow.string(), pyarrow.string())
    if found == {dict} and kinds.is_map(declared):
        items = _items([cell.values() for cell in cells], rows)
        item = declared.item_field.with_type(_type(items, declared.item_type, f"{path}[]"))
        return pyarrow.map_(declared.key_field, item)
    if found == {list} and (unknown or kinds.is_list(declared)):
        item = pyarrow.field("item", _UNKNOWN) if unknown else declared.value_field
        return pyarrow.list_(item.with_type(_type(_items(cells, rows), item.type, f"{path}[]")))
    # Joining batches gives the finest of their units, but nanoseconds end in the year 2262.
    in_nanos = found == {Temporal} and kinds.is_timestamp(declared) and declared.unit == "ns"
    if in_nanos and any(abs(cell.count) * values.NANOS[cell.unit] > 2**63 for cell in cells):
        return pyarrow.timestamp("us", declared.tz)
    if not unknown or not found:
        return declared
    if found <= {int, float, Decimal}:
        return _number_type(cells, found)
    if found == {Temporal} and len({cell.kind for cell in cells}) == 1:
        finest = min(cells, key=lambda cell: values.NANOS[cell.unit])
        return time_type(finest.kind, finest.unit, finest.zone)
    first = values.type_name(cells[0])
    if len(found) == 1 and type(cells[0]) in _SCALARS:
        return _SCALARS[type(cells[0])]
    for cell, row in zip(cells, rows, strict=True):
        if values.type_name(cell) != first:
            cause = (
                f"{values.type_name(cell)}, but row {rows[0] + 1} has {first}; a schema that makes it utf8 takes both"
            )
            raise Misfit(cause, path).in_row(row)
    raise PermanentError(f"column '{path}' holds values of a type that cannot be converted")


def time_type(kind: str, unit: str, zone: str | None) -> pyarrow.DataType:
    if kind == "timestamp":
        return pyarrow.timestamp(unit, zone)
    if kind == "time":
        return (pyarrow.time32 if unit in ("s", "ms") else pyarrow.time64)(unit)
    return pyarrow.date32() if kind == "date" else pyarrow.duration(unit)


def _items(groups: list[Any], rows: list[int]) -> Column:
    return (
        [item for group in groups for item in group if item is not None],
        [row for group, row in zip(groups, rows, strict=True) for item in group if item is not None],
    )


def _number_type(cells: list[Any], found: set[type]) -> pyarrow.DataType:
    if found == {int}:
        if min(cells) >= -(2**63) and max(cells) < 2**63:
            return pyarrow.int64()
    elif Decimal not in found and all(type(cell) is float or abs(cell) <= 2**53 for cell in cells):
        return pyarrow.float64()
    numbers = [values.number(cell) for cell in cells]
    if all(number.is_finite() for number in numbers):
        whole, scale = map(max, zip(*map(values.digits_of, numbers), strict=True))
        if whole + scale <= 76:
            return pyarrow.decimal128(38, scale) if whole + scale <= 38 else pyarrow.decimal256(76, scale)
    return pyarrow.float64()  # filling the column then names any value that a float cannot hold
