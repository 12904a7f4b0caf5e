"""What the live view says about the worker as a whole, such as an edit that was refused."""

from collections.abc import Sequence
from typing import NamedTuple


class Notice(NamedTuple):
    title: str
    errors: Sequence[str]  # shown only on loopback
