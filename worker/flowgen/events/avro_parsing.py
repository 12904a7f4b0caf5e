"""Reads an Avro schema. This needs no pyarrow, which the operator lacks."""

import functools
from typing import Any, NamedTuple

import fastavro

from flowgen.errors import PermanentError, describe
from flowgen.events import json_codec
from flowgen.events.avro_view import column_name

NO_COLUMNS = "`schema` describes no columns; an Avro schema for a table must be a record"


@functools.lru_cache(maxsize=64)
def is_avro(text: str) -> bool:
    try:
        document = json_codec.loads(text.removeprefix("\ufeff").encode())
    except json_codec.InvalidJson as error:
        raise PermanentError(f"`schema` is {error}") from None
    return not isinstance(document, dict) or "type" in document


class AvroSchema(NamedTuple):
    root: Any  # as fastavro parsed it
    named: dict[str, Any]

    def resolve(self, node: Any) -> Any:
        """A union as a list, and anything else as a dict with a `type`."""
        if isinstance(node, str):
            return self.named.get(node) or {"type": node}
        return node


@functools.lru_cache(maxsize=256)
def parse_avro_schema(text: str) -> AvroSchema:
    named: dict[str, Any] = {}
    try:
        document = json_codec.loads(text.removeprefix("\ufeff").encode())
        if isinstance(document, dict) and "type" not in document:
            raise PermanentError('expected {"type": "record", "name": "...", "fields": [...]}')
        root = fastavro.parse_schema(document, named)
    except fastavro.schema.UnknownType as error:
        raise PermanentError(f"not a valid Avro schema: unknown type '{error.name}'") from None
    except KeyError as error:
        raise PermanentError(f"not a valid Avro schema: the key {error} is missing") from None
    except Exception as error:  # fastavro trips over a malformed schema in many ways
        raise PermanentError(f"not a valid Avro schema: {describe(error)}") from None
    for name, node in named.items():
        fields = node.get("fields", ())
        for names in ([field["name"] for field in fields], list(map(column_name, fields))):
            if not all(isinstance(field, str) for field in names) or len(set(names)) < len(names):
                raise PermanentError(f"not a valid Avro schema: each field of '{name}' needs a name of its own")
    return AvroSchema(root, named)


def require_columns(schema: AvroSchema) -> None:
    """The rows of a table are records, or the items of an array of them."""

    def branches(node: Any) -> list[Any]:
        node = schema.resolve(node)
        if isinstance(node, list):
            return [branch for each in node for branch in branches(each)]
        return [] if node["type"] == "null" else [node]

    rows = branches(schema.root)
    if all(node["type"] == "array" for node in rows):
        rows = [item for node in rows for item in branches(node["items"])]
    names = {tuple(map(column_name, node.get("fields", ()))) for node in rows}
    if len(names) != 1 or names == {()}:
        raise PermanentError(NO_COLUMNS)
