"""Servers quote requests in their error pages, so a page is cleaned before it goes into an error."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote_plus

from yarl import URL

from flowgen import environment
from flowgen.clients.http import PUBLIC_HEADERS
from flowgen.clients.http_credentials import BasicAuth
from flowgen.events.templates import sources_in, variables_in

_EXCERPT_CHARACTERS = 500
_SEARCHED_CHARACTERS = 16 * 1024
# Hiding anything shorter would shred the page, and protect nothing.
_SHORTEST_SECRET = 4


def secrets_in_environment(*fields: Any) -> Iterator[str]:
    """The values of the variables that the fields use, and their pieces, since one may be a whole URL."""
    for source in sources_in(list(fields)):
        for name in variables_in(source):
            value = environment.text_of(name).strip()
            yield value
            yield from re.split(r"[/?&=@:\s]", re.sub(r"^https?://", "", value))


def secrets_in_request(url: URL, headers: Mapping[str, str]) -> Iterator[str]:
    if url.user or url.password:
        login = BasicAuth(username=url.user or "", password=url.password or "")
        yield from (login.username, login.password, login.encoded())
    yield url.raw_query_string
    for field in url.raw_query_string.split("&"):
        value = field.split("=", 1)[-1]
        yield from (value, unquote_plus(value))
    for name, value in headers.items():
        if name not in PUBLIC_HEADERS:
            yield from (value, value.rpartition(" ")[2])


def excerpt(page: str, secrets: Iterable[str]) -> str:
    """The beginning of the page on one line, with each secret hidden in the spellings that servers use."""
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET
        for in_json in [json.dumps(secret)[1:-1]]
        for spelling in (
            secret,
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
            html.escape(secret),
            in_json,
            in_json.replace("/", "\\/"),
        )
    }
    page = page[:_SEARCHED_CHARACTERS]
    for spelling in sorted(spellings, key=len, reverse=True):
        page = page.replace(spelling, "***")
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", page).split())
    return line if len(line) <= _EXCERPT_CHARACTERS else line[:_EXCERPT_CHARACTERS] + "…"
