"""A stream's settings as the server names them, and which changes to them only its owner may make."""

import math
from typing import Any

from flowgen.tasks.nats.config import Stream
from flowgen.tasks.nats.streams import nanoseconds
from flowgen.tasks.nats.subjects import covers

Settings = dict[str, Any]

_SERVER_NAMES = {
    "max_messages": "max_msgs",
    "max_messages_per_subject": "max_msgs_per_subject",
    "max_message_size": "max_msg_size",
    "replicas": "num_replicas",
    "allow_rollup": "allow_rollup_hdrs",
}
_LIMITS = ("max_age", "max_msgs", "max_msgs_per_subject", "max_bytes", "max_msg_size", "max_consumers")
_DEFAULT_POLICIES = {"retention": "limits", "discard": "old", "discard_new_per_subject": False}
_HARMLESS = ("subjects", "description", "allow_direct")


def stated(stream: Stream) -> Settings:
    """What the flow sets, but for subjects."""
    return {
        _SERVER_NAMES.get(name, name): nanoseconds(value) if name in ("max_age", "duplicate_window") else value
        for name, value in stream
        if value is not None and name not in ("create_or_update", "take_over", "subjects")
    }


def with_subjects(held: list[str], added: list[str]) -> list[str]:
    for subject in added:
        if not any(covers(other, subject) for other in held):
            held = [*(other for other in held if not covers(subject, other)), subject]
    return held


def changes_to(current: Settings, stream: Stream) -> Settings:
    wanted = stated(stream)
    wanted["subjects"] = with_subjects(current.get("subjects") or [], stream.subjects)
    if "duplicate_window" not in wanted and 0 < wanted.get("max_age", 0) < current.get("duplicate_window", 0):
        wanted["duplicate_window"] = wanted["max_age"]  # the server allows no more
    return {name: value for name, value in wanted.items() if _meaning(name, value) != _meaning(name, current.get(name))}


def is_for_the_owner(name: str, value: Any, current: Settings) -> bool:
    """Whether this change could cost the stream messages, now or later."""
    if name in (*_LIMITS, "num_replicas"):
        return bool(_meaning(name, value) < _meaning(name, current.get(name)))
    return name not in _HARMLESS


def limits_match(current: Settings, stream: Stream) -> bool:
    """A flow that states no limit matches only a stream that has none, or any reader would adopt any stream."""
    unlimited: Settings = dict.fromkeys(_LIMITS) | _DEFAULT_POLICIES
    limits = {name: value for name, value in stated(stream).items() if name in unlimited} or unlimited
    return all(_meaning(name, value) == _meaning(name, current.get(name)) for name, value in limits.items())


def field_names(settings: Settings, stream: Stream) -> list[str]:
    """Those of these settings that the flow states, as it spells them."""
    return [name for name, value in stream if value is not None and _SERVER_NAMES.get(name, name) in settings]


def _meaning(name: str, value: Any) -> Any:
    if name in _LIMITS:
        return value if value and value > 0 else math.inf
    return value or None
