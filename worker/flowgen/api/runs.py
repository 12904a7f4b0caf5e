"""Runs: records that arrive together travel together, so that each costs less. No task has to know of them.

A run never waits to fill, and users never see one. A record that needs anything unusual leaves its run as an event.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from flowgen.api.context import IdempotencyKey
from flowgen.api.deferred import Deferred
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload

# A record's data in a run. Bytes are valid JSON text. Data in other formats travels as events.
RecordData: TypeAlias = bytes | Json


def as_payload(data: RecordData) -> Payload:
    return Json(text=data) if isinstance(data, bytes) else data


class Arrivals(NamedTuple):
    """Messages that a source has received together. They must all fit into the room that it has."""

    data: list[RecordData]
    sizes: list[int]
    # Gives the subject, id, meta and timestamp of the message at an index, and is called only if they are needed.
    envelope_of: Callable[[int], tuple[str | None, str | None, dict[str, Any] | None, int | None]]
    have_ids: bool = True


class Run(Protocol):
    """Healthy records of one source, in order. Each is the only event of its message that this task will be given."""

    @property
    def data(self) -> list[RecordData]:
        """Do not change it."""

    def __len__(self) -> int:
        """The number of records."""

    def texts(self) -> list[bytes]:
        """The data as JSON text, up to the first record that has none or is slow to convert."""

    def preview(self, index: int) -> Event:
        """A record as an event, for templates and code to read. It has no message, so it cannot be emitted."""

    def idempotency_keys(self) -> list[IdempotencyKey | None] | None:
        """One for each record, or None if no record has an id."""


class RunResults(NamedTuple):
    """What a task that never waits has made of the first records of a run."""

    # For each, its new data, or None if it is filtered. It keeps its subject, id and meta.
    data: Sequence[RecordData | None]
    # For the next record, if that has been run too and gave something else. This stands in for `process`, once.
    finish: Callable[[Event], Any] | None = None


class RunWrite(Protocol):
    """Where a sink says how the records of a run have ended. It must say so for each record that it took."""

    def succeed(self, indices: Sequence[int], output_of: Callable[[int], Payload]) -> None:
        """`output_of` gives the task's output for an index, and is called only if that is needed."""

    def take_out(self, index: int) -> tuple[Event, Deferred]:
        """Turns a record into an event whose attempt is under way, as if `process` had returned the `Deferred`."""
