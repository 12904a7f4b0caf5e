"""Runs a task that `needs_order`: it is given no message while an earlier one has been lost on the way to it.

A stream delivers in rounds. Each round starts at the first message that is not done, and the tasks above this one keep
its order, which lint sees to. So only a failure can leave a gap. Any failure ends the round at once, and this node
turns away whatever is left of it. The task thus sees an unbroken beginning of each round, and nothing else.
"""

from collections.abc import Iterable
from typing import Any

from flowgen.api.task import Processor, Result
from flowgen.engine.acks import Ack
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.supervisor import Supervisor
from flowgen.engine.tracked import TrackedNode
from flowgen.engine.window import Window
from flowgen.errors import PermanentError
from flowgen.events.event import Event, Failure


class Round:
    """Deliveries of one stream, in its order. The tag of each has this as its `round`."""

    __slots__ = ("ended_by",)

    def __init__(self) -> None:
        self.ended_by: Failure | None = None

    def end(self, failure: Failure) -> None:
        self.ended_by = self.ended_by or failure


class InOrderNode(TrackedNode):
    def __init__(self, task: Processor[Any], supervisor: Supervisor) -> None:
        super().__init__(task, supervisor)
        self._unguarded, self.unpaced = self.unpaced, self._guarded
        if not task.context.pace.is_in_use:
            self.process = self._guarded

    def _guarded(self, event: Event) -> Result:
        for message in event.ack.messages():
            if (round := _round_of(message)) is None:
                raise PermanentError("this task needs a source that can deliver again in order")
            if round.ended_by is not None or message.may_have_come_again:
                why = "it will come again in its turn"
                _end_rounds(event.ack, round.ended_by or Failure(self.context.name, why, permanent=False))
                self.jobs[event].give_up(why)
                return None
        return self._unguarded(event)


def watch(way: Iterable[Outlet]) -> None:
    """`way` has such a node, and all that is above it."""
    for outlet in way:
        if isinstance(outlet, Node):
            outlet.on_failed = _end_rounds
        elif isinstance(outlet, Window):
            outlet.rewinds = True


def _end_rounds(ack: Ack, failure: Failure) -> None:
    # A failure of its own, which no handler can settle: the message has not been through the task, so it must return.
    ack.fail(Failure(failure.task, failure.message, permanent=False, alone=False))
    for message in ack.messages():
        if (round := _round_of(message)) is not None:
            round.end(failure)


def _round_of(message: Ack) -> Round | None:
    return getattr(getattr(message, "tag", None), "round", None)
