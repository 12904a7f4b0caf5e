"""Any event's data as Avro. These functions block, so call them on a thread."""

import functools
import io
from collections.abc import Iterator
from typing import Any

import fastavro

from flowgen.events import avro_schema, avro_values, avro_view, rows
from flowgen.events.payloads import Avro, Payload
from flowgen.events.values import Misfit


def to_avro_records(
    payload: Payload, schema_text: str | None, *, drop_extra: bool = False, keep_names: bool = False
) -> tuple[str, list[Any]]:
    """The schema, and one record for each row, ready for fastavro's writers.

    Unions are already resolved, in fastavro's tuple notation, and times are counts.
    """
    text = (schema_text or _own_schema(payload) or "").removeprefix("\ufeff")
    if text and (named := _named_records(payload, text)):
        data = named
    elif text and not _describes_a_row(text):
        data = (
            [rows.exact_value(payload)] if schema_text else [rows.exact_value(part) for part in rows.parts_of(payload)]
        )
    else:
        data = rows.exact_rows(payload)
    text = text or avro_schema.avro_schema_of(rows.schema_of(payload, data), keep_names)
    fit = avro_values.fitter(text, drop_extra)
    records: list[Any] = []
    try:
        for row in data:
            records.append(fit(row))
    except Misfit as misfit:
        raise misfit.in_row(len(records)) from None
    return text, records


def to_avro(payload: Payload, schema_text: str | None, *, drop_extra: bool = False) -> Iterator[Avro]:
    """One datum for each row. All rows are checked before the first is given."""
    if isinstance(payload, Avro) and schema_text in (None, payload.schema):
        yield payload
        return
    text, records = to_avro_records(payload, schema_text, drop_extra=drop_extra)
    schema = avro_schema.parse_avro_schema(text).root
    for record in records:
        datum = io.BytesIO()
        fastavro.schemaless_writer(datum, schema, record)
        yield Avro(text, datum.getvalue())


def _own_schema(payload: Payload) -> str | None:
    schemas = {part.schema if isinstance(part, Avro) else None for part in rows.parts_of(payload)}
    return schemas.pop() if len(schemas) == 1 else None


def _named_records(payload: Payload, text: str) -> list[Any] | None:
    """Records of one shape differ only by name, so Avro data keeps its names where a union has several records."""
    if not _has_rival_records(text) or not (isinstance(payload, Avro) or _describes_a_row(text)):
        return None
    parts = rows.parts_of(payload)
    named = [avro_view.named_value(part.schema, part.datum) if isinstance(part, Avro) else None for part in parts]
    return named if all(isinstance(each, dict) for each in named) else None


@functools.lru_cache(maxsize=256)
def _has_rival_records(text: str) -> bool:
    schema = avro_schema.parse_avro_schema(text)

    def within(node: Any) -> bool:
        if isinstance(node, list):
            return sum("fields" in schema.resolve(branch) for branch in node) > 1 or any(map(within, node))
        if not isinstance(node, dict):
            return False
        return any(map(within, (*node.get("fields", ()), node["type"], node.get("items"), node.get("values"))))

    return within(schema.root)


def _describes_a_row(text: str) -> bool:
    schema = avro_schema.parse_avro_schema(text)
    branches = schema.root if isinstance(schema.root, list) else [schema.root]
    return all(schema.resolve(branch)["type"] in ("record", "map") for branch in branches)
