"""Keeps out of an idle worker what a library would load only because it is installed."""

import importlib
import sys
from typing import Any


def import_aiohttp() -> None:
    """Without zstd, which takes 0.7 MB. `content_encodings` loads that for the first body that needs it."""
    _import_without("aiohttp", "backports.zstd")


def import_structlog() -> None:
    """Without greenlet, which takes 1.5 MB with its C++ library, for a feature of structlog that we do not use."""
    _import_without("structlog", "greenlet")


def _import_without(library: str, optional: str) -> None:
    modules: dict[str, Any] = sys.modules
    if optional in modules:
        return
    modules[optional] = None
    try:
        importlib.import_module(library)
    finally:
        del modules[optional]
