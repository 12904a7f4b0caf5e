"""Finds what the JSON view of typed data would lose, before it is written to a file."""

import math
from collections import Counter
from typing import Any

from flowgen.errors import PermanentError
from flowgen.events import values
from flowgen.events.payloads import Arrow, Avro, Payload
from flowgen.events.rows import exact_value, parts_of


def refuse_losses(payload: Payload) -> None:
    row = 0
    for part in parts_of(payload):
        if isinstance(part, Arrow):
            refuse_repeated_names(part)
        if _may_have_floats(part) and b"null" in part.json():
            data = exact_value(part)
            for index, item in enumerate(data if isinstance(data, list) else [data]):
                try:
                    _check(item)
                except values.Misfit as misfit:
                    raise misfit.in_row(row + index) from None
        row += part.batch.num_rows if isinstance(part, Arrow) else 1


def refuse_repeated_names(payload: Arrow) -> None:
    for name, count in Counter(payload.batch.schema.names).items():
        if count > 1:
            raise PermanentError(f"there are {count} columns named '{name}'")


def _may_have_floats(part: Payload) -> bool:
    types = str(part.batch.schema.types) if isinstance(part, Arrow) else part.schema if isinstance(part, Avro) else ""
    return "float" in types or "double" in types


def _check(value: Any) -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            values.within(name, _check, item)
    elif isinstance(value, list):
        values.each(_check, value)
    elif isinstance(value, float) and not math.isfinite(value):
        raise values.refused(value, "has no form in JSON; to write null for it, put `convert` to json before this task")
