"""Finds the header among the first rows of a CSV file or a sheet, and names the columns."""

import re
from collections import Counter
from typing import NamedTuple

from flowgen.errors import PermanentError

RECORDS_LOOKED_AT = 100
_NUMBER_OR_DATE = re.compile(r"[-+($€£ ]*\d[-\d.,:/ TZ+%)€]*")


class Record(NamedTuple):
    """A row that is not blank."""

    line: int  # counted from 1
    cells: list[str]
    text: str = ""  # as a CSV file has it

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def has_values(self) -> bool:
        return any(_NUMBER_OR_DATE.fullmatch(cell.strip()) for cell in self.cells)


def width_of(header: Record, rows: list[Record]) -> int | None:
    """The fields in each of the rows, if they differ from the header's only by delimiters at the end of a line."""
    widths = {len(row.cells) for row in rows} or {len(header.cells)}
    if len(widths) > 1:
        return None
    width = widths.pop()
    shared = min(width, len(header.cells))
    return None if any(cell for record in (header, *rows) for cell in record.cells[shared:]) else width


def first_of_table(records: list[Record], has_header: bool, unit: str = "line") -> int:
    """The index of the record that the table starts with. Only titles of one cell are passed over unasked."""
    top, rows = records[0], records[1:]
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    widest = max(record.filled for record in records)
    # A spreadsheet pads a title with empty cells to the width of the table. It does not quote them.
    padded = not top.cells[-1].strip() and not top.text.rstrip().endswith('"')
    if len(top.cells) < width and not (has_header and width_of(top, rows)):
        start = next(record for record in records if len(record.cells) == width)
    elif has_header and padded and top.filled * 2 <= widest and widest > 1:
        start = next(record for record in records if record.filled * 2 > widest)
    else:
        if has_header and _has_second_row(top, rows):
            raise _two_rows(top, rows[0], unit)
        return 0
    titles = next((index for index, record in enumerate(records) if record.filled > 1), 0)
    if has_header and titles and _has_second_row(records[titles], records[titles + 1 :]):
        raise _two_rows(records[titles], records[titles + 1], unit)
    if has_header and titles and _is_header(records[titles], records[titles + 1 :], records[titles - 1]):
        return titles
    skip = f"`skip_rows: {start.line - 1}`"
    if has_header and start.has_values:
        advice = (
            f"To start at {unit} {start.line}, set {skip} and `has_header: false`; leave `has_header` out only if "
            f"that {unit} holds the names of the columns"
        )
    else:
        advice = f"If the table starts at {unit} {start.line}{', with its header' * has_header}, set {skip}"
    if len(top.cells) >= width:
        advice += f". If {unit} {top.line} is the header, set `skip_rows: {top.line - 1}`"
    elif len(top.cells) == 1:
        unused = next((mark for mark in "|;^~" if not any(mark in record.text for record in records)), "|")
        advice += f'. If the file has one column, set `delimiter: "{unused}"`'
    elif not has_header:
        advice += f". If its rows differ in length, set `skip_rows: {top.line - 1}` and `ragged_rows: true`"
    raise PermanentError(
        f"{unit} {top.line} fills {top.filled} of the {len(start.cells)} columns of {unit} {start.line}. {advice}"
    )


def _is_header(header: Record, rows: list[Record], title: Record) -> bool:
    if header.has_values or not width_of(header, rows) or any(row.filled > header.filled for row in rows):
        return False
    if header.line > title.line + 1 or any(row.has_values for row in rows):
        return True
    # Above nothing but text, one word may as well be a header that names only its first column.
    if len(" ".join(title.cells).split()) < 2:
        return False
    # "Smith, Ann" under "full name" is more likely a cell that lacks its quotes.
    return len(title.cells) > 1 or (bool(rows) and not any(cell.startswith(" ") for cell in header.cells))


def _has_second_row(header: Record, rows: list[Record]) -> bool:
    """A name that spans columns leaves a gap. The row below fills it, and has a word on top of a column of numbers."""
    if len(rows) < 2 or rows[0].has_values:
        return False
    words = [position for position, cell in enumerate(rows[0].cells[: len(header.cells)]) if cell.strip()]
    first_name = next((position for position, name in enumerate(header.cells) if name.strip()), len(header.cells))
    if all(header.cells[position].strip() for position in words if position > first_name):
        return False
    columns = ([cell for row in rows[1:] if (cell := "".join(row.cells[at : at + 1]).strip())] for at in words)
    return any(column and all(map(_NUMBER_OR_DATE.fullmatch, column)) for column in columns)


def _two_rows(first: Record, second: Record, unit: str) -> PermanentError:
    return PermanentError(
        f"{unit}s {first.line} and {second.line} both look like a header. To take the names from {unit} {second.line}, "
        f"set `skip_rows: {second.line - 1}`. If that {unit} is data, set `skip_rows: {first.line - 1}`"
    )


def column_names(header: list[str | None]) -> list[str]:
    """An empty name becomes `column_3`, and a repeated one `name_2`, so that no column hides another."""
    written = [(name or "").strip() for name in header]
    reserved, suffixes = set(written), Counter[str]()
    names: dict[str, None] = {}
    for position, given in enumerate(written, 1):
        name = base = given or f"column_{position}"
        while name in names or (name != given and name in reserved):
            suffixes[base] += 1
            name = f"{base}_{suffixes[base] + 1}"
        names[name] = None
    return list(names)
