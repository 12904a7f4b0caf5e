"""FastStream on JetStream with uvloop and orjson, and without its logging and type casting."""

import asyncio
import os
import sys

import orjson
import uvloop
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub

from benchmarks.order import transform

INPUT, OUTPUT = os.environ["BENCH_INPUT"], os.environ["BENCH_OUTPUT"]
broker = NatsBroker(os.environ["BENCH_URL"], logger=None, apply_types=False)


async def undecoded(message):
    return message.body


async def each(body):
    if result := transform(orjson.loads(body)):
        await broker.publish(orjson.dumps(result), OUTPUT, stream=OUTPUT)


async def batch(bodies):
    await asyncio.gather(*map(each, bodies))


async def main(batched):
    broker.subscriber(
        INPUT,
        stream=JStream(INPUT, declare=False),
        durable="bench",
        pull_sub=PullSub(batch_size=256, batch=batched, timeout=0.05),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=undecoded,
        no_reply=True,
        **({} if batched else {"max_workers": 64}),
    )(batch if batched else each)
    await broker.start()
    await asyncio.Future()


uvloop.run(main(sys.argv[1] == "batch"))
