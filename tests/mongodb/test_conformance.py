import asyncio

import pytest
from bson import Binary, Code, DatetimeMS, MinKey

from flowgen.conformance import Stream
from tests.conformance.built_in import BuiltInSourceConformance


class CollectionStream(Stream):
    def __init__(self, shop):
        self.shop = shop
        self.credentials = shop.folder

    def fields(self):
        return {**self.shop.fields, "collection": "numbers"}

    async def publish(self, numbers):
        await asyncio.to_thread(self.shop.db.numbers.insert_many, [{"n": number} for number in numbers])

    async def publish_large(self, numbers, padding):
        documents = [{"n": number, "padding": padding} for number in numbers]
        await asyncio.to_thread(self.shop.db.numbers.insert_many, documents)

    async def publish_oddity(self):
        oddity = {"_id": MinKey(), "": float("nan"), "at": DatetimeMS(2**62), "$a.b": [Code("x"), Binary(b"\xff", 200)]}
        await asyncio.to_thread(self.shop.db.numbers.insert_one, oddity)

    async def stop_broker(self):
        await asyncio.to_thread(self.shop.server.stop)

    async def start_broker(self):
        await asyncio.to_thread(self.shop.server.start)


class TestConformance(BuiltInSourceConformance):
    task_type = "mongodb_change_stream"

    @pytest.fixture
    def stream(self, shop):
        return CollectionStream(shop)
