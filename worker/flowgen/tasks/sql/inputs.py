"""Events, lookup files and parameters, in forms that DuckDB takes without loss. Everything here blocks."""

import io
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow
import pyarrow.types as kinds

from flowgen.api import Arrow, Json, Payload, PermanentError
from flowgen.events import arrow_infer, arrow_values, rows, schemas
from flowgen.events.payloads import Batch
from flowgen.tasks.object_store import formats
from flowgen.tasks.sql.config import LookupTable

_MOST_DIGITS = 38


def table_of(payload: Payload, declared: pyarrow.Schema | None = None) -> pyarrow.RecordBatch:
    """The columns in `declared` come first, and have its types. The others are kept."""
    batch = rows.to_arrow(payload) if declared is None else _with_declared(payload, declared)
    _check_names(batch.schema, "")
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
    table = table_of(Batch(parts, {"batch_size": len(parts)})) if parts else pyarrow.record_batch({})
    if not table.num_columns:
        if schema is None:
            raise PermanentError(f"{options.resource} has no rows; an empty table needs a `schema`")
        return table_of(Json([]), schemas.columns(schema))
    return table


def parameter(connection: duckdb.DuckDBPyConnection, name: str, value: Any) -> Any:
    """Left to guess, DuckDB turns a mixed list into text, long numbers into floats, and some objects into maps."""
    if not isinstance(value, list | dict | Decimal):
        return value
    try:
        schema = arrow_infer.infer_schema([{name: value}])
    except PermanentError:
        raise PermanentError(f"{name} has an array that mixes kinds of values, which SQL cannot hold") from None
    _check_names(schema, "")
    if _readable(schema[0]) != schema[0]:
        raise PermanentError(f"{name} has a number of more than {_MOST_DIGITS} digits; pass it as text")
    if isinstance(value, Decimal):
        return value
    typed = arrow_values.batch_of([{name: value}], schema, False)
    return duckdb.Value(arrow_values.exact_rows(typed)[0][name], connection.from_arrow(typed).types[0])


def _with_declared(payload: Payload, declared: pyarrow.Schema) -> pyarrow.RecordBatch:
    names = set(declared.names)
    if isinstance(payload, Arrow):
        others = [field for field in payload.batch.schema if field.name not in names]
        return rows.cast_batch(payload.batch, pyarrow.schema([*declared, *others]))
    records = rows.exact_rows(payload)
    rest = [other for row in records if (other := {key: cell for key, cell in row.items() if key not in names})]
    others = [field.with_nullable(True) for field in rows.schema_of(payload, rest) if field.name not in names]
    return arrow_values.batch_of(records, pyarrow.schema([*declared, *others]), False)


def _check_names(fields: Any, parent: str) -> None:
    seen: dict[str, str] = {}
    for place, field in enumerate(fields):
        if "\0" in field.name:  # DuckDB would end the name there
            raise PermanentError(f"the key {parent + field.name!r} has a NUL character, which SQL cannot hold")
        if parent and not field.name:
            raise PermanentError(f"'{parent[:-1]}' has an empty key, which SQL cannot hold")
        if (twin := seen.get(folded := field.name.lower() or f"v{place}")) is not None:
            raise PermanentError(
                f"SQL cannot tell the columns '{parent}{twin}' and '{parent}{field.name}' apart; rename one of them"
            )
        seen[folded] = field.name
        if field.type.num_fields:
            _check_names(map(field.type.field, range(field.type.num_fields)), f"{parent}{field.name}.")


def _readable(field: pyarrow.Field) -> pyarrow.Field:
    kind = field.type
    if kinds.is_struct(kind):
        return field.with_type(pyarrow.struct(map(_readable, kind)))
    if kinds.is_map(kind):
        return field.with_type(pyarrow.map_(_readable(kind.key_field), _readable(kind.item_field)))
    if kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind):
        item = _readable(kind.value_field)
        return field if item == kind.value_field else field.with_type(pyarrow.large_list(item))
    if kinds.is_decimal256(kind):
        fits = kind.precision <= _MOST_DIGITS
        return field.with_type(pyarrow.decimal128(kind.precision, kind.scale) if fits else pyarrow.string())
    if kinds.is_float16(kind):
        return field.with_type(pyarrow.float32())
    if kinds.is_duration(kind) and kind.unit == "ns":  # DuckDB would drop the nanoseconds unasked
        return field.with_type(pyarrow.duration("us"))
    return field
