"""Keeps out of an idle worker what a library would load only because it is installed."""

import importlib
import sys
from typing import Any


def import_aiohttp() -> None:
    """Without zstd, which takes 0.7 MB. `content_encodings` loads that for the first body that needs it."""
    modules: dict[str, Any] = sys.modules
    if "backports.zstd" in modules:
        return
    modules["backports.zstd"] = None
    try:
        importlib.import_module("aiohttp")
    finally:
        del modules["backports.zstd"]
