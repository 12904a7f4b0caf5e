import asyncio
import json

import pytest

from flowgen.conformance import Stream
from tests.conformance.built_in import BuiltInSourceConformance


class TopicStream(Stream):
    def __init__(self, kafka, topic):
        self.kafka = kafka
        self.topic = topic

    def fields(self):
        return {"brokers": self.kafka.address, "topic": self.topic, "group_id": self.topic, "session_timeout": "3s"}

    async def publish(self, numbers):
        await self.kafka.send(self.topic, [b'{"n":%d}' % number for number in numbers])

    async def publish_large(self, numbers, padding):
        await self.kafka.send(self.topic, [json.dumps({"n": number, "padding": padding}) for number in numbers])

    async def publish_oddity(self):
        await self.kafka.send(self.topic, [b"\xff\x00{"], key=b"\xfe", headers=[("empty", None), ("raw", b"\xfd")])

    async def stop_broker(self):
        self.kafka.process.kill()

    async def start_broker(self):
        await asyncio.to_thread(self.kafka.process.start)


class TestConformance(BuiltInSourceConformance):
    task_type = "kafka_subscribe"

    @pytest.fixture
    async def stream(self, kafka):
        yield TopicStream(kafka, await kafka.topic())
        if not kafka.process.running:
            kafka.process.start()
