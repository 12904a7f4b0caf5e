import asyncio

import pytest

from flowgen.conformance import Stream
from tests.conformance.built_in import BuiltInSourceConformance


class TableStream(Stream):
    def __init__(self, db):
        self.db = db
        self.credentials = db.folder
        db.sql("CREATE TABLE numbers (id serial PRIMARY KEY, n int, padding text, odd json, real float8)")
        db.sql("CREATE PUBLICATION pub FOR TABLE numbers")

    def fields(self):
        return {**self.db.fields, "publication": "pub", "slot": self.db.name}

    async def publish(self, numbers):
        await self.publish_large(numbers, None)

    async def publish_large(self, numbers, padding):
        insert = "INSERT INTO numbers (n, padding) SELECT unnest(%s::int[]), %s"
        await asyncio.to_thread(self.db.sql, insert, list(numbers), padding)

    async def publish_oddity(self):
        self.db.sql("INSERT INTO numbers (odd, real) VALUES (%s, 'NaN')", '[1e999, "\\ud800"]')

    async def stop_broker(self):
        await asyncio.to_thread(self.db.server.stop)

    async def start_broker(self):
        await asyncio.to_thread(self.db.server.start)


class TestConformance(BuiltInSourceConformance):
    task_type = "postgres_cdc"
    messages = 4000

    @pytest.fixture
    def stream(self, db):
        return TableStream(db)
