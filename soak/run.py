"""One broker's run: publish through the rounds of faults, let the flow drain, and check both of its outputs."""

import asyncio
import logging
import math
import time
from contextlib import AsyncExitStack, suppress

import orjson

from soak.faults import ROUND_SECONDS, Faults, until_whole
from soak.publisher import Publisher
from soak.report import Report
from soak.sink import Sink
from soak.tally import Output
from soak.workers import REPLICAS, Worker, write_flow

STUCK_SECONDS = 120

log = logging.getLogger("soak")


async def soak(broker, folder, messages, rounds, seed):
    _log_to(folder / "soak.log")
    async with broker, Sink() as sink, AsyncExitStack() as running:
        await until_whole(broker.cluster)
        flow = write_flow(folder, broker, sink)
        workers = [running.enter_context(Worker(flow, number)) for number in range(REPLICAS)]
        for worker in workers:
            await asyncio.to_thread(worker.wait_until, worker.is_ready, "the worker to be ready")
        publisher, faults = Publisher(broker), Faults(broker.cluster, workers, sink, seed)

        began = time.monotonic()
        for number in range(rounds):
            share = messages * (number + 1) // rounds - len(publisher.confirmed)
            async with asyncio.TaskGroup() as together:
                together.create_task(publisher.publish(share, ROUND_SECONDS))
                together.create_task(faults.round(number))
            counts = f"{len(publisher.confirmed):,} orders are confirmed, and {publisher.unconfirmed:,} were not"
            log.info("Round %d of %d is over: %s", number + 1, rounds, counts)
        problems = await _drain(broker)
        seconds = time.monotonic() - began

        for process in (*workers, *broker.cluster.nodes):
            faults.check_alive(process)
        # Whatever is acknowledged must be out already, so the workers get no chance to flush.
        for worker in workers:
            worker.note_memory()
            worker.kill()
        stored = Output()
        async for body, at in broker.read(broker.output):
            stored.add(orjson.loads(body), at)
        tallies = {
            broker.output_name: stored.tally(publisher.confirmed),
            "sink": sink.output.tally(publisher.confirmed),
        }
        problems += await _explain_loss(broker, tallies.values(), folder / "lost.txt")
    return Report(
        title=broker.title,
        seed=seed,
        seconds=seconds,
        messages=len(publisher.confirmed),
        faults=faults.counts,
        outputs=tallies,
        peak_megabytes=max(worker.peak_megabytes for worker in workers),
        problems=faults.problems + problems,
    )


async def _drain(broker):
    """Waits, for as long as the backlog shrinks, until the broker holds everything acknowledged. Returns problems."""
    least, shrank_at = math.inf, time.monotonic()
    while time.monotonic() - shrank_at < STUCK_SECONDS:
        with suppress(*broker.errors):
            if (backlog := await asyncio.wait_for(broker.backlog(), 15)) < least:
                least, shrank_at = backlog, time.monotonic()
                log.debug("The backlog is %d", backlog)
        if least == 0:
            log.info("The flow has drained")
            return []
        await asyncio.sleep(1)
    return [f"The flow did not drain: its backlog stayed at {least:,} for {STUCK_SECONDS} s."]


async def _explain_loss(broker, tallies, path):
    """Tells the flow's losses from the broker's own."""
    lost = {number for tally in tallies for number in tally.lost}
    if not lost:
        return []
    path.write_text("".join(f"{number}\n" for number in sorted(lost)))
    gone = lost - {orjson.loads(body)["id"] async for body, _ in broker.read(broker.input)}
    return [f"Of the {len(lost):,} lost messages in {path}, the broker's input lacks {len(gone):,}."]


def _log_to(path):
    """The terminal gets the course of the run. The file also gets what the clients say."""
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    terminal.addFilter(logging.Filter(log.name))
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=[terminal, logging.FileHandler(path)], force=True)
    log.setLevel(logging.DEBUG)
