"""Rounds of faults. Brokers fail one after another; workers and the sink fail whatever else is down."""

import asyncio
import itertools
import logging
import random
from collections import Counter
from contextlib import contextmanager

from soak.sink import OUTAGES

ROUND_SECONDS = 45
RECOVERY_SECONDS = 120

log = logging.getLogger("soak")


@contextmanager
def frozen(process):
    process.freeze()
    try:
        yield
    finally:
        process.thaw()


async def until_whole(cluster):
    try:
        async with asyncio.timeout(RECOVERY_SECONDS):
            while not await cluster.is_whole():
                await asyncio.sleep(0.5)
    except TimeoutError:
        raise TimeoutError(f"The brokers were not all in sync after {RECOVERY_SECONDS} s") from None


class Faults:
    def __init__(self, cluster, workers, sink, seed):
        self.counts = Counter()
        self.problems = []
        self._outages = itertools.cycle(random.Random(seed).sample(OUTAGES, len(OUTAGES)))
        self._cluster, self._workers, self._sink, self._seed = cluster, workers, sink, seed

    async def round(self, number):
        async with asyncio.TaskGroup() as lanes:
            for lane in (self._fail_brokers, self._kill_workers, self._fail_sink):
                # Each has dice of its own, so that what they draw does not depend on which of them runs first.
                lanes.create_task(lane(random.Random(f"{self._seed} {number} {lane.__name__}")))

    def check_alive(self, process):
        if not process.running:
            self.problems.append(f"The process of {process.log} exited by itself, with {process.wait()}.")

    async def _fail_brokers(self, dice):
        for fault in dice.sample([self._kill_broker, self._freeze_broker], 2):
            await asyncio.sleep(dice.uniform(1, 6))
            # Some end before the others have chosen new leaders, and most after.
            await fault(dice.choice(self._cluster.nodes), dice.uniform(2, 14))
            await until_whole(self._cluster)
            log.info("The brokers are in sync")

    async def _kill_broker(self, node, seconds):
        self._note("Broker kills", f"{node.log.parent.name} is killed", seconds)
        await self._crash(node, seconds)

    async def _freeze_broker(self, node, seconds):
        self._note("Broker freezes", f"{node.log.parent.name} is frozen", seconds)
        with frozen(node):
            await asyncio.sleep(seconds)

    async def _kill_workers(self, dice):
        for _ in range(2):
            await asyncio.sleep(dice.uniform(2, ROUND_SECONDS / 2 - 4))
            worker, seconds = dice.choice(self._workers), dice.uniform(0, 4)
            self._note("Worker kills", f"{worker.log.stem} is killed", seconds)
            worker.note_memory()
            await self._crash(worker, seconds)

    async def _fail_sink(self, dice):
        outage, seconds = next(self._outages), dice.uniform(2, 10)
        await asyncio.sleep(dice.uniform(1, ROUND_SECONDS - seconds))
        self._note("Sink outages", f"The sink {outage}", seconds)
        await self._sink.fail(outage, seconds)

    async def _crash(self, process, seconds):
        self.check_alive(process)
        process.kill()
        await asyncio.sleep(seconds)
        await asyncio.to_thread(process.start)

    def _note(self, kind, what, seconds):
        self.counts[kind] += 1
        log.info("%s (%.1f s)", what, seconds)
