"""A schema, and the resources that its `$ref`s lead to."""

import json
import math
import posixpath
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urldefrag, urlsplit

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.settings import ResourceRef

if TYPE_CHECKING:
    from flowgen.events.json_schemas import JsonSchema

_MOST_FILES = 256
_BASE = "flowgen://resources/"
# What these hold is data, in which `$ref` means nothing.
_VALUES = ("const", "enum", "default", "examples")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")


class _Divisor(float):
    """Divides as the numbers are written. With floats, 19.99 would be no multiple of 0.01."""

    def __rtruediv__(self, number: float) -> Any:
        return Fraction(str(number)) / Fraction(str(self)) if abs(number) < math.inf else 0.5


class SchemaFiles:
    """Call `begin`, and then give it each resource of `missing` with `add`, until there is none."""

    def __init__(self, source: ResourceRef | dict[str, Any] | str) -> None:
        self.missing: list[str] = []
        self.texts: dict[str, str] = {}
        self._source = source
        self._schemas: dict[str, dict[str, Any]] = {}
        if isinstance(source, ResourceRef):
            self.missing.append(source.resource)

    def begin(self) -> None:
        if not isinstance(source := self._source, ResourceRef):
            self._take("", source if isinstance(source, str) else json_codec.dumps(source).decode())

    def add(self, key: str, text: str | None) -> None:
        if text is None:
            raise PermanentError(f"there is no resource '{key}'")
        if len(self.texts) >= _MOST_FILES:
            raise PermanentError(f"the schema refers to more than {_MOST_FILES} resources")
        self.missing.remove(key)
        self.texts[key] = text
        self._take(key, text)

    def compile(self) -> "JsonSchema":
        from flowgen.events.json_schemas import JsonSchema

        root = self._schemas[self._source.resource if isinstance(self._source, ResourceRef) else ""]
        draft = {"$schema": root.get("$schema", "https://json-schema.org/draft/2020-12/schema")}
        others = {_BASE + key: draft | schema for key, schema in self._schemas.items() if key}
        for other in others.values():
            JsonSchema(other)
        compiled = JsonSchema(root, others, checks_formats=True)
        compiled.check_references()
        return compiled

    def _take(self, key: str, text: str) -> None:
        where = f"the resource '{key}'" if key else "the schema"
        try:
            # jsonschema compares with floats, and so cannot use exact numbers.
            schema = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise PermanentError(f"{where} is not JSON: {error}") from None
        if not isinstance(schema, dict):
            raise PermanentError(f"{where} is {json_codec.type_name(schema)}, not a JSON Schema")
        self._schemas[key] = schema
        parts = list(_subschemas(schema))
        own_ids = {part["$id"] for part in parts if isinstance(part.get("$id"), str)}
        for part in parts:
            if isinstance(divisor := part.get("multipleOf"), float) and math.isfinite(divisor):
                part["multipleOf"] = _Divisor(divisor)
            if isinstance(fields := part.get("properties"), dict):  # jsonschema gives no path for `false`
                fields.update({name: {"not": {}} for name, rule in fields.items() if rule is False})
            if isinstance(reference := part.get("$ref"), str):
                target, fragment = urldefrag(reference)
                if target and target not in own_ids:
                    part["$ref"] = f"{_BASE}{self._wanted(key, target, where)}#{fragment}"

    def _wanted(self, holder: str, target: str, where: str) -> str:
        if urlsplit(target).scheme or urlsplit(target).netloc:
            raise PermanentError(
                f"{where} refers to {target}, which is not fetched; save it as a resource, and name that"
            )
        key = posixpath.normpath(posixpath.join(posixpath.dirname(holder), unquote(target))).lstrip("/")
        if key not in self.texts and key not in self.missing:
            self.missing.append(key)
        return key


def _subschemas(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _subschemas(item)
    elif isinstance(value, dict):
        yield value
        for name, item in value.items():
            if name not in _VALUES:
                yield from _subschemas(
                    list(item.values()) if name in _MAPS_OF_SCHEMAS and isinstance(item, dict) else item
                )
