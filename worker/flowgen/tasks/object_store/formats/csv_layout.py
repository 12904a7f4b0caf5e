"""Finds the delimiter and the header at the top of a CSV file, and refuses to guess where two readings are possible."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from typing import TextIO

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import headers
from flowgen.tasks.object_store.formats.csv_dialect import Dialect
from flowgen.tasks.object_store.formats.headers import Record
from flowgen.tasks.object_store.formats.source import MAX_ROW_CHARACTERS, MIB, start_of, whole_lines

MAX_COLUMNS = 20_000
_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\r?\n?', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    width: int
    # The text that was taken from the file to find this out, from the first row on, and the line that it starts on.
    start: str
    line: int


def find(text: TextIO, options: FormatOptions) -> Layout | None:
    """None for a file with no rows."""
    first = start_of(text.readline(MAX_ROW_CHARACTERS))
    hint = _EXCEL_HINT.fullmatch(first)
    delimiter = options.delimiter or (hint[1] if hint and hint[1].isascii() else None)
    line = 1
    while first and (line <= max(options.skip_rows or 0, bool(hint)) or not first.strip(_DELIMITERS + " \r\n")):
        first = text.readline(MAX_ROW_CHARACTERS)
        line += 1
    dialects = {choice: Dialect(choice, options) for choice in delimiter or _DELIMITERS}
    start = first
    while True:
        wanted = max(MIB // 4, len(start))
        start += (more := whole_lines(text, wanted))
        goes_on = len(more) >= wanted
        readings = {choice: _records(start, line, dialect) for choice, dialect in dialects.items()}
        # The line breaks in a long first row can hide its end.
        unfinished = any(len(records) == 1 and records[0].text.endswith(more) for records in readings.values())
        if not goes_on or not unfinished or len(start) > MAX_ROW_CHARACTERS:
            break
    delimiter = delimiter or _likeliest(readings, dialects)
    dialect, records = dialects[delimiter], readings[delimiter]
    if not records:
        return None
    if goes_on and len(records) > 2:
        records.pop()  # it may go on in the text that is not read yet
    while options.has_header and len(records) > 1 and len(records[0].cells) > 1 and not records[0].filled:
        del records[0]  # a blank row, from a program that quotes every cell
    if options.skip_rows is None:
        records = records[headers.first_of_table(records, options.has_header) :]
    top = records[0]
    if top.line > line:
        start = re.split(r"\r\n?|\n", start, maxsplit=top.line - line)[-1]
    start = dialect.prepared(start)
    width = len(top.cells)
    if options.has_header and (fitting := headers.width_of(top, records[1:])) and fitting != width:
        header = top.text.rstrip("\r\n")
        if header.endswith(surplus := delimiter * (width - fitting)):
            fitted = header.removesuffix(surplus) + delimiter * (fitting - width)
            start, width = fitted + start[len(header) :], fitting
    elif options.ragged_rows and not options.has_header:
        width = max(len(record.cells) for record in records)
    if width > MAX_COLUMNS:
        raise PermanentError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    return Layout(dialect, width, start, top.line)


def _records(start: str, line: int, dialect: Dialect) -> list[Record]:
    rows = dialect.rows(dialect.prepared(start))
    records = (Record(line + before, cells, row) for before, row, cells in rows if not dialect.is_blank(row))
    return list(itertools.islice(records, headers.RECORDS_LOOKED_AT))


def _likeliest(readings: dict[str, list[Record]], dialects: dict[str, Dialect]) -> str:
    scores = {}
    for delimiter, records in readings.items():
        widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        first = len(records[0].cells)
        if first > 1 or count > 1:
            # Splitting at the wrong character leaves the quotes of the other cells in place.
            tidy = not any('"' in cell for record in records for cell in record.cells)
            in_order = dialects[delimiter].misquoted("".join(record.text for record in records)) is None
            scores[delimiter] = (count / len(records), first == width, in_order, tidy)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise PermanentError(f"its fields could be separated by {' or '.join(map(repr, best))}. Set `delimiter`")
    return best[0] if best else ","
