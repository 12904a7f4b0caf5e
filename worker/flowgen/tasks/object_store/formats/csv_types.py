"""Gives a column of CSV text the narrowest type that keeps each of its values exactly.

A `Survey` looks at the cells and settles on a `Column`, which converts them. Both ask `_numbers`, so a late cell is
held to the same rules as an early one.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pyarrow
import pyarrow.compute as compute
import pyarrow.types as kinds

from flowgen.errors import PermanentError

_FLOAT_DIGITS = 15  # any number of this many digits survives a float
_DECIMAL_DIGITS = 38
# No plus sign and no leading zero, as in phone numbers and codes. Nor 12E3, which is more often an id than a number.
_NUMBER = r"^-?((0|[1-9]\d*)(\.\d+|(\.\d+[eE][-+]?|[eE][-+])\d{1,3})?|\.\d+)$"
_MAYBE_THOUSANDS = r"^\s*-?[1-9]\d{0,2}([.,]\d{3})?\s*$"
_NO_TEXT = pyarrow.scalar(None, pyarrow.string())


class _Numbers(NamedTuple):
    """Cells that are all numbers, with a point as the mark and no padding."""

    cells: pyarrow.Array
    whole: bool
    exponents: bool


@dataclass(frozen=True)
class Column:
    type: pyarrow.DataType
    decimal_mark: str = "."

    def convert(self, cells: pyarrow.Array) -> pyarrow.Array | None:
        """None if a cell does not fit."""
        if kinds.is_string(self.type):
            return cells
        if cells.null_count == len(cells):
            return pyarrow.nulls(len(cells), self.type)
        if kinds.is_null(self.type):
            return None
        if kinds.is_boolean(self.type):
            return _booleans(cells)
        numbers = _numbers(cells, self.decimal_mark)
        if numbers is None:
            return None
        if kinds.is_floating(self.type):
            return _exact_floats(numbers)
        if kinds.is_decimal(self.type):
            before, after = _digits(numbers.cells)
            if numbers.exponents or before > self.type.precision - self.type.scale or after > _DECIMAL_DIGITS - before:
                return None
        return _cast(numbers.cells, self.type)

    def first_misfit(self, cells: pyarrow.Array) -> int:
        low, high = 0, len(cells)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.convert(cells[low:middle]) is None else (middle, high)
        return low


class _NumberSurvey:
    """Which numeric types have held every cell so far, when read with one decimal mark."""

    def __init__(self, mark: str, maybe_thousands: bool) -> None:
        self.mark = mark
        self.maybe_thousands = maybe_thousands
        self.possible = self.whole = True
        self._integers = self._floats = self._decimals = True
        self._before = self._after = 0

    def add(self, cells: pyarrow.Array) -> None:
        numbers = _numbers(cells, self.mark) if self.possible else None
        if numbers is None:
            self.possible = False
            return
        before, after = (_longest(numbers.cells), 0) if numbers.whole else _digits(numbers.cells)
        self._before, self._after = max(self._before, before), max(self._after, after)
        self.whole &= numbers.whole
        self._integers &= self.whole and (before < 19 or _cast(numbers.cells, pyarrow.int64()) is not None)
        self._floats = self._floats and (_short(numbers) or _exact_floats(numbers) is not None)
        self._decimals &= not numbers.exponents
        if self.maybe_thousands:
            self.maybe_thousands = before <= 4 and _all_match(cells, _MAYBE_THOUSANDS)

    def column(self) -> Column:
        if self._integers:
            return Column(pyarrow.int64(), self.mark)
        if self._floats and not self.whole:
            return Column(pyarrow.float64(), self.mark)
        if self._decimals and self._before + self._after <= _DECIMAL_DIGITS:
            return Column(pyarrow.decimal128(_DECIMAL_DIGITS, self._after), self.mark)
        return Column(pyarrow.string())


class Survey:
    def __init__(self, name: str, delimiter: str, decimal_mark: str | None) -> None:
        self._name = name
        self._numbers = [_NumberSurvey(decimal_mark or ".", maybe_thousands=not decimal_mark and delimiter == ";")]
        # Where the comma is the decimal mark, spreadsheets separate fields with semicolons or tabs.
        if not decimal_mark and delimiter in ";\t":
            self._numbers.append(_NumberSurvey(",", maybe_thousands=True))
        self._booleans = self.empty = True

    def add(self, cells: pyarrow.Array) -> None:
        if cells.null_count == len(cells):
            return
        self.empty = False
        self._booleans = self._booleans and _booleans(cells) is not None
        for survey in self._numbers:
            survey.add(cells)

    def column(self) -> Column:
        survey = next((survey for survey in self._numbers if survey.possible), None)
        if self.empty or survey is None:
            return Column(pyarrow.bool_() if self._booleans and not self.empty else pyarrow.string())
        if survey.maybe_thousands and not survey.whole:
            raise PermanentError(
                f"in column '{self._name}', numbers like 1{survey.mark}234 could have decimals or thousands. "
                "Set `decimal_mark` or `schema`"
            )
        return survey.column()


def with_decimal_point(cells: pyarrow.Array) -> pyarrow.Array | None:
    """Numbers with decimal commas, respelled. None if one has a point, which would then separate thousands."""
    return None if b"." in _characters(cells) else compute.replace_substring(cells, ",", ".")


def _numbers(cells: pyarrow.Array, mark: str) -> _Numbers | None:
    if mark == "," and (cells := with_decimal_point(cells)) is None:
        return None
    others = _characters(cells).translate(None, b"0123456789")
    if not others.translate(None, b"-.") and _plainly_numbers(cells, others):
        return _Numbers(cells, b"." not in others, exponents=False)
    if others.translate(None, b"-.+eE \t"):
        return None
    cells = _trimmed(cells)
    if not _all_match(cells, _NUMBER):
        return None
    exponents = b"e" in others or b"E" in others
    return _Numbers(cells, b"." not in others and not exponents, exponents)


def _plainly_numbers(cells: pyarrow.Array, others: bytes) -> bool:
    """Spares the usual cells, which hold only digits, `-` and `.`, the pattern: it costs more than parsing the file."""
    if b"." in others:
        # Counting rules out a second point, as in a version or an address.
        points = compute.find_substring(cells, ".")
        last = compute.equal(compute.add(points, 1), compute.binary_length(cells))
        if others.count(b".") != compute.sum(compute.greater_equal(points, 0)).as_py() or _any(last):
            return False
    if b"-" in others:
        if others.count(b"-") != compute.sum(compute.starts_with(cells, "-")).as_py():
            return False
        if _any(compute.equal(cells, "-")) or _any_between(cells, "-00", "-1"):
            return False
    return not _any_between(cells, "00", "1")


def _any_between(cells: pyarrow.Array, low: str, high: str) -> bool:
    below = compute.less(cells, high)
    return _any(below) and _any(compute.greater_equal(cells.filter(below), low))


def _exact_floats(numbers: _Numbers) -> pyarrow.Array | None:
    floats = _cast(numbers.cells, pyarrow.float64())
    if floats is None or _short(numbers):
        return floats
    printed = floats.cast(pyarrow.string())
    differs = compute.not_equal(printed, numbers.cells)
    pairs = zip(printed.filter(differs).to_pylist(), numbers.cells.filter(differs).to_pylist(), strict=True)
    return floats if all(Decimal(ours) == Decimal(theirs) for ours, theirs in pairs) else None


def _booleans(cells: pyarrow.Array) -> pyarrow.Array | None:
    others = _characters(cells).translate(None, b"truefalsTRUEFALS")
    if others.translate(None, b" \t"):  # such as 0 and 1, which pyarrow would take too
        return None
    return _cast(_trimmed(cells) if others else cells, pyarrow.bool_())


def _characters(cells: pyarrow.Array) -> bytes:
    """All cells, run together."""
    _, offsets, content = cells.buffers()
    bounds = memoryview(offsets)[: 4 * (cells.offset + len(cells) + 1)].cast("i")
    return bytes(memoryview(content)[bounds[cells.offset] : bounds[-1]]) if content else b""


def _trimmed(cells: pyarrow.Array) -> pyarrow.Array:
    cells = compute.ascii_trim_whitespace(cells)
    return compute.if_else(compute.equal(cells, ""), _NO_TEXT, cells)


def _digits(cells: pyarrow.Array) -> tuple[int, int]:
    """The most characters before the point, and the most after it."""
    lengths, points = compute.binary_length(cells), compute.find_substring(cells, ".")
    before = compute.if_else(compute.less(points, 0), lengths, points)
    after = compute.max(compute.subtract(lengths, before)).as_py() or 1
    return compute.max(before).as_py() or 0, after - 1


def _short(numbers: _Numbers) -> bool:
    return not numbers.exponents and _longest(numbers.cells) <= _FLOAT_DIGITS


def _longest(cells: pyarrow.Array) -> int:
    return compute.max(compute.binary_length(cells)).as_py() or 0


def _cast(cells: pyarrow.Array, kind: pyarrow.DataType) -> pyarrow.Array | None:
    try:
        return cells.cast(kind)
    except pyarrow.ArrowInvalid:
        return None


def _all_match(cells: pyarrow.Array, pattern: str) -> bool:
    return bool(compute.all(compute.match_substring_regex(cells, pattern), min_count=0).as_py())


def _any(flags: pyarrow.Array) -> bool:
    return bool(flags.true_count)
