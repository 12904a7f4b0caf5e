"""What a source is given to hand its messages to the flow. All of it is for use on the event loop."""

from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from flowgen.api.replies import Replies
from flowgen.api.runs import Arrivals
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Payload

UNDECODED = "undecoded"  # true in the meta of a message that its source could not decode
FOLDED = "folded"  # true in the meta of a message that only names its content; a replay calls its source's `unfold`

Unfold: TypeAlias = Callable[[Event], AsyncGenerator[Event, None]]

Key = TypeVar("Key", bound=Hashable, contravariant=True)
Position = TypeVar("Position", contravariant=True)


class Acknowledger(Protocol[Key]):
    """Tells a broker how a message ended. Exactly one of these is called for each delivery, and none may wait.

    An error from one of them restarts the flow.
    """

    def ack(self, key: Key, /) -> None:
        """The message is delivered, or saved as a dead letter."""

    def retry(self, key: Key, delay: float, /) -> None:
        """The broker must deliver it again, after `delay` seconds."""

    def drop(self, key: Key, /) -> None:
        """The flow has given up on it, under `max_deliver`. The broker must not deliver it again."""


class Queue(Protocol[Key]):
    """For a broker that takes an answer for each message, and delivers it again by itself."""

    def submit(
        self,
        key: Key,
        payload: Payload,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        size: int | None = None,
        deliveries: int | None = 1,
    ) -> object:
        """Never waits, and the answer may come before it returns.

        `key` is the same in each delivery of a message. `timestamp` is in Unix microseconds, and `size` is by default
        the payload's. `deliveries` is the broker's count, this one included.
        """

    def submit_run(self, keys: Sequence[Key], arrivals: Arrivals, ack_all: Callable[[list[Any]], None]) -> None:
        """Does what `submit` would for each of several first deliveries, at less cost.

        `ack_all` is given the keys of messages that succeed together, in place of a call of `ack` for each.
        """


class Watermark(Protocol[Position]):
    """For one ordered stream of a broker that knows only a position. The worker delivers a failed message again."""

    @property
    def full(self) -> bool:
        """A whole window of messages lies past the position."""

    @property
    def room(self) -> int:
        """How many more messages fit now, into both this stream and the inlet."""

    @property
    def in_flow(self) -> int:
        """Of the messages past the position, the ones that are in the flow."""

    def __len__(self) -> int:
        """The messages past the position."""

    def submit(
        self,
        position: Position,
        payload: Payload,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        size: int | None = None,
    ) -> None:
        """Call it in the stream's order, after `wait_for_room`."""

    def submit_run(self, position_of: Callable[[int], Position], arrivals: Arrivals) -> None:
        """Does what `submit` would for each of several messages, at less cost. `position_of` takes an index."""

    def submit_undecoded(
        self,
        position: Position,
        payload: Payload,
        decode: Callable[[], tuple[Payload, dict[str, Any]]],
        subject: str,
        id: str,
        meta: dict[str, Any],
        timestamp: int | None,
    ) -> None:
        """Each delivery calls `decode`. While that raises `PermanentError`, the message fails and reaches no task.

        Its dead letter has `payload` and `meta`. With `UNDECODED` in that, a replay calls `Source.decode_again`.
        """

    def pass_over(self, position: Position) -> None:
        """Notes a position that has no message, such as a keepalive's. It counts once all before it are done."""

    async def wait_for_room(self) -> None:
        """Waits until both this stream and the inlet have room."""

    async def wait_until_done(self) -> None:
        """Waits until every message is done or, once stopped, until none is in the flow."""

    def stop(self) -> None:
        """Delivers nothing again. Messages that are in the flow still move the position."""

    def close(self) -> None:
        """For a stream that is no longer ours: gives up on its messages, and ignores how they end."""


class Delivery(Protocol):
    """One message that was given to `Inlet.submit`."""

    tag: Any
    failure: Failure | None  # once it has settled: None for success
    withdrawn: bool  # it failed before any task had started on it
    aborted: bool  # it failed because the flow stopped before finishing it
    at_rest: bool  # all that is left of it lies in buffers

    @property
    def settled(self) -> bool:
        """Whether it has ended, well or not."""

    @property
    def is_waiting(self) -> bool:
        """Whether no task has started on it yet."""

    def withdraw(self) -> bool:
        """Takes the message back, as failed, if no task has started on it. Otherwise it runs to its end."""


class Cursor(Protocol):
    """A position that outlives the worker. It is stored at most once a second, and when the source stops."""

    position: Any  # any JSON value, or None when nothing is stored yet

    def move(self, position: Any) -> None:
        """Call it only for progress that has been acked."""

    async def flush(self) -> None:
        """Stores the position now."""


class Cursors(Protocol):
    async def open(self, name: str = "") -> Cursor:
        """A source that is run again in the same term gets the same cursor, with its unsaved progress."""


class Inlet(Protocol):
    """A source submits while there is room, in one of three ways: `open_queue`, `open_stream` or `submit`."""

    @property
    def window(self) -> int:
        """The most messages that may be in the flow."""

    @property
    def max_bytes(self) -> float:
        """The most bytes that may be in the flow. The last message may pass it, so one always fits."""

    @property
    def room(self) -> int:
        """How many more messages fit now. It is 0 while the bytes are used up."""

    @property
    def room_in_bytes(self) -> float:
        """How many more bytes fit now."""

    @property
    def full(self) -> bool:
        """It has no room, or the source has said that it is paused."""

    @property
    def unfinished(self) -> int:
        """The messages that are in the flow."""

    @property
    def moving(self) -> int:
        """Of those, the ones that are not at rest in a buffer."""

    @property
    def queued(self) -> int:
        """Of those, the ones that still wait for the first task."""

    @property
    def rewinds(self) -> bool:
        """Whether a task below `needs_order`. After a failure, a stream then delivers again from there, in order."""

    @property
    def cursors(self) -> Cursors:
        """`await inlet.cursors.open(name)` gives a `Cursor`."""

    def open_queue(
        self, acknowledger: Acknowledger[Key], name_of: Callable[[Key], str] = "message {}".format
    ) -> Queue[Key]:
        """`name_of` names a message in logs, and tells it from others after a restart."""

    def open_stream(
        self, name: str, on_progress: Callable[[Position], None], on_full: Callable[[bool], None] | None = None
    ) -> Watermark[Position]:
        """`on_progress` is given the position of the last message up to which all are done.

        `name` names the stream in logs and status. `on_full` is told when the stream's window fills and opens again; by
        default it pauses the inlet, which suits a source that has only this stream.
        """

    def submit(
        self,
        payload: Payload,
        on_settled: Callable[[Delivery], None],
        tag: Any = None,
        subject: str | None = None,
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        timestamp: int | None = None,
        timeout: float | None = None,
        replies: Replies | None = None,
        size: int | None = None,
    ) -> Delivery:
        """Delivers a message once, for a caller or a schedule that decides by itself whether to try again.

        It never waits. `on_settled` runs exactly once, perhaps before this returns. After `timeout` seconds the
        message is reported as failed, and runs on if a task has started on it.
        """

    def unfold_with(self, unfold: Unfold, at_once: int = 1) -> None:
        """Replaces each message by the events that `unfold` yields, which are read as fast as the flow takes them.

        Call it before the first submit; later calls do nothing. The message ends when all its events have, and fails
        if `unfold` raises. `at_once` messages are open at a time, and their first events keep the order of submitting.
        """

    async def wait_for_room(self) -> None:
        """In a loop of submits it also lets the rest of the worker run."""

    async def wait_for_change(self) -> None:
        """Waits until some message settles, comes to rest in a buffer, or moves on."""

    def when_room_opens(self, callback: Callable[[], None]) -> None:
        """For a source that asks its broker from callbacks. It replaces the callback that was set before."""

    def set_paused(self, paused: bool) -> None:
        """Says that a limit of the source's own is reached, so that buffers do not wait for more."""

    def set_exhausted(self, exhausted: bool) -> None:
        """Says that no new message will come."""

    def drop(self, what: str, failure: Failure) -> None:
        """Logs and counts something that the source gives up on. The worker will exit with 1."""

    def crash(self, error: Exception) -> None:
        """Restarts the flow, for an error in a callback that has nobody to raise it to."""
