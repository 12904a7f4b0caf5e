"""Bytes as text, as browsers read them, but never with a loss: a byte order mark wins over the charset's label."""

import codecs
import functools
from typing import Any

STRICT = "flowgen.web-strict"

# Python's codecs that give text but are no charsets. The first two take minutes over a large body.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined")


def decode(content: bytes, label: str | None = None) -> str:
    """Raises LookupError for an unknown label, and UnicodeError for bytes that are not text in the charset."""
    import webencodings

    encoding = _web_encoding(label or "utf-8")
    if encoding is None:
        text = content.decode(label or "utf-8").removeprefix("\ufeff")
        text.encode()  # UTF-7 can give half of a character
        return text
    return str(webencodings.decode(content, encoding, STRICT)[0])


def codec_of_escapes(label: str | None) -> str:
    """For the bytes of a form's `%XX`, which are never UTF-16."""
    encoding = _web_encoding(label) if label else None
    if encoding is None:
        return label or "utf-8"
    return "utf-8" if encoding.name.startswith("utf-") else str(encoding.codec_info.name)


def known_label(label: str) -> str:
    """Validates a setting."""
    try:
        decode(b"    ", label)
    except LookupError:
        raise ValueError(f"'{label}' is not a charset, such as utf-8, windows-1252 or shift_jis") from None
    except UnicodeError:
        pass
    return label


@functools.lru_cache(maxsize=64)
def _web_encoding(label: str) -> Any:
    """None for a charset that Python has and the web has not, such as cp850."""
    import webencodings

    try:
        encoding = webencodings.lookup(label) or webencodings.lookup(codecs.lookup(label).name)
    except ValueError:
        raise LookupError(label) from None
    if encoding is None and codecs.lookup(label).name in _NOT_CHARSETS:
        raise LookupError(label)
    if encoding is not None and encoding.name == "gbk":
        return webencodings.lookup("gb18030")  # which includes it, and is what browsers read it as
    return None if encoding is None or encoding.name == "replacement" else encoding


def _keep_control_characters(error: UnicodeError) -> tuple[str, int]:
    """The web's Windows charsets have control characters where Python's have gaps. All else is an error."""
    if isinstance(error, UnicodeDecodeError) and error.encoding == "charmap" and error.object[error.start] < 0xA0:
        return chr(error.object[error.start]), error.start + 1
    raise error


codecs.register_error(STRICT, _keep_control_characters)
