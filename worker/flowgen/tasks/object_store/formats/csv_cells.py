"""Splits CSV text into cells, a block at a time. Every cell is text here; `csv_types` gives them their types.

pyarrow's own streaming reader is not used: it reads ahead on a thread of its own, and takes a quote that is never
closed for one long last cell. Instead each block gets an ending that makes its last row too wide, whether the cut fell
inside quotes or not. pyarrow hands that row back, which tells us exactly where the next block starts.
"""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import pyarrow
import pyarrow.compute as compute
import pyarrow.csv

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.faults import SetAside
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats.csv_dialect import count_lines
from flowgen.tasks.object_store.formats.csv_layout import Layout
from flowgen.tasks.object_store.formats.source import MAX_ROW_CHARACTERS, MIB, excerpt, whole_lines
from flowgen.tasks.object_store.formats.text_tables import Cells

BLOCK_CHARACTERS = MIB
_NO_QUOTES = "If quotes are ordinary characters in this file, set `quote: none`"
_BACKSLASHES = "If a backslash escapes the quotes in a cell, set `escape: backslash`"


def blocks(text: TextIO, layout: Layout, options: FormatOptions, set_aside: SetAside | None) -> Iterator[Cells]:
    """The rows that are not blank, the header among them. An empty cell is null."""
    splitter, rest, line = _Splitter(layout, options, set_aside), layout.start, layout.line
    while True:
        more = layout.dialect.prepared(whole_lines(text, max(BLOCK_CHARACTERS, len(rest))))
        block = rest + (more or "\n")
        cells, block, rest = splitter.split(block, line)
        if cells.num_rows:
            place = functools.partial(splitter.place, block, line)
            yield Cells(cells, place, splitter.origins(block, line), layout.dialect.delimiter)
        line += count_lines(block)
        if rest and not more:
            raise PermanentError(
                f"line {line}: a quote is never closed in the row that starts {excerpt(rest)}, so the file may be cut "
                f"short. {splitter.quote_advice(rest)}"
            )
        if len(rest) > MAX_ROW_CHARACTERS:
            raise PermanentError(
                f"line {line}: the row that starts {excerpt(rest)} is over the limit of {MAX_ROW_CHARACTERS // MIB} "
                "MiB, or has a quote that is never closed"
            )
        if not more:
            return


class _Splitter:
    def __init__(self, layout: Layout, options: FormatOptions, set_aside: SetAside | None) -> None:
        self._dialect = dialect = layout.dialect
        self._width = layout.width
        self._set_aside = set_aside
        self._header_line = layout.line if options.has_header else 0
        self._ragged = options.ragged_rows
        self._ending = "\0" + dialect.quote + dialect.delimiter * layout.width
        self._names = [str(position) for position in range(layout.width)]
        # Files with tabs or bars often have no quoting, unless their header shows it.
        self._quotes_in_doubt = (
            dialect.delimiter in "\t|" and options.has_header and not options.quote and not layout.start.startswith('"')
        )

    def split(self, text: str, line: int) -> tuple[pyarrow.RecordBatch, str, str]:
        """The whole rows, their text, and that of the unfinished one. A row that is set aside leaves blank lines."""
        text = self._well_quoted(text, line)
        cells, misfits = self._parse(text)
        rest = misfits[-1].removesuffix(self._ending)
        text = text[: len(text) - len(rest)]
        if len(misfits) > 1:
            text = "".join(self._fitted(text, line))
            cells, _ = self._parse(text)
        if self._quotes_in_doubt and '"' in text:
            self._refuse_swallowed_rows(cells, text, line)
        return cells, text, rest

    def place(self, text: str, line: int, index: int) -> str:
        return f"line {next(itertools.islice(self._starts(text, line), index, None))[0]}"

    def origins(self, text: str, line: int) -> Callable[[int], tuple[int, str]]:
        starts = functools.cache(lambda: list(self._starts(text, line)))
        return lambda index: starts()[index]

    def _starts(self, text: str, line: int) -> Iterator[tuple[int, str]]:
        for before, row, cells in self._dialect.rows(text):
            if not self._dialect.is_blank(row) or (len(cells) == self._width and any(cells)):
                yield line + before, row.rstrip("\r\n")

    def _refuse(self, row: str, line: int, cause: str) -> str:
        """What takes the place of a bad row."""
        if self._set_aside is None or line == self._header_line:
            raise PermanentError(f"line {line}: {cause}")
        self._set_aside(line, row.rstrip("\r\n"), cause)
        return re.sub(r"[^\r\n]+", "", row)

    def _well_quoted(self, text: str, line: int) -> str:
        parts = []
        while (position := self._dialect.misquoted(text)) is not None:
            cell = text[position:]
            cause = f"the cell that starts {excerpt(cell)} goes on after its closing quote. {self.quote_advice(cell)}"
            if self._set_aside is None:
                raise PermanentError(f"line {line + count_lines(text[:position])}: {cause}")
            # The row ends with the line of that cell, so a stray quote takes no later row with it.
            ((_, head, _),) = collections.deque(self._dialect.rows(text[:position] + "x"), maxlen=1)
            start, end = position + 1 - len(head), position + len(re.split(r"[\r\n]", cell, maxsplit=1)[0])
            line += count_lines(text[:start])
            parts += [text[:start], blank := self._refuse(text[start:end], line, cause)]
            text, line = text[end:], line + count_lines(blank)
        return "".join((*parts, text))

    def quote_advice(self, text: str) -> str:
        return _BACKSLASHES if self._has_escapes(text.partition("\n")[0]) else _NO_QUOTES

    def _has_escapes(self, row: str) -> bool:
        return bool(self._dialect.quote) and not self._dialect.escape and "\\" + self._dialect.quote in row

    def _parse(self, text: str) -> tuple[pyarrow.RecordBatch, list[str]]:
        """The rows that fit, and the text of the first and of the last that do not."""
        dialect = self._dialect
        misfits: list[str] = []

        def note(row: Any) -> str:
            if not dialect.is_blank(row.text):
                misfits[1:] = [row.text]
            return "skip"

        # The line break keeps pyarrow from taking a first character for a byte-order mark.
        content = "".join(("\n", text, self._ending)).encode()
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=self._names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pyarrow.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        cells = _without_blank_rows(pyarrow.RecordBatch.from_arrays(columns, self._names))
        return pyarrow.RecordBatch.from_arrays(list(map(_empty_as_null, cells.columns)), self._names), misfits

    def _fitted(self, text: str, line: int) -> Iterator[str]:
        delimiter = self._dialect.delimiter
        for before, row, cells in self._dialect.rows(text):
            surplus = len(cells) - self._width
            if not surplus or self._dialect.is_blank(row):
                yield row
                continue
            whole, row = row, row.rstrip("\r\n")
            mendable = row.endswith(delimiter * surplus)
            if mendable and self._ragged:
                yield row.removesuffix(delimiter * surplus) + delimiter * -surplus + whole[len(row) :]
                continue
            if self._has_escapes(row):
                advice = _BACKSLASHES
            elif surplus < 0:
                advice = "If the file is not cut short, `ragged_rows: true` reads the missing cells as null"
            elif mendable:
                advice = f"If it only ends in a spare {delimiter!r}, set `ragged_rows: true`"
            else:
                advice = f"A cell that holds {delimiter!r} needs quotes. If that is not the delimiter, set `delimiter`"
            cause = f"the row that starts {excerpt(row)} has {len(cells)} fields, but the table has {self._width}"
            yield self._refuse(whole, line + before, f"{cause}. {advice}")

    def _refuse_swallowed_rows(self, cells: pyarrow.RecordBatch, text: str, line: int) -> None:
        """Two stray quotes in a column make one cell of all the rows between them."""
        delimiter = self._dialect.delimiter
        for position, column in enumerate(cells.columns if self._width > 1 else ()):
            for index in compute.indices_nonzero(compute.match_substring(column, delimiter)).to_pylist():
                counts = [part.count(delimiter) for part in re.split(r"[\r\n]+", column[index].as_py())]
                if counts == [self._width - 1 - position, *[self._width - 1] * (len(counts) - 2), position]:
                    raise PermanentError(
                        f"{self.place(text, line, index)}: a quoted cell holds what look like {len(counts)} rows. "
                        f"{_NO_QUOTES}. If it is one cell, set `quote: '\"'`"
                    )


def _without_blank_rows(block: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    if not all(column.null_count for column in block.columns):
        return block
    return block.filter(functools.reduce(compute.or_, (column.is_valid() for column in block.columns)))


def _empty_as_null(column: pyarrow.Array) -> pyarrow.Array:
    if compute.min(compute.binary_length(column)).as_py() != 0:
        return column
    return compute.if_else(compute.equal(column, ""), None, column)
