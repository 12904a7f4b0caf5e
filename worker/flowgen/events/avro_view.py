"""The JSON view of an Avro datum: unions unwrapped, bytes as arrays of ints, dates and timestamps as their ints."""

import functools
import io
import math
from typing import Any

import fastavro

from flowgen.errors import PermanentError, describe
from flowgen.events import json_codec
from flowgen.events.values import Temporal, shortest

# Each of Avro's types for time, with its kind, unit and zone.
TIMES: dict[str, tuple[str, str, str | None]] = {
    "int-date": ("date", "day", None),
    "int-time-millis": ("time", "ms", None),
    "long-time-micros": ("time", "us", None),
    **{
        f"long-{local}timestamp-{name}": ("timestamp", unit, zone)
        for local, zone in (("", "UTC"), ("local-", None))
        for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}
# fastavro's own readers make datetimes. Ours are registered under other names, which only our reading schemas use.
_EXACT = "-as-temporal"
for _name, _time in TIMES.items():
    fastavro.read.LOGICAL_READERS[_name + _EXACT] = lambda count, *_, time=_time: Temporal(count, *time)
_FLOAT = {"type": "float", "logicalType": "as-shortest"}
fastavro.read.LOGICAL_READERS["float-as-shortest"] = lambda value, *_: shortest(value, 32)
# A field's attribute that holds the name of its column, where Avro does not allow that name.
ORIGINAL_NAME = "flowgen.name"


def column_name(field: dict[str, Any]) -> Any:
    return field.get(ORIGINAL_NAME, field["name"])


class NamedRecord(dict[str, Any]):
    """A record's fields, and the full name that tells it from the other records of a union."""

    name: str


def decode(schema: str, datum: bytes) -> Any:
    return _as_json(_read(schema, datum, exact=False))


def exact_value(schema: str, datum: bytes) -> Any:
    """The datum with nothing lost: times are `Temporal`, and bytes and NaN stay."""
    return _read(schema, datum, exact=True)


def named_value(schema: str, datum: bytes) -> Any:
    """As `exact_value`, but the outermost record and those in unions are `NamedRecord`s."""
    value, root = _read(schema, datum, exact=True, names=True), _reading_schema(schema, True)
    return _with_names((root["name"], value) if isinstance(root, dict) and "fields" in root else value)


def check(schema: str, datum: bytes) -> None:
    """Raises unless the bytes are one datum and no more."""
    stream = io.BytesIO(datum)
    try:
        fastavro.schemaless_reader(stream, _reading_schema(schema, False), None)
    except Exception as error:
        raise PermanentError(f"the Avro data is cut short or damaged: {describe(error)}") from None
    if stream.tell() < len(datum):
        raise PermanentError(f"{len(datum) - stream.tell():,} bytes follow the Avro data")


def _read(schema: str, datum: bytes, exact: bool, names: bool = False) -> Any:
    try:
        return fastavro.schemaless_reader(io.BytesIO(datum), _reading_schema(schema, exact), None, names)
    except Exception as error:  # fastavro lets the errors of whatever it was reading through
        raise PermanentError(f"the Avro data does not match its schema: {describe(error)}") from None


@functools.lru_cache(maxsize=256)
def _reading_schema(text: str, exact: bool) -> Any:
    return fastavro.parse_schema(_for_reading(json_codec.loads(text.encode()), exact))


def _for_reading(node: Any, exact: bool) -> Any:
    if isinstance(node, list):
        return [_for_reading(branch, exact) for branch in node]
    if node == "float" or (isinstance(node, dict) and node.get("type") == "float"):
        return _FLOAT
    if not isinstance(node, dict):
        return node
    plain = node | {key: _for_reading(node[key], exact) for key in ("type", "items", "values") if key in node}
    if "fields" in node:
        plain["fields"] = [
            {"name": column_name(field), "type": _for_reading(field["type"], exact)} for field in node["fields"]
        ]
    logical = plain.pop("logicalType", None)
    if logical == "decimal":
        plain["logicalType"] = logical
    elif logical and exact:
        plain["logicalType"] = f"{logical}{_EXACT}"
    return plain


def _with_names(value: Any) -> Any:
    if type(value) is tuple:
        name, value = value
        if isinstance(value, dict):
            record = NamedRecord(_with_names(value))
            record.name = name
            return record
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    return [_with_names(item) for item in value] if isinstance(value, list) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return list(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
