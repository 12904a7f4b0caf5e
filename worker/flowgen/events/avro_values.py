"""Fits values to an Avro schema. fastavro would take the first branch of a union that fits at all, so we choose."""

import enum
import functools
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from flowgen.events import avro_schema, values
from flowgen.events.avro_view import NamedRecord, column_name
from flowgen.events.values import Misfit, Temporal

Fit = Callable[[Any], Any]

_OWN_TYPES = {"boolean": bool, "int": int, "long": int, "float": float, "double": float, "string": str, "enum": str}


class Leeway(enum.IntEnum):
    """How far a value may be changed. A union takes the branch that needs the least."""

    NONE = 0
    FILL = 1  # missing fields are filled in, and numbers change their type
    CAST = 2
    DROP = 3


@functools.lru_cache(maxsize=256)
def fitter(text: str, drop_extra: bool) -> Fit:
    schema = avro_schema.parse_avro_schema(text)
    return _Compiler(schema).fit(schema.root, Leeway.DROP if drop_extra else Leeway.CAST)


class _Compiler:
    def __init__(self, schema: avro_schema.AvroSchema) -> None:
        self._schema = schema
        self._records: dict[tuple[str, Leeway], Fit] = {}

    def fit(self, node: Any, leeway: Leeway) -> Fit:
        node = self._schema.resolve(node)
        if isinstance(node, list):
            return self._union(node, leeway)
        match node["type"]:
            case "null":
                return _null
            case "record" | "error":
                return self._records.get((node["name"], leeway)) or self._record(node, leeway)
            case "array":
                return functools.partial(values.each, self.fit(node["items"], leeway))
            case "map":
                return functools.partial(_map, self.fit(node["values"], leeway))
        return functools.partial(_leaf, _scalar(node, leeway), _python_types(node, leeway))

    def _union(self, branches: list[Any], leeway: Leeway) -> Fit:
        nodes = [node for node in map(self._schema.resolve, branches) if node["type"] != "null"]
        nullable = len(nodes) < len(branches)
        names = [
            node["name"] if node["type"] in ("record", "error", "enum", "fixed") else node["type"] for node in nodes
        ]
        steps = [leeway] if len(nodes) == 1 else [step for step in Leeway if step <= leeway]
        choices = [(name, self.fit(node, step)) for step in steps for name, node in zip(names, nodes, strict=True)]
        by_name = dict(choices)  # each with the most leeway

        def fit_union(value: Any) -> Any:
            if value is None:
                if nullable:
                    return None
                raise values.null_refused()
            if type(value) is NamedRecord and value.name in by_name:
                return value.name, by_name[value.name](value)
            for name, fit in choices:
                try:
                    return name, fit(value)
                except Misfit:
                    if len(choices) == 1:
                        raise
            raise values.refused(value, f"fits none of {', '.join(names) or 'the types'}")

        return fit_union

    def _record(self, node: dict[str, Any], leeway: Leeway) -> Fit:
        fits: dict[str, Fit] = {}
        columns = {field["name"]: column_name(field) for field in node["fields"]}
        names = {name: name for name in columns} | {column: name for name, column in columns.items()}
        defaults = {field["name"]: self._default(field) for field in node["fields"] if "default" in field}

        def fit_record(value: Any) -> dict[str, Any]:
            if not isinstance(value, dict):
                raise values.null_refused() if value is None else values.refused(value, "is not an object")
            if value.keys() != fits.keys():
                if leeway is Leeway.NONE:
                    raise Misfit("the fields differ")
                value = defaults | _renamed(value, names, leeway)
            return {name: values.within(columns[name], fit, value.get(name)) for name, fit in fits.items()}

        self._records[node["name"], leeway] = fit_record  # before its fields, which may refer to it
        fits.update({field["name"]: self.fit(field["type"], leeway) for field in node["fields"]})
        return fit_record

    def _default(self, field: dict[str, Any]) -> Any:
        default, kind = field["default"], field["type"]
        node = self._schema.resolve(kind[0] if isinstance(kind, list) else kind)
        if not isinstance(default, str) or node["type"] not in ("bytes", "fixed"):
            return default
        content = default.encode("latin-1", "replace")  # Avro writes such a default with one character for each byte
        if avro_schema.is_decimal(node):
            return Decimal(f"{int.from_bytes(content, signed=True)}e{-node.get('scale', 0)}")
        return content


def _renamed(row: dict[str, Any], names: dict[str, str], leeway: Leeway) -> dict[str, Any]:
    renamed = {}
    for key, value in row.items():
        name = names.get(key) or names.get(avro_schema.avro_name(key)) or names.get(avro_schema.underscored(key))
        if name in renamed:
            raise Misfit(f"another column is also '{name}' in Avro", key)
        if name:
            renamed[name] = value
        elif value is not None and leeway is not Leeway.DROP:
            raise values.not_in_schema(key)
    return renamed


def _python_types(node: dict[str, Any], leeway: Leeway) -> tuple[type, ...] | None:
    if leeway >= Leeway.CAST:
        return None
    if avro_schema.time_of(node):
        return (Temporal,) if leeway is Leeway.NONE else (Temporal, int)
    own = Decimal if avro_schema.is_decimal(node) else _OWN_TYPES.get(node["type"], bytes)
    return (int, float, Decimal) if leeway is Leeway.FILL and own in (int, float, Decimal) else (own,)


def _scalar(node: dict[str, Any], leeway: Leeway) -> Fit:
    if time := avro_schema.time_of(node):
        return functools.partial(values.temporal, kind=time[0], unit=time[1])
    if avro_schema.is_decimal(node):
        return functools.partial(_decimal, node)
    match node["type"]:
        case "boolean":
            return values.boolean
        case "int" | "long":
            return functools.partial(values.integer, bits=32 if node["type"] == "int" else 64)
        case "float" if leeway <= Leeway.FILL:
            return functools.partial(_exact_float, leeway)
        case "float" | "double":
            return functools.partial(values.floating, bits=32 if node["type"] == "float" else 64)
        case "enum":
            return functools.partial(_symbol, node["symbols"])
        case "string":
            return _uuid if node.get("logicalType") == "uuid" else values.text
    return functools.partial(values.binary, size=node.get("size"))


def _leaf(fit: Fit, accepted: tuple[type, ...] | None, value: Any) -> Any:
    if value is None:
        raise values.null_refused()
    if accepted and type(value) not in accepted:
        raise Misfit("another type")
    return fit(value)


def _null(value: Any) -> None:
    if value is not None:
        raise values.refused(value, "is not null, which is all that the schema allows")


def _map(fit: Fit, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise values.refused(value, "is not an object")
    return {key: values.within(key, fit, item) for key, item in value.items()}


def _exact_float(leeway: Leeway, value: Any) -> float:
    nearest = values.floating(value, 32)
    is_its_digits = leeway is Leeway.FILL and value == values.shortest(nearest, 32)
    if nearest != value and not is_its_digits and nearest == nearest:
        raise Misfit("not exactly a float")
    return nearest


def _decimal(node: dict[str, Any], value: Any) -> bytes:
    digits = values.unscaled(value, node["precision"], node.get("scale", 0))
    return digits.to_bytes(node.get("size") or digits.bit_length() // 8 + 1, signed=True)


def _symbol(symbols: list[str], value: Any) -> Any:
    if value not in symbols:
        raise values.refused(value, f"is not one of {', '.join(symbols)}")
    return value


def _uuid(value: Any) -> str:
    text = values.text(value)
    try:
        uuid.UUID(text)
    except ValueError:
        raise values.refused(value, "is not a UUID") from None
    return text
