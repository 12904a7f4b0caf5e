"""A broker in memory, and a source for it that uses only `flowgen.api`, as a plugin's would."""

import asyncio
import collections
import contextlib
import itertools
from typing import Literal

from flowgen.api import Arrivals, Json, Payload, RedeliveringConfig, Source
from flowgen.flows import catalogue
from tests.support.flows import running


class Broker:
    """A message's key is its index. `answers` has all that the flow has said of each."""

    def __init__(self):
        self.payloads = []
        self.due = collections.deque()
        self.deliveries = collections.Counter()
        self.answers = collections.defaultdict(list)
        self.position = 0  # of a stream
        self.acked_in_runs = 0  # of a queue's messages, those that never left their run
        self.trouble = lambda hook: None  # called in each of the source's hooks, and may raise
        self._news = asyncio.Event()

    def publish(self, *items):
        for item in items:
            self.offer(len(self.payloads))
            self.payloads.append(item if isinstance(item, Payload) else Json(item))

    def offer(self, key):
        self.due.append(key)
        self.wake()

    def wake(self):
        self._news.set()

    async def wait(self):
        await self._news.wait()
        self._news.clear()

    def ended(self, how):
        return sorted(key for key, answers in self.answers.items() if how in answers)

    def first_unfinished(self):
        return next(key for key in itertools.count() if not {"ack", "drop"} & set(self.answers.get(key, ())))

    def is_done(self):
        return max(self.position, len(self.ended("ack")) + len(self.ended("drop"))) == len(self.payloads)


class MemoryConfig(RedeliveringConfig):
    mode: Literal["queue", "stream"] = "queue"
    longest_run: int = 0  # above 0, what is due is submitted as runs


class MemorySource(Source):
    broker = None
    _stream = None

    async def start(self):
        self.broker.trouble("start")

    async def run(self, inlet):
        self.inlet = inlet
        await (self._run_queue if self.config.mode == "queue" else self._run_stream)(inlet, self.broker)

    async def _run_queue(self, inlet, broker):
        queue = inlet.open_queue(self)
        while True:
            await inlet.wait_for_room()
            broker.trouble("run")
            if keys := self._next_run(broker.due, inlet.room if inlet.window > 1 else 0):
                for _ in keys:
                    broker.deliveries[broker.due.popleft()] += 1
                queue.submit_run(keys, self._arrivals(keys), self._ack_all)
            elif broker.due and (inlet.window > 1 or broker.first_unfinished() in broker.due):
                key = broker.due[0] if inlet.window > 1 else broker.first_unfinished()
                broker.due.remove(key)
                broker.deliveries[key] += 1
                queue.submit(key, broker.payloads[key], id=str(key), deliveries=broker.deliveries[key])
            else:
                await broker.wait()

    async def _run_stream(self, inlet, broker):
        await self._close_stream()
        stream = self._stream = inlet.open_stream("the stream", self._progressed)
        key = broker.position
        try:
            while True:
                await stream.wait_for_room()
                broker.trouble("run")
                if keys := self._next_run(range(key, len(broker.payloads)), stream.room):
                    stream.submit_run([key + 1 for key in keys].__getitem__, self._arrivals(keys))
                    key += len(keys)
                elif key < len(broker.payloads):
                    stream.submit(key + 1, broker.payloads[key], id=str(key))
                    key += 1
                else:
                    await broker.wait()
        finally:
            stream.stop()

    def _next_run(self, due, room):
        """The first of the keys, as far as they are JSON, come for the first time and fit."""
        keys, room_in_bytes = [], self.inlet.room_in_bytes
        for key in itertools.islice(due, min(room, self.config.longest_run)):
            payload = self.broker.payloads[key]
            if room_in_bytes <= 0 or type(payload) is not Json or self.broker.deliveries[key]:
                break
            keys.append(key)
            room_in_bytes -= payload.size()
        return keys

    def _arrivals(self, keys):
        """Every third stays a `Json`, since a run may hold both forms."""
        payloads = [self.broker.payloads[key] for key in keys]
        data = [payload if key % 3 == 2 else payload.json() for key, payload in zip(keys, payloads, strict=True)]
        return Arrivals(data, [payload.size() for payload in payloads], lambda at: (None, str(keys[at]), None, None))

    def _ack_all(self, keys):
        self.broker.acked_in_runs += len(keys)
        for key in keys:
            self.broker.answers[key].append("ack")
        self.broker.trouble("ack")

    def _progressed(self, position):
        assert position > self.broker.position
        self.broker.position = position
        self.broker.trouble("progress")

    def ack(self, key):
        self._answer(key, "ack")

    def retry(self, key, delay):
        asyncio.get_running_loop().call_later(delay, self.broker.offer, key)
        self._answer(key, "retry")

    def drop(self, key):
        self._answer(key, "drop")

    def _answer(self, key, word):
        self.broker.answers[key].append(word)
        self.broker.trouble(word)

    async def _close_stream(self):
        if self._stream is not None:
            self._stream.close()

    async def finish(self):
        await self._close_stream()
        self.broker.trouble("finish")

    async def close(self):
        self.broker.trouble("close")


@contextlib.contextmanager
def task_types(**types):
    """Adds task types, each a class and its model, to the catalogue."""
    catalogue.TASK_TYPES.update(
        {name: catalogue.StandIn(name, "", implemented_by=task, model=model) for name, (task, model) in types.items()}
    )
    try:
        yield
    finally:
        for name in types:
            del catalogue.TASK_TYPES[name]


@contextlib.asynccontextmanager
async def reading(broker, *tasks, source=None, dead_letter=None, config=None, **options):
    """Runs tasks below the broker. With `dead_letter`, the chain is a probe named `letters`."""
    flow = {"tasks": [{"memory": {"name": "source", "backoff": ["5ms"], **(source or {})}}, *tasks]}
    if dead_letter is not None:
        flow["dead_letter"] = {"tasks": [{"probe": {"name": "letters"}}], **dead_letter}
    async with contextlib.AsyncExitStack() as stack:
        with task_types(memory=(type("Memory", (MemorySource,), {"broker": broker}), MemoryConfig)):
            started = await stack.enter_async_context(
                running(flow, {"shutdown_timeout": "200ms", **(config or {})}, **options)
            )
        yield started
