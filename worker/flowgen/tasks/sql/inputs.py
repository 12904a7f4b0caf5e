"""Events, lookup files and parameters, in forms that DuckDB takes without loss. Everything here blocks."""

import io
from decimal import Decimal
from typing import Any

import pyarrow
import pyarrow.types as kinds

from flowgen.api import Arrow, Payload, PermanentError
from flowgen.events import arrow_infer, arrow_values, rows
from flowgen.events.payloads import Batch
from flowgen.tasks.object_store import formats
from flowgen.tasks.sql.config import LookupTable

_MOST_DIGITS = 38


def table_of(payload: Payload, declared: pyarrow.Schema | None = None) -> pyarrow.RecordBatch:
    """The columns in `declared` come first, and have its types. The others are kept."""
    batch = rows.to_arrow(payload) if declared is None else _with_declared(payload, declared)
    _refuse_twins(batch.schema, "")
    readable = pyarrow.schema(map(_readable, batch.schema))
    if readable == batch.schema:
        return batch
    columns = []
    for field, column in zip(readable, batch.columns, strict=True):
        try:
            columns.append(column.cast(field.type))
        except pyarrow.ArrowException as error:
            raise PermanentError(f"DuckDB cannot hold column '{field.name}' exactly: {error}") from None
    return pyarrow.RecordBatch.from_arrays(columns, schema=readable)


def lookup_table(content: bytes, options: LookupTable, schema: str | None, limit: float) -> pyarrow.RecordBatch:
    parts, size = [], 0
    for payload in formats.read(lambda: io.BytesIO(content), options.resource, options, schema):
        parts.append(payload)
        if (size := size + payload.size()) > limit:
            raise PermanentError(f"{options.resource} holds more than max_memory")
    table = table_of(parts[0] if len(parts) == 1 else Batch(parts, {"batch_size": len(parts)})) if parts else None
    if table is None or not table.num_columns:
        raise PermanentError(f"{options.resource} has no rows")
    return table


def check_parameter(name: str, value: Any) -> None:
    """DuckDB would turn a mixed list into text, and a very long number into a float."""
    if isinstance(value, list | dict | Decimal):
        try:
            [field] = arrow_infer.infer_schema([{name: value}])
        except PermanentError:
            raise PermanentError(f"{name} has an array that mixes kinds of values, which SQL cannot hold") from None
        if _readable(field) != field:
            raise PermanentError(f"{name} has a number of more than {_MOST_DIGITS} digits; pass it as text")


def _with_declared(payload: Payload, declared: pyarrow.Schema) -> pyarrow.RecordBatch:
    names = set(declared.names)
    if isinstance(payload, Arrow):
        others = [field for field in payload.batch.schema if field.name not in names]
        return rows.cast_batch(payload.batch, pyarrow.schema([*declared, *others]))
    records = rows.exact_rows(payload)
    rest = [other for row in records if (other := {key: cell for key, cell in row.items() if key not in names})]
    others = [field.with_nullable(True) for field in rows.schema_of(payload, rest) if field.name not in names]
    return arrow_values.batch_of(records, pyarrow.schema([*declared, *others]), False)


def _refuse_twins(fields: Any, parent: str) -> None:
    seen: dict[str, str] = {}
    for field in fields:
        if (twin := seen.get(folded := field.name.lower())) is not None:
            raise PermanentError(
                f"SQL cannot tell the columns '{parent}{twin}' and '{parent}{field.name}' apart; rename one of them"
            )
        seen[folded] = field.name
        if field.type.num_fields:
            _refuse_twins(map(field.type.field, range(field.type.num_fields)), f"{parent}{field.name}.")


def _readable(field: pyarrow.Field) -> pyarrow.Field:
    kind = field.type
    if kinds.is_struct(kind):
        return field.with_type(pyarrow.struct(map(_readable, kind)))
    if kinds.is_map(kind):
        return field.with_type(pyarrow.map_(_readable(kind.key_field), _readable(kind.item_field)))
    if kinds.is_list(kind):
        return field.with_type(pyarrow.list_(_readable(kind.value_field)))
    if kinds.is_decimal256(kind):
        fits = kind.precision <= _MOST_DIGITS
        return field.with_type(pyarrow.decimal128(kind.precision, kind.scale) if fits else pyarrow.string())
    if kinds.is_float16(kind):
        return field.with_type(pyarrow.float32())
    if kinds.is_duration(kind) and kind.unit == "ns":  # DuckDB would drop the nanoseconds unasked
        return field.with_type(pyarrow.duration("us"))
    return field
