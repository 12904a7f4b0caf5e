"""Builds the Arrow schema that a text describes, and names the columns of others."""

from collections.abc import Sequence
from typing import Any

import pyarrow

from flowgen.events.arrow_parsing import Call, parse_arrow_schema


def parse_schema(text: str) -> pyarrow.Schema:
    return _built(parse_arrow_schema(text))


def _built(part: Any) -> Any:
    if isinstance(part, Call):
        return getattr(pyarrow, part.function)(*map(_built, part.arguments))
    return list(map(_built, part)) if isinstance(part, list) else part


def distinct_names(names: Sequence[str]) -> list[str]:
    """Rows become objects downstream, where a column with no name or a repeated one would be lost."""
    reserved = set(names)
    given: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        if not name or name in given:
            name = f"{name or 'column'}_{place}"
            while name in reserved or name in given:
                name += "_"
        given[name] = None
    return list(given)
