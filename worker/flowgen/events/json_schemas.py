"""Checks values against a user's JSON Schema. Nothing that a schema refers to is ever fetched."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from flowgen.errors import PermanentError
from flowgen.events import json_codec

# A fixed list, since the library's own depends on which other packages happen to be installed.
_FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


class JsonSchema:
    def __init__(
        self, schema: dict[str, Any], references: dict[str, Any] | None = None, checks_formats: bool = False
    ) -> None:
        """`references` are the other schemas that a `$ref` may name. Each must have its `$schema`."""
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise PermanentError(f"not a valid JSON Schema: {_pointer(error)}{error.message[:200]}") from None
        others = [(name, referencing.Resource.from_contents(each)) for name, each in (references or {}).items()]
        registry = self._registry = referencing.Registry().with_resources(others)
        self._schema = schema
        self._validator = kind(schema, registry=registry, format_checker=_FORMATS if checks_formats else None)

    def check_references(self) -> None:
        """Without this, a `$ref` that leads nowhere shows only when some value reaches it."""
        registry = self._registry
        root = referencing.Resource.from_contents(self._schema, referencing.jsonschema.DRAFT202012)
        parts = [(root, registry.resolver_with_root(root))]
        parts += [(other, registry.resolver(name).in_subresource(other)) for name, other in registry.items()]
        for part, resolver in parts:
            if isinstance(reference := part.contents.get("$ref"), str):
                try:
                    resolver.lookup(reference)
                except (referencing.exceptions.Unresolvable, ValueError):  # the latter for a name as an array's index
                    raise _dangling(f"#{reference.partition('#')[2]}") from None
            inner = (each for each in part.subresources() if isinstance(each.contents, dict))
            parts += [(each, resolver.in_subresource(each)) for each in inner]

    def problem(self, value: Any) -> str | None:
        """The first thing wrong, in words that hold none of the value."""
        try:
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(_comparable(value)))
        except referencing.exceptions.Unresolvable as unresolvable:
            raise _dangling(unresolvable.ref) from None
        if error is None:
            return None
        if error.validator in ("required", "additionalProperties"):
            return f"{_pointer(error)}{error.message[:200]}"
        if error.schema in (False, {"not": {}}):
            return f"{_pointer(error)}is not allowed"
        rule = json_codec.dumps(_comparable(error.validator_value)).decode()[:200]
        return f"{_pointer(error)}must satisfy {error.validator}: {rule}"


def _dangling(reference: str) -> PermanentError:
    return PermanentError(f"the JSON Schema refers to {reference}, which is not part of it")


def _pointer(error: jsonschema.SchemaError | jsonschema.ValidationError) -> str:
    steps = (str(step)[:100].replace("~", "~0").replace("/", "~1") for step in error.absolute_path)
    return "".join(f"/{step}" for step in steps) + ": " * bool(error.absolute_path)


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return float(value) if isinstance(value, float) else value
