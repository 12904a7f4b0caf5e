"""Reads a `multipart/form-data` body, which is whole in memory and within its limit by now."""

import base64
import binascii
import logging
from collections.abc import Iterator
from email.message import Message
from typing import Any

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from flowgen.clients import charsets
from flowgen.serving.answers import Refusal

MAX_PARTS = 1000
MAX_HEADERS_IN_PART = 16
MAX_HEADER_BYTES = 4096
MAX_SEMICOLONS_IN_HEADER = 32  # the time to read a header's parameters grows with their square

logging.getLogger("python_multipart.multipart").disabled = True  # it would log each malformed body


def fields_of(body: bytes, content_type: str) -> Iterator[tuple[str, Any]]:
    """Each part's name, with its text or its file."""
    head = Message()
    head["Content-Type"] = content_type
    try:
        if not (boundary := head.get_boundary()) or not boundary.isascii():
            raise Refusal(400, "Content-Type must name the boundary of a multipart body, in ASCII")
        for headers, content in _Splitter().split(body, boundary):
            yield _field(headers, content)
    except (FormParserError, binascii.Error):
        raise Refusal(
            400,
            "the body is not multipart with the boundary that Content-Type names, or a part has more than "
            f"{MAX_HEADERS_IN_PART} headers or one of over {MAX_HEADER_BYTES:,} bytes",
        ) from None
    except (UnicodeError, LookupError):
        raise Refusal(400, "the name or another header of a part is not UTF-8 text") from None
    except TypeError:  # as the standard library says it
        raise Refusal(400, "a header of the form has a parameter both whole and in numbered pieces") from None


class _Splitter:
    def __init__(self) -> None:
        self._parts: list[tuple[Message, bytearray]] = []
        self._name, self._value = bytearray(), bytearray()
        self._ended = False

    def split(self, body: bytes, boundary: str) -> list[tuple[Message, bytearray]]:
        MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_part_data": lambda data, start, end: self._parts[-1][1].extend(data[start:end]),
                "on_end": self._end,
            },
            max_header_count=MAX_HEADERS_IN_PART,
            max_header_size=MAX_HEADER_BYTES,
        ).write(body)
        if not self._ended:
            raise Refusal(400, "the multipart body is cut short, or lacks the boundary that Content-Type names")
        return self._parts

    def _begin_part(self) -> None:
        if len(self._parts) == MAX_PARTS:
            raise Refusal(413, f"the form has more than {MAX_PARTS:,} parts")
        self._parts.append((Message(), bytearray()))

    def _end_header(self) -> None:
        if self._value.count(b";") > MAX_SEMICOLONS_IN_HEADER:
            raise Refusal(400, f"a header of a part has more than {MAX_SEMICOLONS_IN_HEADER} semicolons")
        self._parts[-1][0][self._name.decode()] = self._value.decode()
        self._name.clear()
        self._value.clear()

    def _end(self) -> None:
        self._ended = True


def _field(headers: Message, sent: bytearray) -> tuple[str, Any]:
    disposition = {key: _parameter(value) for key, value in headers.get_params([], "Content-Disposition")}
    if "name" not in disposition:
        raise Refusal(400, "a part of the form has no name in its Content-Disposition")
    name, filename = disposition["name"], disposition.get("filename")
    match headers.get("Content-Transfer-Encoding", "").strip().lower():
        case "base64":
            content = base64.b64decode(b"".join(sent.split()), validate=True)
        case "quoted-printable":
            content = binascii.a2b_qp(sent)
        case _:
            content = bytes(sent)
    if filename == "" and not content:
        return name, None  # a browser's file input in which nothing was chosen
    try:
        text = charsets.decode(content, headers.get_content_charset())
    except (UnicodeError, LookupError):
        text = None
    if filename is None and text is not None:
        return name, text
    return name, {
        "filename": filename,
        "content_type": headers.get("Content-Type"),
        "size": len(content),
        "content": text,
        "content_base64": base64.b64encode(content).decode(),
    }


def _parameter(value: Any) -> str:
    """`filename*=UTF-8''...` comes as its charset, its language and one character for each byte."""
    return value if isinstance(value, str) else charsets.decode(value[2].encode("latin-1"), value[0])
