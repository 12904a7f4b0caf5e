"""A processor for which the end of each event matters: to `order_by`, `into` or a span, or to telling an outage from
a bad message. Every event gets a `Job` here, and other processors pay nothing for that.
"""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from flowgen.api.task import Processor
from flowgen.engine.acks import Ack
from flowgen.engine.lanes import Lanes
from flowgen.engine.preloading import Sender
from flowgen.engine.processing import Job, ProcessorNode
from flowgen.engine.spans import begin_span, end_span
from flowgen.engine.supervisor import Supervisor, as_exception
from flowgen.errors import describe
from flowgen.events.event import Event


class _Successes:
    """When a task last began an attempt that went on to succeed. Its parallel instances share this."""

    def __init__(self) -> None:
        self._ack: object = None
        self._latest = self._latest_of_another = -math.inf

    def note(self, ack: object, began: float) -> None:
        if ack is self._ack:
            self._latest = max(self._latest, began)
        elif began > self._latest:
            self._ack, self._latest, self._latest_of_another = ack, began, self._latest
        else:
            self._latest_of_another = max(self._latest_of_another, began)

    def latest_but_for(self, ack: Ack) -> float:
        return self._latest_of_another if ack is self._ack else self._latest


class TrackedNode(ProcessorNode):
    def __init__(self, task: Processor[Any], supervisor: Supervisor) -> None:
        super().__init__(task, supervisor)
        self.lanes = Lanes(task.config.order_by, supervisor, self._resume) if task.config.order_by else None
        self.successes = task.context.flow.per_flow.get(_Successes, key=task.name)

    def start(self, event: Event, sender: Sender | None = None) -> bool:
        if (sender is not None and (self.free <= 0 or self.waiting)) or (
            event.failure and not self.takes(event.failure)
        ):
            return super().start(event, sender)
        self.stats.received += 1
        if self.lanes is None:
            _TrackedJob(self, event, None).attempt()
        else:
            self._enter_lane(self.lanes, event)
        return True

    def adopt(self, event: Event, began: float) -> Job:
        job = _TrackedJob(self, event, None)
        job.began = job._attempt_began = began
        return job

    def note_success(self, of: object, began: float) -> None:
        self.successes.note(of, began)

    def _enter_lane(self, lanes: Lanes, event: Event) -> None:
        key: str | Exception
        try:
            key = lanes.key_of(event)
        except BaseException as error:
            key = as_exception(error)
        if isinstance(key, Exception):
            _TrackedJob(self, event, None).fail(key)
        elif lanes.enter(key, event):
            _TrackedJob(self, event, key).attempt()
        else:
            self.free -= 1

    def held(self) -> Iterator[Ack]:
        yield from super().held()
        if self.lanes:
            yield from (event.ack for event in self.lanes.events())

    def abort(self) -> None:
        if self.lanes:
            self.lanes.clear()
        super().abort()

    def _resume(self, event: Event, key: str) -> None:
        self.free += 1  # its job takes the slot over
        _TrackedJob(self, event, key).attempt()


class _TrackedJob(Job):
    __slots__ = ("_attempt_began", "_failed_at", "_key", "_others_worked", "_singled_out", "_span")
    node: TrackedNode

    def __init__(self, node: TrackedNode, event: Event, key: str | None) -> None:
        self._key = key
        self._span = None
        if node.context.flow.tracer or event in node.jobs:
            event = event.copy()
            self._span, event.meta = begin_span(node.context, event.meta)
        history = event.ack.history
        self._failed_at = math.inf if history is None else history.failed_at
        self._others_worked = self._singled_out = False
        super().__init__(node, event, perf_counter())

    @property
    def singled_out(self) -> bool:
        return self._singled_out

    def attempt(self) -> None:
        # An outage cannot explain an attempt that began after a success which itself began after the last failure.
        self._attempt_began = perf_counter()
        self._others_worked = self.node.successes.latest_but_for(self.event.ack) > self._failed_at
        if self.attempts == 1:
            self._singled_out = self._others_worked
        super().attempt()

    def fail(self, error: Exception) -> None:
        self._singled_out = self._others_worked
        self._failed_at = min(self._failed_at, perf_counter())
        super().fail(error)

    def _end(self, error: Exception | None) -> None:
        super()._end(error)
        node = self.node
        if node.enricher is not None:
            node.enricher.forget(self.event)
        # A success that came too late for its own message would only show that the task is slow for all.
        if error is None and not self.event.ack.abandoned:
            node.successes.note(self.event.ack, self._attempt_began)
        if self._span is not None:
            end_span(node.context, self._span, None if error is None else describe(error), self.attempts)
        # The next of its key starts in a later turn of the loop, when this one's output is in the next task's line.
        if node.lanes is not None and self._key is not None:
            node.lanes.leave(self._key)
