"""A request's URL, in which event values fill places and never make new ones."""

import re
from urllib.parse import quote, unquote, unquote_plus

from yarl import URL

from flowgen.clients.http import URL_PUNCTUATION
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.templates import Template, lone_variable

# What a value may be depends on the text on both sides of it, so values are marked, and judged in the whole URL.
_OPEN, _CLOSE = "\x02", "\x03"
_UNMARK = str.maketrans("", "", _OPEN + _CLOSE)
_PARTS = re.compile(r"([^:/?#]+)://([^/?#]*)([^?#]*)(?:\?([^#]*))?(?:#.*)?", re.DOTALL)
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_IF_TRUSTED = "write {{{triple braces}}} if the event is trusted to shape the URL"


class UrlTemplate:
    def __init__(self, source: str) -> None:
        source = source.strip()
        self._template = Template(source, "endpoint", _encode_and_mark)
        fixed = self._template.text(None) if lone_variable(source) else self._template.constant
        self._fixed = None if fixed is None else _to_url(fixed)
        # For errors: as the flow file has it, so with no variable's value, and without login or query.
        self.label = re.sub(r"(?<=://)[^/]*@", "", source).partition("?")[0]

    def render(self, event: Event) -> URL:
        return _to_url(self._template.text(event)) if self._fixed is None else self._fixed


def with_query(url: URL, query: str, replacing: str | None = None) -> URL:
    """Adds text that is already encoded, drops the parameter `replacing`, and leaves the rest as it is."""
    kept = url.raw_query_string
    if replacing is not None:
        kept = "&".join(pair for pair in kept.split("&") if unquote_plus(pair.partition("=")[0]) != replacing)
    return URL.build(
        scheme=url.scheme,
        authority=url.raw_authority,
        path=url.raw_path,
        query_string="&".join(filter(None, (kept, query))),
        encoded=True,
    )


def _encode_and_mark(text: str, before: str) -> str:
    return f"{_OPEN}{quote(text, safe='')}{_CLOSE}"


def _to_url(text: str) -> URL:
    parts = _PARTS.fullmatch(text.strip())
    scheme, authority, path, query = parts.groups("") if parts else ("", "", "", "")
    scheme = scheme.translate(_UNMARK).lower()
    if scheme not in ("http", "https"):
        raise PermanentError("endpoint: the URL must start with http:// or https://")
    if _OPEN in authority:
        _check_host(authority.rpartition("@")[2])
    if _OPEN in path:
        _check_steps(path)
    try:
        origin = URL(f"{scheme}://{authority.translate(_UNMARK)}")
        valid = bool(origin.raw_host and origin.port)
    except ValueError:
        valid = False
    if not valid:
        raise PermanentError("endpoint: the URL has no valid host and port")
    # `encoded` keeps yarl from decoding %2F or resolving dots.
    return URL.build(
        scheme=scheme, authority=origin.raw_authority, path=_tidy(path), query_string=_tidy(query), encoded=True
    )


def _check_host(address: str) -> None:
    for part in address.split(":"):
        if _OPEN not in part:
            continue
        # In `https://api.example.com{{path}}`, the value `.example.org` would pick another server.
        if part.endswith(_CLOSE) and not part.startswith(_OPEN):
            raise PermanentError(
                f"endpoint: a value cannot extend the host or port; put a / before it, or {_IF_TRUSTED}"
            )
        if "%" in part or _OPEN + _CLOSE in part:
            raise PermanentError("endpoint: a value in the host must be letters, digits, dots and dashes")


def _check_steps(path: str) -> None:
    for step in path.split("/"):
        if _OPEN in step:
            # Some servers drop what follows a semicolon before they resolve dots.
            text = unquote(step.translate(_UNMARK).partition(";")[0])
            if text in (".", ".."):
                raise PermanentError(f"endpoint: a value would make the path step '{text}'")
            if not text:
                raise PermanentError("endpoint: a value is empty or null, which would leave out a step of the path")


def _tidy(text: str) -> str:
    """Encodes what the template's own text may hold and a URL may not, such as spaces."""
    return quote(_STRAY_PERCENT.sub("%25", text).translate(_UNMARK), URL_PUNCTUATION)
