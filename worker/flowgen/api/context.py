"""What a task is given: its flow's state and resources, shared connections, a log, and a way to report trouble."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import structlog
from structlog.typing import FilteringBoundLogger

from flowgen.api.callers import Caller
from flowgen.api.pace import Pace
from flowgen.api.repeats import Repeats
from flowgen.api.stats import TaskStats
from flowgen.clients.credentials import Credentials
from flowgen.errors import describe
from flowgen.events.event import Event, Origin
from flowgen.events.payloads import Batch, Payload
from flowgen.settings import ResourceRef
from flowgen.store.interface import FlowState
from flowgen.store.resources import Resources

Thing = TypeVar("Thing")

TRACE_HEADERS = ("traceparent", "tracestate")
# The reasons of problems that mean a lost service. While one lasts, the flow's health is `CannotConnect`.
CANNOT_CONNECT = "CannotConnect"
DISCONNECTED = "SourceDisconnected"
_GAP = "OffsetGap"
_SECONDS_TO_SHOW_A_GAP = 3600.0


class Shared:
    """Things that many tasks use, each made once. Those with a `close` coroutine are closed at the end, last first."""

    def __init__(self) -> None:
        self._things: dict[tuple[Any, Hashable], Any] = {}

    def get(self, kind: type[Thing], make: Callable[[], Thing] | None = None, key: Hashable = None) -> Thing:
        if (kind, key) not in self._things:
            self._things[kind, key] = (make or kind)()
        thing: Thing = self._things[kind, key]
        return thing

    async def close(self) -> None:
        while self._things:
            _, thing = self._things.popitem()
            if hasattr(thing, "close"):
                try:
                    await thing.close()
                except Exception as error:
                    structlog.get_logger().warning(f"Could not close {type(thing).__name__}", error=describe(error))


class Problem(NamedTuple):
    """Trouble that lasts, for /readyz and the Flow's status. `reason` is one CamelCase word."""

    task: str
    reason: str
    message: str


class Staged(Protocol):
    """An effect that belongs to a message: made just before its ack, and dropped if it fails."""

    task: str

    def commit(self) -> Awaitable[None]:
        """Raising fails the message, and `discard` is then called."""

    def discard(self) -> None:
        """Drops the effect, since its message has failed."""


class Outcome(Protocol):
    """How the message or batch that an event belongs to is faring. It is the same object for all their events."""

    @property
    def failed(self) -> bool:
        """Its events have all ended, and not all well."""

    @property
    def abandoned(self) -> bool:
        """No source waits for it any longer."""

    @property
    def may_have_come_again(self) -> bool:
        """Its source has given up on it, so the same message may be in the flow a second time."""


class IdempotencyKey(NamedTuple):
    """What is the same in each delivery of a message."""

    id: str
    place: tuple[Any, ...] | None  # where the broker keeps it, since a publisher may use one id for two messages


class Span(Protocol):
    def end(self, error: str | None = None, attempts: int = 1) -> None: ...


class Tracer(Protocol):
    def begin(
        self, task: "TaskContext", meta: dict[str, Any], is_source: bool = False, others: Sequence[Event] = ()
    ) -> tuple[Span, dict[str, Any]]:
        """The span, and the meta that makes it the parent of what follows. `others` are linked to it."""


@dataclass
class FlowContext:
    """What the tasks of one flow share, as `context.flow`."""

    name: str
    identity: str  # keys the flow's state, and gives default consumer and group names
    state: FlowState
    resources: Resources
    credentials: Credentials
    per_worker: Shared
    per_flow: Shared = field(default_factory=Shared)  # across the flow's tasks and parallel instances
    incarnation: str = ""  # changes when a Flow is deleted and created again
    tracer: Tracer | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    problems: dict[tuple[str, str], Problem] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)  # by task, for the Flow's status; they do not degrade it


class TaskContext:
    """The methods that take an event are for use while the task is working on that event."""

    def __init__(self, flow: FlowContext, name: str, origin: Origin, stats: TaskStats | None = None) -> None:
        self.stats = stats or TaskStats()
        self.flow = flow
        self.name = name
        self.origin = origin
        self.log: FilteringBoundLogger = structlog.get_logger().bind(
            flow=flow.name, task=name, task_type=origin.task_type
        )
        self._repeats = flow.per_flow.get(Repeats, lambda: Repeats(self.log, self.stats), key=name)
        # Set it while the task keeps events waiting through an outage, so that `ack_timeout` blames none of them.
        self.is_held_up = False
        self.pace = flow.per_flow.get(Pace, key=name)
        self._unlogged: set[str] = set()  # problems that came so often that they were only counted
        self._gap_timers: dict[str, asyncio.TimerHandle] = {}
        # What `progress` has made, which a task may also just look up. An entry goes when its event leaves the task.
        self.kept: dict[Event, Any] = {}

    def progress(self, event: Event, begin: Callable[[], Thing]) -> Thing:
        """What the attempts at this event have done. The first makes it with `begin`, and a retry gets it back."""
        if event not in self.kept:
            self.kept[event] = begin()
        thing: Thing = self.kept[event]
        return thing

    async def wait_for_turn(self) -> None:
        """Obeys `rate_limit` and `Retry-After` before a further call in one attempt. The engine sees to the first."""
        if self.pace.is_in_use and (turn := self.pace.turn()):
            await turn

    def stage(self, event: Event, effect: Staged) -> None:
        """Holds the effect back until the event's whole message has succeeded."""
        event.ack.stage(effect)

    def outcome_of(self, event: Event) -> Outcome:
        """How the event's message is faring."""
        outcome: Outcome = event.ack
        return outcome

    def depend_on(self, event: Event, other: Outcome) -> None:
        """For an event that is filtered as a repeat: its message waits for the other's events, and fails with them."""
        event.ack.follow(other, self.name)

    def idempotency_key(self, event: Event) -> IdempotencyKey | None:
        """None for a batch, and for a message that its source gave no id."""
        key: IdempotencyKey | None = event.ack.idempotency_key()
        return key

    def members(self, event: Event) -> list[Event]:
        """The events in a batch, in order, each with its id, meta and payload. Any other event gives itself."""
        events = getattr(event.ack, "events", None)
        if events is None or not isinstance(event.payload, Batch):
            return [event]
        if any(isinstance(member.payload, Batch) for member in events):
            return [inner for member in events for inner in self.members(member)]
        return list(events)

    def original(self, event: Event) -> Payload | None:
        """What the source submitted, before any task changed it. None for a batch, and once the source has given up."""
        original: Payload | None = event.ack.original
        return original

    def occurrence(self, event: Event, thing: Hashable) -> int:
        """Numbers equal things within one delivery, from 1. A redelivery gets the same numbers again."""
        number: int = event.ack.count((self, thing))
        return number

    def caller_of(self, event: Event) -> Caller:
        """Who waits for the event's result. If nobody does, a caller who has no user and does not listen."""
        replies = event.ack.replies
        return (replies and replies.caller) or Caller(None)

    async def text_of(self, source: str | ResourceRef) -> str:
        """Inline text, or a resource's. Raises if there is no such resource."""
        return source if isinstance(source, str) else await self.flow.resources.require(source.resource)

    def trace_of(self, carrier: Mapping[str, Any]) -> dict[str, str]:
        """The W3C headers in a request's headers or an event's meta. Check `flow.tracer` first: it is cheaper."""
        values = ((name, carrier.get(name)) for name in TRACE_HEADERS)
        return {name: text for name, text in values if isinstance(text, str) and text.isascii() and text.isprintable()}

    def log_failure(self, text: str, error: str, level: int = logging.ERROR, **fields: Any) -> None:
        """For trouble that may strike every event. After the first few with one cause, it logs counts."""
        self._repeats.log(level, text, error, error=error, **fields)

    def report(self, reason: str, message: str, part: str = "") -> None:
        """Shows a problem until `recover`. `part` tells apart, say, partitions. Saying the same again logs nothing."""
        problem, before = Problem(self.name, reason, message), self.flow.problems.get((self.name, reason + part))
        if before != problem:
            self.flow.problems[self.name, reason + part] = problem
            if self._repeats.log(logging.WARNING, reason, message, event=message, reason=reason):
                self._unlogged.discard(reason + part)
            elif before is None:
                self._unlogged.add(reason + part)

    def recover(self, reason: str, part: str = "") -> None:
        """Clears the problem that `report` showed."""
        if self.flow.problems.pop((self.name, reason + part), None) and reason + part not in self._unlogged:
            self.log.info("Recovered", reason=reason)

    def report_gap(self, message: str, messages: int = 0, part: str = "") -> None:
        """Counts messages that the broker deleted before they were read, and shows that as a problem for an hour."""
        self.stats.gaps += 1
        self.stats.gap_messages += messages
        self.report(_GAP, message, part)
        if earlier := self._gap_timers.get(part):
            earlier.cancel()
        self._gap_timers[part] = asyncio.get_running_loop().call_later(_SECONDS_TO_SHOW_A_GAP, self.recover, _GAP, part)
