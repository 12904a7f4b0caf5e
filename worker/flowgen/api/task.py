"""The contract between a task and the engine. Retry, concurrency, acks and metrics are the engine's business."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from time import time_ns
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from flowgen.api.config import TaskConfig
from flowgen.api.context import DISCONNECTED, TaskContext
from flowgen.api.deferred import Deferred
from flowgen.api.inlet import Inlet
from flowgen.api.runs import Run, RunResults, RunWrite
from flowgen.events.event import Event
from flowgen.events.payloads import Payload, not_a_payload

# The model of a task, as in `Processor[InsertConfig]`.
Config = TypeVar("Config", bound=TaskConfig)

# What one input gives: an event, several, or None if it is filtered.
Outputs: TypeAlias = Event | Iterator[Event | None] | AsyncIterator[Event | None] | None
# What `Processor.process` may return.
Result: TypeAlias = Outputs | Deferred | Coroutine[Any, Any, Outputs]


class Task(ABC, Generic[Config]):
    """The runtime makes a task, calls `start` until it succeeds, gives it its work, and calls `close`.

    A flow that restarts makes all its tasks anew.
    """

    def __init__(self, config: Config, context: TaskContext) -> None:
        """Compiles what can be compiled. Connects to nothing."""
        self.config = config
        self.context = context
        self.name = config.name
        self.origin = context.origin
        self.log = context.log

    async def start(self) -> None:
        """Loads credentials and resources, and reaches its service. Called again after a transient error."""

    async def close(self) -> None:
        """Lets go of what it holds. Called also when `start` failed or never ran."""

    def preload(self, payload: Payload) -> None:
        """Runs on a thread before the task is given a large payload, to convert it to the form that the task reads.

        Override it in a task that calls `view` or `json` on the event loop. The engine sees to the templates.
        """

    def output(
        self,
        event: Event,
        payload: Payload,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Event:
        """A healthy event that descends from `event`. By default it has the task's name, no id and the same meta."""
        if not isinstance(payload, Payload):
            raise not_a_payload(payload)
        return Event(
            payload,
            self.name if subject is None else subject,
            id,
            event.meta if meta is None else meta,
            time_ns() // 1000,
            self.origin,
            event.ack,
            event.position,
        )


class Processor(Task[Config]):
    """A task that handles the events of the tasks above it."""

    # Whether `process` is given failed events; read after `start`. Unless its output still carries the failure,
    # returning without an error settles that failure.
    takes_failed = False
    # With `takes_failed`: whether a failure that may be an outage goes past it, and so still fails its message.
    skips_transient_failures = False
    # Whether a task that has `process_run` or `write_run` wants runs just now.
    takes_runs = True

    @abstractmethod
    def process(self, event: Event) -> Result:
        """Handles one event, and raises `PermanentError` or `TransientError` if it cannot.

        Returns an event, None to filter, or an iterator of events, which is read only as fast as the next task takes
        them. A task that never waits is a plain function and runs inline. One that waits is `async`, an async
        generator, or returns a coroutine or a `Deferred`.

        Whatever it raises fails this event alone. It is cancelled if the flow stops before it has finished.
        """

    def process_run(self, run: Run, seconds: float) -> RunResults:
        """Optional, for a task that never waits: does what `process` would for the first records, and never raises.

        It stops after about `seconds`, and is then called again. If it handles none, the next goes to `process`.
        """
        return RunResults(())

    def write_run(self, run: Run, write: RunWrite) -> int:
        """Optional, for a sink at the end of a branch: starts to write the first records, and returns how many.

        It never raises, and tells `write` the outcomes in a later turn of the loop. The others go to `process`.
        """
        return 0


class Batcher(Task[Config]):
    """Says how events are grouped. The engine holds them, joins their acks and decides when to flush."""

    size: int
    timeout: float
    max_bytes: float | None = None  # None leaves it to the engine
    partitioned: bool
    per_message: bool  # one batch per source message, flushed when no more of that message can arrive

    @abstractmethod
    def admit(self, event: Event) -> str | None:
        """Returns the event's partition. Raising fails this event alone."""

    @abstractmethod
    def combine(self, events: Sequence[Event], partition: str | None, reason: str) -> Payload:
        """Raising fails the batch, as a task below it could."""

    def combine_data(self, payloads: list[Payload], reason: str) -> Payload:
        """Optional, for a task that admits any JSON and has no partitions. It stands in for `combine` after a run."""
        raise NotImplementedError


@dataclass
class ScheduleState:
    """How a source that runs at set times is faring."""

    due: float | None = None  # in Unix seconds, the time of the first run since its last success
    period: float = 0.0  # the seconds from its latest run to the next
    last_run_failed: bool = False


class Source(Task[Config]):
    """A task that brings messages into a flow."""

    # Unacknowledged messages that it may hold. The engine adds enough to fill the buffers below.
    window: ClassVar[int] = 256
    # Whether `run` calls `connected`. If not, it counts as connected once it has run for 5 s without an error.
    tells_connection: ClassVar[bool] = False
    # True while messages wait for it that it cannot get. If that lasts, the flow's health is `Stalled`.
    is_starved = False
    # The bytes of a database's log that are kept for it, while it can tell. It feeds `flowgen_source_lag_bytes`.
    lag_bytes: int | None = None
    schedule: ScheduleState | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if inspect.iscoroutinefunction(cls.backlog):
            raise TypeError(f"{cls.__name__}.backlog must not be async; return a figure that `run` keeps up to date")

    @abstractmethod
    async def run(self, inlet: Inlet) -> None:
        """Submits messages until it is cancelled, or returns when there will be no more.

        It is cancelled to stop pulling; what it submitted still settles afterwards. It is run again after a transient
        error, and for each new term as leader. Any other error restarts the flow.
        """

    async def finish(self) -> None:
        """Sends the last acks, once `run` has ended and its messages have settled or time is up."""

    async def decode_again(self, payload: Payload, meta: dict[str, Any]) -> tuple[Payload, dict[str, Any]]:
        """For the replay of a message that it could not decode. `start` is not called first, but `close` is after."""
        return payload, meta

    def backlog(self) -> int | None:
        """Messages that wait at the broker or are not yet acked, as last seen. None if the broker cannot tell."""
        return None

    def connected(self) -> None:
        """Says that its service has answered. It counts as disconnected again when `run` raises a transient error."""
        self.context.recover(DISCONNECTED)

    def disconnected(self, why: str) -> None:
        """Says that it has lost its service, for a source whose `run` goes on while it waits for that to return."""
        self.context.report(DISCONNECTED, why)
