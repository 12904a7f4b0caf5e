"""Names the fields in a change event's header. Only the header is written again; the rest keeps its bytes."""

import functools
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import fastavro

_BITMAP = re.compile(r"(?:(\d+)-)?0x([0-9A-Fa-f]+)")


def with_names(schema: str, datum: bytes) -> bytes:
    fields, header_schema, named = _parsed(schema)
    if header_schema is None:
        return datum
    rest = io.BytesIO(datum)
    header: Any = fastavro.schemaless_reader(rest, header_schema, None)
    wholly_nulled = _whole(header.get("nulledFields", []), fields, named)
    for key in ("changedFields", "nulledFields", "diffFields"):
        if key in header:
            header[key] = _names(header[key], fields, named, wholly_nulled)
    written = io.BytesIO()
    fastavro.schemaless_writer(written, header_schema, header)
    return written.getvalue() + rest.read()


@functools.lru_cache(maxsize=256)
def _parsed(schema: str) -> tuple[list[Any], Any, dict[str, Any]]:
    named: dict[str, Any] = {}
    root: Any = fastavro.parse_schema(json.loads(schema), named)
    first = root["fields"][0] if root["fields"] else {}
    header = fastavro.parse_schema(first["type"]) if first.get("name") == "ChangeEventHeader" else None
    return root["fields"], header, named


def _names(bitmaps: list[str], fields: list[Any], named: dict[str, Any], wholly_nulled: set[str]) -> list[str]:
    names: list[str] = []
    for text in bitmaps:
        if not (match := _BITMAP.fullmatch(text)):
            names.append(text)
        elif match[1] is None:
            names += _marked(match[2], fields)
        elif (parent := fields[int(match[1])])["name"] in wholly_nulled:
            names.append(parent["name"])
        else:
            names += (f"{parent['name']}.{child}" for child in _marked(match[2], _children(parent, named)))
    return list(dict.fromkeys(names))


def _whole(bitmaps: list[str], fields: list[Any], named: dict[str, Any]) -> set[str]:
    """The compound fields that have every child marked."""
    nested = [(fields[int(match[1])], match[2]) for match in map(_BITMAP.fullmatch, bitmaps) if match and match[1]]
    return {parent["name"] for parent, digits in nested if int(digits, 16) == 2 ** len(_children(parent, named)) - 1}


def _children(parent: Any, named: dict[str, Any]) -> list[Any]:
    branches = parent["type"] if isinstance(parent["type"], list) else [parent["type"]]
    kinds = (named.get(branch, {}) if isinstance(branch, str) else branch for branch in branches)
    return next((kind["fields"] for kind in kinds if "fields" in kind), [])


def _marked(digits: str, fields: list[Any]) -> Iterator[str]:
    bits = int(digits, 16)
    return (fields[index]["name"] for index in range(bits.bit_length()) if bits >> index & 1)
