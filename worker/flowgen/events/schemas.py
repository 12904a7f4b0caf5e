"""The `schema` option, which is written as for Arrow or as for Avro whatever the data's format."""

import functools

import pyarrow

from flowgen.errors import PermanentError
from flowgen.events.arrow_schema import parse_schema
from flowgen.events.avro_parsing import NO_COLUMNS, parse_avro_schema
from flowgen.events.avro_parsing import is_avro as is_avro
from flowgen.events.avro_schema import arrow_schema_of


@functools.lru_cache(maxsize=64)
def columns(text: str) -> pyarrow.Schema:
    if not is_avro(text):
        return parse_schema(text)
    if not len(schema := arrow_schema_of(text)):
        raise PermanentError(NO_COLUMNS)
    return schema


def check(text: str, as_table: bool) -> None:
    """Only data that becomes Avro may have a schema that describes something other than rows."""
    if as_table or not is_avro(text):
        columns(text)
    else:
        parse_avro_schema(text)
