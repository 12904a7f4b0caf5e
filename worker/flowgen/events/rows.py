"""Any event's data as the rows of a table. These functions block, so call them on a thread."""

from typing import Any

import pyarrow

from flowgen.errors import PermanentError
from flowgen.events import arrow_infer, arrow_values, avro_schema, avro_view, values
from flowgen.events.arrow_cast import cast_batch
from flowgen.events.payloads import Arrow, Avro, Batch, Bytes, Payload

__all__ = ["cast_batch", "exact_rows", "exact_value", "parts_of", "rows_of", "schema_of", "to_arrow"]

_BUFFER_KEYS = {"batch", "batch_size", "flush_reason", "partition_key"}


def rows_of(payload: Payload) -> list[dict[str, Any]]:
    """The rows in their JSON view."""
    _refuse_bytes(payload)
    return _objects(_items(payload.view()))


def exact_rows(payload: Payload) -> list[dict[str, Any]]:
    """The rows with nothing lost: Arrow's and Avro's times are `Temporal`, and their bytes and NaN stay."""
    return _objects([item for part in parts_of(payload) for item in _items(exact_value(part))])


def exact_value(payload: Payload) -> Any:
    _refuse_bytes(payload)
    if isinstance(payload, Arrow):
        return arrow_values.exact_rows(payload.batch)
    return avro_view.exact_value(payload.schema, payload.datum) if isinstance(payload, Avro) else payload.view()


def to_arrow(
    payload: Payload, schema: pyarrow.Schema | None = None, *, drop_extra: bool = False
) -> pyarrow.RecordBatch:
    """With a schema, a value in a column that it lacks is an error, unless `drop_extra` is set."""
    if (batch := _already_arrow(payload)) is not None:
        return batch if schema is None else cast_batch(batch, schema, drop_extra=drop_extra)
    rows = exact_rows(payload)
    return arrow_values.batch_of(rows, schema_of(payload, rows) if schema is None else schema, drop_extra)


def schema_of(payload: Payload, rows: list[dict[str, Any]]) -> pyarrow.Schema:
    """The types that the payload declares, and for the rest those that its `exact_rows` need."""
    parts = parts_of(payload)
    declared = [part.batch.schema for part in parts if isinstance(part, Arrow)]
    declared += map(avro_schema.arrow_schema_of, dict.fromkeys(part.schema for part in parts if isinstance(part, Avro)))
    try:
        merged = pyarrow.unify_schemas(declared, promote_options="permissive") if declared else None
    except pyarrow.ArrowException as error:
        raise PermanentError(f"the rows' own schemas cannot be joined, so give a schema: {error}") from None
    schema = arrow_infer.infer_schema(rows, merged)
    if rows and not len(schema):
        raise PermanentError("every row is an empty object, so there are no columns; give a schema")
    return schema


def _already_arrow(payload: Payload) -> pyarrow.RecordBatch | None:
    parts = parts_of(payload)
    batches = [part.batch for part in parts if isinstance(part, Arrow)]
    if len(batches) < len(parts) or any(batch.schema != batches[0].schema for batch in batches):
        return None
    return batches[0] if len(batches) == 1 else pyarrow.concat_batches(batches)


def parts_of(payload: Payload) -> list[Payload]:
    if isinstance(payload, Batch) and payload.is_typed:
        return [part for member in payload.parts for part in parts_of(member)]
    return [payload]


def _refuse_bytes(payload: Payload) -> None:
    if isinstance(payload, Bytes):
        raise PermanentError("the data is raw bytes, which have no rows; have the task that reads it parse it")


def _items(data: Any) -> list[Any]:
    # A record of the user's own may have a `batch` too, and then its other fields must not be lost.
    if isinstance(data, dict) and isinstance(data.get("batch"), list) and data.keys() <= _BUFFER_KEYS:
        return [item for member in data["batch"] for item in _items(member)]
    return data if isinstance(data, list) else [data]


def _objects(items: list[Any]) -> list[dict[str, Any]]:
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise PermanentError(f"row {index + 1} is {values.type_name(item)}, but a row must be an object")
    return items
