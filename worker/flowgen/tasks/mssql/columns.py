"""The Arrow type of each column, and rows as Arrow batches.

pymssql tells only five broad kinds of column, so the exact types come from the server's description of the query.
Where the server has none, they come from the first rows.
"""

import datetime
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow
from pymssql._mssql import BINARY, DATETIME, DECIMAL, NUMBER, STRING

from flowgen.errors import PermanentError
from flowgen.events.arrow_schema import distinct_names

Row = tuple[Any, ...]
Description = Sequence[Mapping[Any, Any]]  # the rows of sp_describe_first_result_set

_TEXT = pyarrow.string()
_TIMESTAMP = pyarrow.timestamp("us")
_INSTANT = pyarrow.timestamp("us", "UTC")
# Each with the kind that pymssql reports for it.
_BY_NAME = {
    "bit": (NUMBER, pyarrow.bool_()),
    "tinyint": (NUMBER, pyarrow.uint8()),
    "smallint": (NUMBER, pyarrow.int16()),
    "int": (NUMBER, pyarrow.int32()),
    "bigint": (NUMBER, pyarrow.int64()),
    "real": (NUMBER, pyarrow.float32()),
    "float": (NUMBER, pyarrow.float64()),
    "smalldatetime": (DATETIME, _TIMESTAMP),
    "datetime": (DATETIME, _TIMESTAMP),
    "datetime2": (BINARY, _TIMESTAMP),
    "datetimeoffset": (BINARY, _INSTANT),
    "date": (BINARY, pyarrow.date32()),
    "time": (BINARY, pyarrow.time64("us")),
    "uniqueidentifier": (BINARY, _TEXT),
}
_BY_VALUE = {
    bool: pyarrow.bool_(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    bytes: pyarrow.binary(),
    datetime.date: pyarrow.date32(),
    datetime.time: pyarrow.time64("us"),
}


class Columns:
    def __init__(self, header: Sequence[Row], description: Description, first_rows: Sequence[Row]) -> None:
        names = distinct_names([column[0] for column in header])
        kinds = [column[1] for column in header]
        described = _described(kinds, description)
        self.guessed = bool(header) and described is None
        types = described or [_guessed(kind, [row[index] for row in first_rows]) for index, kind in enumerate(kinds)]
        self.schema = pyarrow.schema(zip(names, types, strict=True))
        self.cut_to_microseconds = [
            name
            for name, column in zip(names, description if described else (), strict=False)
            if column["scale"] == 7 and _type_name(column) in ("time", "datetime2", "datetimeoffset")
        ]

    def batch(self, rows: Sequence[Row]) -> pyarrow.RecordBatch:
        cells = zip(*rows, strict=True) if rows else [()] * len(self.schema)
        return pyarrow.RecordBatch.from_arrays(list(map(_array, self.schema, cells)), schema=self.schema)


def _type_name(column: Mapping[Any, Any]) -> str:
    return str(column["system_type_name"]).partition("(")[0]


def _described(kinds: Sequence[int], description: Description) -> list[pyarrow.DataType] | None:
    """None unless the description fits the result that came."""
    if len(kinds) != len(description):
        return None
    types = []
    for kind, column in zip(kinds, description, strict=True):
        name = _type_name(column)
        if name in _BY_NAME:
            expected, arrow_type = _BY_NAME[name]
        elif name in ("decimal", "numeric", "money", "smallmoney"):
            expected, arrow_type = DECIMAL, pyarrow.decimal128(column["precision"], column["scale"])
        elif name in ("xml", "sql_variant"):
            expected, arrow_type = kind, _TEXT
        else:
            expected, arrow_type = (STRING, _TEXT) if kind == STRING else (BINARY, pyarrow.binary())
        if kind != expected:
            return None
        types.append(arrow_type)
    return types


def _guessed(kind: int, cells: Sequence[Any]) -> pyarrow.DataType:
    value = next((cell for cell in cells if cell is not None), None)
    if isinstance(value, Decimal):
        return pyarrow.decimal128(38, -int(value.as_tuple().exponent))
    if kind == DATETIME or isinstance(value, datetime.datetime):
        return _INSTANT if value and value.tzinfo else _TIMESTAMP
    return _BY_VALUE.get(type(value), _TEXT)


def _array(field: pyarrow.Field, cells: Sequence[Any]) -> pyarrow.Array:
    if field.type == _TEXT:
        cells = [cell if cell is None or type(cell) is str else _as_text(cell) for cell in cells]
    try:
        return pyarrow.array(cells, field.type)
    except (pyarrow.ArrowInvalid, pyarrow.ArrowTypeError, OverflowError) as error:
        raise PermanentError(
            f"the column {field.name} holds a value that is not {field.type}; CAST it in the query: {error}"
        ) from None


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return f"0x{cell.hex()}"
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return format(cell, "f") if isinstance(cell, Decimal) else str(cell).lower()
