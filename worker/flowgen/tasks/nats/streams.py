"""Finds streams."""

from flowgen.errors import TransientError, describe
from flowgen.tasks.nats.link import Link

STREAM_NOT_FOUND = 10059
_SECONDS_TO_FIND_A_CAUSE = 1.0


class NoStream(TransientError):
    """The stream to read does not exist yet."""


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 1_000_000


async def stream_of(link: Link, subject: str) -> str:
    names: list[str] = (await link.ask("STREAM.NAMES", {"subject": subject})).get("streams") or []
    if not names:
        raise NoStream(f"no stream holds '{subject}'; create one, or set stream.name and stream.create_or_update")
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
