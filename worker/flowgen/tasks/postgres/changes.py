"""The payload of `postgres_cdc`, which a mirror reads. It keeps what the server sent, and decodes it on first use."""

import math
import re
import struct
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from flowgen.api import Json, PermanentError
from flowgen.events import json_codec

Operation = Literal["insert", "update", "delete", "truncate", "copy"]
# PostgreSQL's text of each column. None is SQL's NULL.
Row = dict[str, str | None]

COPYING, STREAMING = 0, 1

_FIRST_TUPLE = 5  # after the message's kind and the table's OID
_TEXT, _NULL, _NEW, _KEY = b"tnNK"
_SLOW_BYTES = 64 * 2**10
_length_at = struct.Struct("!I").unpack_from
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


class Position(NamedTuple):
    """Orders all events of one source, as a tuple. An event that is sent again has the same position.

    A change has its transaction's commit LSN. The rows of a copy, and the truncates that it may begin with, have the
    LSN of its snapshot, so each attempt at a copy comes after the last, and before the changes that it does not hold.
    """

    lsn: int
    stage: int  # COPYING or STREAMING
    number: int  # within the transaction or the copy, from 0


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def _float(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text


def _json(text: str) -> Any:
    try:
        return json_codec.loads(text.encode())
    except PermanentError:  # PostgreSQL takes more than we do, such as 1e999
        return text


# By the OID of the type. All other types stay text.
_READERS: dict[int, Callable[[str], Any]] = {
    16: "t".__eq__,
    20: int,
    21: int,
    23: int,
    114: _json,
    700: _float,
    701: _float,
    3802: _json,
}


class Column(NamedTuple):
    name: str
    type_oid: int  # for a domain, that of its base type
    is_key: bool


class Table:
    """A published table, with the columns that it had at the time of a change."""

    __slots__ = ("columns", "key", "name", "readers", "schema", "source")

    def __init__(self, source: str, schema: str, name: str, columns: Iterable[Column]) -> None:
        described = list(columns)
        # `<system identifier>/<slot>`. Only positions of one source can be compared.
        self.source = source
        self.schema = schema
        self.name = name
        self.columns = tuple(column.name for column in described)
        # The replica identity, which is every column under REPLICA IDENTITY FULL.
        self.key = tuple(column.name for column in described if column.is_key)
        self.readers = [(each.name, _READERS[each.type_oid]) for each in described if each.type_oid in _READERS]

    def typed(self, row: dict[str, Any]) -> dict[str, Any]:
        """Turns a row's booleans, numbers and JSON from text into values, in place."""
        for name, read in self.readers:
            if (text := row.get(name)) is not None:
                row[name] = read(text)
        return row


class Change(Json):
    """One event of `postgres_cdc`. Its view is the event's `data`; `new`, `old` and `rows` give the exact text."""

    __slots__ = ("content", "operation", "position", "table")

    def __init__(self, operation: Operation, table: Table, position: Position, content: bytes = b"") -> None:
        Json.__init__(self)
        self.operation = operation
        self.table = table
        self.position = position
        # A `pgoutput` message. For a copy it is the rows in COPY's text format, with `table.columns`.
        self.content = content

    def old(self) -> Row | None:
        """The row before a delete or an update, or its key. An update that keeps its key may have neither."""
        if self.operation not in ("update", "delete") or self.content[_FIRST_TUPLE] == _NEW:
            return None
        row = self._tuple_at(_FIRST_TUPLE)[0]
        return {name: row[name] for name in self.table.key} if self.content[_FIRST_TUPLE] == _KEY else row

    def new(self) -> Row:
        """The row after an insert or an update. It lacks the large values that an update did not change."""
        row, end = self._tuple_at(_FIRST_TUPLE)
        return row if self.content[_FIRST_TUPLE] == _NEW else self._tuple_at(end)[0]

    def unchanged(self) -> list[str]:
        """The columns that `new` lacks."""
        row = self.new()
        return [name for name in self.table.columns if name not in row]

    def rows(self) -> list[Row]:
        """The rows of a copy."""
        columns = self.table.columns
        return [
            dict(zip(columns, map(_unescaped, line.split("\t")) if "\\" in line else line.split("\t"), strict=False))
            for line in self.content.decode().split("\n")[:-1]
        ]

    def size(self) -> int:
        return len(self.content)

    def is_slow_to_read(self) -> bool:
        return len(self.content) > _SLOW_BYTES

    def _read(self) -> Any:
        if self.operation == "truncate":
            return None
        if self.operation == "copy":
            return [self.table.typed(row) for row in self.rows()]
        return self.table.typed((self.old() or {}) if self.operation == "delete" else self.new())

    def _tuple_at(self, at: int) -> tuple[Row, int]:
        content = self.content
        row: Row = {}
        at += 3  # the tuple's kind and its number of columns
        for name in self.table.columns:
            kind = content[at]
            if kind == _TEXT:
                start = at + 5
                at = start + _length_at(content, at + 1)[0]
                row[name] = content[start:at].decode()
            else:
                at += 1
                if kind == _NULL:
                    row[name] = None
        return row, at


def _unescaped(cell: str) -> str | None:
    if cell == "\\N":
        return None
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), cell) if "\\" in cell else cell
