"""Turns a request's body and query into values."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from flowgen.clients import charsets
from flowgen.clients.content_encodings import Damaged, unpacker_for
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.json_codec import InvalidJson, TooDeep
from flowgen.events.payloads import Json
from flowgen.serving.answers import Refusal

MAX_FORM_FIELDS = 10_000

_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_TEXT = re.compile(r"text/(?!json$).+|application/(.+\+)?(x-)?(xml|yaml|ndjson|jsonl|graphql)")
_OPENS_LIKE_JSON = re.compile(rb"\s*[{\[]")


def too_large(limit: int) -> Refusal:
    return Refusal(413, f"the body is larger than {limit:,} bytes")


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Stops as soon as the result passes the limit."""
    unpacker = unpacker_for(encoding)
    if unpacker is None:
        if encoding.strip().lower() == "identity":
            return body
        raise Refusal(415, "Content-Encoding must be gzip, deflate, br or zstd")
    plain = bytearray()
    try:
        for piece in unpacker.feed(body):
            plain += piece
            if len(plain) > limit:
                raise too_large(limit)
        unpacker.finish()
    except Damaged as damage:
        raise Refusal(400, f"the body {damage}") from None
    return bytes(plain)


def parse_body(body: bytes, request: web.BaseRequest) -> Json:
    if not body:
        return Json(None)
    try:
        if request.headers.get("Content-Type") == "application/json":
            try:
                return Json.parse(body)
            except InvalidJson:
                pass  # it may have a byte order mark, or not be text at all
        if request.content_type == _MULTIPART:
            from flowgen.serving import multipart

            form = _by_name(multipart.fields_of(body, request.headers["Content-Type"]))
            return Json(text=json_codec.dumps(form))
        return _by_content_type(body, request.content_type, request.charset)
    except TooDeep as error:
        raise Refusal(400, str(error)) from None
    except InvalidJson as error:
        raise Refusal(400, f"the body is {error}") from None
    except LookupError:
        raise Refusal(415, "the charset is unknown") from None
    except UnicodeError:
        raise Refusal(
            400,
            "the body is not text in its charset, which is UTF-8 unless Content-Type names another, "
            f"as in '; charset=windows-1252'. Send a binary file as {_MULTIPART}",
        ) from None


def as_utf8(body: bytes) -> bytes:
    """Without its byte order mark, for a protocol whose requests are JSON."""
    try:
        return body if body[:1] < b"\x80" else charsets.decode(body).encode()
    except UnicodeError:
        raise Refusal(400, "the body is not UTF-8 text") from None


def parse_json(body: bytes) -> Any:
    """For a protocol whose requests are JSON, whatever their Content-Type."""
    try:
        return json_codec.loads(as_utf8(body))
    except PermanentError as error:
        raise Refusal(400, f"the body is {error}") from None


def parse_query(query: str) -> dict[str, Any]:
    try:
        return _fields(query.encode().decode(), None)
    except UnicodeError:
        raise Refusal(400, "the query is not UTF-8 text") from None


def _by_content_type(body: bytes, content_type: str, charset: str | None) -> Json:
    if content_type.startswith("multipart/"):
        raise Refusal(415, f"of the multipart types, only {_MULTIPART} is read")
    if content_type == _FORM and charset:
        # Java's clients name ISO-8859-1 for a form by default, also when they send JSON, which is UTF-8.
        with contextlib.suppress(InvalidJson):
            return Json.parse(body)
    text = charsets.decode(body, charset)
    encoded = text.encode()
    if content_type == _FORM:
        # `curl -d` says this of whatever it sends.
        try:
            return Json.parse(encoded)
        except InvalidJson:
            if _OPENS_LIKE_JSON.match(encoded) or "=" not in text:
                raise
        return Json(_fields(text.rstrip("\r\n"), charset))
    if not _TEXT.fullmatch(content_type):
        return Json.parse(encoded)
    # Browsers and Amazon SNS say text/plain of JSON.
    if content_type == "text/plain" and _OPENS_LIKE_JSON.match(encoded):
        try:
            return Json.parse(encoded)
        except TooDeep:
            raise
        except InvalidJson:
            pass
    return Json(text)


def _fields(text: str, charset: str | None) -> dict[str, Any]:
    if text.count("&") >= MAX_FORM_FIELDS:
        raise Refusal(413, f"the form has more than {MAX_FORM_FIELDS:,} fields")
    encoding = charsets.codec_of_escapes(charset)
    return _by_name(parse_qsl(text, keep_blank_values=True, encoding=encoding, errors=charsets.STRICT))


def _by_name(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes once has its value, and one that is repeated has an array."""
    values: dict[str, list[Any]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: given[0] if len(given) == 1 else given for name, given in values.items()}
