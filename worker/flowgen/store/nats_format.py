"""How a key and its value are written in a NATS bucket.

docs/internals/state-formats.md describes the format, which must stay readable.
"""

import hashlib
import re
import time
from typing import NamedTuple

from flowgen.errors import PermanentError

# The Rust Flowgen's keys never start with this, so both can use one bucket.
ROOT = "_flowgen"
VERSION = b"1"

# A subject must fit in a protocol line, and servers slow down on many tokens.
_MAX_TOKENS = 8
_MAX_CHARACTERS = 200
_UNSAFE = re.compile(rb"[^-/_a-zA-Z0-9]")


class Item(NamedTuple):
    key: str
    value: bytes
    expires: float | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


def token(text: str) -> str:
    """Any text as one token of a subject: escaped, or its hash if that is long."""
    raw = _bytes(text)
    escaped = _UNSAFE.sub(lambda found: b"=%02X" % found[0][0], raw[: _MAX_CHARACTERS + 1]).decode()
    return (escaped or "=") if len(escaped) <= _MAX_CHARACTERS else "==" + hashlib.sha256(raw).hexdigest()


def subject(key: str) -> str:
    """Dots stay dots, so that the server can select the keys below `orders.`."""
    return ".".join(map(token, key.split(".", _MAX_TOKENS - 1)))


def pattern(prefix: str) -> str:
    """Matches at least the subjects of the keys that start with `prefix`."""
    *whole, _ = prefix.split(".", _MAX_TOKENS - 1)
    return ".".join([*map(token, whole), ">"])


def may_start_with(name: str, prefix_name: str) -> bool:
    """Whether a key may start with a prefix, judged by the subjects of both."""
    return name.startswith(prefix_name.removesuffix("=")) or "==" in name


def encode(key: str, value: bytes, ttl: float | None) -> bytes:
    expires = b"-" if ttl is None else b"%.3f" % (time.time() + ttl)
    raw = _bytes(key)
    return b"%b %b %d\n%b%b" % (VERSION, expires, len(raw), raw, value)


def decode(stored: bytes) -> Item:
    try:
        line, rest = stored.split(b"\n", 1)
        version, expires, length = line.split(b" ")
        if version == VERSION:
            key, value = rest[: int(length)], rest[int(length) :]
            return Item(key.decode(errors="surrogatepass"), value, None if expires == b"-" else float(expires))
    except ValueError:
        pass
    raise PermanentError("an entry in NATS is not in format 1: a later release or another program wrote it")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
