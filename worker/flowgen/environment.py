"""Variables are UTF-8 text, also in an ASCII locale, where Python holds their other bytes as surrogates."""

import os
from collections.abc import Mapping


def text_of(name: str, env: Mapping[str, str] = os.environ) -> str:
    """Empty if it is not set. Bytes that are not UTF-8 stay surrogates, since they may be part of a file's name."""
    return env.get(name, "").encode(errors="surrogateescape").decode(errors="surrogateescape")


def as_held(text: str) -> str:
    """What to put into `os.environ`."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def all_texts() -> dict[str, str]:
    """Without the variables that are not UTF-8."""
    texts = {name: text_of(name) for name in os.environ}
    return {name: text for name, text in texts.items() if _is_unicode(name + text)}


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
