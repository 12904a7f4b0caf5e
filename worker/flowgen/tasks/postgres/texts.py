"""A value as the text that PostgreSQL reads for a type."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from flowgen.events import values
from flowgen.tasks.postgres.types import DATED, INTEGERS, Type

Writer = Callable[[Any], str]

_BEFORE_YEAR_ONE = re.compile(r"(-\d{4}|0000)(-\d\d-\d\d.*)")
_MOST_INTEGER_DIGITS = 20


def writer_of(kind: Type, is_typed: bool = False) -> Writer:
    """For any value but None. Arrow and Avro (`is_typed`) have no JSON type, so their strings are JSON text."""
    if kind.element is not None:
        return _array_writer(writer_of(kind.element, is_typed), nests=is_typed or kind.element.family != "json")
    if kind.family == "json":
        return _json_or_its_text if is_typed else _json
    if kind.family in INTEGERS:
        return _integer
    if kind.family in DATED:
        return _dated
    return _bytea if kind.family == "bytea" else _plain


def _plain(value: Any) -> str:
    if type(value) is str:
        return value
    return str(value) if type(value) is int else values.text(value)


def _integer(value: Any) -> str:
    """The server does not take 1.0 or 1e3 for an integer."""
    if type(value) is int:
        return str(value)
    if type(value) in (float, Decimal):
        number = Decimal(value)
        if number.is_finite() and number.adjusted() < _MOST_INTEGER_DIGITS and number == number.to_integral_value():
            return str(int(number))
    return _plain(value)


def _dated(value: Any) -> str:
    text = _plain(value)
    # ISO 8601 has a year 0, which the server calls 1 BC.
    early = _BEFORE_YEAR_ONE.fullmatch(text)
    return f"{1 - int(early[1]):04}{early[2]} BC" if early else text


def _bytea(value: Any) -> str:
    return value if type(value) is str and value.startswith("\\x") else f"\\x{values.binary(_bytes(value)).hex()}"


def _bytes(value: Any) -> Any:
    if not isinstance(value, str | bytes | list):
        raise values.refused(value, "is not binary data")
    return value


def _json(value: Any) -> str:
    return values.text([value])[1:-1]


def _json_or_its_text(value: Any) -> str:
    return value if type(value) is str else _json(value)


def _array_writer(element: Writer, nests: bool) -> Writer:
    def item(value: Any) -> str:
        if value is None:
            return "NULL"
        if nests and type(value) is list:
            return array(value)
        return '"' + element(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

    def array(value: Any) -> str:
        return "{" + ",".join(map(item, value)) + "}" if type(value) is list else _plain(value)

    return array
