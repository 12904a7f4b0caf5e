"""Gives an account's `Name`, which is text or a person's record, one field for each, so that it fits a table.

The record moves to a new last field, which leaves the positions that bitmaps refer to as they are.
"""

import functools
import io
import json
from typing import Any, NamedTuple

import fastavro

# Avro begins a union's value with the number of its branch, doubled.
_NULL, _PRESENT = b"\0", b"\2"


class _Plan(NamedTuple):
    schema: str
    before_name: Any
    through_name: Any
    branches: list[Any]


def split(schema: str, datum: bytes) -> tuple[str, bytes]:
    if (plan := _plan(schema)) is None:
        return schema, datum
    start, end = _length(plan.before_name, datum), _length(plan.through_name, datum)
    branch, value = plan.branches[datum[start] // 2], _PRESENT + datum[start + 1 : end]
    text, parts = value if branch == "string" else _NULL, value if isinstance(branch, dict) else _NULL
    return plan.schema, datum[:start] + text + datum[end:] + parts


@functools.lru_cache(maxsize=256)
def _plan(schema: str) -> _Plan | None:
    root = json.loads(schema)
    fields = root["fields"]
    for place, field in enumerate(fields):
        match field:
            case {
                "name": "Name",
                "type": ["null", "string", {"type": "record"} as parts]
                | ["null", {"type": "record"} as parts, "string"],
            }:
                before, after = fields[:place], fields[place + 1 :]
                text = field | {"type": ["null", "string"]}
                added = {"name": "NameParts", "type": ["null", parts], "default": None}
                changed = root | {"fields": [*before, text, *after, added]}
                fastavro.parse_schema(changed)
                heads = (fastavro.parse_schema(root | {"fields": head}) for head in (before, [*before, field]))
                return _Plan(json.dumps(changed), next(heads), next(heads), field["type"])
    return None


def _length(schema: Any, datum: bytes) -> int:
    fastavro.schemaless_reader(stream := io.BytesIO(datum), schema, None)
    return stream.tell()
