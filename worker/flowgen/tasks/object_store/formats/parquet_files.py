"""Parquet files."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow
import pyarrow.compute as compute
import pyarrow.parquet
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events import arrow_view
from flowgen.events.values import Misfit
from flowgen.tasks.object_store.formats.source import MAX_BATCH_BYTES, MIB

_REFUSALS = (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, pyarrow.ArrowTypeError, OSError)
_LAST_MICROSECOND = 2**63 // 1000  # that a count of nanoseconds reaches, in 2262
_SAMPLE_ROWS = 4096
_SAMPLED_TYPES = (pyarrow.int64(), pyarrow.float64(), pyarrow.string())


def read(file: BinaryIO, rows: int) -> Iterator[pyarrow.RecordBatch]:
    parquet = _opened(file, "ns")
    rows = min(rows, _rows_that_fit(parquet.metadata))
    batches = parquet.iter_batches(rows, use_threads=False)
    if any(column.physical_type == "INT96" for column in parquet.schema):
        batches = _with_far_dates(batches, parquet.schema_arrow, _opened(file, "us", parquet.metadata), rows)
    count = 0
    for batch in batches:
        count += batch.num_rows
        yield batch
    counted = sum(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))
    if count < counted:
        raise EOFError(f"it has {count} rows, but its footer counts {counted}")


def encode(batch: pyarrow.RecordBatch, compression: str | None) -> bytes:
    try:
        return _encoded(batch, compression or "none")
    except _REFUSALS:
        raise arrow_view.located(batch, lambda part: _encoded(part, "none"), _REFUSALS) from None


def _encoded(batch: pyarrow.RecordBatch, compression: str) -> bytes:
    sink = pyarrow.BufferOutputStream()
    repeating = _columns_that_repeat(batch)
    with pyarrow.parquet.ParquetWriter(sink, batch.schema, compression=compression, use_dictionary=repeating) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _columns_that_repeat(batch: pyarrow.RecordBatch) -> list[str] | bool:
    """For the others, such as ids and amounts, a dictionary costs time and saves no space. True means all columns."""
    if batch.num_rows < 2 * _SAMPLE_ROWS or any(field.type.num_fields for field in batch.schema):
        return True
    return [
        field.name
        for field, sample in zip(batch.schema, batch.slice(0, _SAMPLE_ROWS).columns, strict=True)
        if field.type not in _SAMPLED_TYPES or len(sample.unique()) < 0.95 * _SAMPLE_ROWS
    ]


def _opened(
    file: BinaryIO, int96_unit: str, metadata: pyarrow.parquet.FileMetaData | None = None
) -> pyarrow.parquet.ParquetFile:
    return pyarrow.parquet.ParquetFile(
        file,
        metadata=metadata,
        pre_buffer=False,  # or pyarrow would fetch whole row groups ahead, and keep them
        buffer_size=MIB,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _rows_that_fit(metadata: pyarrow.parquet.FileMetaData) -> int:
    """pyarrow does not show the sizes of pages, so this goes by those of the row groups."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    widest = max((group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=0)
    if widest > MAX_BATCH_BYTES:
        raise PermanentError(f"a row unpacks to over {MAX_BATCH_BYTES // MIB} MiB, the limit for one batch")
    return int(MAX_BATCH_BYTES // max(widest, 1))


def _with_far_dates(
    batches: Iterator[pyarrow.RecordBatch], schema: pyarrow.Schema, in_micros: pyarrow.parquet.ParquetFile, rows: int
) -> Iterator[pyarrow.RecordBatch]:
    """Spark, Hive and Impala write INT96 times, which pyarrow wraps around if they do not fit in nanoseconds."""
    names = [field.name for field, other in zip(schema, in_micros.schema_arrow, strict=True) if field != other]
    far = {
        name
        for batch in in_micros.iter_batches(rows, columns=names, use_threads=False)
        for name in names
        for counts in _micros(batch[name])
        if (compute.max(compute.abs(counts)).as_py() or 0) >= _LAST_MICROSECOND
    }
    if not far:
        yield from batches
        return
    first_row = 0
    for batch, mended in zip(batches, in_micros.iter_batches(rows, columns=list(far), use_threads=False), strict=True):
        for name in far:
            if _loses_digits(batch[name], mended[name]):
                row = next(
                    row
                    for row in range(len(batch))
                    if _loses_digits(*(it[name][row : row + 1] for it in (batch, mended)))
                )
                cause = "the column has both nanoseconds and years outside 1678 to 2261, and no timestamp holds both"
                raise Misfit(cause, name).in_row(first_row + row)
            batch = batch.set_column(batch.schema.get_field_index(name), mended.field(name), mended[name])
        first_row += batch.num_rows
        yield batch


def _loses_digits(nanos: pyarrow.Array, micros: pyarrow.Array) -> bool:
    # Multiplying wraps around just as reading did.
    return any(
        not compute.multiply(coarse.view(pyarrow.int64()), 1000).equals(fine.view(pyarrow.int64()))
        for fine, coarse in zip(_leaves(nanos), _leaves(micros), strict=True)
        if fine.type != coarse.type
    )


def _micros(column: pyarrow.Array) -> list[pyarrow.Array]:
    leaves = _leaves(column)
    return [leaf.view(pyarrow.int64()) for leaf in leaves if kinds.is_timestamp(leaf.type) and leaf.type.unit == "us"]


def _leaves(column: pyarrow.Array) -> list[pyarrow.Array]:
    kind = column.type
    if kinds.is_map(kind):
        return _leaves(column.cast(pyarrow.list_(pyarrow.struct([kind.key_field, kind.item_field]))))
    if kinds.is_struct(kind):
        return [leaf for field in column.flatten() for leaf in _leaves(field)]
    return _leaves(column.flatten()) if arrow_view.is_list(kind) else [column]
