"""Data on its way into and out of a user's function. pyarrow, pandas and Polars are imported only if it uses them."""

import datetime
import pickle
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import orjson

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload, Text

if TYPE_CHECKING:
    import pyarrow

_MAY_BE_TOO_DEEP = 2 * json_codec.MAX_DEPTH


def own_copy(payload: Payload) -> Any:
    if isinstance(payload, Bytes):
        return payload.view() if type(payload) is Text else payload.content
    if isinstance(payload, Arrow | Avro):  # by way of JSON text, a decimal would become a float
        return pickle.loads(pickle.dumps(payload.view()))
    return json_codec.loads(payload.json())


def table_of(payload: Payload) -> "pyarrow.Table":
    import pyarrow

    from flowgen.events import rows

    return pyarrow.Table.from_batches([rows.to_arrow(payload)])


def payload_of(value: Any) -> Payload:
    """It shares nothing that the function could go on to change."""
    if type(value) is not dict:
        if isinstance(value, bytes | bytearray | memoryview):
            return Bytes(bytes(value))
        if (table := _as_table(value)) is not None:
            return Arrow(_as_batch(table))
    return Json(text=json_of(value))


def json_of(value: Any, what: str = "the result") -> bytes:
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:
        text = _json_of_other_types(value, what)
    if len(text) > _MAY_BE_TOO_DEEP and text.count(b"[") + text.count(b"{") > json_codec.MAX_DEPTH:
        json_codec.check(text)
    return bytes(memoryview(text))  # without orjson's spare room


def _json_of_other_types(value: Any, what: str) -> bytes:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        cause = str(error).replace("Type is not JSON serializable: ", "it holds a value of type ")
    raise PermanentError(f"{what} cannot be written as JSON: {cause}")


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return orjson.Fragment(json_codec.dumps(value))
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.date):  # a subclass, such as pandas's Timestamp
        return value.isoformat()
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        # As a list, a time in nanoseconds would become a bare number.
        return (value.astype(str) if value.dtype.kind == "M" else value).tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):  # a named one
        return list(value)
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    raise TypeError


def _as_table(value: Any) -> "pyarrow.Table | None":
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.LazyFrame):
        value = value.collect()
    if not hasattr(type(value), "__arrow_c_stream__"):
        return None
    import pyarrow

    if isinstance(value, pyarrow.Table):
        return value
    if polars and isinstance(value, polars.DataFrame):
        return value.to_arrow(compat_level=polars.CompatLevel.oldest())  # few writers know the view types
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        # A named index holds data, such as the keys of a groupby. Arrow would share the frame's writable memory.
        has_data = any(name is not None and name not in value.columns for name in value.index.names)
        frame = (value.reset_index() if has_data else value).copy()
        return pyarrow.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if not (hasattr(value, "columns") or hasattr(value, "schema")):
        raise PermanentError(f"the result is one column, a {type(value).__name__}; return a table or a list")
    return pyarrow.table(value)


def _as_batch(table: "pyarrow.Table") -> "pyarrow.RecordBatch":
    import pyarrow

    batches = table.combine_chunks().to_batches()
    if len(batches) > 1:
        raise PermanentError("a column of the result is larger than 2 GiB; yield the table in parts")
    return batches[0] if batches else pyarrow.RecordBatch.from_pylist([], table.schema)
