"""FastStream on aiokafka with uvloop and orjson, and without its logging and type casting.

It commits after the handler. Its concurrent mode is left out, since on one partition that commits before the handler.
"""

import asyncio
import os
import sys

import orjson
import uvloop
from faststream import AckPolicy
from faststream.kafka import KafkaBroker

from benchmarks.order import transform

INPUT, OUTPUT = os.environ["BENCH_INPUT"], os.environ["BENCH_OUTPUT"]
broker = KafkaBroker(
    os.environ["BENCH_URL"], acks="all", enable_idempotence=True, max_batch_size=2**20, logger=None, apply_types=False
)


async def undecoded(message):
    return message.body


async def each(body):
    if result := transform(orjson.loads(body)):
        await broker.publish(orjson.dumps(result), OUTPUT)


async def batch(bodies):
    if results := [orjson.dumps(result) for body in bodies if (result := transform(orjson.loads(body)))]:
        await broker.publish_batch(*results, topic=OUTPUT)


async def main(batched):
    broker.subscriber(
        INPUT,
        group_id=INPUT,
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=undecoded,
        no_reply=True,
        **({"batch": True, "max_records": 500} if batched else {}),
    )(batch if batched else each)
    await broker.start()
    await asyncio.Future()


uvloop.run(main(sys.argv[1] == "batch"))
