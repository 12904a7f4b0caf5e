"""Keeps out of an idle worker what a library would load only because it is installed."""

import importlib
import sys
from typing import Any


def import_aiohttp() -> None:
    """Without zstd, which takes 0.7 MB. `content_encodings` loads that for the first body that needs it.

    The compiled form of its lists of callbacks would take 1 MB more, and they are on no busy path.
    """
    _import_without("aiohttp", "backports.zstd", "frozenlist._frozenlist")


def import_structlog() -> None:
    """Without rich, pygments and greenlet, which it would load for features that we do not use."""
    _import_without("structlog", "rich", "greenlet")


def _import_without(library: str, *optional: str) -> None:
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in optional if name not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        importlib.import_module(library)
    finally:
        for name in hidden:
            del modules[name]
