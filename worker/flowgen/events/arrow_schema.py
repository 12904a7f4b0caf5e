"""Reads an Arrow schema from JSON: arrow-rs's serialisation, or the short form `{fields: [{name, type}]}`."""

import re
import zoneinfo
from collections.abc import Sequence
from typing import Any

import pyarrow

from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec

_UNITS = {"second": "s", "millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}
_SIMPLE = {
    **{
        name: pyarrow.type_for_alias(name)
        for name in (
            *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
            *("null", "bool", "boolean", "float16", "float32", "float64", "double"),
            *("utf8", "string", "binary", "date32", "date64"),
        )
    },
    "largeutf8": pyarrow.large_string(),
    "largestring": pyarrow.large_string(),
    "largebinary": pyarrow.large_binary(),
    "utf8view": pyarrow.string(),
    "binaryview": pyarrow.binary(),
    "date": pyarrow.date32(),
    "time": pyarrow.time64("us"),
    "timestamp": pyarrow.timestamp("us", "UTC"),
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


def parse_schema(text: str) -> pyarrow.Schema:
    try:
        document = json_codec.loads(text.removeprefix("\ufeff").encode())
        if not isinstance(document, dict) or not document.get("fields"):
            raise PermanentError('expected {"fields": [{"name": "id", "type": "int64"}, ...]}')
        if document.get("type") == "record":
            raise PermanentError('this is an Avro schema; an Arrow one is {"fields": [...]}, with no "type" beside it')
        return pyarrow.schema(_fields(document["fields"], ""), _metadata(document))
    except PermanentError as error:
        raise PermanentError(f"not a valid Arrow schema: {error}") from None


def _fields(specs: Any, parent: str) -> list[pyarrow.Field]:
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


def _field(spec: Any, name: str, path: str) -> pyarrow.Field:
    if not isinstance(spec, dict):
        spec = {"type": spec}
    try:
        for key in spec:
            if key not in _FIELD_KEYS:
                raise ValueError(f"unknown key '{key}'.{did_you_mean(key, _FIELD_KEYS)}")
        if not isinstance(nullable := spec.get("nullable", True), bool):
            raise ValueError("nullable must be true or false")
        kind = _type(spec.get("data_type", spec.get("type")), spec, path)
        return pyarrow.field(spec.get("name", name), kind, nullable, _metadata(spec))
    except (ValueError, TypeError, OverflowError, pyarrow.ArrowException) as error:
        raise PermanentError(f"column '{path}': {error}") from None


def _metadata(spec: dict[str, Any]) -> dict[str, str] | None:
    metadata = spec.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise PermanentError("metadata must be an object of strings")
    return metadata or None


def _type(spec: Any, field: dict[str, Any], path: str) -> pyarrow.DataType:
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
            return pyarrow.timestamp(_unit(unit))
        case "timestamp", [unit, zone]:
            return pyarrow.timestamp(_unit(unit), _zone(zone))
        case "time" | "time32" | "time64", [unit]:
            return (pyarrow.time32 if _unit(unit) in ("s", "ms") else pyarrow.time64)(_unit(unit))
        case "duration", [unit]:
            return pyarrow.duration(_unit(unit))
        case "decimal" | "decimal32" | "decimal64" | "decimal128" | "decimal256", [precision, scale]:
            wide = name == "decimal256" or (name == "decimal" and int(precision) > 38)
            kind = (pyarrow.decimal256 if wide else pyarrow.decimal128)(int(precision), int(scale))
            if not 0 <= kind.scale <= kind.precision:
                raise ValueError("the scale must be between 0 and the precision")
            return kind
        case "fixedsizebinary", [size]:
            return pyarrow.binary(int(size))
        case "struct", [_, *_]:
            return pyarrow.struct(_fields(arguments, f"{path}."))
        case "list" | "largelist", [item]:
            return (pyarrow.list_ if name == "list" else pyarrow.large_list)(_field(item, "item", f"{path}[]"))
        case "fixedsizelist", [item, size]:
            return pyarrow.list_(_field(item, "item", f"{path}[]"), int(size))
        case "map", [value]:
            return pyarrow.map_(pyarrow.string(), _field(value, "value", f"{path}[]"))
        case "map", [dict(entries), bool(is_sorted)]:
            key, value = _field(entries, "entries", path).type
            return pyarrow.map_(key, value, is_sorted)
        case "dictionary", [index, value]:
            return pyarrow.dictionary(_type(index, {}, path), _type(value, {}, path))
    if needs := _NEEDS.get(name.rstrip("0123456789")):
        raise ValueError(f"{written} needs {needs}")
    if name in _SIMPLE:
        raise ValueError(f"{written} cannot take these arguments")
    raise ValueError(f"unknown type '{written}'.{did_you_mean(written, [*_SIMPLE, *_NEEDS])}")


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


def distinct_names(names: Sequence[str]) -> list[str]:
    """Rows become objects downstream, where a column with no name or a repeated one would be lost."""
    reserved = set(names)
    given: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        if not name or name in given:
            name = f"{name or 'column'}_{place}"
            while name in reserved or name in given:
                name += "_"
        given[name] = None
    return list(given)
