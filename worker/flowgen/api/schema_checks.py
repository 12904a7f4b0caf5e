"""Lints the fields that hold schemas."""

from collections.abc import Iterator
from typing import Any

from flowgen.api.config import Checking, Finding
from flowgen.errors import PermanentError
from flowgen.settings import ResourceRef


def check_schema(source: str | ResourceRef | None, checking: Checking, as_table: bool) -> Iterator[Finding]:
    """Finds what is wrong with the Avro or Arrow schema in the field `schema`."""
    resource = source.resource if isinstance(source, ResourceRef) else None
    if (text := checking.text_of(source)) is not None:
        try:
            _check(text, as_table)
        except PermanentError as error:
            yield Finding(str(error), ("schema",), resource=resource)


def _check(text: str, as_table: bool) -> None:
    """Without pyarrow, which the operator lacks."""
    from flowgen.events import arrow_parsing, avro_parsing

    if not avro_parsing.is_avro(text):
        arrow_parsing.parse_arrow_schema(text)
        return
    schema = avro_parsing.parse_avro_schema(text)
    if as_table:
        avro_parsing.require_columns(schema)


def check_json_schema(schema: dict[str, Any] | None, field: str) -> Iterator[Finding]:
    """Finds what is wrong with the JSON Schema in that field."""
    if schema is not None:
        from flowgen.events.json_schemas import JsonSchema

        try:
            JsonSchema(schema)
        except PermanentError as error:
            yield Finding(str(error), (field,))
