"""A sink that takes runs, written on `flowgen.api` alone. It answers late, in parts and out of order."""

import asyncio
import collections
from typing import Any, NamedTuple

from flowgen.api import Deferred, Event, Json, Processor, ProcessorConfig
from tests.support.flows import eventually


class RunSinkConfig(ProcessorConfig):
    waits_on_service = True


class Attempt(NamedTuple):
    event: Event
    due: int
    answer_to: Any  # a `Deferred`, or the `RunWrite` of its run
    index: int | None = None


class RunSink(Processor):
    """A test overrides `begin`, `store` and `takes_in_a_run`."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.open = []
        self.stored = []
        self.most_open = 0
        self.came_in_runs = 0
        self._hangs = False
        self._turn = 0
        self._next_turn = None

    def begin(self, event):
        """Returns after how many turns of the loop the answer comes."""
        return 1

    def store(self, event):
        """What it raises is the answer."""
        self.stored.append(event.data)

    def takes_in_a_run(self, event):
        return True

    def hang(self, hangs=True):
        self._hangs = hangs
        self._answer_soon()

    def process(self, event):
        self._open(event, deferred := Deferred())
        return deferred

    def write_run(self, run, write):
        count = 0
        while count < len(run) and self.takes_in_a_run(event := run.preview(count)):
            self._open(event, write, count)
            count += 1
        self.came_in_runs += count
        return count

    def _open(self, event, answer_to, index=None):
        self.open.append(Attempt(event, self._turn + self.begin(event), answer_to, index))
        self.most_open = max(self.most_open, len(self.open))
        self._answer_soon()

    def _answer_soon(self):
        if self.open and not self._hangs and self._next_turn is None:
            self._next_turn = asyncio.get_running_loop().call_soon(self._answer)

    def _answer(self):
        self._next_turn = None
        if self._hangs:
            return
        self._turn += 1
        due = [attempt for attempt in reversed(self.open) if attempt.due <= self._turn]
        self.open = [attempt for attempt in self.open if attempt.due > self._turn]
        confirmed = collections.defaultdict(list)
        for event, _, answer_to, index in due:
            try:
                self.store(event)
            except BaseException as error:
                (answer_to if index is None else answer_to.take_out(index)[1]).fail(error)
            else:
                if index is None:
                    answer_to.succeed(self.output(event, Json("stored")))
                else:
                    confirmed[answer_to].append(index)
        for write, indices in confirmed.items():
            write.succeed(indices, lambda index: Json("stored"))
        self._answer_soon()


async def assert_at_rest(graph, about=""):
    """The engine may need a turn of the loop after the last message has ended."""
    await eventually(lambda: not any(inlet.may_send_more for _, inlet in graph.sources), 5, f"a rest, {about}")
    for _, inlet in graph.sources:
        counts = (inlet.unfinished, inlet.in_runs, inlet.unsettled, inlet.moving, inlet.queued, inlet.bytes)
        assert not any(counts), f"{counts}, {about}"
    for node in graph.nodes:
        is_busy = node.waiting or node.free != node.slots or node.context.kept or list(node.held())
        assert not (is_busy or getattr(node, "holding", 0)), f"{node.context.name}, {about}"
