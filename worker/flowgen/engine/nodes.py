"""A task's place in the graph: its slots, the one event that may wait before it, and the way to its children.

Events move by plain calls, with no queue or coroutine between tasks. `offer` returns whether the event was taken:
started, or put in the waiting place. If it was not, the sender keeps its slot until its `taken` is called.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from flowgen.api.context import TaskContext
from flowgen.api.task import Task
from flowgen.engine.acks import Ack, failure_of
from flowgen.engine.preloading import Preloader, Sender
from flowgen.engine.supervisor import Supervisor
from flowgen.errors import FlowgenError, InvalidData, traceback_fields
from flowgen.events import templates
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Json
from flowgen.settings import per_event_templates

# How long inline work may keep the event loop to itself.
TIME_SLICE = 0.005


class Countdown:
    """Tells a sender once the last of several branches has taken its event."""

    __slots__ = ("_sender", "branches")

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self.branches = 0

    def taken(self) -> None:
        self.branches -= 1
        if not self.branches:
            self._sender.taken()


class Outlet:
    """The sending side, which sources and processors share."""

    # Python finds the attributes of an object that has more than 30 in a slower way, unless they are slots.
    __slots__ = ("__dict__", "_replying", "children", "context", "send", "stats", "supervisor")

    def __init__(self, context: TaskContext, supervisor: Supervisor) -> None:
        self.context = context
        self.stats = context.stats
        self.supervisor = supervisor
        self.children: list[Node] = []
        self.send: Callable[[Event, Sender], bool] = self._end_at_leaf
        self.own_send: object = self.send  # as the graph has wired it
        self._replying = Preloader(supervisor, _preload_reply, self._reply)

    @property
    def is_watched(self) -> bool:
        """Whether something, such as a tap, wants to see each event that it sends."""
        return self.send is not self.own_send

    def connect(self, child: "Node") -> None:
        self.children.append(child)
        self.send = self.own_send = child.receive if len(self.children) == 1 else self._fan_out

    def _end_at_leaf(self, event: Event, sender: Sender) -> bool:
        ack = event.ack
        if ack.replies is None or event.failure is not None:
            ack.release()
            return True
        return self._reply(event, sender) if type(event.payload) is Json else self._replying.offer(event, sender)

    def _reply(self, event: Event, sender: Sender) -> bool:
        event.ack.replies.add(self.context.origin.task_id, event.position, event.payload)
        event.ack.release()
        return True

    def _fan_out(self, event: Event, sender: Sender) -> bool:
        event.ack.pending += len(self.children) - 1
        countdown = Countdown(sender)
        for child in self.children:
            if not child.receive(event, countdown):
                countdown.branches += 1
        return not countdown.branches


class Node(Outlet, ABC):
    """Its parents call `receive`, which leads to `start` once a slot is free. Its children call `taken`.

    `start` lets no error of the task's own code escape. Any other is the engine's, and restarts the flow.
    """

    __slots__ = ("_preloader", "_pumping", "free", "on_room", "waiting")

    def __init__(self, task: Task[Any], supervisor: Supervisor, slots: int) -> None:
        super().__init__(task.context, supervisor)
        self.slots = self.free = slots
        # The first is in the waiting place. The others are still in their senders' slots.
        self.waiting: deque[tuple[Event, Sender]] = deque()
        self.on_room: Callable[[], None] | None = None  # told once, by a run that waits at its source for a slot
        self.joins_branches = False
        self.failures_matter_below = True
        self.on_failed: Callable[[Ack, Failure], None] | None = None  # told before any later event can pass
        self.answers_callers = False  # nothing but the request can be at fault for its input
        # A source is a node too if it unfolds its messages, and has neither `when` nor `into`.
        self.when: str | None = getattr(task.config, "when", None)
        self._pumping = False
        self._preloader = Preloader(supervisor, lambda event: self._preload(task, event), self.offer)
        # Where events wait on their way to it, each still in its sender's slot.
        self.lines = [self._preloader.line]
        self._renders_data = getattr(task.config, "into", None) is not None or any(
            map(templates.reads_data, per_event_templates(task.config))
        )
        preloads = self._renders_data or type(task).preload is not Task.preload
        self.receive: Callable[[Event, Sender], bool] = self._offer_preloaded if preloads else self.offer

    @abstractmethod
    def start(self, event: Event) -> object:
        """Begins an event, and lowers `free` for as long as it holds a slot."""

    @abstractmethod
    def held(self) -> Iterator[Ack]:
        """The acks of the events from which it may still emit."""

    @property
    def is_open(self) -> bool:
        """Whether an event that it is sent now would start at once."""
        return self.free > 0 and not self.waiting and not any(self.lines)

    def takes(self, failure: Failure) -> bool:
        """Whether its task runs on an event with this failure."""
        return False

    def arriving(self) -> Iterator[Ack]:
        """The acks of the events that it has been sent, and has not begun."""
        return (event.ack for line in (self.waiting, *self.lines) for event, _ in line)

    def abort(self) -> None:
        """Drops its work, when there is no time left to drain. The graph then aborts the messages."""
        self.waiting.clear()
        for line in self.lines:
            line.clear()

    def offer(self, event: Event, sender: Sender) -> bool:
        if self.free > 0 and not self.waiting:
            self.start(event)
            return True
        self.waiting.append((event, sender))
        return len(self.waiting) == 1

    def _offer_preloaded(self, event: Event, sender: Sender) -> bool:
        if self.free > 0 and type(event.payload) is Json and not self.waiting and not self._preloader.line:
            self.start(event)
            return True
        return self._preloader.offer(event, sender)

    def taken(self) -> None:
        """Frees a slot, and fills it."""
        self.free += 1
        if self.on_room is not None:
            self.end_wait_for_room()
        waiting = self.waiting
        if not waiting or self._pumping:
            return
        self._pumping = True
        freed = []
        while self.free > 0 and waiting:
            event, _ = waiting.popleft()
            if waiting:
                freed.append(waiting[0][1])
            self.start(event)
        self._pumping = False
        # Only now, so that senders find the direct path open again and each decides for itself when to yield.
        for sender in freed:
            sender.taken()

    def end_wait_for_room(self) -> None:
        on_room, self.on_room = self.on_room, None
        if on_room is not None:
            on_room()

    def _preload(self, task: Task[Any], event: Event) -> None:
        if self._renders_data:
            event.payload.view()
        task.preload(event.payload)

    def is_waiting(self, event: Event) -> bool:
        return any(queued is event for queued, _ in self.waiting)

    def retract(self, event: Event) -> Sender | None:
        """Removes a waiting event, and returns the sender that this frees."""
        index = next(index for index, (queued, _) in enumerate(self.waiting) if queued is event)
        freed = self.waiting[max(index, 1)][1] if len(self.waiting) > 1 else None
        del self.waiting[index]
        return freed

    def pass_on_failed(self, event: Event, sender: Sender) -> bool:
        if self.failures_matter_below:
            return self.send(event, sender)
        event.ack.release()
        return True

    def as_failed(self, event: Event, error: Exception, attempts: int = 1, singled_out: bool = False) -> Event:
        """Logs the failure, and returns the input marked with it."""
        failure = failure_of(self.context.name, error, event.failure, singled_out)
        if self.answers_callers and isinstance(error, InvalidData) and event.failure is None:
            failure = dataclasses.replace(failure, for_caller=str(error))
        self.record_failure(event, failure, error, attempts)
        failed = event.copy()
        failed.failure = failure
        failed.meta = {**event.meta, **(error.meta if isinstance(error, FlowgenError) else {})}
        failed.meta["failed_task"] = failure.task
        if not _flow_has_set_failure(event.meta):
            status = {} if failure.status is None else {"status": failure.status}
            failed.meta["failure"] = {"task": failure.task, "transient": not failure.permanent, **status}
        return failed

    def record_failure(self, event: Event, failure: Failure, error: Exception, attempts: int) -> None:
        stats = self.stats
        stats.failed += 1
        stats.failed_transiently += not failure.permanent
        stats.last_error = failure.message
        if stats.on_failure is not None:
            stats.on_failure(event, failure.message, attempts, False)
        self.context.log_failure(
            "Task failed",
            failure.message,
            attempts=attempts,
            correlation_id=event.meta.get("correlation_id"),
            **traceback_fields(None if isinstance(error, OSError) else error),
        )
        event.ack.fail(failure)
        if self.on_failed is not None:
            self.on_failed(event.ack, failure)


def _flow_has_set_failure(meta: dict[str, Any]) -> bool:
    """An earlier failure's `meta.failure` is ours to replace. It has been through scripts, so only its shape tells."""
    if "failure" not in meta:
        return False
    value = meta["failure"]
    is_ours = type(value) is dict and value.keys() - {"status"} == {"task", "transient"}
    return not (is_ours and value["task"] == meta.get("failed_task"))


def _preload_reply(event: Event) -> None:
    event.payload.json()
    if event.ack.replies.caller is not None:  # such callers are sent the view
        event.payload.view()
