"""Keys and header values in an event's meta, which is JSON: text if they are UTF-8, and otherwise {"$base64": ...}."""

import base64
from typing import Any

from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.templates import Template, as_text

_TAG = "$base64"
_TAGGED_TEXT = f'{{"{_TAG}":'


def to_meta(raw: bytes | None) -> str | dict[str, str] | None:
    if raw is None:
        return None
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return {_TAG: base64.b64encode(raw).decode()}


def is_tagged(value: Any) -> bool:
    return type(value) is dict and value.keys() == {_TAG}


def from_meta(value: Any, field: str) -> bytes | None:
    if not is_tagged(value):
        return None if value is None else as_text(value).encode()
    try:
        return base64.b64decode(value[_TAG], validate=True)
    except (ValueError, TypeError):
        raise PermanentError(f"{field}: the value of {_TAG} is not base64") from None


def rendered(template: Template, event: Event) -> bytes | None:
    text = template.optional_text(event)
    if text is None:
        return None
    if text.startswith(_TAGGED_TEXT):
        return from_meta(template.value(event), template.field)
    return text.encode()
