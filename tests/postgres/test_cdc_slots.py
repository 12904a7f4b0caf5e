import asyncio
import contextlib
import json
import os
import signal

import pytest

from flowgen.observability import stalls
from flowgen.tasks.postgres import cdc, slots
from flowgen.tasks.postgres.changes import lsn_text
from tests.support.flows import eventually, load
from tests.support.postgres import Database, PostgresServer
from tests.support.postgres_cdc import (
    capturing,
    cursor_of,
    end_of_wal,
    problem,
    reader_of_slot,
    seen,
    slot_lsn,
    source,
    until_seen,
)

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE orders"
NEXT_WAL_FILE = "SELECT pg_logical_emit_message(false, '', ''); SELECT pg_switch_wal()"


@pytest.fixture(autouse=True)
def orders(db):
    db.sql(ORDERS)


async def refusal(db, **fields):
    """Why the flow does not start."""
    async with db.run([source(db, **fields), {"log": {"name": "log"}}], ready=False) as flow:
        assert not await flow.finished
        return flow.worker.watched["test"].start_error


async def edit_cursor(db, **changes):
    cursors = (await db.backend.open("test")).cursors
    entry = await cursors.get("changes")
    record = json.loads(entry.value)
    record["position"] |= changes
    await cursors.compare_and_set("changes", json.dumps(record).encode(), entry.revision)


async def drop_it(db):
    db.sql("SELECT pg_drop_replication_slot(%s)", db.name)


async def move_it(db):
    db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", db.name)


@contextlib.contextmanager
def keeping_no_wal(db):
    db.sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
    try:
        db.sql("SELECT pg_reload_conf()")
        yield
    finally:
        db.sql("ALTER SYSTEM RESET max_slot_wal_keep_size")
        db.sql("SELECT pg_reload_conf()")


async def lose_its_wal(db):
    def is_lost():
        db.sql(f"{NEXT_WAL_FILE}; CHECKPOINT")
        return db.value("SELECT wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = %s", db.name)

    with keeping_no_wal(db):
        await eventually(is_lost)


async def make_the_publication_again(db):
    db.sql("DROP PUBLICATION pub; UPDATE orders SET id = id")
    db.sql("CREATE PUBLICATION pub FOR TABLE orders")


@pytest.mark.parametrize(
    ("harm", "reason", "words"),
    [
        (drop_it, "SlotMissing", "is missing"),
        (move_it, "SlotMoved", "past the stored position"),
        (lose_its_wal, "SlotLost", "max_slot_wal_keep_size"),
        (make_the_publication_again, "PublicationTooNew", "before the publication"),
        (lambda db: edit_cursor(db, system="1"), "CursorMismatch", "of the server 1,"),
        (lambda db: edit_cursor(db, slot="older"), "CursorMismatch", "of the slot older,"),
        (lambda db: edit_cursor(db, lsn=lsn_text(end_of_wal(db) + 2**32)), "CursorMismatch", "as after a restore"),
    ],
    ids=["missing", "moved", "lost", "new publication", "other server", "other slot", "restored"],
)
async def test_lost_changes_stop_the_source_until_one_reset_copies_again(db, harm, reason, words):
    db.sql("INSERT INTO orders VALUES (1)")
    async with capturing(db, initial_copy=True) as flow:
        await until_seen(flow, 1)
        db.sql("INSERT INTO orders VALUES (2)")
        await until_seen(flow, 2)
    await eventually(lambda: reader_of_slot(db) is None)
    db.sql("CREATE TABLE other (); ALTER PUBLICATION pub SET (publish = 'insert'); DELETE FROM orders WHERE id = 1")
    await harm(db)
    async with capturing(db, initial_copy=True, reading=False) as flow:
        message = await problem(flow, reason)
        assert words in message and "set reset_generation: 1," in message
        assert not seen(flow)
    async with capturing(db, initial_copy=True, reset_generation=1) as flow:
        await until_seen(flow, 2)
        db.sql("INSERT INTO orders VALUES (3)")
        assert await until_seen(flow, 3) == [("truncate", None), ("copy", [{"id": 2}]), ("insert", {"id": 3})]
    db.sql("INSERT INTO orders VALUES (4)")
    async with capturing(db, initial_copy=True, reset_generation=1) as flow:
        assert await until_seen(flow, 1) == [("insert", {"id": 4})]


async def test_a_slot_that_is_about_to_lose_its_wal_is_named_until_the_limit_is_raised(db):
    db.sql("CHECKPOINT")  # so that none is due during the test
    async with capturing(db) as flow:
        gate = flow["sink"].stall()
        db.sql(
            f"INSERT INTO orders VALUES (1); COMMIT; {NEXT_WAL_FILE}; {NEXT_WAL_FILE}; INSERT INTO orders VALUES (2)"
        )
        with keeping_no_wal(db):
            assert "max_slot_wal_keep_size" in await problem(flow, "SlotAtRisk")
        gate.set()
        await eventually(lambda: ("changes", "SlotAtRisk") not in flow.runner.context.problems)
        assert await until_seen(flow, 2) == [("insert", {"id": 1}), ("insert", {"id": 2})]


async def test_a_slot_that_cannot_be_read_makes_the_flow_unhealthy_and_has_no_lag(db, monkeypatch):
    monkeypatch.setattr(stalls, "_SECONDS_OF_SILENCE", 0)
    async with capturing(db) as flow:
        db.sql("SELECT pg_terminate_backend(%s, 5000), pg_drop_replication_slot(%s)", reader_of_slot(db), db.name)
        await problem(flow, "SlotMissing")
        watched = flow.worker.watched["test"]
        watched.look(1)
        assert watched.health.verdict.reason == "Stalled" and "is missing" in watched.health.verdict.message
        assert flow["changes"].lag_bytes is None


async def test_lag_with_a_stream_that_stands_still_makes_the_flow_unhealthy(db, monkeypatch):
    monkeypatch.setattr(stalls, "_SECONDS_OF_SILENCE", 0)
    async with capturing(db) as flow:
        watched, sender = flow.worker.watched["test"], reader_of_slot(db)

        def reason():
            watched.look(600)
            return watched.health.verdict and watched.health.verdict.reason

        os.kill(sender, signal.SIGSTOP)
        try:
            db.sql("INSERT INTO orders VALUES (1)")
            assert await eventually(reason) == "Stalled" and flow["changes"].lag_bytes > 0
        finally:
            os.kill(sender, signal.SIGCONT)
        await until_seen(flow, 1)
        await eventually(lambda: reason() is None)


async def test_a_slot_that_the_old_leader_still_holds_is_read_once_it_is_free(db, monkeypatch):
    monkeypatch.setattr(slots, "_SECONDS_FOR_A_READER_TO_LEAVE", 0)
    async with capturing(db):
        pass
    await eventually(lambda: reader_of_slot(db) is None)
    with db.connect(replication="database") as old:
        options = "(proto_version '1', publication_names 'pub')"
        old.pgconn.exec_(f"START_REPLICATION SLOT {db.name} LOGICAL 0/0 {options}".encode())
        db.sql("INSERT INTO orders VALUES (1)")
        async with capturing(db, reading=False) as flow:
            db.sql((await problem(flow, "SlotInUse")).split("`")[1])
            assert await until_seen(flow, 1) == [("insert", {"id": 1})]
            assert not flow.runner.context.problems
        old.close()


async def test_a_slot_of_another_kind_is_left_alone(db):
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'test_decoding')", db.name)
    async with capturing(db, reading=False, reset_generation=1) as flow:
        assert "not a pgoutput slot" in await problem(flow, "SlotInUse")
    assert await cursor_of(db) is None


async def test_with_no_cursor_an_existing_slot_is_read_from_where_it_stands(db):
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", db.name)
    db.sql("INSERT INTO orders VALUES (1)")
    async with capturing(db, status_interval="1h") as flow:
        assert await until_seen(flow, 1) == [("insert", {"id": 1})]
        commit = flow["sink"].events[0].payload.position.lsn
    await eventually(lambda: slot_lsn(db) > commit, what="the stop to confirm the last change")


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_server_restart_repeats_nothing_and_does_not_wait_for_the_sink(db, end):
    async with capturing(db, status_interval="1h") as flow:
        db.sql("INSERT INTO orders VALUES (1)")
        await eventually(lambda: flow.stats("changes").acked)
        gate = flow["sink"].stall()
        db.sql("INSERT INTO orders VALUES (2)")
        await until_seen(flow, 2)
        await asyncio.to_thread(getattr(db.server, end))
        assert end == "kill" or db.server.process.output().rstrip().endswith("database system is shut down")
        await problem(flow, "SourceDisconnected")
        assert flow["changes"].lag_bytes is None
        await asyncio.to_thread(db.server.start)
        db.sql("INSERT INTO orders VALUES (3)")
        gate.set()
        assert [row["id"] for _, row in await until_seen(flow, 3)] == [1, 2, 3]


async def test_the_wait_for_an_open_transaction_is_named(db, monkeypatch):
    monkeypatch.setattr(cdc, "_SECONDS_TO_CREATE_A_SLOT", 0.05)
    with db.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO orders VALUES (1)")
        async with capturing(db, initial_copy=True, reading=False) as flow:
            assert "pg_stat_activity" in await problem(flow, "WaitingForTransactions")
            writer.commit()
            assert await until_seen(flow, 1) == [("copy", [{"id": 1}])]


@pytest.mark.parametrize(
    ("mistake", "mend"),
    [
        ("ALTER ROLE {role} NOREPLICATION", "ALTER ROLE {role} REPLICATION"),
        ("REVOKE SELECT ON orders FROM {role}", "GRANT SELECT ON public.orders TO {role}"),
        (
            "REVOKE USAGE ON SCHEMA public FROM PUBLIC",
            "GRANT USAGE ON SCHEMA public TO {role}; GRANT SELECT ON public.orders TO {role}",
        ),
        ("ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "ALTER ROLE {role} BYPASSRLS"),
        ("ALTER TABLE orders DROP CONSTRAINT orders_pkey", "ALTER TABLE public.orders REPLICA IDENTITY FULL"),
    ],
    ids=["replication", "select", "usage", "row security", "replica identity"],
)
async def test_a_mistake_is_named_with_the_statement_that_mends_it(db, mistake, mend):
    role = db.log_in_as_new_role("REPLICATION")
    db.sql(f"INSERT INTO orders VALUES (1); GRANT SELECT ON orders TO {role}; {mistake.format(role=role)}")
    statement = (await refusal(db, initial_copy=True)).split("`")[1]
    assert statement == mend.format(role=role)
    assert not db.sql("SELECT FROM pg_replication_slots WHERE slot_name = %s", db.name)
    db.sql(statement)
    async with capturing(db, initial_copy=True) as flow:
        assert await until_seen(flow, 1) == [("copy", [{"id": 1}])]


async def test_inserts_alone_need_no_replica_identity_and_changes_no_select(db):
    db.log_in_as_new_role("REPLICATION")
    db.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey; ALTER PUBLICATION pub SET (publish = 'insert')")
    async with capturing(db) as flow:
        db.sql("INSERT INTO orders VALUES (1)")
        assert await until_seen(flow, 1) == [("insert", {"id": 1})]
        assert not flow.runner.context.problems


async def test_a_missing_publication_is_named_at_the_start_and_later(db):
    assert '`CREATE PUBLICATION "Other" FOR TABLE ...`' in await refusal(db, publication="Other")
    async with capturing(db) as flow:
        db.sql("DROP PUBLICATION pub")
        assert "`CREATE PUBLICATION pub FOR TABLE ...`" in await problem(flow, "SetUpMistake")


async def test_a_server_without_logical_wal_is_named(tmp_path):
    with PostgresServer(wal_level="replica") as server, Database(server, tmp_path) as db:
        assert "`ALTER SYSTEM SET wal_level = logical`" in await refusal(db)


async def test_a_copy_waits_for_a_free_slot(db):
    db.sql("INSERT INTO orders VALUES (1)")
    free = "current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"
    with db.connect() as hog:
        hog.execute(
            f"SELECT pg_create_physical_replication_slot('s' || n, false, true) FROM generate_series(2, {free}) n"
        )
        async with capturing(db, initial_copy=True, reading=False) as flow:
            assert "max_replication_slots" in await problem(flow, "NoFreeSlot")
            hog.close()
            assert await until_seen(flow, 1) == [("copy", [{"id": 1}])]


def test_a_slot_name_that_postgres_would_refuse_does_not_load(db):
    with pytest.raises(AssertionError, match="slot"):
        load([source(db, slot="my-slot"), {"log": {"name": "log"}}])
