import asyncio
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.flows import eventually, example
from tests.support.postgres_recipes import (
    deliver_through_crashes,
    follow_recipe,
    secrets_of,
    set_up,
    waiting_for_locks,
    with_small_batches,
)

FLOW = "hourly-totals/hourly_totals.yaml"


def test_the_page_counts_each_sale_once_and_prunes_the_ids(db, nats_server, tmp_path):
    follow_recipe("hourly-totals", tmp_path, {"warehouse": db}, NATS_URL=nats_server.url)

    assert db.sql("TABLE counted_sales") == []
    assert secrets_of(FLOW) == ["warehouse"]


@pytest.mark.parametrize(
    ("seed", "count", "crashes"), [(1, 600, 2), pytest.param(2, 20_000, 10, marks=pytest.mark.long)]
)
async def test_totals_are_exact_through_repeats_and_crashes_on_two_workers(db, nats_server, seed, count, crashes):
    set_up(db, "hourly-totals")
    db.sql(f"ALTER DATABASE {db.name} SET timezone = 'Asia/Kathmandu'")
    rng = random.Random(seed)
    sales, expected = [], {}
    for number in range(count):
        time = datetime(2025, 10, 26, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 4 * 3600))
        local = time.astimezone(timezone(timedelta(minutes=rng.choice([-480, 0, 60, 330]))))
        shop, cents = rng.choice(["berlin", "o'hare", "東京"]), rng.randrange(-500, 10**10)
        sales += [{"id": f"S-{number}", "shop": shop, "cents": cents, "sold_at": local.isoformat()}] * rng.randint(1, 3)
        expected.setdefault((time.replace(minute=0, second=0, microsecond=0), shop), []).append(cents)
    # Most repeats stay close enough to be in both workers at once.
    sales.sort(key=lambda sale: int(sale["id"][2:]) + rng.expovariate(1 / 30))

    messages = [("sales", sale) for sale in sales]
    await deliver_through_crashes(
        with_small_batches(FLOW), db, nats_server, "SALES", "hourly_totals", messages, crashes
    )

    assert set(db.sql("TABLE hourly_totals")) == {(*key, len(cents), sum(cents)) for key, cents in expected.items()}


async def test_a_repeat_that_meets_a_prune_is_not_counted_again(db):
    set_up(db, "hourly-totals")
    old = {"id": "S-1", "shop": "berlin", "cents": 1, "sold_at": "2020-01-01T00:00:00Z"}
    recent = {**old, "id": "S-2", "cents": 2, "sold_at": datetime.now(UTC).isoformat()}
    async with db.through(example(FLOW)["tasks"][-1]) as send:
        await send({"batch": [old, recent]})
        with db.connect(autocommit=False) as pruning:
            pruning.execute(example("hourly-totals/prune.yaml")["tasks"][-1]["postgres_query"]["query"])
            repeat = asyncio.create_task(send({"batch": [old, recent]}))
            await eventually(lambda: waiting_for_locks(db))
        await repeat

    assert db.sql("SELECT sales, cents FROM hourly_totals ORDER BY hour") == [(1, 1), (1, 2)]
    assert (db.value("SELECT id FROM late_sales"), db.value("SELECT id FROM counted_sales")) == ("S-1", "S-2")
