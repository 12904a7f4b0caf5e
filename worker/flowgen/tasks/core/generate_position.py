"""Checks a position of `generate` that a user has written."""

import time
from datetime import UTC, datetime
from typing import Any

from flowgen.api import PositionEdit

# A time in milliseconds would put off the next run for ever.
_MOST_SECONDS_AHEAD = 86_400


def checked_position(edit: PositionEdit) -> dict[str, Any]:
    whole: dict[str, Any] = {"last": time.time(), "count": 0, "incarnation": edit.incarnation}
    whole |= edit.fields(*whole)
    if type(whole["count"]) is not int or whole["count"] < 0:
        raise ValueError("'count' must be a whole number, 0 or more")
    if whole["incarnation"] != edit.incarnation:
        raise ValueError("its 'incarnation' is not this flow's, so generate would ignore it; delete the cursor first")
    return whole | {"last": _unix_time(whole["last"])}


def _unix_time(last: Any) -> Any:
    wanted = "'last' must be an ISO time or Unix seconds, and at most a day ahead"
    if isinstance(last, str):
        try:
            written = datetime.fromisoformat(last)
        except ValueError:
            raise ValueError(wanted) from None
        last = written.replace(tzinfo=written.tzinfo or UTC).timestamp()
    if type(last) not in (int, float) or not 0 <= last <= time.time() + _MOST_SECONDS_AHEAD:
        raise ValueError(wanted)
    return last
