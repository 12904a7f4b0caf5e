"""Arrow columns to Python values and back, with nothing lost: times are `Temporal`, and bytes and NaN stay."""

import functools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import pyarrow
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events import arrow_view, values
from flowgen.events.values import Misfit, Temporal

Fit = Callable[[Any], Any]


def exact_rows(batch: pyarrow.RecordBatch) -> list[dict[str, Any]]:
    return arrow_view.rows(batch, _exact_leaves)


def exact_cells(column: pyarrow.Array) -> list[Any]:
    return arrow_view.cells(column, _exact_leaves)


def _exact_leaves(column: pyarrow.Array) -> list[Any]:
    if not (time := time_of(column.type)):
        return arrow_view.plain_leaves(column)
    counts = column.view(pyarrow.int32() if column.type.bit_width == 32 else pyarrow.int64()).to_pylist()
    zone = getattr(column.type, "tz", None)
    return [None if count is None else Temporal(count, *time, zone) for count in counts]


def time_of(kind: pyarrow.DataType) -> tuple[str, str] | None:
    """The kind and unit of a temporal type."""
    if kinds.is_date(kind):
        return "date", "day" if kinds.is_date32(kind) else "ms"
    for name, test in (("timestamp", kinds.is_timestamp), ("time", kinds.is_time), ("duration", kinds.is_duration)):
        if test(kind):
            return name, kind.unit
    return None


def is_text(kind: pyarrow.DataType) -> bool:
    return bool(kinds.is_string(kind) or kinds.is_large_string(kind) or kinds.is_string_view(kind))


def is_bytes(kind: pyarrow.DataType) -> bool:
    tests = (kinds.is_binary, kinds.is_large_binary, kinds.is_binary_view, kinds.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def batch_of(rows: Sequence[dict[str, Any]], schema: pyarrow.Schema, drop_extra: bool) -> pyarrow.RecordBatch:
    names = set(schema.names)
    if not drop_extra and not names.issuperset(set().union(*rows)):
        for index, row in enumerate(rows):
            if extra := _extra(row, names):
                raise extra.in_row(index)
    columns = [column_of([row.get(name) for row in rows], schema.field(name), drop_extra) for name in schema.names]
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)


def column_of(cells: list[Any], field: pyarrow.Field, drop_extra: bool, first_row: int = 0) -> pyarrow.Array:
    if set(map(type, cells)) <= {_as_it_is(field.type), *([NoneType] if field.nullable else [])}:
        try:
            return pyarrow.array(cells, field.type)
        except (OverflowError, pyarrow.ArrowInvalid):
            pass  # the slow way finds the row
    fit = _fit_field(field, drop_extra)
    fitted: list[Any] = []
    try:
        for cell in cells:
            fitted.append(fit(cell))
        return pyarrow.array(fitted, field.type)
    except Misfit as misfit:
        raise misfit.under(field.name).in_row(first_row + len(fitted)) from None
    except pyarrow.ArrowException as error:
        raise PermanentError(f"column '{field.name}' cannot be made {field.type}: {error}") from None


def _as_it_is(kind: pyarrow.DataType) -> type | None:
    """The Python type that pyarrow takes for this type without changing a value."""
    for test, python in ((is_text, str), (kinds.is_integer, int), (kinds.is_float64, float), (kinds.is_boolean, bool)):
        if test(kind):
            return python
    return None


def _extra(row: dict[str, Any], names: set[str]) -> Misfit | None:
    name = next((key for key, value in row.items() if key not in names and value is not None), None)
    return None if name is None else values.not_in_schema(name)


def _fit_field(field: pyarrow.Field, drop_extra: bool) -> Fit:
    fit, nullable = _fit_type(field.type, drop_extra), field.nullable

    def fit_field(value: Any) -> Any:
        if value is not None:
            return fit(value)
        if not nullable:
            raise values.null_refused()
        return None

    return fit_field


def _fit_type(kind: pyarrow.DataType, drop_extra: bool) -> Fit:
    if kinds.is_dictionary(kind):
        return _fit_type(kind.value_type, drop_extra)
    if is_text(kind):
        return values.text
    if kinds.is_boolean(kind):
        return values.boolean
    if kinds.is_integer(kind):
        return functools.partial(values.integer, bits=kind.bit_width, signed=kinds.is_signed_integer(kind))
    if kinds.is_floating(kind):
        return functools.partial(values.floating, bits=kind.bit_width)
    if kinds.is_decimal(kind):
        return functools.partial(values.fixed_point, precision=kind.precision, scale=kind.scale)
    if is_bytes(kind):
        return functools.partial(values.binary, size=kind.byte_width if kinds.is_fixed_size_binary(kind) else None)
    if time := time_of(kind):
        return functools.partial(values.temporal, kind=time[0], unit=time[1])
    if kinds.is_struct(kind):
        fits = {field.name: _fit_field(field, drop_extra) for field in kind}
        return functools.partial(_struct, fits, None if drop_extra else set(fits))
    if kinds.is_map(kind):
        return functools.partial(_map, _fit_field(kind.key_field, drop_extra), _fit_field(kind.item_field, drop_extra))
    if arrow_view.is_list(kind):
        return functools.partial(_list, _fit_field(kind.value_field, drop_extra), getattr(kind, "list_size", None))
    return functools.partial(_nothing, kind)


def _struct(fits: dict[str, Fit], allowed: set[str] | None, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise values.refused(value, "is not an object")
    if allowed is not None and not allowed.issuperset(value) and (extra := _extra(value, allowed)):
        raise extra
    return {name: values.within(name, fit, value.get(name)) for name, fit in fits.items()}


def _map(fit_key: Fit, fit_item: Fit, value: Any) -> list[tuple[Any, Any]]:
    if not isinstance(value, dict):
        raise values.refused(value, "is not an object")
    return [(values.within(key, fit_key, key), values.within(key, fit_item, item)) for key, item in value.items()]


def _list(fit: Fit, size: int | None, value: Any) -> list[Any]:
    if size is not None and isinstance(value, list) and len(value) != size:
        raise Misfit(f"the array has {len(value)} items, not {size}")
    return values.each(fit, value)


def _nothing(kind: pyarrow.DataType, value: Any) -> None:
    raise values.refused(value, f"cannot be made {kind}")
