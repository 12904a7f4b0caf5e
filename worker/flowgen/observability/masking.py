"""Hides what looks like a secret in the events and errors that the live view and a Flow's status show."""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from flowgen import environment
from flowgen.known_secrets import HIDDEN, SHORTEST, hidden_in_text

LONGEST_ERROR = 2000

# In data, `key`, `author` and `max_tokens` are everyday fields. Among headers and parameters, a guess costs little.
_WORDS = (
    r"pass(?:word|wd|phrase)|secret|token(?![a-z])|credential|authorization|cookie|signature|jwt"
    r"|(?:api|access|account|private|signing|encryption)[_-]?key|connection[_-]?string|session[_-]?id"
)
_SECRET_FIELD = re.compile(rf"{_WORDS}|(?<![a-z])(?:pwd|pass)$", re.I)
_SECRET_PARAMETER = re.compile(rf"{_SECRET_FIELD.pattern}|auth|key|token|session|^(?:sig|code|otp)$", re.I)
_HOLDERS_OF_PARAMETERS = ("headers", "query")
_NOT_A_SECRET_VARIABLE = re.compile(r"PWD$|_(?:PATH|FILE|DIR|NAME)$|_CREDENTIALS$")

_NAME = rf"(?:{_WORDS}|\bpwd)[\w-]{{0,40}}"
_QUOTED = r"""\\"(?:(?!\\").)*(?:\\")?|"(?:[^"\\]|\\.)*"?|'[^']*'?"""
# Each has what stays in its first group, and the secret in its second.
_SECRETS_IN_TEXT = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)",
        r"(\b(?:Bearer|Basic) )((?=[a-z]{0,200}(?-i:[A-Z\d._~+/=-]))[\w.~+/=-]{8,})",
        r"()((?<![\w-])eyJ[\w-]{8,1000}\.[\w-]{8,}\.[\w-]*)",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)([^-]+)",
        rf"""({_NAME}(?:=|\\?["']: ?))({_QUOTED}|[^\s&;,"'}}\]]+)""",
        rf"((?:\bauthorization|\bcookie|(?<![\w-])x-[\w-]{{0,40}}?{_NAME}): )([^\r\n]+)",
    )
]
_PARAMETER_IN_TEXT = re.compile(r"""([?&]([\w.-]{1,64})=)([^\s&#"']+)""")
_MOST_KNOWN, _LONGEST_KNOWN = 32, 256


class Mask:
    """It remembers what it has hidden by name, and hides that in later text too, since errors quote their events."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known = set(known)

    def value(self, value: Any, name: str = "") -> Any:
        """A copy of a JSON value. `name` is the key that it has."""
        return self._in_strings(self._by_name(value, name))

    def text(self, text: str, longest: int | None = None) -> str:
        if longest is not None and len(text) > longest:
            # The cut comes last, or it could leave half of a secret that is no longer recognized.
            return f"{self.text(text[: 2 * longest])[:longest]}… ({len(text):,} characters in all)"
        text = hidden_in_text(text)
        for secret in sorted((*self.known, *secrets_of_environment()), key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        for pattern in _SECRETS_IN_TEXT:
            text = pattern.sub(rf"\1{HIDDEN}", text)
        text = _PARAMETER_IN_TEXT.sub(lambda it: it[1] + HIDDEN if _SECRET_PARAMETER.search(it[2]) else it[0], text)
        return text.encode(errors="replace").decode()

    def error(self, text: str | None) -> str | None:
        return text and self.text(text, LONGEST_ERROR)

    def _by_name(self, value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [self._by_name(item, name) for item in value]
        if not isinstance(value, dict):
            return value
        secret = _SECRET_PARAMETER if name.lower() in _HOLDERS_OF_PARAMETERS else _SECRET_FIELD
        return {
            key: self._hide(item) if secret.search(key) else self._by_name(item, key) for key, item in value.items()
        }

    def _hide(self, value: Any) -> Any:
        if value is None or isinstance(value, bool) or value == "":  # that a secret is missing is often the fault
            return value
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._hide(item)
        elif isinstance(value, str) and len(self.known) < _MOST_KNOWN:
            spellings = (value, value.rpartition(" ")[2])
            self.known.update(one for one in spellings if SHORTEST <= len(one) <= _LONGEST_KNOWN)
        return HIDDEN

    def _in_strings(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._in_strings(item) for item in value]
        if isinstance(value, dict):
            return {key: self._in_strings(item) for key, item in value.items()}
        return self.text(value) if isinstance(value, str) and len(value) >= SHORTEST else value


def names_a_secret(name: str) -> bool:
    """For a setting or a variable. One that only says where a secret is kept does not."""
    says_where = re.search(r"[_-](?:path|file|dir|name|url|endpoint|type)$|^PWD$", name, re.I) and name != "pwd"
    return bool(_SECRET_FIELD.search(name) and not says_where)


@functools.cache
def secrets_of_environment() -> list[str]:
    return [
        value
        for name in os.environ
        if (_SECRET_FIELD.search(name) or name.endswith("_KEY")) and not _NOT_A_SECRET_VARIABLE.search(name)
        if len(value := environment.text_of(name).strip()) >= SHORTEST
    ]
