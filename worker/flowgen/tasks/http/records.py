"""Finds records and other values in a JSON answer."""

import hashlib
import re
from typing import Any

import orjson

from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec
from flowgen.tasks.http.paging_config import WHOLE_BODY

MISSING: Any = object()
DIGEST_BYTES = 8

_INDEX = re.compile(r"-?[0-9]{1,9}")


def find(value: Any, path: str) -> Any:
    """What lies at a dotted path, or `MISSING`."""
    value, rest = _descend(value, path)
    return MISSING if rest else value


def suggestion(value: Any, path: str) -> str:
    """For a path that leads nowhere, a sentence that names a similar key, if there is one."""
    value, rest = _descend(value, path)
    return did_you_mean(rest.partition(".")[0], list(value)[:100]) if isinstance(value, dict) else ""


def _descend(value: Any, path: str) -> tuple[Any, str]:
    """The last value on the path that exists, and what is left of the path."""
    rest = "" if path == WHOLE_BODY else path
    while rest:
        if isinstance(value, dict) and rest in value:  # a key may hold dots, as @odata.nextLink does
            return value[rest], ""
        step, _, after = rest.partition(".")
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            break
        rest = after
    return value, rest


def records_in(body: Any, path: str, may_be_missing: bool) -> list[Any]:
    found = find(body, path)
    if isinstance(found, list):
        return found
    if found is None or (found is MISSING and may_be_missing and isinstance(body, dict)):
        return []
    if found is MISSING:
        advice = suggestion(body, path) or " If the API leaves an empty array out, set allow_missing_records: true."
        raise PermanentError(f"records: the answer has no '{path}'.{advice}")
    kind = json_codec.type_name(found)
    if path == WHOLE_BODY:
        raise PermanentError(f"the answer is {kind}, not an array; set records to the path of its array")
    raise PermanentError(f"records: '{path}' is {kind}, not an array")


def digest(value: Any) -> bytes:
    """Equal for equal JSON values, whatever the order of their keys. Stored state depends on it."""
    return hashlib.sha256(orjson.dumps(value, str, orjson.OPT_SORT_KEYS)).digest()[:DIGEST_BYTES]
