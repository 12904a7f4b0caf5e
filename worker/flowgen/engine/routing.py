"""`when`: sends each event of one task only to the children that take it."""

import asyncio
from collections import deque

from flowgen.api.conditions import Condition
from flowgen.api.config import OTHERWISE
from flowgen.engine.nodes import Countdown, Node, Outlet
from flowgen.engine.preloading import Sender
from flowgen.engine.supervisor import as_exception
from flowgen.events.event import Event

# For each child that has tested the event: whether it takes it, or why its test failed.
_Verdicts = dict[Node, bool | Exception]


class Router:
    """All tests of an event are made once, before any child has it, so `otherwise` agrees with its siblings.

    A large event is tested on a thread. It stays in its sender's slot meanwhile, and later ones wait behind it.
    """

    def __init__(self, parent: Outlet) -> None:
        self._children = parent.children
        self._supervisor = parent.supervisor
        self.conditions = {
            child: Condition(child.when) for child in parent.children if child.when not in (None, OTHERWISE)
        }
        self.line: deque[tuple[Event, Sender]] = deque()
        for child in parent.children:
            child.lines.append(self.line)

    def __call__(self, event: Event, sender: Sender) -> bool:
        if not self.line and (verdicts := self._test(event, at_once=True)) is not None:
            return self._dispatch(event, sender, verdicts)
        self.line.append((event, sender))
        if len(self.line) == 1:
            self._supervisor.spawn(self._work())
        return False

    def _test(self, event: Event, at_once: bool) -> _Verdicts | None:
        verdicts: _Verdicts = {}
        for child, condition in self.conditions.items():
            if event.failure is None or child.takes(event.failure):
                try:
                    verdict = condition.test_at_once(event) if at_once else condition.test(event)
                except BaseException as error:
                    verdicts[child] = as_exception(error)
                    continue
                if verdict is None:
                    return None
                verdicts[child] = verdict
        return verdicts

    async def _work(self) -> None:
        line = self.line
        while line:
            event, sender = line[0]
            verdicts = await asyncio.to_thread(self._test, event, False)
            assert verdicts is not None
            line.popleft()
            is_last = not line  # what is sent from here on starts a worker of its own
            if self._dispatch(event, sender, verdicts):
                sender.taken()
            if is_last:
                return

    def _dispatch(self, event: Event, sender: Sender, verdicts: _Verdicts) -> bool:
        failure, countdown = event.failure, Countdown(sender)
        is_left_over = not any(verdicts.values())
        event.ack.pending += len(self._children) - 1
        # It holds a count of its own, since a child may make an earlier one take the event before all have it.
        countdown.branches = 1
        for child in self._children:
            verdict = verdicts.get(child, True)
            if child.when == OTHERWISE and (failure is None or child.takes(failure)):
                verdict = is_left_over
            countdown.branches += 1
            if verdict is True:
                was_taken = child.receive(event, countdown)
            elif verdict is not False:
                child.stats.received += 1
                child.stats.observe(0.0)
                was_taken = child.pass_on_failed(child.as_failed(event, verdict), countdown)
            elif failure is not None:
                was_taken = child.pass_on_failed(event, countdown)
            else:
                child.stats.skipped += 1
                event.ack.release()
                was_taken = True
            countdown.branches -= was_taken
        countdown.branches -= 1
        return not countdown.branches
