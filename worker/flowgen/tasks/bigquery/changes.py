"""The order of changes to one primary key.

BigQuery keeps the change with the highest sequence number, and of equals the one that arrived last. The rows of one
append all arrive at once, so between those it would choose at random.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

SEQUENCE = "_CHANGE_SEQUENCE_NUMBER"
_SECTIONS = re.compile(r"[0-9A-Fa-f]{1,16}(?:/[0-9A-Fa-f]{1,16}){0,3}")


class Change(NamedTuple):
    key: Hashable
    sequence: str

    def rank(self) -> list[int]:
        return [int(section, 16) for section in self.sequence.split("/")]


def sequence_of(row: dict[str, Any]) -> Any:
    return next((value for key, value in row.items() if key.upper() == SEQUENCE), None)


def as_sequence(value: Any) -> str:
    if value is None:
        raise ValueError("is null or missing while other rows have one, which would leave their order to chance")
    text = f"{value:X}" if type(value) is int else value
    if not isinstance(text, str) or not _SECTIONS.fullmatch(text):
        raise ValueError("must be an integer from 0, or up to four groups of up to 16 hex digits with / between them")
    return text


def latest(changes: Sequence[Change | None]) -> list[int]:
    """The places of the rows that no other row replaces."""
    winners: dict[Hashable, tuple[list[int], int]] = {}
    for place, change in enumerate(changes):
        if change is not None:
            standing = change.rank(), place
            winners[change.key] = max(standing, winners.get(change.key, standing))
    return [place for place, change in enumerate(changes) if change is None or winners[change.key][1] == place]
