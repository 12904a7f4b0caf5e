import json

import pytest

from flowgen.conformance import Stream
from tests.conformance.built_in import BuiltInSourceConformance


class SubjectStream(Stream):
    def __init__(self, broker):
        self.broker = broker

    def fields(self):
        return {"url": self.broker.url, "subject": "in.>", "ack_wait": "3s"}

    async def publish(self, numbers):
        await self.broker.publish(numbers)

    async def publish_large(self, numbers, padding):
        for number in numbers:
            await self.broker.js.publish("in.a", json.dumps({"n": number, "padding": padding}).encode())

    async def publish_oddity(self):
        await self.broker.js.publish("in.a", b"\xff\xfe\0\0\0\0\0\0not JSON", headers={"Odd": "ä"})

    async def stop_broker(self):
        await self.broker.stop()

    async def start_broker(self):
        await self.broker.start()


class TestConformance(BuiltInSourceConformance):
    task_type = "nats_jetstream_subscriber"

    @pytest.fixture
    def stream(self, broker):
        return SubjectStream(broker)
