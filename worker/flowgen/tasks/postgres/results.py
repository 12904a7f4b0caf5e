"""The rows of a result, which the server sends as text, as Arrow batches. It blocks, so use a thread for many rows."""

import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow
import pyarrow.compute
from psycopg.adapt import Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

from flowgen.api import PermanentError
from flowgen.events.arrow_schema import distinct_names
from flowgen.events.arrow_view import INFINITE, MAY_BE_INFINITE
from flowgen.tasks.postgres.types import DATED, Type

_TEXT, _TEXT_ARRAY = 25, 1009
_ARROW_TYPES = {
    "bool": pyarrow.bool_(),
    "bytea": pyarrow.binary(),
    "int2": pyarrow.int16(),
    "int4": pyarrow.int32(),
    "int8": pyarrow.int64(),
    "float4": pyarrow.float32(),
    "float8": pyarrow.float64(),
    "date": pyarrow.date32(),
    "time": pyarrow.time64("us"),
    "timestamp": pyarrow.timestamp("us"),
    "timestamptz": pyarrow.timestamp("us", "UTC"),
}
_DATED = re.compile(r"(\d+)-(\d\d)-(\d\d)(?: ([\d:.]+)(?:\+00)?)?( BC)?")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_DAYS_IN_400_YEARS = 146_097
_MICROSECONDS_IN_A_DAY = 86_400 * 10**6


class Results:
    """The batches of one query."""

    def __init__(self, names: Sequence[str], types: Sequence[Type]) -> None:
        self._names = distinct_names(names)
        self._types = types
        # An array's type does not say how many dimensions it has, so a batch without values keeps those last seen.
        self._dimensions: dict[str, int] = {}

    def batch(self, result: PGresult, start: int, end: int) -> pyarrow.RecordBatch:
        loader = Transformer()
        loader.set_pgresult(result, set_loaders=False)
        loader.set_loader_types([_TEXT] * len(self._names), Format.TEXT)
        rows: list[tuple[Any, ...]] = loader.load_rows(start, end, tuple) if self._names else []
        columns = zip(*rows, strict=True) if rows else [()] * len(self._names)
        arrays = list(map(self._column, self._names, self._types, columns))
        marks = (MAY_BE_INFINITE if (kind.element or kind).family in DATED else None for kind in self._types)
        fields = zip(self._names, arrays, marks, strict=True)
        schema = pyarrow.schema(pyarrow.field(name, cells.type, metadata=mark) for name, cells, mark in fields)
        return pyarrow.record_batch(arrays, schema=schema)

    def _column(self, name: str, kind: Type, texts: Sequence[str | None]) -> pyarrow.Array:
        try:
            cells = self._arrays(name, kind.element, texts) if kind.element else _scalars(kind.family, texts)
        except (OverflowError, ValueError) as error:
            raise PermanentError(f"column '{name}': {error}. Select it as text, with ::text") from None
        if isinstance(cells, pyarrow.ChunkedArray):
            raise PermanentError(f"column '{name}' has more than 2 GiB in one batch; lower batch_size")
        return cells

    def _arrays(self, name: str, element: Type, texts: Sequence[str | None]) -> pyarrow.Array:
        # Text that starts with [ gives lower bounds, and so has no dimensions here.
        depths = {len(text) - len(text.lstrip("{")) for text in texts if text is not None and text != "{}"}
        if len(depths) > 1 or 0 in depths:
            return pyarrow.array(texts, pyarrow.string())
        depth = self._dimensions[name] = max(depths, default=self._dimensions.get(name, 1))
        kind, load = pyarrow.string(), Transformer().get_loader(_TEXT_ARRAY, Format.TEXT).load
        for _ in range(depth):
            kind = pyarrow.list_(kind)
        lists = pyarrow.array([None if text is None else load(text.encode()) for text in texts], kind)
        return lists if isinstance(lists, pyarrow.ChunkedArray) else _with_elements(lists, element.family)


def _with_elements(cells: pyarrow.Array, family: str) -> pyarrow.Array:
    if family not in _ARROW_TYPES:
        return cells
    if not pyarrow.types.is_list(cells.type):
        return _scalars(family, cells.to_pylist())
    return pyarrow.ListArray.from_arrays(cells.offsets, _with_elements(cells.values, family), mask=cells.is_null())


def _scalars(family: str, texts: Sequence[str | None]) -> pyarrow.Array:
    kind = _ARROW_TYPES.get(family, pyarrow.string())
    if family == "bytea":
        return _each(lambda text: bytes.fromhex(text[2:]), texts, kind)
    if family == "time":
        return _each(_microseconds, texts, kind)
    cells = pyarrow.array(texts, pyarrow.string())
    if family == "bool":
        return pyarrow.compute.equal(cells, "t")
    try:
        return cells.cast(kind)
    except pyarrow.ArrowInvalid:
        if family not in DATED:
            raise
        return _each(lambda text: _count(text, "day" if family == "date" else "us"), texts, kind)


def _each(read: Callable[[str], Any], texts: Sequence[str | None], kind: pyarrow.DataType) -> pyarrow.Array:
    return pyarrow.array([None if text is None else read(text) for text in texts], kind)


def _microseconds(clock: str) -> int:
    return (int(clock[:2]) * 3600 + int(clock[3:5]) * 60 + int(clock[6:8])) * 10**6 + int(clock[9:].ljust(6, "0"))


def _count(text: str, unit: str) -> int:
    """For what Arrow does not read: infinity, and the years before 1 and after 9999."""
    if text.endswith("infinity"):
        return -INFINITE[unit] if text[0] == "-" else INFINITE[unit]
    if not (found := _DATED.fullmatch(text)):
        raise ValueError(f"{text} is not in ISO style and UTC")
    year, month, day, clock, before_christ = found.groups()
    cycles, year_in_cycle = divmod(-int(year) if before_christ else int(year) - 1, 400)
    days = datetime.date(year_in_cycle + 1, int(month), int(day)).toordinal() - _EPOCH + cycles * _DAYS_IN_400_YEARS
    count = days if unit == "day" else days * _MICROSECONDS_IN_A_DAY + _microseconds(clock)
    if count >= INFINITE[unit]:
        raise ValueError(f"{text} is later than Arrow can hold")
    return count
