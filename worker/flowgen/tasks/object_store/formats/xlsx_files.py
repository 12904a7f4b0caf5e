"""Reads one sheet of an .xlsx workbook as a table, by the rules for CSV."""

import functools
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import BinaryIO

import pyarrow

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.faults import SetAside
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import headers, text_tables
from flowgen.tasks.object_store.formats.headers import Record
from flowgen.tasks.object_store.formats.source import MAX_ROW_CHARACTERS, MIB
from flowgen.tasks.object_store.formats.xlsx_workbook import Workbook

_CELL_BYTES = 8


def read(
    file: BinaryIO, options: FormatOptions, schema: pyarrow.Schema | None, set_aside: SetAside | None = None
) -> Iterator[pyarrow.RecordBatch]:
    book = Workbook(file, options)
    if (sheet := _sheet(book, options.sheet)) is None:
        return
    width = 0
    if options.infer_types_from == "whole_file":
        width = max((len(record.cells) for record in _records(book, sheet, options)), default=0)
    yield from text_tables.read(functools.partial(_cells, book, sheet, options, width), options, schema, set_aside)


def _sheet(book: Workbook, wanted: str | int | None) -> str | None:
    if wanted is None:
        used = [sheet for sheet in book.visible_sheets if _has_values(book, sheet)]
        used = used or [sheet for sheet in book.sheets if _has_values(book, sheet)]
        if len(used) > 1:
            raise PermanentError(f"it has the sheets {', '.join(map(repr, used))}. Set `sheet` to one of them")
        return used[0] if used else None
    # Excel tells no names apart by case. A sheet named 2024 wins over a position.
    known = {str(position): sheet for position, sheet in enumerate(book.sheets, 1)}
    known |= {sheet.strip().casefold(): sheet for sheet in book.sheets} | {sheet: sheet for sheet in book.sheets}
    if found := known.get(str(wanted)) or known.get(str(wanted).strip().casefold()):
        return found
    raise PermanentError(f"it has no sheet {wanted!r}. Set `sheet` to one of {', '.join(map(repr, book.sheets))}")


def _has_values(book: Workbook, sheet: str) -> bool:
    with closing(book.records(sheet)) as records:
        return next(records, None) is not None


def _records(book: Workbook, sheet: str, options: FormatOptions) -> Iterator[Record]:
    return (record for record in book.records(sheet) if record.line > (options.skip_rows or 0))


def _cells(book: Workbook, sheet: str, options: FormatOptions, width: int) -> Generator[text_tables.Cells, None, None]:
    records = _records(book, sheet, options)
    block = _take(itertools.islice(records, headers.RECORDS_LOOKED_AT), 0, MAX_ROW_CHARACTERS)
    if block and options.skip_rows is None:
        widest = max(len(record.cells) for record in block)
        top = [_padded(record, widest) for record in block]
        block = block[headers.first_of_table(top, options.has_header, "row") :]
    block += _take(records, width)
    width = max([width, *(len(record.cells) for record in block)])
    while block:
        if wide := next((record for record in block if len(record.cells) > width), None):
            raise PermanentError(
                f"row {wide.line} of sheet '{sheet}' has a value to the right of the table. "
                "Set `infer_types_from: whole_file` to read it as a column"
            )
        columns = zip(*(_padded(record, width).cells for record in block), strict=True)
        arrays = [pyarrow.array([cell or None for cell in column], pyarrow.string()) for column in columns]
        rows = pyarrow.RecordBatch.from_arrays(arrays, [str(position) for position in range(width)])
        place = functools.partial(_place, sheet, [record.line for record in block])
        yield text_tables.Cells(rows, place, functools.partial(_origin, block))
        block = _take(records, width)


def _take(records: Iterator[Record], width: int, wanted: int = MIB) -> list[Record]:
    block, size = [], 0
    for record in records:
        block.append(record)
        size += sum(map(len, record.cells)) + _CELL_BYTES * max(width, len(record.cells))
        if size >= wanted:
            break
    return block


def _padded(record: Record, width: int) -> Record:
    return record._replace(cells=record.cells + [""] * (width - len(record.cells)))


def _place(sheet: str, lines: list[int], index: int) -> str:
    return f"row {lines[index]} of sheet '{sheet}'"


def _origin(block: list[Record], index: int) -> tuple[int, str]:
    return block[index].line, "\t".join(block[index].cells)
