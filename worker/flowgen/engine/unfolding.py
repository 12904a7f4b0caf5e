"""Lets one source message stream many events, as a file does its batches."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from flowgen.api.inlet import Unfold
from flowgen.api.task import Source
from flowgen.engine.acks import Ack
from flowgen.engine.batching import BatchNode
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.supervisor import Supervisor
from flowgen.errors import FlowgenError, describe, is_transient
from flowgen.events.event import Event, Failure


class _Room(asyncio.Event):
    taken = asyncio.Event.set


class Unfolder(Node):
    """It stands between an entrance and the first tasks. Messages are opened side by side, and begin in order."""

    def __init__(self, source: Source[Any], supervisor: Supervisor, unfold: Unfold, at_once: int) -> None:
        super().__init__(source, supervisor, at_once)
        self.receive = self.offer
        self._unfold = unfold
        self._open: set[Event] = set()
        self._last_has_begun = asyncio.Event()
        self._last_has_begun.set()

    def insert_below(self, entrance: Outlet) -> None:
        for child in entrance.children:
            self.connect(child)
        if any(child.when is not None for child in self.children):
            from flowgen.engine.routing import Router

            self.send = self.own_send = Router(self)
        entrance.children = []
        entrance.connect(self)
        below, pending = set[Node](), list(self.children)
        while pending:
            if (node := pending.pop()) not in below:
                below.add(node)
                pending += node.children
                if isinstance(node, BatchNode):  # it must know that more of a message may come
                    node.ancestors.append(self)

    def start(self, event: Event) -> None:
        self.free -= 1
        self._open.add(event)
        turn, self._last_has_begun = self._last_has_begun, asyncio.Event()
        self.supervisor.spawn(self._run(event, turn, self._last_has_begun))

    def held(self) -> Iterator[Ack]:
        return (event.ack for event in self._open)

    async def _run(self, message: Event, turn: asyncio.Event, has_begun: asyncio.Event) -> None:
        ack, name = message.ack, self.context.name
        try:
            async with contextlib.aclosing(self._unfold(message)) as events:
                async for event in events:
                    await turn.wait()
                    if ack.abandoned:
                        ack.fail(Failure(name, "its source no longer waits for it", permanent=False, alone=False))
                        break
                    self.stats.emitted += has_begun.is_set()  # the entrance has counted the first
                    self.stats.rows_emitted += event.payload.table_rows()
                    has_begun.set()
                    ack.pending += 1
                    if not self.send(event, room := _Room()):
                        await room.wait()
        except (FlowgenError, OSError, MemoryError) as error:
            # An outage of the source's own service is never the message's fault.
            permanent = not is_transient(error)
            self.stats.last_error = cause = describe(error)
            self.context.log_failure("Task failed", cause, id=message.id)
            ack.fail(Failure(name, cause, permanent, alone=permanent))
        await turn.wait()
        has_begun.set()
        self._open.remove(message)
        ack.release()
        self.taken()


def unfolder_of(outlet: Outlet) -> Unfolder | None:
    """The node that emits a source's events in its place, if it has one."""
    return next((child for child in outlet.children if isinstance(child, Unfolder)), None)
