"""`postgres_cdc` after `flowgen state set --cursors`."""

import json

import pytest

from flowgen.cli.state.cursor_values import new_cursor
from flowgen.tasks.postgres.changes import lsn_text
from tests.support.flows import load
from tests.support.postgres_cdc import capturing, problem, slot_lsn, source, until_seen


@pytest.fixture(autouse=True)
def orders(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE orders")


async def set_cursor(db, **fields):
    cursors = (await db.backend.open("test")).cursors
    flow = load([source(db), {"log": {"name": "log"}}])
    new = new_cursor(flow, "changes", json.dumps(fields).encode(), await cursors.get("changes"))
    await cursors.put("changes", new.stored(new.epoch))


async def test_a_new_lsn_starts_at_the_first_change_of_its_transaction(db):
    async with capturing(db):
        pass
    db.sql("INSERT INTO orders VALUES (1), (2), (3)")
    db.sql("INSERT INTO orders VALUES (4), (5), (6)")
    first, second = db.sql(
        "SELECT ('0/0'::pg_lsn + ('x' || encode(substr(data, 2, 8), 'hex'))::bit(64)::int8)::text "
        f"FROM pg_logical_slot_peek_binary_changes('{db.name}', NULL, NULL, 'proto_version', '1', "
        "'publication_names', 'pub') WHERE get_byte(data, 0) = ascii('B')"
    )
    await set_cursor(db, lsn=first[0], stage=1, number=1)  # as if it had stopped in the middle of the first

    await set_cursor(db, lsn=second[0])
    db.sql("INSERT INTO orders VALUES (7)")

    async with capturing(db) as flow:
        assert [row["id"] for _, row in await until_seen(flow, 2)][:2] == [4, 5]


async def test_an_lsn_before_the_slot_can_be_put_right_without_a_reset(db):
    async with capturing(db):
        pass
    db.sql("INSERT INTO orders VALUES (1)")
    earliest = lsn_text(slot_lsn(db))
    await set_cursor(db, lsn="0/1")
    async with capturing(db, reading=False) as flow:
        assert f"set its lsn to {earliest}" in await problem(flow, "SlotMoved")

    await set_cursor(db, lsn=earliest)

    async with capturing(db) as flow:
        assert await until_seen(flow, 1) == [("insert", {"id": 1})]
