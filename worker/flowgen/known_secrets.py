"""Secrets that were handed to code which is not ours, and which may quote them in an error or a log line."""

import json
from collections.abc import Iterable, MutableMapping
from typing import Any
from urllib.parse import quote

HIDDEN = "***"
# Looking for anything shorter would shred the text.
SHORTEST = 6

_spellings: list[str] = []  # the longest first


def remember(secrets: Iterable[str]) -> None:
    found = {spelling for one in secrets if len(one) >= SHORTEST for spelling in _spellings_of(one)}
    _spellings[:] = sorted({*_spellings, *found}, key=len, reverse=True)


def _spellings_of(secret: str) -> tuple[str, ...]:
    return secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")


def hidden_in_text(text: str) -> str:
    for spelling in _spellings:
        text = text.replace(spelling, HIDDEN)
    return text


def hidden_in_fields(fields: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """For a log entry."""
    return {key: _hidden_in(value) for key, value in fields.items()} if _spellings else fields


def _hidden_in(value: Any) -> Any:
    text = str(value)
    if isinstance(value, dict | list | tuple) and ("\\" in text or hidden_in_text(text) != text):
        # One by one, since the text of the whole escapes its parts once more.
        if isinstance(value, dict):
            return {_hidden_in(key): _hidden_in(item) for key, item in value.items()}
        return [_hidden_in(item) for item in value]
    return value if (hidden := hidden_in_text(text)) == text else hidden
