"""CSV in and out."""

import functools
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow
import pyarrow.compute as compute
import pyarrow.csv
import pyarrow.types as kinds

from flowgen.events import arrow_view, json_codec
from flowgen.tasks.object_store.faults import SetAside
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import csv_cells, csv_layout, text_tables
from flowgen.tasks.object_store.formats.source import Opener, as_text


def read(
    open_file: Opener, options: FormatOptions, schema: pyarrow.Schema | None, set_aside: SetAside | None = None
) -> Iterator[pyarrow.RecordBatch]:
    passes = [set_aside]
    if schema is None and options.infer_types_from == "whole_file":  # only the second pass tells of its bad rows
        passes.insert(0, set_aside and (lambda line, text, error: None))
    return text_tables.read(lambda: _cells(open_file, options, passes.pop(0)), options, schema, set_aside)


def encode(batch: pyarrow.RecordBatch, options: FormatOptions) -> bytes:
    delimiter = options.delimiter or ","
    flat = pyarrow.RecordBatch.from_arrays(list(map(_flat, batch.columns, batch.schema)), batch.schema.names)
    # pyarrow quotes only text, though such a delimiter can be part of a number or a date.
    quoting = "all_valid" if delimiter.isalnum() or delimiter in "+-." else "needed"
    style = functools.partial(pyarrow.csv.WriteOptions, delimiter=delimiter, quoting_style=quoting)
    sink = pyarrow.BufferOutputStream()
    pyarrow.csv.write_csv(flat[:0], sink, style(include_header=options.has_header))
    # Readers skip a row of nulls as blank, unless one of its cells is quoted. Text is where that does least harm.
    quoted = next((index for index, column in enumerate(flat.columns) if kinds.is_string(column.type)), 0)
    nulls = f'{delimiter * quoted}""{delimiter * (flat.num_columns - quoted - 1)}\n'.encode()
    start = 0
    for end in [*_null_rows(flat), flat.num_rows]:
        if end > start:
            pyarrow.csv.write_csv(flat[start:end], sink, style(include_header=False))
        if end < flat.num_rows:
            sink.write(nulls)
        start = end + 1
    return bytes(sink.getvalue())


def _cells(
    open_file: Opener, options: FormatOptions, set_aside: SetAside | None
) -> Generator[text_tables.Cells, None, None]:
    with open_file() as file, as_text(file, options.encoding) as text:
        if layout := csv_layout.find(text, options):
            yield from csv_cells.blocks(text, layout, options, set_aside)


def _null_rows(batch: pyarrow.RecordBatch) -> list[int]:
    if not all(column.null_count for column in batch.columns):
        return []
    nulls = functools.reduce(compute.and_, (column.is_null() for column in batch.columns))
    return list(compute.indices_nonzero(nulls).to_pylist())


def _flat(column: pyarrow.Array, field: pyarrow.Field) -> pyarrow.Array:
    """What pyarrow cannot write, or spells its own way, is written as in JSON."""
    plain = (kinds.is_integer, kinds.is_floating, kinds.is_decimal, kinds.is_boolean, kinds.is_string)
    if any(is_kind(column.type) for is_kind in plain):
        return column
    if kinds.is_date(column.type) and _all_of_four_digits(column):
        return column
    rows = arrow_view.rows(pyarrow.RecordBatch.from_arrays([column], schema=pyarrow.schema([field.with_name("cell")])))
    return pyarrow.array([_cell_text(row["cell"]) for row in rows], pyarrow.string())


def _cell_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json_codec.dumps(value).decode()


def _all_of_four_digits(dates: pyarrow.Array) -> bool:
    """pyarrow writes "<value out of range>" in place of a date in a far year."""
    lengths = compute.binary_length(dates.cast(pyarrow.string()))
    return not compute.not_equal(lengths, len("2000-01-01")).true_count
