import asyncio
import json
import time

import pytest

from flowgen.errors import PermanentError
from flowgen.tasks.postgres.changes import parse_lsn
from tests.support.flows import eventually, flowgen
from tests.support.postgres_cdc import capturing, cursor_of, end_of_wal, seen, slot_lsn, source, until_seen

LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


@pytest.fixture(autouse=True)
def orders(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, note text); CREATE PUBLICATION pub FOR TABLE orders")


async def test_each_kind_of_change_has_its_data_subject_id_and_meta(db):
    db.sql("INSERT INTO orders VALUES (0, 'before the slot')")
    async with capturing(db) as flow:
        db.sql("INSERT INTO orders VALUES (1, 'a'); UPDATE orders SET note = NULL WHERE id = 1")
        db.sql("UPDATE orders SET id = 2 WHERE id = 1; DELETE FROM orders WHERE id = 2; TRUNCATE orders")
        assert await until_seen(flow, 5) == [
            ("insert", {"id": 1, "note": "a"}),
            ("update", {"id": 1, "note": None}),
            ("update", {"id": 2, "note": None}),
            ("delete", {"id": 2}),
            ("truncate", None),
        ]
        events = flow["sink"].events
    first, second = events[0].meta["lsn"], events[2].meta["lsn"]
    assert [event.id for event in events] == [f"{first}-0", f"{first}-1", *(f"{second}-{n}" for n in range(3))]
    assert [event.meta.get("before") for event in events] == [None, None, {"id": 1}, {"id": 2}, None]
    assert {(event.subject, event.meta["schema"], event.meta["table"]) for event in events} == {
        ("orders", "public", "orders")
    }
    assert parse_lsn(first) < parse_lsn(second) and abs(events[0].timestamp / 1e6 - time.time()) < 120


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
async def test_an_unchanged_large_value_is_left_out_and_never_null(db, identity):
    db.sql(f"ALTER TABLE orders ADD paid bool, REPLICA IDENTITY {identity}; INSERT INTO orders VALUES (1, {LARGE})")
    async with capturing(db) as flow:
        db.sql("UPDATE orders SET paid = true")
        assert await until_seen(flow, 1) == [("update", {"id": 1, "paid": True})]
        [event] = flow["sink"].events
    assert event.payload.unchanged() == ["note"]
    old = {"id": 1, "note": db.value("SELECT note FROM orders"), "paid": None}
    assert event.meta.get("before") == (old if identity == "FULL" else None)


async def test_added_and_dropped_columns_show_from_their_change_on(db):
    async with capturing(db):
        pass
    db.sql(
        "INSERT INTO orders VALUES (1, 'a'); ALTER TABLE orders ADD total int; INSERT INTO orders VALUES (2, 'b', 5)"
    )
    db.sql("ALTER TABLE orders DROP note; INSERT INTO orders VALUES (3, 6)")
    async with capturing(db) as flow:
        rows = [row for _, row in await until_seen(flow, 3)]
    assert rows == [{"id": 1, "note": "a"}, {"id": 2, "note": "b", "total": 5}, {"id": 3, "total": 6}]


async def test_a_transaction_larger_than_the_window_resumes_in_its_middle(db):
    def refuse_from_100(event):
        if event.data["id"] >= 100:
            raise PermanentError("refused")

    async with capturing(db, max_in_flight=10) as flow:
        flow["sink"].behave = refuse_from_100
        db.sql("INSERT INTO orders SELECT generate_series(0, 499)")
        await until_seen(flow, 110)
        assert max(row["id"] for row in flow["sink"].data) == 109
        id_of_100 = flow["sink"].events[100].id
    async with capturing(db, max_in_flight=10) as flow:
        assert [row["id"] for _, row in await until_seen(flow, 400)] == list(range(100, 500))
        assert flow["sink"].events[0].id == id_of_100


async def test_one_truncate_of_several_tables_is_an_event_for_each(db):
    db.sql("CREATE TABLE lines (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE lines")
    async with capturing(db, max_in_flight=1) as flow:
        db.sql("TRUNCATE orders, lines")
        await until_seen(flow, 2)
        assert [(event.subject, event.id[-2:]) for event in flow["sink"].events] == [("orders", "-0"), ("lines", "-1")]


@pytest.mark.parametrize("busy", ["unpublished", "filtered", "another database"])
async def test_a_publication_with_nothing_to_send_never_holds_back_wal(db, busy):
    db.sql("CREATE TABLE other (id int); ALTER PUBLICATION pub SET TABLE orders WHERE (id < 0)")
    async with capturing(db) as flow:
        if busy == "another database":
            with db.server.connect() as elsewhere:
                elsewhere.execute(f"CREATE TABLE {db.name} AS SELECT generate_series(1, 1000)")
        else:
            db.sql(f"INSERT INTO {'orders' if busy == 'filtered' else 'other'} SELECT generate_series(1, 1000)")
        written = end_of_wal(db)
        await eventually(lambda: slot_lsn(db) >= written)
        # The server moves the start of the WAL that it keeps at the next record of running transactions.
        await eventually(lambda: db.sql("SELECT pg_log_standby_snapshot()") and slot_lsn(db, "restart_lsn") >= written)
        assert not seen(flow)


async def test_the_slot_stays_before_a_change_that_is_not_acknowledged(db):
    async with capturing(db) as flow:
        gate = flow["sink"].stall()
        db.sql("INSERT INTO orders VALUES (1)")
        await until_seen(flow, 1)
        db.sql("CREATE TABLE other AS SELECT generate_series(1, 5000)")
        await eventually(lambda: flow["changes"].lag_bytes > 200_000)
        commit = parse_lsn(flow["sink"].events[0].meta["lsn"])
        assert slot_lsn(db) <= parse_lsn((await cursor_of(db))["lsn"]) <= commit
        gate.set()
        await eventually(lambda: flow["changes"].lag_bytes < 10_000)


async def test_a_sink_that_stalls_past_wal_sender_timeout_keeps_its_connection(db):
    db.sql(f"ALTER DATABASE {db.name} SET wal_sender_timeout = '1s'")
    async with capturing(db, max_in_flight=5, status_interval="1h") as flow:
        sender = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
        before, gate = db.value(sender, db.name), flow["sink"].stall()
        # More than the sockets hold, so the server cannot even ask for a reply.
        db.sql("INSERT INTO orders SELECT generate_series(1, 200), repeat('x', 100000)")
        await until_seen(flow, 5)
        await asyncio.sleep(1.6)
        gate.set()
        assert [row["id"] for _, row in await until_seen(flow, 200)] == list(range(1, 201))
        assert db.value(sender, db.name) == before


async def test_single_row_transactions_fill_a_buffer(db):
    async with capturing(db, {"buffer": {"name": "batch", "size": 600, "timeout": "1h"}}) as flow:
        db.sql("DO $$ BEGIN FOR n IN 1..600 LOOP INSERT INTO orders VALUES (n); COMMIT; END LOOP; END $$")
        [batch] = await eventually(lambda: flow["sink"].data)
    assert [row["id"] for row in batch["batch"]] == list(range(1, 601))


async def test_a_table_that_is_locked_for_long_does_not_stop_the_others(db):
    db.sql("CREATE TABLE lines (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE lines")
    async with capturing(db):
        pass
    with db.connect(autocommit=False) as migration:
        migration.execute("ALTER TABLE lines ADD note text")
        async with capturing(db) as flow:
            db.sql("INSERT INTO orders VALUES (1)")
            assert await until_seen(flow, 1) == [("insert", {"id": 1, "note": None})]


async def test_a_change_that_became_a_dead_letter_is_replayed_with_its_meta(db, tmp_path):
    def refuse(event):
        raise PermanentError("refused")

    db.sql("INSERT INTO orders VALUES (1)")
    async with capturing(db, dead_letter={"after": 1, "tasks": [{"probe": {"name": "letters"}}]}) as flow:
        flow["sink"].behave = refuse
        db.sql("UPDATE orders SET id = 2")
        [letter] = await eventually(lambda: flow["letters"].data)
        await eventually(lambda: slot_lsn(db) > parse_lsn(letter["meta"]["lsn"]))
    show = "print(`${event.id} ${event.meta.operation_type} ${event.meta.before.id} to ${event.data.id}`)"
    tasks = [source(db), {"script": {"name": "show", "code": show}}]
    (tmp_path / "test.yaml").write_text(json.dumps({"flow": {"tasks": tasks}}))
    (tmp_path / "letter.json").write_text(json.dumps(letter))
    result = flowgen("replay", "test.yaml", "letter.json", cwd=tmp_path)
    assert result.returncode == 0 and f"{letter['id']} update 1 to 2" in result.stderr


async def test_names_stay_names(db):
    db.sql("""CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."x""; {0} %s'" ("K ""1"" {}" int PRIMARY KEY)""")
    db.sql("""CREATE PUBLICATION "It's, ""odd"" {}" FOR TABLES IN SCHEMA "a.b\"""")
    insert = """INSERT INTO "a.b"."x""; {0} %s'" VALUES """
    db.sql(insert + "(1)")
    async with capturing(db, publication='It\'s, "odd" {}', initial_copy=True) as flow:
        await until_seen(flow, 1)
        db.sql(insert + "(2)")
        assert await until_seen(flow, 2) == [("copy", [{'K "1" {}': 1}]), ("insert", {'K "1" {}': 2})]
        assert {event.subject for event in flow["sink"].events} == {"x\"; {0} %s'"}
