"""What passes between tasks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from flowgen.events import json_codec
from flowgen.events.payloads import Payload

EVENT_KEYS = ("data", "subject", "id", "timestamp", "task_id", "task_type", "meta", "error")


class Origin(NamedTuple):
    """The task that emitted an event."""

    task_id: int
    task_type: str


@dataclass(frozen=True, eq=False)
class Failure:
    """Why an event or a message failed, and in which task."""

    task: str
    message: str
    permanent: bool
    # False when the message was not shown to be at fault: it failed with its batch, or waited on one that failed.
    alone: bool = True
    # The failure that a handler was working on when it failed in turn.
    replaces: "Failure | None" = None
    status: int | None = None  # what the service answered
    # The task was at work for other messages between this one's failures, so this was no outage.
    singled_out: bool = False
    timed_out: bool = False
    # It timed out in a task that was told to try for ever.
    cut_short: bool = False
    for_caller: str | None = None  # what is wrong with the request, if that is all that is wrong
    # Nothing failed but another message, on which this one depended.
    inherited: bool = False


class Event:
    """Branches share an event, so once it is emitted neither it nor its `meta` is changed."""

    __slots__ = ("ack", "failure", "id", "meta", "origin", "payload", "position", "subject", "timestamp")

    def __init__(
        self,
        payload: Payload,
        subject: str,
        id: str | None,
        meta: dict[str, Any],
        timestamp: int,
        origin: Origin,
        ack: Any,
        position: tuple[int, ...] = (),
        failure: Failure | None = None,
    ) -> None:
        self.payload = payload
        self.subject = subject
        self.id = id
        self.meta = meta
        self.timestamp = timestamp  # Unix microseconds
        self.origin = origin
        self.ack = ack  # the engine's own; a task asks its context about the event's message
        self.position = position  # its index at each task that emitted many; orders the replies to a caller
        self.failure = failure

    @property
    def data(self) -> Any:
        """The payload as JSON values."""
        return self.payload.view()

    @property
    def error(self) -> str | None:
        """Why it has failed, or None."""
        return self.failure.message if self.failure else None

    @property
    def task_id(self) -> int:
        """The index in the flow of the task that emitted it."""
        return self.origin.task_id

    @property
    def task_type(self) -> str:
        """The type of the task that emitted it."""
        return self.origin.task_type

    def copy(self) -> "Event":
        """Another event with the same payload and meta, which are not copied."""
        return Event(
            self.payload,
            self.subject,
            self.id,
            self.meta,
            self.timestamp,
            self.origin,
            self.ack,
            self.position,
            self.failure,
        )

    def view(self) -> dict[str, Any]:
        """The `event` of templates and scripts."""
        return {key: getattr(self, key) for key in EVENT_KEYS}

    def json(self) -> bytes:
        """The `view` as JSON text."""
        data = orjson.Fragment(self.payload.json())
        return json_codec.dumps({key: data if key == "data" else getattr(self, key) for key in EVENT_KEYS})
