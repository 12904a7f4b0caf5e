"""Tables on their way into and out of a user's function. This is imported only if it uses them."""

import sys
from typing import Any

import pyarrow

from flowgen.errors import PermanentError
from flowgen.events import rows
from flowgen.events.payloads import Arrow, Payload


def table_of(payload: Payload) -> pyarrow.Table:
    return pyarrow.Table.from_batches([rows.to_arrow(payload)])


def batch_of(value: Any, arrived: Payload) -> pyarrow.RecordBatch:
    """Copies every column but the input's own, since Arrow shares the memory of a NumPy array, which may be reused."""
    inputs = set().union(*map(_addresses, arrived.batch.columns)) if isinstance(arrived, Arrow) else set()
    try:
        table = _as_table(value)
        if not table.num_rows or not table.num_columns:
            return pyarrow.RecordBatch.from_pylist([], table.schema)
        columns = [
            chunks[0] if len(chunks) == 1 and _addresses(chunks[0]) <= inputs else pyarrow.concat_arrays(chunks)
            for chunks in (column.chunks for column in table.columns)
        ]
    except pyarrow.ArrowException as error:
        cause = "; ".join(map(str, error.args))
        advice = "; yield the table in parts" if "overflow" in cause and "concatenat" in cause else ""
        raise PermanentError(f"the result cannot be made an Arrow table: {cause}{advice}") from None
    return pyarrow.RecordBatch.from_arrays(columns, schema=table.schema)


def _addresses(column: pyarrow.Array) -> set[int]:
    return {buffer.address for buffer in column.buffers() if buffer is not None}


def _as_table(value: Any) -> pyarrow.Table:
    if isinstance(value, pyarrow.Table):
        return value
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return value.to_arrow(compat_level=polars.CompatLevel.oldest())  # few writers know the view types
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        return pyarrow.Table.from_pandas(_flat(value), preserve_index=False).replace_schema_metadata()
    if not (hasattr(value, "columns") or hasattr(value, "schema")):
        raise PermanentError(f"the result is one column, a {type(value).__name__}; return a table or a list")
    return pyarrow.table(value)


def _flat(frame: Any) -> Any:
    """With one level of column names, and the named levels of its index, such as a groupby's keys, as columns."""
    if frame.columns.nlevels > 1:
        frame = frame.set_axis(["_".join(filter(None, map(str, parts))) for parts in frame.columns], axis=1)
    named = [name for name in frame.index.names if name is not None]
    for name in named:
        if name in frame.columns and not frame.index.get_level_values(name).equals(frame[[name]].set_index(name).index):
            raise PermanentError(f"the result's index and one of its columns differ, but are both named '{name}'")
    new = [name for name in named if name not in frame.columns]
    return frame.reset_index(new) if new else frame
