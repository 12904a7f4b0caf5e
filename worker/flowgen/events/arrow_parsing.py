"""Reads an Arrow schema from JSON: arrow-rs's serialisation, or the short form `{fields: [{name, type}]}`.

This needs no pyarrow, which the operator lacks. `arrow_schema` builds what it describes.
"""

import re
import zoneinfo
from typing import Any

from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec


class Call:
    """A type, a field or a schema, as the function of pyarrow that makes it and the arguments for that."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments


_LARGEST_SIZE = 2**31 - 1
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_UNITS = {"second": "s", "millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}
_SIMPLE = {
    **{name: Call(name) for name in (*_INTEGERS, "null", "float16", "float32", "float64")},
    **{name: Call(name) for name in ("utf8", "string", "binary", "date32", "date64")},
    "bool": Call("bool_"),
    "boolean": Call("bool_"),
    "double": Call("float64"),
    "largeutf8": Call("large_string"),
    "largestring": Call("large_string"),
    "largebinary": Call("large_binary"),
    "utf8view": Call("string"),
    "binaryview": Call("binary"),
    "date": Call("date32"),
    "time": Call("time64", "us"),
    "timestamp": Call("timestamp", "us", "UTC"),
}
_NEEDS = {
    "decimal": "a precision and a scale, as in decimal(18, 2)",
    "struct": "`fields`",
    "list": "`items`",
    "map": "`values`",
    "duration": "a unit, as in duration[ms]",
}
_FIELD_KEYS = (
    *("name", "type", "data_type", "nullable", "metadata"),
    *("fields", "items", "values", "dict_id", "dict_is_ordered"),
)
_WITH_ARGUMENTS = re.compile(r"(\w+)\s*[(\[<](.*)[)\]>]")


def parse_arrow_schema(text: str) -> Call:
    try:
        document = json_codec.loads(text.removeprefix("\ufeff").encode())
        if not isinstance(document, dict) or not document.get("fields"):
            raise PermanentError('expected {"fields": [{"name": "id", "type": "int64"}, ...]}')
        if document.get("type") == "record":
            raise PermanentError('this is an Avro schema; an Arrow one is {"fields": [...]}, with no "type" beside it')
        return Call("schema", _fields(document["fields"], ""), _metadata(document))
    except PermanentError as error:
        raise PermanentError(f"not a valid Arrow schema: {error}") from None


def _fields(specs: Any, parent: str) -> list[Call]:
    if not isinstance(specs, list):
        raise PermanentError(f"`{parent}fields` must be an array")
    fields = {}
    for index, spec in enumerate(specs):
        if not isinstance(spec, dict) or not isinstance(spec.get("name"), str):
            raise PermanentError(f'`{parent}fields[{index}]` must be an object with a "name"')
        if spec["name"] in fields:
            raise PermanentError(f"column '{parent}{spec['name']}' is there twice")
        fields[spec["name"]] = _field(spec, spec["name"], parent + spec["name"])
    return list(fields.values())


def _field(spec: Any, name: str, path: str) -> Call:
    if not isinstance(spec, dict):
        spec = {"type": spec}
    try:
        for key in spec:
            if key not in _FIELD_KEYS:
                raise ValueError(f"unknown key '{key}'.{did_you_mean(key, _FIELD_KEYS)}")
        if not isinstance(nullable := spec.get("nullable", True), bool):
            raise ValueError("nullable must be true or false")
        kind = _type(spec.get("data_type", spec.get("type")), spec, path)
        if not isinstance(name := spec.get("name", name), str):
            raise ValueError("name must be a string")
        if kind.function == "null" and not nullable:
            raise ValueError("a column of the type null must be nullable")
        return Call("field", name, kind, nullable, _metadata(spec))
    except (ValueError, TypeError, OverflowError) as error:
        raise PermanentError(f"column '{path}': {error}") from None


def _metadata(spec: dict[str, Any]) -> dict[str, str] | None:
    metadata = spec.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise PermanentError("metadata must be an object of strings")
    return metadata or None


def _type(spec: Any, field: dict[str, Any], path: str) -> Call:
    arguments: list[Any] = []
    if isinstance(spec, dict) and len(spec) == 1:
        [(written, given)] = spec.items()
        arguments = given if isinstance(given, list) else [given]
    elif not isinstance(spec, str):
        raise ValueError('expected a "type", such as "utf8" or "int64"')
    elif match := _WITH_ARGUMENTS.fullmatch(spec.strip()):
        written = match[1]
        arguments = [match[2]] if written.lower().endswith("list") else [part.strip() for part in match[2].split(",")]
    else:
        written = spec.strip()
        arguments = field.get("fields") or [field[key] for key in ("items", "values") if key in field]
    name = written.lower().replace("_", "")
    match name, arguments:
        case _, [] if name in _SIMPLE:
            return _SIMPLE[name]
        case "timestamp", [unit]:
            return Call("timestamp", _unit(unit))
        case "timestamp", [unit, zone]:
            return Call("timestamp", _unit(unit), _zone(zone))
        case "time" | "time32" | "time64", [unit]:
            return Call("time32" if _unit(unit) in ("s", "ms") else "time64", _unit(unit))
        case "duration", [unit]:
            return Call("duration", _unit(unit))
        case "decimal" | "decimal32" | "decimal64" | "decimal128" | "decimal256", [precision, scale]:
            wide = name == "decimal256" or (name == "decimal" and int(precision) > 38)
            return _decimal(int(precision), int(scale), wide)
        case "fixedsizebinary", [size]:
            return Call("binary", _size(size))
        case "struct", [_, *_]:
            return Call("struct", _fields(arguments, f"{path}."))
        case "list" | "largelist", [item]:
            return Call("list_" if name == "list" else "large_list", _field(item, "item", f"{path}[]"))
        case "fixedsizelist", [item, size]:
            return Call("list_", _field(item, "item", f"{path}[]"), _size(size))
        case "map", [value]:
            return Call("map_", Call("string"), _field(value, "value", f"{path}[]"))
        case "map", [dict(entries), bool(is_sorted)]:
            return Call("map_", *_key_and_value(_field(entries, "entries", path)), is_sorted)
        case "dictionary", [index, value]:
            if (index := _type(index, {}, path)).function not in _INTEGERS:
                raise ValueError("the index of a dictionary must be an integer type")
            return Call("dictionary", index, _type(value, {}, path))
    if needs := _NEEDS.get(name.rstrip("0123456789")):
        raise ValueError(f"{written} needs {needs}")
    if name in _SIMPLE:
        raise ValueError(f"{written} cannot take these arguments")
    raise ValueError(f"unknown type '{written}'.{did_you_mean(written, [*_SIMPLE, *_NEEDS])}")


def _decimal(precision: int, scale: int, wide: bool) -> Call:
    function, most = ("decimal256", 76) if wide else ("decimal128", 38)
    if not 1 <= precision <= most:
        raise ValueError(f"precision should be between 1 and {most}")
    if not 0 <= scale <= precision:
        raise ValueError("the scale must be between 0 and the precision")
    return Call(function, precision, scale)


def _size(written: Any) -> int:
    """To Arrow, -1 is a size that varies."""
    if not -1 <= (size := int(written)) <= _LARGEST_SIZE:
        raise ValueError(f"the size must be between 0 and {_LARGEST_SIZE}")
    return size


def _key_and_value(entries: Call) -> tuple[Call, Call]:
    _, kind, *_ = entries.arguments
    if kind.function != "struct" or len(kind.arguments[0]) != 2:
        raise ValueError("the entries of a map must be a struct of a key and a value")
    key, value = kind.arguments[0]
    _, _, nullable, _ = key.arguments
    if nullable:
        raise ValueError("the key of a map must have nullable: false")
    return key, value


def _unit(written: Any) -> str:
    unit = _UNITS.get(str(written).lower(), str(written))
    if unit not in _UNITS.values():
        raise ValueError(f"unknown time unit '{written}'; use s, ms, us or ns")
    return unit


def _zone(written: Any) -> str | None:
    if written is None:
        return None
    zone = str(written).removeprefix("tz=")
    if not re.fullmatch(r"[+-]\d\d:\d\d", zone):
        try:
            zoneinfo.ZoneInfo(zone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"unknown time zone '{zone}'") from None
    return zone
