"""JSON in and out, with every digit kept.

A number that a 64-bit integer or a float cannot hold exactly is a `Decimal`. orjson would round it, so text with a long
run of digits takes the slower parser of the standard library.
"""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

import orjson

from flowgen.errors import PermanentError, did_you_mean

MAX_DEPTH = 128

# Makes all that a number consists of look alike, so that a long one is found by a plain search.
_DIGITS = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * 17


class InvalidJson(PermanentError):
    pass


class TooDeep(InvalidJson):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested more than {MAX_DEPTH} levels deep")


def check(text: bytes) -> Any:
    """Raises unless the text is JSON within the limits. Returns its value, in which long numbers may be rounded."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise TooDeep from None
        raise InvalidJson(f"not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    if len(text) > 2 * MAX_DEPTH and text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def loads(text: bytes) -> Any:
    value = check(text)
    return _EXACT.decode(text.decode()) if _LONG_NUMBER in text.translate(_DIGITS) else value


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _write_decimal)
    except orjson.JSONEncodeError as error:
        raise PermanentError(f"the value cannot be written as JSON: {error}") from None


def pretty(value: Any) -> str:
    return orjson.dumps(value, _write_decimal, orjson.OPT_INDENT_2).decode()


def exact_float(digits: str) -> float | Decimal:
    number = float(digits)
    try:
        exact = Decimal(digits)
    except InvalidOperation:
        raise InvalidJson("a number in the JSON has an exponent that is out of range") from None
    return number if Decimal(repr(number)) == exact else exact


def exact_int(digits: str) -> int | Decimal:
    number = Decimal(digits)
    return int(number) if -(2**63) <= number < 2**64 else number


def under_key(data: Any, key: str | None, field: str) -> Any:
    """What the data has under the key that a task's `field` names. With no key, the data itself."""
    if key is None:
        return data
    if not isinstance(data, dict):
        raise PermanentError(f"{field} is '{key}', but the data is {type_name(data)}, not an object")
    if key not in data:
        raise PermanentError(f"the data has no key '{key}'.{did_you_mean(key, list(data)[:100])}")
    return data[key]


def type_name(value: Any) -> str:
    """What to call a value's type in an error."""
    names = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")


def _write_decimal(value: Any) -> orjson.Fragment:
    if not isinstance(value, Decimal):
        raise TypeError
    if not value.is_finite():
        return orjson.Fragment("null")
    return orjson.Fragment(format(value, "f") if abs(value.adjusted()) < 100 else str(value))


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise TooDeep


_EXACT = json.JSONDecoder(parse_float=exact_float, parse_int=exact_int)
