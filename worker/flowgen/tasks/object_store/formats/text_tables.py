"""Makes a typed table of cells that are all text, for CSV files and sheets alike."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

import pyarrow
import pyarrow.compute as compute
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events.rows import cast_batch
from flowgen.events.values import ExtraColumn
from flowgen.tasks.object_store.faults import SetAside
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import headers
from flowgen.tasks.object_store.formats.csv_types import Column, Survey, with_decimal_point
from flowgen.tasks.object_store.formats.sifting import sift
from flowgen.tasks.object_store.formats.source import MIB, excerpt

# Types are settled on this much of the file, which is held meanwhile.
SAMPLE_BYTES = 8 * MIB

Place = TypeVar("Place")


class Cells(NamedTuple):
    rows: pyarrow.RecordBatch
    # Says where the row of that index is in the file, such as "line 7".
    place: Callable[[int], str]
    # The number of that line, and the row's text.
    origin: Callable[[int], tuple[int, str]]
    # Semicolons and tabs hint at decimal commas.
    delimiter: str = ","


class _Block(NamedTuple):
    cells: pyarrow.RecordBatch
    place: Callable[[int], str]
    origin: Callable[[int], tuple[int, str]]
    delimiter: str
    unnamed: frozenset[str]


def read(
    cells: Callable[[], Generator[Cells, None, None]],
    options: FormatOptions,
    schema: pyarrow.Schema | None,
    set_aside: SetAside | None = None,
) -> Iterator[pyarrow.RecordBatch]:
    """Each call of `cells` starts at the top of the table, with the header if there is one."""
    with closing(cells()) as source:
        blocks = _named(source, options)
        if schema is not None:
            rows = 0
            for block in blocks:
                yield from _cast(block, schema, options, rows, set_aside)
                rows += block.cells.num_rows
        elif options.infer_types_from == "whole_file":
            columns = _settle(blocks, options)
            with closing(cells()) as again:
                yield from _convert(_named(again, options), columns, set_aside)
        else:
            sample = _sample(blocks)
            columns = _settle(sample, options)
            yield from _convert(
                itertools.chain((sample.pop(0) for _ in range(len(sample))), blocks), columns, set_aside
            )


def _named(source: Iterable[Cells], options: FormatOptions) -> Iterator[_Block]:
    names: list[str] = []
    unnamed = frozenset[str]()
    for cells, place, origin, delimiter in source:
        if not names and options.has_header:
            header = [column[0].as_py() for column in cells.columns]
            names, cells, place = headers.column_names(header), cells[1:], _below_header(place)
            origin = _below_header(origin)
            if any(header):
                unnamed = frozenset(name for name, given in zip(names, header, strict=True) if given is None)
        names = names or headers.column_names([None] * cells.num_columns)
        if cells.num_rows:
            columns = [_with_nulls(column, options.null_values) for column in cells.columns]
            yield _Block(pyarrow.RecordBatch.from_arrays(columns, names), place, origin, delimiter, unnamed)


def _below_header(place: Callable[[int], Place]) -> Callable[[int], Place]:
    return lambda index: place(index + 1)


def _with_nulls(column: pyarrow.Array, words: list[str]) -> pyarrow.Array:
    if not words:
        return column
    nulls = compute.is_in(column, pyarrow.array(words))
    # A cell that is only marked as null keeps its characters, and `csv_types` looks at those.
    return compute.if_else(nulls, None, compute.if_else(nulls, "", column))


def _sample(blocks: Iterator[_Block]) -> list[_Block]:
    sample, size = [], 0
    for block in blocks:
        sample.append(block)
        size += block.cells.nbytes - 4 * block.cells.num_rows * (block.cells.num_columns - 1)  # less Arrow's offsets
        if size >= SAMPLE_BYTES:
            break
    return sample


def _settle(blocks: Iterable[_Block], options: FormatOptions) -> dict[str, Column]:
    surveys: dict[str, Survey] = {}
    unnamed = frozenset[str]()
    for block in blocks:
        if not surveys:
            surveys = {name: Survey(name, block.delimiter, options.decimal_mark) for name in block.cells.schema.names}
            unnamed = block.unnamed
        for survey, column in zip(surveys.values(), block.cells.columns, strict=True):
            survey.add(column)
    # A column with neither a name nor a value is a spreadsheet's margin, and is left out.
    return {
        name: Column(pyarrow.null()) if survey.empty and name in unnamed else survey.column()
        for name, survey in surveys.items()
    }


def _convert(
    blocks: Iterable[_Block], columns: dict[str, Column], set_aside: SetAside | None
) -> Iterator[pyarrow.RecordBatch]:
    rows = 0
    for block in blocks:
        convert = functools.partial(_convert_rows, block.cells, columns, rows)
        yield from sift(convert, 0, block.cells.num_rows, functools.partial(_refuse, block, set_aside))
        rows += block.cells.num_rows


def _convert_rows(
    block: pyarrow.RecordBatch, columns: dict[str, Column], first_row: int, start: int, end: int
) -> pyarrow.RecordBatch:
    converted = {}
    for (name, column), cells in zip(columns.items(), block[start:end].columns, strict=True):
        values = column.convert(cells)
        if values is None:
            index = column.first_misfit(cells)
            raise PermanentError(
                f"column '{name}' starts as {column.type}, but row {first_row + start + index + 1} holds "
                f"{excerpt(cells[index].as_py() or '')}. Set `schema`, or `infer_types_from: whole_file`"
            )
        if not kinds.is_null(column.type):
            converted[name] = values
    return pyarrow.RecordBatch.from_pydict(converted)


def _refuse(block: _Block, set_aside: SetAside | None, index: int, error: PermanentError) -> None:
    if set_aside is None:
        raise PermanentError(f"{block.place(index)}: {error}") from None
    set_aside(*block.origin(index), str(error))


def _cast(
    block: _Block, schema: pyarrow.Schema, options: FormatOptions, first_row: int, set_aside: SetAside | None
) -> Iterator[pyarrow.RecordBatch]:
    cells = block.cells
    if not options.has_header:
        if len(schema) != cells.num_columns:
            raise PermanentError(f"it has {cells.num_columns} columns and no header, but `schema` has {len(schema)}")
        cells = cells.rename_columns(schema.names)
    # A header's names lose the spaces around them.
    spelt = {name.strip(): name for name in schema.names} | {name: name for name in schema.names}
    cells = cells.rename_columns([spelt.get(name, name) for name in cells.schema.names])
    if set(cells.schema.names).isdisjoint(schema.names):
        raise PermanentError(
            f"its header, {excerpt(', '.join(cells.schema.names))}, has none of the columns of `schema`. If that is a "
            "row of the table, set `has_header: false`; if it is a title, set `skip_rows`"
        )

    def cast(start: int, end: int) -> pyarrow.RecordBatch:
        return _cast_rows(cells[start:end], schema, options, first_row + start)

    def refuse(index: int, error: PermanentError) -> None:
        # A header that does not suit the schema is the fault of the file, and not of each of its rows.
        is_header = isinstance(error, ExtraColumn) or any(
            not field.nullable and field.name not in cells.schema.names for field in schema
        )
        _refuse(block, None if is_header else set_aside, index, error)

    return sift(cast, 0, cells.num_rows, refuse)


def _cast_rows(
    cells: pyarrow.RecordBatch, schema: pyarrow.Schema, options: FormatOptions, first_row: int
) -> pyarrow.RecordBatch:
    columns = dict(zip(cells.schema.names, cells.columns, strict=True))
    for field in schema:
        fractional = kinds.is_floating(field.type) or kinds.is_decimal(field.type)
        if fractional and options.decimal_mark == "," and field.name in columns:
            columns[field.name] = with_decimal_point(columns[field.name])
            if columns[field.name] is None:
                raise PermanentError(f"column '{field.name}' has a number with a point, but `decimal_mark` is a comma")
    return cast_batch(pyarrow.RecordBatch.from_pydict(columns), schema, first_row=first_row)
