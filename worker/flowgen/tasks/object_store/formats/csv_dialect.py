"""The grammar of a CSV file: where its rows end, and whether its quotes are in order."""

import csv
import re
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.compute

from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats.source import MAX_ROW_CHARACTERS

# The csv module stops at cells of 128 KiB, and has no setting for one reader.
csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_ROW_CHARACTERS))
_DOS_END_OF_FILE = "\x1a"


class Dialect:
    def __init__(self, delimiter: str, options: FormatOptions) -> None:
        self.delimiter = delimiter
        self.quote = "" if options.quote == "none" else options.quote or '"'
        self.escape = "\\" if options.escape else ""
        # These patterns suit both Python and RE2.
        mark, quote = rf"\x{ord(delimiter):02x}", self.quote or '"'
        escaped, escape = (r"|\\.", r"\\") if self.escape else ("", "")
        bare = rf"(?:[^{mark}\r\n{escape}]{escaped})"
        opened = rf"{quote}(?:[^{quote}{escape}]|{quote}{quote}{escaped})*"
        padding = "[{}]*".format(" \t".replace(delimiter, ""))
        cell = rf"(?:{opened}{quote}{padding}|(?:[^{quote}{mark}\r\n{escape}]{escaped}){bare}*|)"
        self._in_order = rf"(?s)\A(?:{cell}[{mark}\r\n])*(?:{opened}|{cell})\z"
        self._good_cells = re.compile(rf"(?s)(?:{cell.replace('*', '*+')}[{mark}\r\n])*+")

    def prepared(self, text: str) -> str:
        """Doubles each backslash that escapes nothing, as in C:\\data, since a parser would drop it."""
        if not self.escape:
            return text
        special = self.delimiter + self.quote + "\\\r\n"
        return re.sub(
            r"(?s)\\(.|\Z)", lambda found: ("" if found[1] and found[1] in special else "\\") + found[0], text
        )

    def rows(self, text: str) -> Iterator[tuple[int, str, list[str]]]:
        """For each row, the number of lines before it, its text and its cells. Too slow for a whole file."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text):
                taken.append(line[0])
                yield line[0]

        quoting: dict[str, Any] = {"quotechar": self.quote} if self.quote else {"quoting": csv.QUOTE_NONE}
        before = 0
        for cells in csv.reader(lines(), delimiter=self.delimiter, escapechar=self.escape or None, **quoting):
            yield before, "".join(taken), cells
            before += len(taken)
            taken.clear()

    def is_blank(self, row: str) -> bool:
        """A row with a quoted empty cell is not blank: that is how a row of nulls is written."""
        return not row.strip(self.delimiter + " \t\r\n" + _DOS_END_OF_FILE)

    def misquoted(self, text: str) -> int | None:
        """Where the first cell starts that goes on after its closing quote. Parsers drop such a cell's quotes."""
        if not self.quote or self.quote not in text:
            return None
        content = text.encode()
        if not self.escape and self._quotes_take_turns(content):
            return None
        if pyarrow.compute.match_substring_regex(pyarrow.scalar(content), self._in_order).as_py():
            return None
        good = self._good_cells.match(text)
        assert good
        return good.end()

    def _quotes_take_turns(self, content: bytes) -> bool:
        """Whether they open and close cells in turn, as in most files. This takes half the time of the pattern.

        A doubled quote counts as one that closes and one that opens.
        """
        quote, edges = self.quote.encode(), f"{self.delimiter}{self.quote}\r\n".encode()
        codes = pyarrow.Array.from_buffers(pyarrow.uint8(), len(content), [None, pyarrow.py_buffer(content)])
        is_quote = pyarrow.compute.equal(codes, pyarrow.scalar(ord(quote), pyarrow.uint8()))
        before = (b"\n" if content.startswith(quote) else b"") + _as_bytes(codes[:-1].filter(is_quote[1:]))
        after = _as_bytes(codes[1:].filter(is_quote[:-1]))
        return not (before[::2] + after[1::2]).translate(None, edges)


def _as_bytes(codes: pyarrow.Array) -> bytes:
    return bytes(codes.buffers()[1][: len(codes)])


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
