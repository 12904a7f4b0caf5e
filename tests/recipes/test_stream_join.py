import asyncio
import random

import pytest

from tests.support.flows import eventually
from tests.support.postgres_recipes import (
    deliver_through_crashes,
    follow_recipe,
    secrets_of,
    set_up,
    waiting_for_locks,
    with_small_batches,
)

FLOW = "stream-join/join.yaml"
ORDER = {"order_id": "A-1", "customer": "ada"}
PAYMENT = {"payment_id": "P-1", "order_id": "A-1", "cents": 900}


@pytest.fixture
async def flow(db):
    """The flow with feeds in place of its subscribers."""
    set_up(db, "stream-join")
    tasks = [
        {"feed": {"name": source["name"]}} if (source := task.get("nats_jetstream_subscriber")) else task
        for task in with_small_batches(FLOW)["tasks"]
    ]
    async with db.run(tasks) as running:
        yield running


def test_the_page_pairs_the_samples(db, nats_server, tmp_path):
    follow_recipe("stream-join", tmp_path, {"warehouse": db}, NATS_URL=nats_server.url)

    assert db.value("SELECT count(*) FROM payments") == 4
    assert secrets_of(FLOW) == ["warehouse"]


@pytest.mark.parametrize(
    ("seed", "count", "crashes"), [(1, 400, 2), pytest.param(2, 10_000, 10, marks=pytest.mark.long)]
)
async def test_pairs_are_exact_through_repeats_and_crashes_on_two_workers(db, nats_server, seed, count, crashes):
    set_up(db, "stream-join")
    rng = random.Random(seed)
    messages, pairs, unmatched = [], set(), set()
    for number in range(count):
        order_id, customer = f"A-{number}", f"o'{rng.randrange(50)}"
        payments = {f"P-{number}-{part}": rng.randrange(10**10) for part in range(rng.choice([0, 1, 1, 2]))}
        sides = [("shop.payments", {"payment_id": id, "order_id": order_id, "cents": payments[id]}) for id in payments]
        if rng.random() < 0.1:
            unmatched |= {("payment", id) for id in payments}
        else:
            sides.append(("shop.orders", {"order_id": order_id, "customer": customer}))
            pairs |= {(id, order_id, customer, cents) for id, cents in payments.items()}
            unmatched |= set() if payments else {("order", order_id)}
        # Most are sent once, since a repeat would make up for a missed pair.
        messages += [side for side in sides for _ in range(rng.choice([1, 1, 1, 2]))]
    messages.sort(key=lambda message: int(message[1]["order_id"][2:]) + rng.expovariate(1 / 20))

    await deliver_through_crashes(
        with_small_batches(FLOW), db, nats_server, "SHOP", "order_payments", messages, crashes
    )

    assert sorted(db.sql("TABLE order_payments")) == sorted(pairs)
    assert set(db.sql("SELECT side, id FROM unmatched")) == unmatched


async def test_two_sides_that_commit_at_the_same_instant_are_paired(db, flow):
    db.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN LOCK gate IN SHARE MODE; RETURN NULL; END'"
    )
    db.sql("CREATE TABLE gate ()")
    for table in ("orders", "payments"):
        db.sql(f"CREATE TRIGGER hold AFTER INSERT ON {table} EXECUTE FUNCTION hold()")
    with db.connect(autocommit=False) as gate:
        gate.execute("LOCK gate")
        both = asyncio.gather(flow["orders"].send(ORDER), flow["payments"].send(PAYMENT))
        await eventually(lambda: waiting_for_locks(db) == 2)
    await both

    assert db.sql("TABLE order_payments") == [("P-1", "A-1", "ada", 900)]


async def test_a_payment_with_no_order_id_fails_alone(db, flow):
    await flow["orders"].send(ORDER)

    good, bad = await asyncio.gather(*map(flow["payments"].send, [PAYMENT, {"payment_id": "P-2", "cents": 1}]))

    assert (good.failure, bad.failure.permanent) == (None, True)
    assert db.sql("TABLE order_payments") == [("P-1", "A-1", "ada", 900)]
