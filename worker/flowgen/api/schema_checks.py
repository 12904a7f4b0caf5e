"""Lints the fields that hold schemas."""

import importlib.util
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
    from flowgen.events import avro_parsing

    # The operator has no pyarrow. What is not checked here is checked when the worker starts.
    if importlib.util.find_spec("pyarrow"):
        from flowgen.events import schemas  # loads pyarrow, which only a flow with a schema should pay for

        schemas.check(text, as_table)
    elif avro_parsing.is_avro(text):
        avro_parsing.parse_avro_schema(text)


def check_json_schema(schema: dict[str, Any] | None, field: str) -> Iterator[Finding]:
    """Finds what is wrong with the JSON Schema in that field."""
    if schema is not None:
        from flowgen.events.json_schemas import JsonSchema

        try:
            JsonSchema(schema)
        except PermanentError as error:
            yield Finding(str(error), (field,))
