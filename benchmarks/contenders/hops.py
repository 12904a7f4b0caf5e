"""Events through a chain of tasks that do nothing: in the engine, or in coroutines joined by queues."""

import asyncio
import json
import sys
import time

import uvloop

from flowgen.api import FlowContext, Processor, ProcessorConfig, Source, SourceConfig
from flowgen.engine.graph import Graph, Step
from flowgen.events.payloads import Json

HOPS = 30


class Idle(Source):
    async def run(self, inlet):
        pass


class Forward(Processor):
    def process(self, event):
        return event


async def in_engine(payloads):
    steps = [Step("idle", Idle, SourceConfig(name="source"), ())]
    steps += [Step("forward", Forward, ProcessorConfig(name=f"t{index}"), (index,)) for index in range(HOPS)]
    [(_, inlet)] = Graph(steps, FlowContext("hops", "hops", None, None, None, None), print).sources
    arrived = []

    def settled(delivery):
        arrived.append(delivery.failure or delivery.tag)

    for payload in payloads:
        await inlet.wait_for_room()
        inlet.submit(payload, settled, payload)
    if steps[-1].stats.emitted != len(payloads):
        raise AssertionError("events did not reach the last task")
    return arrived


async def in_queues(payloads, size):
    queues = [asyncio.Queue(size) for _ in range(HOPS)]

    async def forward(source, sink):
        while True:
            await sink.put(await source.get())

    async def feed():
        for payload in payloads:
            await queues[0].put(payload)

    tasks = [asyncio.create_task(work) for work in (feed(), *map(forward, queues, queues[1:]))]
    arrived = [await queues[-1].get() for _ in payloads]
    for task in tasks:
        task.cancel()
    return arrived


def main(queue_size, count):
    payloads = [Json(number) for number in range(count)]
    began = time.process_time()
    arrived = uvloop.run(in_queues(payloads, queue_size) if queue_size else in_engine(payloads))
    seconds = time.process_time() - began
    if arrived != payloads:
        raise AssertionError("events were lost or reordered")
    print(json.dumps({"per_cpu_second": count * HOPS / seconds}))


main(int(sys.argv[1]), int(sys.argv[2]))
