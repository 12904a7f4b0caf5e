"""Translates Avro schemas to and from Arrow's types."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow
import pyarrow.types as kinds

from flowgen.errors import PermanentError
from flowgen.events import arrow_infer, arrow_values, arrow_view, json_codec
from flowgen.events.avro_parsing import AvroSchema as AvroSchema
from flowgen.events.avro_parsing import parse_avro_schema as parse_avro_schema
from flowgen.events.avro_view import ORIGINAL_NAME, TIMES, column_name

_PRIMITIVES = {
    "null": pyarrow.null(),
    "boolean": pyarrow.bool_(),
    "int": pyarrow.int32(),
    "long": pyarrow.int64(),
    "float": pyarrow.float32(),
    "double": pyarrow.float64(),
    "string": pyarrow.string(),
    "enum": pyarrow.string(),
    "bytes": pyarrow.binary(),
}
_LAST_LATIN = "\u024f"
_UNIT_NAMES = {"s": "millis", "ms": "millis", "us": "micros", "ns": "nanos"}


def time_of(node: dict[str, Any]) -> tuple[str, str, str | None] | None:
    return TIMES.get(f"{node['type']}-{node.get('logicalType')}")


def is_decimal(node: dict[str, Any]) -> bool:
    return node.get("logicalType") == "decimal" and node["type"] in ("bytes", "fixed") and "precision" in node


def avro_name(key: str) -> str:
    """Underscores would leave nothing of a name in another script than Latin, so its letters become their codes."""
    if not re.search("[A-Za-z]", key) or any(letter.isalpha() and letter > _LAST_LATIN for letter in key):
        key = re.sub(r"[^\x00-\x7f]", lambda match: f"_x{ord(match[0]):04X}", key)
    return underscored(key)


def underscored(key: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", key)


@functools.lru_cache(maxsize=256)
def arrow_schema_of(text: str) -> pyarrow.Schema:
    """A type that only the data can tell, as in a union or a record within itself, is left as null."""
    schema = parse_avro_schema(text)
    kind = _arrow_field("", schema.root, schema, ()).type
    if kinds.is_list(kind):
        kind = kind.value_type
    return pyarrow.schema(list(kind) if kinds.is_struct(kind) else [])


def _arrow_field(name: str, node: Any, schema: AvroSchema, inside: tuple[str, ...]) -> pyarrow.Field:
    branches = node if isinstance(node, list) else [node]
    types = [_arrow_type(schema.resolve(branch), schema, inside) for branch in branches if branch != "null"]
    for widest in (pyarrow.int64(), pyarrow.float64()):
        if set(types) == {widest, pyarrow.int32() if kinds.is_integer(widest) else pyarrow.float32()}:
            types = [widest] * len(types)
    kind = types[0] if len(set(types)) == 1 else pyarrow.null()
    return pyarrow.field(name, kind, len(types) < len(branches) or kinds.is_null(kind))


def _arrow_type(node: Any, schema: AvroSchema, inside: tuple[str, ...]) -> pyarrow.DataType:
    if time := time_of(node):
        return arrow_infer.time_type(*time)
    if is_decimal(node):
        decimal = pyarrow.decimal128 if node["precision"] <= 38 else pyarrow.decimal256
        return decimal(node["precision"], node.get("scale", 0)) if node["precision"] <= 76 else pyarrow.null()
    match node["type"]:
        case "record" | "error":
            if node["name"] in inside or not node["fields"]:
                return pyarrow.null()
            inside = (*inside, node["name"])
            return pyarrow.struct([_arrow_field(column_name(it), it["type"], schema, inside) for it in node["fields"]])
        case "array":
            return pyarrow.list_(_arrow_field("item", node["items"], schema, inside))
        case "map":
            return pyarrow.map_(pyarrow.string(), _arrow_field("value", node["values"], schema, inside))
        case "fixed":
            return pyarrow.binary(node["size"])
    return _PRIMITIVES[node["type"]]


def avro_schema_of(schema: pyarrow.Schema, keep_names: bool = False) -> str:
    """A name that is not ASCII reads back as it was. With `keep_names`, so does one such as `order-id`."""
    return json_codec.dumps(_record(schema, _Naming(itertools.count(), keep_names))).decode()


class _Naming(NamedTuple):
    numbers: Iterator[int]
    keep_all: bool


def _record(fields: Iterable[pyarrow.Field], names: _Naming) -> dict[str, Any]:
    record_name = f"Row{next(names.numbers) or ''}"
    originals: dict[str, str] = {}
    specs = []
    for field in fields:
        name = avro_name(field.name)
        if name in originals:
            raise PermanentError(f"columns '{originals[name]}' and '{field.name}' would both be '{name}' in Avro")
        originals[name] = field.name
        spec = {"name": name, "type": _avro_field(field, names), **({"default": None} if field.nullable else {})}
        if name != field.name and (names.keep_all or not field.name.isascii()):
            spec[ORIGINAL_NAME] = field.name
        specs.append(spec)
    return {"type": "record", "name": record_name, "fields": specs}


def _avro_field(field: pyarrow.Field, names: _Naming) -> Any:
    node = _avro_type(field.type, field.name, names)
    return ["null", node] if field.nullable and node != "null" else node


def _avro_type(kind: pyarrow.DataType, column: str, names: _Naming) -> Any:
    if kinds.is_dictionary(kind):
        return _avro_type(kind.value_type, column, names)
    if kinds.is_uint64(kind):
        kind = pyarrow.decimal128(20, 0)
    match arrow_values.time_of(kind):
        case "date", _:
            return {"type": "int", "logicalType": "date"}
        case "timestamp", str(unit):
            return {"type": "long", "logicalType": f"{'' if kind.tz else 'local-'}timestamp-{_UNIT_NAMES[unit]}"}
        case "time", "s" | "ms":
            return {"type": "int", "logicalType": "time-millis"}
        case "time", _:
            return {"type": "long", "logicalType": "time-micros"}
        case "duration", _:
            return "string"
    if kinds.is_null(kind) or kinds.is_boolean(kind):
        return "null" if kinds.is_null(kind) else "boolean"
    if kinds.is_integer(kind):
        return "int" if kind.bit_width < 32 or kinds.is_int32(kind) else "long"
    if kinds.is_floating(kind):
        return "double" if kinds.is_float64(kind) else "float"
    if kinds.is_decimal(kind):
        precision = max(kind.precision - min(kind.scale, 0), kind.scale)  # Avro's scale is from 0 to the precision
        return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": max(kind.scale, 0)}
    if arrow_values.is_text(kind) or arrow_values.is_bytes(kind):
        return "string" if arrow_values.is_text(kind) else "bytes"
    if kinds.is_struct(kind):
        return _record(kind, names)
    if kinds.is_map(kind):
        return {"type": "map", "values": _avro_field(kind.item_field, names)}
    if arrow_view.is_list(kind):
        return {"type": "array", "items": _avro_field(kind.value_field, names)}
    raise PermanentError(f"column '{column}' is {kind}, for which Avro has no type")
