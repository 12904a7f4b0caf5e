"""Fits one value to one type, exactly or not at all. Arrow and Avro share these rules.

A value is a JSON value, bytes or a `Temporal`. Nothing here reads the machine's time zone.
"""

import base64
import datetime
import decimal
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from flowgen.errors import PermanentError
from flowgen.events import json_codec

NANOS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,6})?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_CLOCK = r"([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,9})0*)?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_TIMESTAMP = re.compile(rf"(\d{{4}}-\d\d-\d\d)(?:[Tt ]{_CLOCK} ?(?:[Zz]|UTC|([+-]\d\d)(?::?(\d\d))?)?)?", re.ASCII)
_DURATION = re.compile(r"PT(-?\d{1,20}(?:\.\d{1,9})?)S", re.ASCII)
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_EXAMPLES = {"timestamp": "2026-01-31T09:30:00Z", "date": "2026-01-31", "time": "09:30:00", "duration": "PT1.5S"}


@dataclass(frozen=True, slots=True)
class Temporal:
    """A timestamp, date, time or duration. Python's own types would lose nanoseconds and far years."""

    count: int
    kind: str
    unit: str
    zone: str | None = None


class Misfit(Exception):
    """A value does not fit. Each level of nesting that this passes through adds its name to `path`."""

    def __init__(self, cause: str, *path: str) -> None:
        super().__init__(cause)
        self.path = path

    def under(self, name: str) -> "Misfit":
        self.path = (name, *self.path)
        return self

    def in_row(self, index: int) -> PermanentError:
        column = f"column '{'.'.join(self.path).replace('.[', '[')}', " if self.path else ""
        return PermanentError(f"{column}row {index + 1}: {self}")


class ExtraColumn(PermanentError):
    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


class _NotInSchema(Misfit):
    def in_row(self, index: int) -> PermanentError:
        return ExtraColumn(str(super().in_row(index)), ".".join(step for step in self.path if step[:1] != "["))


def not_in_schema(name: str) -> Misfit:
    advice = "add it, or apply the schema in a convert task with `extra_columns: drop`"
    return _NotInSchema(f"the schema has no such column; {advice}", name)


def null_refused() -> Misfit:
    return Misfit("the value is null or missing, which the schema does not allow")


def refused(value: Any, why: str) -> Misfit:
    if isinstance(value, Temporal):
        return Misfit(f"a {value.kind} {why}")
    if isinstance(value, dict | list | bytes):
        return Misfit(f"{type_name(value)} {why}")
    shown = repr(value) if isinstance(value, str) else text(value)
    return Misfit(f"{shown[:60]}{'…' if len(shown) > 60 else ''} {why}")


def type_name(value: Any) -> str:
    if isinstance(value, Temporal):
        return f"a {value.kind}"
    return "binary data" if isinstance(value, bytes) else json_codec.type_name(value)


def within(name: str, fit: Callable[[Any], Any], value: Any) -> Any:
    try:
        return fit(value)
    except Misfit as misfit:
        raise misfit.under(name) from None


def each(fit: Callable[[Any], Any], value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise refused(value, "is not an array")
    fitted: list[Any] = []
    try:
        for item in value:
            fitted.append(fit(item))
    except Misfit as misfit:
        raise misfit.under(f"[{len(fitted)}]") from None
    return fitted


def boolean(value: Any) -> bool:
    result = _BOOLEANS.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    if result is None:
        raise refused(value, "is not true or false")
    return result


def number(value: Any) -> Decimal:
    if type(value) is float:
        return Decimal(repr(value))
    if type(value) in (int, Decimal) or (type(value) is str and _NUMBER.fullmatch(value.strip())):
        return Decimal(value)
    raise refused(value, "is not a number")


def integer(value: Any, bits: int, signed: bool = True) -> int:
    whole: int | Decimal
    if type(value) is int:
        whole = value
    elif isinstance(value, Temporal):
        whole = value.count
    else:
        whole = Decimal(value) if type(value) is float else number(value)
        if not whole.is_finite() or whole != whole.to_integral_value():
            raise refused(value, "is not a whole number")
    if not (-(1 << bits - 1) <= whole < 1 << bits - 1 if signed else 0 <= whole < 1 << bits):
        raise refused(value, f"is outside the range of {'' if signed else 'u'}int{bits}")
    return int(whole)


def floating(value: Any, bits: int) -> float:
    """The nearest float, provided that it gives back every digit of the value."""
    if type(value) is float and bits == 64:
        return value
    exact = number(value)
    nearest = float(exact)
    if not exact.is_finite():
        return nearest
    nearest = narrowed(nearest, bits)
    if math.isfinite(nearest):
        if nearest == value or (Decimal(repr(nearest)) == exact if bits == 64 else shortest(nearest, bits) == value):
            return nearest
        digits = exact.as_tuple().digits if type(value) is int else exact.normalize(_EXACT).as_tuple().digits
        if Decimal(f"{nearest:.{len(digits) - 1}e}") == exact:
            return nearest
    raise refused(value, f"would lose digits as a {bits}-bit float")


def narrowed(value: float, bits: int) -> float:
    code = {16: "<e", 32: "<f", 64: "<d"}[bits]
    try:
        return float(struct.unpack(code, struct.pack(code, value))[0])
    except OverflowError:
        return math.inf


def shortest(value: float, bits: int) -> float:
    """The number of fewest digits that a narrow float stands for: 0.1 rather than 0.10000000149011612."""
    if not math.isfinite(value):
        return value
    # Six digits always survive a float32 that is not subnormal.
    for digits in range(6 if bits == 32 and abs(value) > 1e-37 else 1, 10):
        if narrowed(short := float(f"{value:.{digits}g}"), bits) == value:
            return short
    return value


def unscaled(value: Any, precision: int, scale: int) -> int:
    """The digits of a decimal, without its point."""
    exact = number(value)
    if exact.is_finite():
        shifted = exact.scaleb(scale, _EXACT)
        if (not shifted or shifted.adjusted() < precision) and shifted == shifted.to_integral_value():
            return int(shifted)
    raise refused(value, f"does not fit decimal({precision}, {scale})")


def fixed_point(value: Any, precision: int, scale: int) -> Decimal:
    return Decimal(unscaled(value, precision, scale)).scaleb(-scale, _EXACT)


def digits_of(value: Decimal) -> tuple[int, int]:
    """How many digits a finite number has before and after its point."""
    return max(value.adjusted() + 1, 0), max(-int(value.as_tuple().exponent), 0)


def text(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise refused(value, "is not UTF-8 text") from None
    if isinstance(value, Temporal):
        return iso(value)
    return json_codec.dumps(_as_json(value)).decode() if not _is_special(value) else str(value)


def binary(value: Any, size: int | None = None) -> bytes:
    """Reads either JSON view of bytes: base64 text, or an array of numbers."""
    try:
        content = bytes(value) if isinstance(value, bytes | list) else base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise refused(value, "is neither base64 text nor an array of bytes") from None
    if size is not None and len(content) != size:
        raise Misfit(f"the value has {len(content)} bytes, not {size}")
    return content


def temporal(value: Any, kind: str, unit: str) -> int:
    """A count of `unit`. A number already is one; text is ISO 8601, in UTC unless it says otherwise."""
    if isinstance(value, Temporal):
        if value.kind != kind and {value.kind, kind} != {"date", "timestamp"}:
            raise refused(value, f"is not a {kind}")
        nanos = value.count * NANOS[value.unit]
    elif type(value) in (int, float, Decimal):
        nanos = integer(value, 64) * NANOS[unit]
    else:
        parsed = _parse_nanos(value.strip(), kind) if isinstance(value, str) else None
        if parsed is None:
            raise refused(value, f"is not a {kind} such as {_EXAMPLES[kind]}")
        nanos = parsed
    if kind == "date" and nanos % NANOS["day"]:
        raise refused(value, "would lose its time of day as a date")
    count, rest = divmod(nanos, NANOS[unit])
    if rest:
        raise refused(value, f"would lose digits as a {kind} in {unit}")
    limit = 2**31 if unit == "day" else 2**63
    if not -limit <= count < limit or (kind == "time" and not 0 <= nanos < NANOS["day"]):
        raise refused(value, f"is outside the range of a {kind} in {unit}")
    return count


def iso(value: Temporal) -> str:
    nanos = value.count * NANOS[value.unit]
    if value.kind == "duration":
        seconds = f"{Decimal(nanos).scaleb(-9, _EXACT):f}".rstrip("0")
        return f"PT{seconds}{'0' if seconds.endswith('.') else ''}S"
    days, nanos = divmod(nanos, NANOS["day"])
    whole, fraction = divmod(nanos, 10**9)
    clock = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}" + re.sub(r"\.?(000)+$", "", f".{fraction:09}")
    if value.kind == "time":
        return clock
    try:
        date = datetime.date.fromordinal(_EPOCH + days).isoformat()
    except (ValueError, OverflowError):
        raise refused(value, "outside the years 1 to 9999 has no text form") from None
    return date if value.kind == "date" else f"{date}T{clock}{'Z' if value.zone else ''}"


def _parse_nanos(value: str, kind: str) -> int | None:
    if kind == "duration":
        match = _DURATION.fullmatch(value)
        return int(Decimal(match[1]).scaleb(9, _EXACT)) if match else None
    if kind == "time":
        match = _TIME.fullmatch(value)
        return _clock_nanos(*match.groups("0")) if match else None
    if not (match := _TIMESTAMP.fullmatch(value)):
        return None
    date, hours, minutes, seconds, fraction, east_hours, east_minutes = match.groups("0")
    try:
        days = datetime.date.fromisoformat(date).toordinal() - _EPOCH
    except ValueError:
        return None
    east = int(east_hours) * 60 + int(east_minutes) * (-1 if east_hours[0] == "-" else 1)
    return days * NANOS["day"] + _clock_nanos(hours, minutes, seconds, fraction) - east * 60 * 10**9


def _clock_nanos(hours: str, minutes: str, seconds: str, fraction: str) -> int:
    return (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * 10**9 + int(fraction.ljust(9, "0"))


def _is_special(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return text(value) if isinstance(value, Temporal) or _is_special(value) else value
