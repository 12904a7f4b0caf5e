"""Events that wait for a schema, and those behind them."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable

from flowgen.api import Deferred, Event, TaskContext, TransientError
from flowgen.tasks.kafka.registry.pending import Pending


class Line:
    """Keeps them in order while the registry is down. Failing them would reorder them, or make dead letters."""

    def __init__(self, write: Callable[[Event, Deferred], None], context: TaskContext) -> None:
        self._write = write
        self._context = context
        self._waiting: OrderedDict[Hashable, tuple[Event, Deferred]] = OrderedDict()
        self._moving: asyncio.Task[None] | None = None

    def add(self, event: Event, deferred: Deferred) -> None:
        if not self._waiting:
            try:
                return self._write(event, deferred)
            except Pending:
                self._context.is_held_up = True
                self._moving = asyncio.create_task(self._move())
        message = self._context.idempotency_key(event)
        place: Hashable = (message, event.position) if message else deferred
        if earlier := self._waiting.get(place):
            if self._context.outcome_of(earlier[0]).may_have_come_again:
                self._waiting[place] = (event, deferred)
                return earlier[1].fail(TransientError("its next delivery has taken its place"))
            place = deferred
        self._waiting[place] = (event, deferred)
        return None

    async def close(self) -> None:
        if self._moving is not None:
            self._moving.cancel()
            await asyncio.wait([self._moving])
        self._context.is_held_up = False

    async def _move(self) -> None:
        while self._waiting:
            place, (event, deferred) = next(iter(self._waiting.items()))
            try:
                self._write(event, deferred)
            except Pending as pending:
                await asyncio.wait([pending.lookup])
            except Exception as error:
                del self._waiting[place]
                deferred.fail(error)
            else:
                del self._waiting[place]
        self._context.is_held_up = False
