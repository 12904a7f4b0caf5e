"""A request, and the templates of its headers and payload."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from yarl import URL

from flowgen.clients.http import PUBLIC_HEADERS, is_same_origin
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.json_codec import InvalidJson
from flowgen.events.payloads import Bytes, Json, Payload, Text
from flowgen.events.templates import Template, as_text, compile_value, lone_variable
from flowgen.tasks.http.config import RequestPayload
from flowgen.tasks.http.urls import with_query

_PLAIN_TEXT = "text/plain; charset=utf-8"
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Request(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    payload: Payload | None  # for the body
    send_as: str
    is_trusted: bool = True  # it goes to the server that the flow names

    def body(self) -> bytes | None:
        if self.payload is None:
            return None
        if self.send_as == "json":
            return self.payload.json()
        if isinstance(self.payload, Bytes) and self.send_as == "raw":
            return self.payload.content
        return encode_fields(self.payload.view(), self.send_as).encode()

    def with_parameter(self, name: str, value: Any, place: str) -> "Request":
        """Sets a parameter of the query or the body. None removes it."""
        if place == "query":
            return self._replace(url=with_query(self.url, encode_fields({name: value}, "queryparams"), name))
        steps = name.split(".") if self.send_as == "json" else [name]
        return self._replace(payload=Json(_with_value(self.payload and self.payload.view(), steps, value, name)))

    def moved_to(self, url: URL) -> "Request":
        if is_same_origin(url, self.url):
            login = self.url.raw_authority.rpartition("@")[0]
            return self._replace(url=URL(str(url).replace("://", f"://{login}@", 1), encoded=True) if login else url)
        # The payload stays behind too, since it may hold a key.
        headers = {name: text for name, text in self.headers.items() if name in PUBLIC_HEADERS - {"content-type"}}
        return Request("GET", url, headers, None, "", is_trusted=False)


def _with_value(data: Any, steps: list[str], value: Any, name: str) -> Any:
    """A copy, since the data may be an event's."""
    if data is None and value is None:
        return None
    if not isinstance(data, dict | None):
        raise PermanentError(f"payload: '{name}' cannot be set in {json_codec.type_name(data)}")
    changed, step = dict(data or {}), steps[0]
    changed[step] = _with_value(changed.get(step), steps[1:], value, name) if steps[1:] else value
    if changed[step] is None:
        del changed[step]
    return changed


class HeaderTemplates:
    def __init__(self, sources: Mapping[str, str], defaults: Mapping[str, str]) -> None:
        self._fixed = dict(defaults)
        self._varying: dict[str, Template] = {}
        for name, source in sources.items():
            template = Template(source, f"headers.{name}")
            # An unset variable is an error, since the header may be what authenticates the request.
            text = template.text(None) if lone_variable(source) else template.constant
            if text is None:
                self._varying[name.lower()] = template
            else:
                self._fixed[name.lower()] = _one_line(text, template.field)

    def render(self, event: Event) -> dict[str, str]:
        headers = self._fixed.copy()
        for name, template in self._varying.items():
            if (text := template.optional_text(event)) is not None:
                headers[name] = _one_line(text, template.field)
        return headers


def _one_line(text: str, field: str) -> str:
    text = text.strip()
    if _CONTROL.search(text):
        raise PermanentError(f"{field}: a header cannot hold a line break or other control character")
    return text


def compile_payload(config: RequestPayload) -> Callable[[Event], Payload]:
    if config.from_event:
        return lambda event: event.payload
    if config.object is not None:
        render = compile_value(config.object, "payload.object")
        return lambda event: Json(render(event))
    if config.input is None:
        raise PermanentError("payload: needs one of from_event: true, object and input")
    if config.send_as == "raw":
        template = Template(config.input, "payload.input")
        return lambda event: Json(template.text(event))
    return functools.partial(_render_input, Template(config.input, "payload.input", _escape_in_json))


def as_raw(payload: Payload) -> tuple[Bytes, str]:
    """The bytes to send, and the content type for a task that names none."""
    if isinstance(payload, Bytes):
        return payload, _PLAIN_TEXT if isinstance(payload, Text) else "application/octet-stream"
    if isinstance(payload, Json) and isinstance(text := payload.view(), str):
        return Bytes(text.encode()), _PLAIN_TEXT
    kind = json_codec.type_name(payload.view()) if isinstance(payload, Json) else f"{payload.format} data"
    raise PermanentError(f"payload: send_as raw needs text or bytes, not {kind}; use send_as json, or convert it first")


def _render_input(template: Template, event: Event) -> Payload:
    value = template.value(event)
    if not isinstance(value, str):
        return Json(value)
    try:
        return Json.parse(value.encode())
    except InvalidJson as error:
        raise PermanentError(f"payload.input: {error}") from None


def _escape_in_json(text: str, before: str) -> str:
    if _ends_inside_string(before):
        return json_codec.dumps(text).decode()[1:-1]
    try:
        json_codec.loads(text.encode() or b"null")
    except InvalidJson:
        raise ValueError("is text, so it needs quotes around it") from None
    return text or "null"


@functools.lru_cache(maxsize=1024)
def _ends_inside_string(json_text: str) -> bool:
    return re.sub(r"\\.", "", json_text).count('"') % 2 == 1


def encode_fields(data: Any, send_as: str) -> str:
    """A flat map as a form or query. An array repeats its name, and null leaves it out."""
    if not isinstance(data, dict):
        raise PermanentError(f"payload: send_as {send_as} needs a map, not {json_codec.type_name(data)}")
    pairs = []
    for name, value in data.items():
        for item in value if isinstance(value, list) else (value,):
            if isinstance(item, dict | list):
                raise PermanentError(f"payload: send_as {send_as} needs a flat map, but '{name}' is nested")
            if item is not None:
                pairs.append((name, as_text(item)))
    return urlencode(pairs, quote_via=quote) if send_as == "queryparams" else urlencode(pairs)
