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

# For each column, its name and what makes a value of its bytes.
_Fields = list[tuple[str, Callable[[bytes], Any]]]

COPYING, STREAMING = 0, 1

_FIRST_TUPLE = 5  # after the message's kind and the table's OID
_TEXT, _NULL, _NEW, _KEY, _BACKSLASH = b"tnNK\\"
_SLOW_BYTES = 64 * 2**10
_length_at = struct.Struct("!xI").unpack_from
_ESCAPE = re.compile(rb"\\(.)")
_ESCAPED = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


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


def _float(text: bytes) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text.decode()


def _json(text: bytes) -> Any:
    try:
        return json_codec.loads(text)
    except PermanentError:  # PostgreSQL takes more than we do, such as 1e999
        return text.decode()


# By the OID of the type. All other types stay text.
_READERS: dict[int, Callable[[bytes], Any]] = {
    16: b"t".__eq__,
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

    __slots__ = ("as_text", "as_values", "columns", "key", "name", "schema", "source", "types")

    def __init__(self, source: str, schema: str, name: str, columns: Iterable[Column]) -> None:
        described = list(columns)
        # `<system identifier>/<slot>`. Only positions of one source can be compared.
        self.source = source
        self.schema = schema
        self.name = name
        self.columns = tuple(column.name for column in described)
        self.types = tuple(column.type_oid for column in described)
        # The replica identity, which is every column under REPLICA IDENTITY FULL.
        self.key = tuple(column.name for column in described if column.is_key)
        self.as_text: _Fields = [(column.name, bytes.decode) for column in described]
        self.as_values: _Fields = [(column.name, _READERS.get(column.type_oid, bytes.decode)) for column in described]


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
        return self._old(self.table.as_text)

    def before(self) -> dict[str, Any] | None:
        """`old` as JSON values."""
        return self._old(self.table.as_values)

    def new(self) -> Row:
        """The row after an insert or an update. It lacks the large values that an update did not change."""
        return self._new(self.table.as_text)

    def unchanged(self) -> list[str]:
        """The columns that `new` lacks."""
        row = self.new()
        return [name for name in self.table.columns if name not in row]

    def rows(self) -> list[Row]:
        """The rows of a copy."""
        return self._rows(self.table.as_text)

    def json(self) -> bytes:
        # The values are not kept, since they are many times the size of their text. Nor is orjson's spare room.
        if self._text is None:
            self._text = bytes(memoryview(json_codec.dumps(self._read())))
        return self._text

    def size(self) -> int:
        return len(self._text or self.content)

    def is_slow_to_read(self) -> bool:
        return len(self.content) > _SLOW_BYTES

    def _read(self) -> Any:
        operation, fields = self.operation, self.table.as_values
        if operation == "insert":
            return _tuple_at(self.content, _FIRST_TUPLE, fields)[0]
        if operation == "update":
            return self._new(fields)
        return self._rows(fields) if operation == "copy" else self._old(fields)

    def _old(self, fields: _Fields) -> dict[str, Any] | None:
        if self.operation not in ("update", "delete") or self.content[_FIRST_TUPLE] == _NEW:
            return None
        row = _tuple_at(self.content, _FIRST_TUPLE, fields)[0]
        if self.content[_FIRST_TUPLE] != _KEY:
            return row
        # The server sends null for the other columns. A partition's key need not be that of the table it is sent as.
        return {name: value for name, value in row.items() if value is not None}

    def _new(self, fields: _Fields) -> dict[str, Any]:
        row, end = _tuple_at(self.content, _FIRST_TUPLE, fields)
        return row if self.content[_FIRST_TUPLE] == _NEW else _tuple_at(self.content, end, fields)[0]

    def _rows(self, fields: _Fields) -> list[dict[str, Any]]:
        return [
            {
                name: read(cell) if _BACKSLASH not in cell else None if cell == b"\\N" else read(_unescaped(cell))
                for (name, read), cell in zip(fields, line.split(b"\t"), strict=False)
            }
            for line in self.content.split(b"\n")[:-1]
        ]


def _tuple_at(content: bytes, at: int, fields: _Fields) -> tuple[dict[str, Any], int]:
    """The row, and where it ends."""
    row = {}
    at += 3  # the tuple's kind and its number of columns
    for name, read in fields:
        kind, start = content[at], at + 5
        if kind == _TEXT:
            at = start + _length_at(content, at)[0]
            row[name] = read(content[start:at])
        else:
            at += 1
            if kind == _NULL:
                row[name] = None
    return row, at


def _unescaped(cell: bytes) -> bytes:
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), cell)
