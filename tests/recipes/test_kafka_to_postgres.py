"""The recipe's tasks below its source. tests/kafka/test_postgres_recipe.py follows the page."""

import asyncio
import random

import pytest

from tests.support.postgres_recipes import set_up, with_small_batches


@pytest.fixture
async def send(db):
    set_up(db, "kafka-to-postgres")
    tasks = with_small_batches("kafka-to-postgres/upsert_from_kafka.yaml")["tasks"][1:]
    async with db.run([{"feed": {"name": "in"}}, *tasks]) as flow:

        async def send(key, value, partition, offset, time):
            meta = {"key": key, "partition": partition, "offset": offset, "tombstone": value is None}
            return (await flow["in"].send(value, meta=meta, timestamp=time)).failure

        yield send


async def test_the_newest_record_of_each_key_wins_in_any_order_of_delivery(db, send):
    rng = random.Random(1)
    records, latest = [], {}
    for number in range(600):
        key = f"it's-{rng.randrange(100)}"
        latest[key] = None if rng.random() < 0.3 else {"name": key, "count": number}
        # The keys move to a new partition halfway. Within a partition, the producers' clocks disagree.
        partition, offset = divmod(number, 300)
        records.append((key, latest[key], partition, offset, 1000 * partition + rng.randrange(1, 1000)))

    failures = await asyncio.gather(*(send(*record) for record in rng.sample(records * 2, 1200)))

    assert not any(failures)
    assert set(db.sql("TABLE stock")) == {(key, key, value["count"]) for key, value in latest.items() if value}


async def test_a_record_that_the_table_refuses_fails_alone(db, send):
    good, bad = await asyncio.gather(send("kettle", {"count": 3}, 0, 0, 1), send("mug", {"count": "many"}, 0, 1, 2))

    assert (good, bad.permanent) == (None, True)
    assert db.sql("TABLE stock") == [("kettle", None, 3)]
