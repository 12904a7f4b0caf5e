"""The JSON view of an Arrow batch: an array of row objects, with times as ISO text and binary as base64."""

import base64
import bisect
import math
from collections.abc import Callable
from typing import Any, cast

import pyarrow
import pyarrow.compute
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events.values import NANOS, Misfit, Temporal, iso, shortest

Leaves = Callable[[pyarrow.Array], list[Any]]
_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
# In a field with this metadata, these counts stand for infinity, and their negatives for minus infinity.
MAY_BE_INFINITE = {b"flowgen.may_be_infinite": b"true"}
INFINITE = {"day": 2**31 - 1, "us": 2**63 - 1}


def _json_leaves(column: pyarrow.Array) -> list[Any]:
    kind = column.type
    if kinds.is_timestamp(kind):
        return _timestamps(column)
    if kinds.is_date(kind) or kinds.is_time(kind):
        return _texts(column)
    if kinds.is_duration(kind):
        counts = column.view(pyarrow.int64()).to_pylist()
        return [None if count is None else iso(Temporal(count, "duration", kind.unit)) for count in counts]
    leaves = plain_leaves(column)
    if kinds.is_integer(kind) or kinds.is_string(kind) or kinds.is_boolean(kind) or kinds.is_decimal(kind):
        return leaves
    return [_scalar(leaf) for leaf in leaves]


def leaves_with_infinity(column: pyarrow.Array) -> list[Any]:
    leaves, kind = _json_leaves(column), column.type
    if kinds.is_date32(kind):
        counts, infinite = column.view(pyarrow.int32()), INFINITE["day"]
    elif kinds.is_timestamp(kind) and kind.unit == "us":
        counts, infinite = column.view(pyarrow.int64()), INFINITE["us"]
    else:
        return leaves
    names = {infinite: "infinity", -infinite: "-infinity"}
    return list(map(names.get, counts.to_pylist(), leaves))


def plain_leaves(column: pyarrow.Array) -> list[Any]:
    if kinds.is_floating(column.type) and (bits := column.type.bit_width) < 64:
        return [leaf and shortest(leaf, bits) for leaf in column.cast(pyarrow.float64()).to_pylist()]
    return list(column.to_pylist())


def rows(batch: pyarrow.RecordBatch, leaves: Leaves = _json_leaves) -> list[dict[str, Any]]:
    """`leaves` reads the columns that have no columns inside them."""
    try:
        return _rows(batch, leaves)
    except Misfit:
        raise located(batch, lambda part: _rows(part, leaves), Misfit) from None


def located(batch: pyarrow.RecordBatch, work: Callable[[pyarrow.RecordBatch], object], failure: Any) -> PermanentError:
    """Narrows work that fails with `failure` on a whole batch down to one cell."""

    def error_of(part: pyarrow.RecordBatch) -> Exception | None:
        try:
            work(part)
        except failure as error:
            return cast(Exception, error)
        return None

    for index, name in enumerate(batch.schema.names):
        column = batch.select([index])
        if error := error_of(column):
            row = bisect.bisect(range(len(column)), False, key=lambda last: bool(error_of(column[: last + 1])))
            return Misfit(str(error), name).in_row(row)
    return PermanentError(str(error_of(batch)))


def _rows(batch: pyarrow.RecordBatch, leaves: Leaves) -> list[dict[str, Any]]:
    names = batch.schema.names
    marked = leaves_with_infinity if leaves is _json_leaves else leaves
    columns = [
        cells(column, marked if field.metadata == MAY_BE_INFINITE else leaves)
        for field, column in zip(batch.schema, batch.columns, strict=True)
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def cells(column: pyarrow.Array, leaves: Leaves) -> list[Any]:
    kind = column.type
    if kinds.is_dictionary(kind):
        return cells(column.dictionary_decode(), leaves)
    if kinds.is_struct(kind):
        fields = _rows(pyarrow.RecordBatch.from_arrays(column.flatten(), [field.name for field in kind]), leaves)
        valid = column.is_valid().to_pylist()
        return [row if present else None for row, present in zip(fields or [{}] * len(valid), valid, strict=True)]
    if kinds.is_map(kind):
        entry = pyarrow.struct([kind.key_field, kind.item_field])
        return [
            None if entries is None else {str(key): value for key, value in map(dict.values, entries)}
            for entries in cells(column.cast(pyarrow.list_(entry)), leaves)
        ]
    if is_list(kind):
        items = iter(cells(column.flatten(), leaves))
        lengths = pyarrow.compute.list_value_length(column).to_pylist()
        return [None if length is None else [next(items) for _ in range(length)] for length in lengths]
    return leaves(column)


def is_list(kind: pyarrow.DataType) -> bool:
    return bool(kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind))


def _timestamps(column: pyarrow.Array) -> list[str | None]:
    # Through text, since Python's datetime would drop nanoseconds.
    suffix = "Z" if column.type.tz else ""
    texts = _texts(column.cast(pyarrow.timestamp(column.type.unit)))
    return [text and _without_trailing_zeros(text.replace(" ", "T")) + suffix for text in texts]


def _texts(column: pyarrow.Array) -> list[Any]:
    texts = column.cast(pyarrow.string())
    # pyarrow writes "<value out of range: ...>" in place of a year beyond 32767.
    if not pyarrow.compute.any(pyarrow.compute.starts_with(texts, "<")).as_py():
        return list(texts.to_pylist())
    pairs = zip(texts.to_pylist(), column, strict=True)
    return [_far_time(cell) if text and text[0] == "<" else text for text, cell in pairs]


def _far_time(cell: pyarrow.Scalar) -> str:
    if kinds.is_time(cell.type):
        if cell.type.unit == "us" and cell.value * NANOS["us"] == NANOS["day"]:
            return "24:00:00.000000"
        raise Misfit("a time of day outside 00:00 to 24:00 has no text form")
    unit = "day" if kinds.is_date32(cell.type) else getattr(cell.type, "unit", "ms")
    cycles, count = divmod(cell.value, _DAYS_IN_400_YEARS * NANOS["day"] // NANOS[unit])
    text = pyarrow.scalar(count, cell.type).cast(pyarrow.string()).as_py()
    return f"{int(text[:4]) + 400 * cycles}{text[4:]}"


def _without_trailing_zeros(text: str) -> str:
    while "." in text and text.endswith("000"):
        text = text[:-3]
    return text.removesuffix(".")


def _scalar(cell: Any) -> Any:
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return cell if cell is None or isinstance(cell, str | int) else str(cell)
