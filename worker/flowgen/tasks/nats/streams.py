"""Finds, creates and updates streams."""

from typing import Any

from flowgen.clients.nats import NOT_A_CLUSTER
from flowgen.errors import PermanentError, TransientError, describe
from flowgen.tasks.nats.config import Stream
from flowgen.tasks.nats.link import Link, Refused
from flowgen.tasks.nats.subjects import covers

STREAM_NOT_FOUND = 10059
_SECONDS_TO_FIND_A_CAUSE = 1.0

_SERVER_NAMES = {
    "max_messages": "max_msgs",
    "max_messages_per_subject": "max_msgs_per_subject",
    "max_message_size": "max_msg_size",
    "replicas": "num_replicas",
    "allow_rollup": "allow_rollup_hdrs",
}


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 1_000_000


async def stream_of(link: Link, subject: str) -> str:
    names: list[str] = (await link.ask("STREAM.NAMES", {"subject": subject})).get("streams") or []
    if not names:
        raise TransientError(f"no stream holds '{subject}'; create one, or set stream.name and stream.create_or_update")
    if len(names) > 1:
        raise TransientError(f"'{subject}' is in the streams {', '.join(sorted(names))}; choose one with stream.name")
    return names[0]


async def why_unheard(link: Link, subject: str) -> str:
    """Why nobody heard a message. The server says the same when a stream is missing and when it has no leader."""
    try:
        names = (await link.ask("STREAM.NAMES", {"subject": subject}, _SECONDS_TO_FIND_A_CAUSE)).get("streams")
    except TransientError as error:
        return f"{unheard(subject)} ({describe(error)})"
    if not names:
        return f"no stream holds the subject '{subject}'"
    return f"the stream '{names[0]}' has no leader to take the message; it is electing one, or its servers are down"


def unheard(subject: str) -> str:
    return f"nothing answers on the subject '{subject}': its stream is missing, out of reach or electing a leader"


async def apply_stream(link: Link, stream: Stream, subject: str | None) -> None:
    """`subject` is what a new stream holds if it lists none."""
    if not stream.create_or_update:
        return
    if (current := await _current_or_created(link, stream, subject)) is None:
        return
    wanted = _settings(stream)
    subjects = current.get("subjects") or []
    for added in stream.subjects:
        if not any(covers(held, added) for held in subjects):
            subjects = wanted["subjects"] = [*(held for held in subjects if not covers(added, held)), added]
    if "duplicate_window" not in wanted and 0 < wanted.get("max_age", 0) < current.get("duplicate_window", 0):
        wanted["duplicate_window"] = wanted["max_age"]  # the server allows no more
    if wanted.get("num_replicas", 1) > current["num_replicas"]:
        await _check_for_a_cluster(link, current | wanted)
    if any((current.get(name) or None) != (value or None) for name, value in wanted.items()):
        await _change(link, "update", current | wanted)


async def create_if_missing(link: Link, stream: Stream, subject: str | None) -> bool:
    """It leaves an existing stream alone, whose settings may be a newer revision's."""
    return await _current_or_created(link, stream, subject) is None


async def _current_or_created(link: Link, stream: Stream, subject: str | None) -> dict[str, Any] | None:
    try:
        current: dict[str, Any] = (await link.ask(f"STREAM.INFO.{stream.name}"))["config"]
    except Refused as refusal:
        if refusal.err_code != STREAM_NOT_FOUND:
            raise
        if not stream.subjects and subject is None:
            raise PermanentError(f"to create the stream '{stream.name}', set stream.subjects") from None
        await _change(link, "create", {**_settings(stream), "subjects": stream.subjects or [subject]})
        return None
    return current


async def _check_for_a_cluster(link: Link, settings: dict[str, Any]) -> None:
    """A single server takes an update to several replicas, and keeps one. It objects only when asked to create them."""
    try:
        await link.ask(f"STREAM.CREATE.{settings['name']}", settings)
    except Refused as refusal:
        if refusal.err_code == NOT_A_CLUSTER:  # a cluster says that the name is in use
            raise TransientError(f"cannot update the stream '{settings['name']}': {refusal.description}") from None


def _settings(stream: Stream) -> dict[str, Any]:
    return {
        _SERVER_NAMES.get(name, name): nanoseconds(value) if name in ("max_age", "duplicate_window") else value
        for name, value in stream
        if value is not None and name not in ("create_or_update", "subjects")
    }


async def _change(link: Link, verb: str, settings: dict[str, Any]) -> None:
    try:
        await link.ask(f"STREAM.{verb.upper()}.{settings['name']}", settings)
    except Refused as refusal:
        raise TransientError(f"cannot {verb} the stream '{settings['name']}': {refusal.description}") from None
