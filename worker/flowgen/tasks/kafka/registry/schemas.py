"""A registry's schemas, ready to read and write the bytes that follow a schema id."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import fastavro

from flowgen.errors import PermanentError, describe
from flowgen.events import avro_codec, avro_schema, avro_view, json_codec
from flowgen.events.json_schemas import JsonSchema
from flowgen.events.payloads import Avro, Bytes, Json, Payload, Text

_NAMED = ("record", "error", "enum", "fixed")
_REGISTRYS_DRAFT = "http://json-schema.org/draft-07/schema#"


class AvroCodec:
    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        text, references = _tolerated(text), {name: _tolerated(each) for name, each in references.items()}
        self._text = _self_contained(text, references) if references else text
        root = avro_schema.parse_avro_schema(self._text).root
        self.name: str | None = root.get("name") if isinstance(root, dict) else None
        # Confluent's serializers write such a value with no length before it.
        self.is_bytes = (root.get("type") if isinstance(root, dict) else root) == "bytes"

    def read(self, body: bytes, validate: bool) -> Payload:
        if self.is_bytes:
            return Bytes(body)
        avro_view.check(self._text, body)
        return Avro(self._text, body)

    def write(self, payload: Payload) -> bytes:
        if self.is_bytes and isinstance(payload, Bytes):
            return payload.content
        if isinstance(payload, Text):
            payload = Json(payload.view())
        datums = list(islice(avro_codec.to_avro(payload, self._text), 2))
        if len(datums) != 1:
            rows = "several rows" if datums else "no row"
            raise PermanentError(f"a record holds one row, and the data has {rows}; put an iterate task before this")
        datum = datums[0].datum
        return _without_length(datum) if self.is_bytes else datum


class JsonCodec:
    is_bytes = False

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        document = _json_schema(text)
        self.name: str | None = document.get("title")
        self._schema = JsonSchema(document, {name: _json_schema(each) for name, each in references.items()})

    def read(self, body: bytes, validate: bool) -> Payload:
        payload = Json.parse(body)
        if validate:
            self._check(payload)
        return payload

    def write(self, payload: Payload) -> bytes:
        if type(payload) is Bytes:
            raise PermanentError("the data is raw bytes, which a JSON Schema cannot describe")
        self._check(payload)
        return payload.json()

    def _check(self, payload: Payload) -> None:
        if problem := self._schema.problem(payload.view()):
            raise PermanentError(problem)


Codec = AvroCodec | JsonCodec


def compiled(language: str, text: str, references: Mapping[str, str]) -> Codec:
    """`references` has the text of each schema that it uses, after those that this one uses in turn."""
    if language not in ("AVRO", "JSON"):
        raise PermanentError(f"the schema is {language[:20]}, and only Avro and JSON Schema are supported")
    return (AvroCodec if language == "AVRO" else JsonCodec)(text.removeprefix("\ufeff"), references)


def _json_schema(text: str) -> dict[str, Any]:
    document = json_codec.check(text.encode())
    return {"$schema": _REGISTRYS_DRAFT, **(document if isinstance(document, dict) else {"allOf": [document]})}


def _without_length(datum: bytes) -> bytes:
    return datum[next(index for index, byte in enumerate(datum) if byte < 0x80) + 1 :]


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
