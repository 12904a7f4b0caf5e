"""A plain nats-py client, through which tests see what the tasks did to a real server."""

import asyncio
import json

import nats

from tools.processes import freeze, thaw


class Broker:
    def __init__(self, server):
        self.server = server
        self.url = server.url

    async def connect(self):
        self.client = await nats.connect(self.url)
        self.js = self.client.jetstream(timeout=30)

    async def stop(self):
        await self.client.close()
        await asyncio.to_thread(self.server.stop)

    async def start(self):
        await asyncio.to_thread(self.server.start)
        await self.connect()

    def freeze(self):
        freeze(self.server.process.pid)

    def thaw(self):
        thaw(self.server.process.pid)

    async def publish(self, numbers, subject="in.a"):
        *first, last = (json.dumps({"n": number}).encode() for number in numbers)
        for body in first:
            await self.client.publish(subject, body)
        await self.js.publish(subject, last)

    async def count(self, stream="OUT"):
        return (await self.js.stream_info(stream)).state.messages

    async def stored(self, stream="OUT"):
        count = await self.count(stream)
        reader = await self.js.subscribe(f"{stream.lower()}.>", ordered_consumer=True)
        messages = [await reader.next_msg(30) for _ in range(count)]
        await reader.unsubscribe()
        return messages

    async def consumer(self):
        return await self.js.consumer_info("IN", "reader")

    def subscriber(self, **fields):
        defaults = {"name": "source", "url": self.url, "subject": "in.>", "durable_name": "reader"}
        return {"nats_jetstream_subscriber": defaults | fields}

    def publisher(self, **fields):
        return {"nats_jetstream_publisher": {"name": "publish", "url": self.url, "subject": "out.a"} | fields}
