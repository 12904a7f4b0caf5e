"""A registry's schemas, ready to read and write the bytes that follow a schema id."""

from collections.abc import Mapping
from itertools import islice

from flowgen.errors import PermanentError
from flowgen.events import avro_codec, avro_schema, avro_view
from flowgen.events.json_schemas import JsonSchema
from flowgen.events.payloads import Avro, Bytes, Json, Payload, Text
from flowgen.tasks.kafka.registry.parsing import avro_text, json_schema


class AvroCodec:
    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._text = avro_text(text, references)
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
        document = json_schema(text)
        self.name: str | None = document.get("title")
        self._schema = JsonSchema(document, {name: json_schema(each) for name, each in references.items()})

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


def _without_length(datum: bytes) -> bytes:
    return datum[next(index for index, byte in enumerate(datum) if byte < 0x80) + 1 :]
