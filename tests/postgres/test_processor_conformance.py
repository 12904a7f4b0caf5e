import asyncio

import pytest

from flowgen.conformance import ProcessorConformance, Service


class Numbers(Service):
    def __init__(self, db, **fields):
        self.db = db
        self.credentials = db.folder
        self._fields = fields
        db.sql("CREATE TABLE numbers (n int PRIMARY KEY, turn serial)")

    def fields(self):
        return {**self.db.fields, "max_connections": 4, **self._fields}

    def good_input(self, number):
        return {"n": number}

    def bad_input(self):
        return {"n": "many"}

    async def handled(self, outputs):
        return [n for (n,) in self.db.sql("SELECT n FROM numbers ORDER BY turn")]

    async def stop(self):
        await asyncio.to_thread(self.db.server.stop)

    async def start(self):
        await asyncio.to_thread(self.db.server.start)


class TestWrite(ProcessorConformance):
    task_type = "postgres_write"

    @pytest.fixture
    def service(self, db):
        return Numbers(db, table="numbers", change_type="upsert", any_order=True)


class TestQuery(ProcessorConformance):
    task_type = "postgres_query"

    @pytest.fixture
    def service(self, db):
        query = "INSERT INTO numbers VALUES ($1) ON CONFLICT DO NOTHING RETURNING n"
        return Numbers(db, query=query, parameters=["{{event.data.n}}"])
