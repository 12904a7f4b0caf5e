"""nats-py tuned by hand: standing pull requests, one reply inbox, and each ack sent when its result is stored."""

import asyncio
import os

import nats
import orjson
import uvloop

from benchmarks.order import transform

INPUT, OUTPUT = os.environ["BENCH_INPUT"], os.environ["BENCH_OUTPUT"]
WINDOW, PULL = 512, 128


async def main():
    client = await nats.connect(os.environ["BENCH_URL"])
    await client.jetstream().add_consumer(INPUT, durable_name="bench", ack_policy="explicit")
    messages, replies = client.new_inbox(), client.new_inbox()
    unacked, sent, acked = {}, 0, 0

    async def pull():
        await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{INPUT}.bench", b'{"batch":%d}' % PULL, reply=messages)

    async def on_message(message):
        nonlocal sent, acked
        result = transform(orjson.loads(message.data))
        if result is None:
            await client.publish(message.reply)
            acked += 1
            if acked % PULL == 0:
                await pull()
            return
        sent += 1
        reply = f"{replies}.{sent}"
        unacked[reply] = message.reply
        await client.publish(OUTPUT, orjson.dumps(result), reply=reply)

    async def on_stored(answer):
        nonlocal acked
        if b'"seq"' in answer.data and b'"error"' not in answer.data:
            await client.publish(unacked.pop(answer.subject))
            acked += 1
            if acked % PULL == 0:
                await pull()

    await client.subscribe(messages, cb=on_message)
    await client.subscribe(f"{replies}.*", cb=on_stored)
    for _ in range(WINDOW // PULL):
        await pull()
    await asyncio.Future()


uvloop.run(main())
