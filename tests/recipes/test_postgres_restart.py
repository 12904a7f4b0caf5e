"""The recipes that keep their state in PostgreSQL, with bad records in their batches and a server that crashes."""

import asyncio
import json
import random

import nats
import pytest

from tests.support.flows import WorkerProcess, eventually
from tests.support.postgres import Database, PostgresServer
from tests.support.postgres_recipes import set_up, with_small_batches

pytestmark = pytest.mark.long

COUNT = 1000
TOO_LONG_FOR_AN_INDEX = random.Random(1).randbytes(5000).hex()
SALE = {"shop": "berlin", "cents": 1, "sold_at": "2026-01-01T00:00:00Z"}
BAD_FIELDS = [{"cents": 10**19}, {"cents": "many"}, {"cents": None}]


def sales():
    good = [("sales", {**SALE, "id": f"S-{n}"}) for n in range(COUNT)]
    changes = [*BAD_FIELDS, {"id": "a\0"}, {"id": TOO_LONG_FOR_AN_INDEX}, {"sold_at": "2026-13-45T00:00:00Z"}]
    return good, [("sales", {**SALE, "id": "bad", **change}) for change in changes]


def orders_and_payments():
    good = [("shop.orders", {"order_id": f"O-{n}", "customer": "ada"}) for n in range(COUNT)]
    good += [("shop.payments", {"payment_id": f"P-{n}", "order_id": f"O-{n}", "cents": 1}) for n in range(COUNT)]
    changes = [*BAD_FIELDS, {"order_id": "a\0"}, {"order_id": TOO_LONG_FOR_AN_INDEX}]
    bad = [("shop.payments", {"payment_id": "bad", "order_id": "O-1", "cents": 1, **change}) for change in changes]
    return good, bad + [("shop.orders", data) for data in (None, 7, "text", [], {}, b"\xff\x00")]


@pytest.mark.parametrize(
    ("template", "file", "table", "messages"),
    [
        ("hourly-totals", "hourly_totals.yaml", "hourly_totals", sales),
        ("stream-join", "join.yaml", "order_payments", orders_and_payments),
    ],
)
async def test_each_good_record_counts_once(nats_server, tmp_path, template, file, table, messages):
    good, bad = messages()
    everything = good * 2 + bad
    random.Random(1).shuffle(everything)
    with PostgresServer() as server, Database(server, tmp_path) as db:
        set_up(db, template)
        flow = with_small_batches(f"{template}/{file}")
        options = {"arguments": ["--credentials", db.folder], "env": {"NATS_URL": nats_server.url}}
        with WorkerProcess(tmp_path / "worker", flow, **options) as worker:
            await worker.ready()
            async with await nats.connect(nats_server.url) as client:
                js = client.jetstream()
                for number, (subject, data) in enumerate(everything):
                    ack = await js.publish(subject, data if isinstance(data, bytes) else json.dumps(data).encode())
                    if number == len(everything) // 3:
                        await asyncio.to_thread(server.kill)
                    elif number == len(everything) // 2:
                        await asyncio.to_thread(server.start)

                async def only_the_bad_are_left():
                    consumers = await js.consumers_info(ack.stream)
                    return sum(each.num_pending + each.num_ack_pending for each in consumers) == len(bad)

                await eventually(only_the_bad_are_left, 60)
        assert db.value(f"SELECT sum(cents) FROM {table}") == COUNT
