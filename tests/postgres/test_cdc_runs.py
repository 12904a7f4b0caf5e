"""Changes that wait in a slot arrive together, and travel in runs. With `max_in_flight: 1` each goes alone."""

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.postgres.changes import parse_lsn
from tests.support.flows import eventually
from tests.support.postgres_cdc import capturing, cursor_of, slot_lsn, until_seen

ENVELOPES = """
def process(event):
    meta = {name: value for name, value in event.meta.items() if name != "correlation_id"}
    return [event.subject, event.id, event.timestamp, meta, event.data]
"""
BUFFER = {"buffer": {"name": "batch", "size": 50, "timeout": "50ms"}}


@pytest.fixture(autouse=True)
async def slot(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, note text); CREATE TABLE lines (id int PRIMARY KEY, price float8)")
    db.sql("ALTER TABLE lines REPLICA IDENTITY FULL; CREATE PUBLICATION pub FOR TABLE orders, lines")
    async with capturing(db):
        pass


def insert(db, count, note=""):
    db.sql("INSERT INTO orders SELECT generate_series(0, %s), %s", count - 1, note)


def rows_of(events):
    return [row for event in events for row in event.data["batch"]]


def inlet_of(flow):
    return flow["changes"]._progress.inlet


async def test_changes_are_the_same_in_runs_as_alone(db):
    twin = f"{db.name}_twin"
    db.sql("SELECT pg_copy_logical_replication_slot(%s, %s)", db.name, twin)
    insert(db, 70)
    for number in range(5):
        db.sql(f"INSERT INTO lines VALUES ({number}, 1.5); UPDATE orders SET id = -1 - id WHERE id = {number}")
    db.sql("UPDATE lines SET price = NULL; ALTER TABLE lines ADD unit text DEFAULT 'kg'; DELETE FROM lines")
    db.sql("DELETE FROM orders WHERE id < 0; TRUNCATE orders, lines; INSERT INTO orders VALUES (1, 'é')")
    describe = {"python": {"name": "describe", "code": ENVELOPES, "run_in": "loop"}}

    async with capturing(db, describe, BUFFER) as flow:
        await eventually(lambda: len(rows_of(flow["sink"].events)) == 98)
        assert inlet_of(flow).feeder.is_worthwhile
        in_runs = rows_of(flow["sink"].events)
    position = await cursor_of(db)
    await (await db.backend.open("test")).cursors.delete("changes")
    async with capturing(db, describe, slot=twin, max_in_flight=1) as flow:
        assert [data for _, data in await until_seen(flow, 98)] == in_runs
    assert slot_lsn(db) == parse_lsn(position["lsn"]) > parse_lsn(in_runs[-1][3]["lsn"])


async def test_a_bad_change_in_a_run_fails_alone_and_a_restart_resumes_at_it(db):
    def refuse_30(event):
        if {"id": 30, "note": ""} in event.data["batch"]:
            raise PermanentError("refused")
        written.extend(row["id"] for row in event.data["batch"])

    written = []
    async with capturing(db, BUFFER) as flow:
        flow["sink"].behave = refuse_30
        insert(db, 100)
        await eventually(lambda: len(written) == 99)
    assert sorted(written) == [*range(30), *range(31, 100)]
    position = await cursor_of(db)
    assert position["number"] == 29 and slot_lsn(db) <= parse_lsn(position["lsn"])
    async with capturing(db, BUFFER) as flow:
        await eventually(lambda: len(rows_of(flow["sink"].events)) == 70)
        assert [row["id"] for row in rows_of(flow["sink"].events)] == list(range(30, 100))


async def test_a_change_that_leaves_its_run_as_a_dead_letter_has_its_own_envelope(db):
    insert(db, 20)
    divide = {"script": {"name": "divide", "code": "100 / (event.data.id - 7)"}}
    dead_letter = {"after": 1, "tasks": [{"probe": {"name": "letters"}}]}
    async with capturing(db, divide, BUFFER, dead_letter=dead_letter) as flow:
        await eventually(lambda: flow["letters"].events and len(rows_of(flow["sink"].events)) == 19)
        [letter] = flow["letters"].data
    assert (letter["data"], letter["subject"]) == ({"id": 7, "note": ""}, "orders")
    assert letter["id"] == f"{letter['meta']['lsn']}-7"


@pytest.mark.parametrize("limit", [{"max_in_flight": 10}, {"max_bytes": 10_000}])
async def test_a_run_keeps_to_the_window_and_outlasts_a_failing_sink(db, limit):
    def fail(event):
        raise TransientError("down")

    async with capturing(db, BUFFER, **limit) as flow:
        sink = flow["sink"]
        gate = sink.stall()
        insert(db, 40, "x" * 1000)
        await eventually(lambda: sink.events and inlet_of(flow).full)
        assert inlet_of(flow).unfinished == 10
        sink.behave = fail
        gate.set()
        await eventually(lambda: len(rows_of(sink.events)) > 30)
        assert max(row["id"] for row in rows_of(sink.events)) < 20
        del sink.events[:]
        sink.behave = sink.forward
        await eventually(lambda: {row["id"] for row in rows_of(sink.events)} == set(range(10, 40)))
