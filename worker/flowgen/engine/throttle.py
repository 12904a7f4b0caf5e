"""`rate_limit` on a buffer, which makes no attempts: its events wait for their turns before it."""

import asyncio
from collections import deque

from flowgen.engine.nodes import Node
from flowgen.engine.preloading import Sender
from flowgen.events.event import Event


class Throttle:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._receive = node.receive
        self._line: deque[tuple[Event, Sender]] = deque()
        node.lines.append(self._line)

    def offer(self, event: Event, sender: Sender) -> bool:
        if not self._line:
            if (turn := self._node.context.pace.turn()) is None:
                return self._receive(event, sender)
            self._node.supervisor.spawn(self._work(turn))
        self._line.append((event, sender))
        return False

    async def _work(self, turn: asyncio.Future[None]) -> None:
        await turn
        while self._line:
            event, sender = self._line.popleft()
            is_last = not self._line
            if self._receive(event, sender):
                sender.taken()
            if is_last:
                return
            await self._node.context.wait_for_turn()
