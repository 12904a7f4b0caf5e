"""Reads the text of a registry's schemas. This needs no pyarrow, which the operator lacks."""

from collections.abc import Mapping
from typing import Any

import fastavro

from flowgen.errors import PermanentError, describe
from flowgen.events import json_codec
from flowgen.events.avro_parsing import parse_avro_schema
from flowgen.events.json_schemas import JsonSchema

_NAMED = ("record", "error", "enum", "fixed")
_REGISTRYS_DRAFT = "http://json-schema.org/draft-07/schema#"


def check(language: str, text: str) -> None:
    text = text.removeprefix("\ufeff")
    if language == "AVRO":
        parse_avro_schema(avro_text(text, {}))
    else:
        JsonSchema(json_schema(text))


def avro_text(text: str, references: Mapping[str, str]) -> str:
    text, references = _tolerated(text), {name: _tolerated(each) for name, each in references.items()}
    return _self_contained(text, references) if references else text


def json_schema(text: str) -> dict[str, Any]:
    document = json_codec.check(text.encode())
    return {"$schema": _REGISTRYS_DRAFT, **(document if isinstance(document, dict) else {"allOf": [document]})}


def _tolerated(text: str) -> str:
    """Drops what a registry and Java's readers let pass: a default of the wrong type, a decimal with no precision."""

    def mended(node: Any) -> Any:
        if isinstance(node, list):
            return [mended(each) for each in node]
        if not isinstance(node, dict):
            return node
        node = node | {key: mended(node[key]) for key in ("type", "fields", "items", "values") if key in node}
        if node.get("logicalType") == "decimal" and "precision" not in node:
            del node["logicalType"]
        if "default" in node and "symbols" not in node and _has_unfit_default(node):
            del node["default"]
        return node

    try:
        document = json_codec.loads(text.encode())
    except PermanentError:
        return text  # the parser says what is wrong
    tolerated = mended(document)
    return text if tolerated == document else json_codec.dumps(tolerated).decode()


def _has_unfit_default(field: dict[str, Any]) -> bool:
    try:
        fastavro.parse_schema({"type": "record", "name": "_", "fields": [field]})
    except Exception as error:  # the field may also use a type from elsewhere in its schema
        return str(error).startswith("Default value")
    return False


def _self_contained(text: str, references: Mapping[str, str]) -> str:
    """Defines each named type where it is first used, since Avro data travels with one schema."""
    named: dict[str, Any] = {}
    defined: set[str] = set()

    def spelt_out(node: Any) -> Any:
        if isinstance(node, list):
            return [spelt_out(branch) for branch in node]
        if isinstance(node, str):
            return spelt_out(named[node]) if node in named else node
        node = {key: value for key, value in node.items() if not key.startswith("__")}
        if node["type"] in _NAMED:
            if node["name"] in defined:
                return node["name"]
            defined.add(node["name"])
            if "." not in node["name"]:
                node["namespace"] = ""
        if "fields" in node:
            node["fields"] = [{**field, "type": spelt_out(field["type"])} for field in node["fields"]]
        return node | {key: spelt_out(node[key]) for key in ("items", "values") if key in node}

    try:
        for each in (*references.values(), text):
            root = fastavro.parse_schema(json_codec.loads(each.encode()), named)
        return json_codec.dumps(spelt_out(root)).decode()
    except Exception as error:  # fastavro trips over a malformed schema in many ways
        raise PermanentError(f"not a valid Avro schema with its references: {describe(error)}") from None
