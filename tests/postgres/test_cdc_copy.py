import asyncio
from decimal import Decimal

import pytest

from flowgen.errors import PermanentError
from flowgen.tasks.postgres import initial_copy
from tests.support.flows import WorkerProcess, eventually
from tests.support.nats import NatsServer
from tests.support.postgres_cdc import capturing, cursor_of, problem, seen, source, until_seen
from tests.support.receiver import Receiver

ATTACH = "ALTER TABLE whole ATTACH PARTITION orders DEFAULT"


@pytest.fixture(autouse=True)
def orders(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE orders")
    db.sql("INSERT INTO orders SELECT generate_series(1, 5)")


def rows(*ids):
    return [{"id": id} for id in ids]


def copying(db, *middle, **fields):
    return capturing(db, *middle, initial_copy=True, **fields)


async def until_copied(db):
    async def is_done():
        return (cursor := await cursor_of(db)) and cursor["tables"] and all(cursor["tables"].values())

    await eventually(is_done, what="the copy to be done")


class Hold:
    """An open transaction that has written. No slot is created until it ends, so a test can first prepare the sink."""

    def __init__(self, db):
        self._connection = db.connect(autocommit=False)
        self._connection.execute("SELECT pg_current_xact_id()")

    def release(self):
        self._connection.close()


async def test_changes_during_the_copy_wait_until_all_its_rows_are_acknowledged(db):
    hold = Hold(db)
    async with copying(db, copy_batch_size=2, reading=False) as flow:
        gate = flow["sink"].stall()
        hold.release()
        copy = [("copy", rows(1, 2)), ("copy", rows(3, 4)), ("copy", rows(5))]
        assert await until_seen(flow, 3) == copy
        db.sql("DELETE FROM orders WHERE id = 1; INSERT INTO orders SELECT generate_series(6, 1000)")
        await eventually(lambda: (flow["changes"].lag_bytes or 0) > 50_000)
        assert seen(flow) == copy
        gate.set()
        assert (await until_seen(flow, 999))[3:5] == [("delete", {"id": 1}), ("insert", {"id": 6})]
        positions = [event.payload.position for event in flow["sink"].events]
        assert positions == sorted(set(positions))
    async with copying(db) as flow:
        db.sql("INSERT INTO orders VALUES (0)")
        assert await until_seen(flow, 1) == [("insert", {"id": 0})]


async def test_rows_that_are_written_all_along_come_exactly_once(db):
    ids = list(range(1, 6))

    async def write():
        while True:
            ids.append(len(ids) + 1)
            db.sql("INSERT INTO orders VALUES (%s)", ids[-1])
            await asyncio.sleep(0)

    writer = asyncio.create_task(write())
    async with copying(db, copy_batch_size=1_000_000) as flow:
        await until_seen(flow, 20)
        writer.cancel()
        await eventually(lambda: seen(flow)[-1][1] == {"id": ids[-1]})
        copy, *inserted = flow["sink"].data
    assert [row["id"] for row in copy + inserted] == ids


async def test_a_kill_during_the_copy_starts_it_again_with_a_truncate(db, tmp_path):
    script = {"script": {"name": "note", "code": "let n = -1; if event.data != () { n = event.data[0].id } #{ n: n }"}}
    with NatsServer(tmp_path / "store") as store:
        async with Receiver() as receiver:
            tasks = [source(db, initial_copy=True, copy_batch_size=1), script, receiver.task()]
            config, arguments = {"cache": {"type": "nats", "url": store.url}}, [f"--credentials={db.folder}"]
            receiver.open.clear()
            with WorkerProcess(tmp_path, tasks, config, arguments, {"POD_NAME": "worker-0"}) as worker:
                await eventually(lambda: receiver.held == 5)
                worker.kill()
                receiver.open.set()
                db.sql("DELETE FROM orders; INSERT INTO orders VALUES (7)")
                worker.start()
                await eventually(lambda: receiver.has([-1, 7]))
                assert list(receiver.counts)[-2:] == [-1, 7]
                await eventually(lambda: worker.metric("flowgen_source_lag_bytes") is not None)
                assert await worker.terminate() == 0


async def test_a_server_restart_during_the_copy_starts_it_again_after_what_is_in_the_flow(db):
    hold = Hold(db)
    async with copying(db, copy_batch_size=3, max_in_flight=1, reading=False) as flow:
        gate = flow["sink"].stall()
        hold.release()
        await until_seen(flow, 1)
        await asyncio.to_thread(db.server.restart)
        db.sql("DELETE FROM orders WHERE id < 4")
        gate.set()
        assert await until_seen(flow, 3) == [("copy", rows(1, 2, 3)), ("truncate", None), ("copy", rows(4, 5))]
        positions = [event.payload.position for event in flow["sink"].events]
        assert positions == sorted(set(positions)) and len({event.id for event in flow["sink"].events}) == 3


async def test_a_buffer_flushes_at_the_end_of_the_copy(db):
    async with copying(db, {"buffer": {"name": "batch", "size": 4, "timeout": "1h"}}, copy_batch_size=2) as flow:
        await until_copied(db)
        db.sql("INSERT INTO orders SELECT generate_series(6, 9)")
        await eventually(lambda: len(flow["sink"].data) == 2)
        assert [data["batch"] for data in flow["sink"].data] == [[rows(1, 2), rows(3, 4), rows(5)], rows(6, 7, 8, 9)]


async def test_wide_rows_make_small_batches_and_few_are_in_the_flow(db, monkeypatch):
    monkeypatch.setattr(initial_copy, "_BYTES_IN_A_BATCH", 1500)
    monkeypatch.setattr(initial_copy, "_BYTES_IN_FLOW", 3000)
    db.sql("ALTER TABLE orders ADD note text DEFAULT repeat('x', 1000)")
    async with copying(db, {"buffer": {"name": "batch", "size": 100, "timeout": "1h"}}) as flow:
        await until_copied(db)
        assert [list(map(len, data["batch"])) for data in flow["sink"].data] == [[2, 2], [1]]


async def test_the_copy_and_the_stream_give_the_same_values(db):
    db.sql(f"ALTER DATABASE {db.name} SET DateStyle = 'German'; ALTER DATABASE {db.name} SET bytea_output = 'escape'")
    db.sql("CREATE DOMAIN small AS int; CREATE DOMAIN tiny AS small; CREATE TYPE mood AS ENUM ('ok')")
    values = {
        "bool": ("false", False),
        "int8": ("9223372036854775807", 2**63 - 1),
        "tiny": ("3", 3),
        "float8": ("0.30000000000000004", 0.30000000000000004),
        "float4": ("-Infinity", "-Infinity"),
        "numeric": ("1.10", "1.10"),
        "jsonb": ('{"a": [1.00000000000000000001, "\\n"]}', {"a": [Decimal("1.00000000000000000001"), "\n"]}),
        "json": ("1e999", "1e999"),
        "text": ("\\N\t\n\r\b\f\v\\ \x1c\u2028é", "\\N\t\n\r\b\f\v\\ \x1c\u2028é"),
        "varchar": ("", ""),
        "uuid": (None, None),
        "bytea": ("\\x00ff", "\\x00ff"),
        "timestamptz": ("2026-01-02 03:04:05+02", "2026-01-02 01:04:05+00"),
        "date": ("infinity", "infinity"),
        "int[]": ("{1,NULL}", "{1,NULL}"),
        "mood": ("ok", "ok"),
    }
    columns = ", ".join(f'"{kind}" {kind}' for kind in values)
    db.sql(f"CREATE TABLE kinds ({columns}, twice int GENERATED ALWAYS AS (tiny * 2) STORED, PRIMARY KEY (tiny))")
    db.sql("ALTER PUBLICATION pub SET TABLE kinds")
    db.sql(f"INSERT INTO kinds VALUES ({', '.join(['%s'] * len(values))})", *(text for text, _ in values.values()))
    async with copying(db) as flow:
        await until_seen(flow, 1)
        db.sql("UPDATE kinds SET tiny = tiny")
        row = {kind: value for kind, (_, value) in values.items()}
        assert await until_seen(flow, 2) == [("copy", [row]), ("update", row)]
        copy, update = (event.payload for event in flow["sink"].events)
    assert copy.rows() == [update.new()] and copy.table.key == update.table.key == ("tiny",)


PARTITIONS = """
    CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (2);
    CREATE TABLE high (b text, a text, id int PRIMARY KEY);
    ALTER TABLE t ATTACH PARTITION high DEFAULT
"""
PLAIN = "CREATE TABLE t (id int PRIMARY KEY, a text, b text)"
ONE, TWO = ({"id": id, "a": "a", "b": "b"} for id in (1, 2))


@pytest.mark.parametrize(
    ("tables", "publication", "expected"),
    [
        (PLAIN, "TABLE t (id, b) WHERE (id % 2 = 0)", [("t", {"id": 2, "b": "b"})]),
        (PARTITIONS, "TABLE t", [("high", TWO), ("low", ONE)]),
        (PARTITIONS, "TABLE t, low WITH (publish_via_partition_root)", [("t", ONE), ("t", TWO)]),
        (PARTITIONS, "TABLE t WHERE (id > 1) WITH (publish_via_partition_root)", [("t", TWO)]),
        (
            f"{PLAIN}; CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t);"
            "CREATE RULE two AS ON INSERT TO t WHERE new.id = 2 DO INSTEAD INSERT INTO heir VALUES (new.*)",
            "TABLE t",
            [("heir", TWO), ("t", ONE)],
        ),
    ],
    ids=["filter and columns", "partitions", "by the root", "filtered root", "inheritance"],
)
async def test_the_copy_takes_what_the_stream_would(db, tables, publication, expected):
    insert = "INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', 'b')"
    db.sql(f"{tables}; CREATE PUBLICATION part FOR {publication}; {insert}")
    async with copying(db, publication="part") as flow:
        await until_copied(db)
        assert [(event.subject, row) for event in flow["sink"].events for row in event.data] == expected
        flow["sink"].events.clear()
        db.sql(f"DELETE FROM t; {insert}")
        await until_seen(flow, 2 * len(expected))
        inserted = [(event.subject, event.data) for event in flow["sink"].events[len(expected) :]]
        assert sorted(inserted, key=lambda pair: pair[0]) == expected


async def test_a_table_that_is_added_later_is_copied_between_the_changes_of_the_others(db):
    db.sql("CREATE TABLE lines (id int PRIMARY KEY); INSERT INTO lines VALUES (10)")
    async with copying(db) as flow:
        await until_copied(db)
        flow["sink"].events.clear()
        db.sql("ALTER PUBLICATION pub ADD TABLE lines; INSERT INTO lines VALUES (11); INSERT INTO orders VALUES (6)")
        await until_seen(flow, 2)
        db.sql("INSERT INTO lines VALUES (12)")
        assert await until_seen(flow, 3) == [("insert", {"id": 6}), ("copy", rows(10, 11)), ("insert", {"id": 12})]


@pytest.mark.parametrize(
    "statements",
    [
        "ALTER PUBLICATION pub DROP TABLE orders; DELETE FROM orders WHERE id > 1;"
        "ALTER PUBLICATION pub ADD TABLE orders",
        "ALTER PUBLICATION pub SET TABLE orders WHERE (id = 1)",
        "DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1);"
        "ALTER PUBLICATION pub ADD TABLE orders",
    ],
    ids=["left and came back", "new filter", "made again"],
)
async def test_a_table_whose_changes_were_not_all_published_is_copied_again(db, statements):
    async with copying(db):
        await until_copied(db)
    db.sql(statements)
    async with copying(db) as flow:
        assert await until_seen(flow, 2) == [("truncate", None), ("copy", rows(1))]


async def test_a_renamed_table_is_copied_under_each_name(db):
    async with copying(db) as flow:
        await until_copied(db)
        db.sql("ALTER TABLE orders RENAME TO sales")
        await until_seen(flow, 3)
        db.sql("DELETE FROM sales WHERE id = 5")
        await until_seen(flow, 4)
        db.sql("ALTER TABLE sales RENAME TO orders")
        assert (await until_seen(flow, 6))[4:] == [("truncate", None), ("copy", rows(1, 2, 3, 4))]
        assert [event.subject for event in flow["sink"].events] == ["orders", *["sales"] * 3, "orders", "orders"]


async def test_a_schema_that_left_the_publication_and_came_back_is_copied_again(db):
    db.sql("ALTER PUBLICATION pub SET TABLES IN SCHEMA public")
    async with copying(db):
        await until_copied(db)
    db.sql("ALTER PUBLICATION pub DROP TABLES IN SCHEMA public; DELETE FROM orders WHERE id > 1")
    db.sql("ALTER PUBLICATION pub ADD TABLES IN SCHEMA public")
    async with copying(db) as flow:
        assert await until_seen(flow, 2) == [("truncate", None), ("copy", rows(1))]


@pytest.mark.parametrize(
    ("published", "leave", "come_back"),
    [
        ("TABLES IN SCHEMA public", "ALTER TABLE orders SET SCHEMA away", "ALTER TABLE orders SET SCHEMA public"),
        ("TABLE away.whole", "ALTER TABLE whole DETACH PARTITION orders", ATTACH),
    ],
    ids=["moved", "detached"],
)
async def test_a_table_that_left_its_schema_or_parent_and_came_back_is_copied_again(db, published, leave, come_back):
    db.sql(
        "CREATE SCHEMA away; SET search_path = public, away; CREATE TABLE away.whole (id int) PARTITION BY LIST (id)"
    )
    db.sql(f"{ATTACH}; ALTER PUBLICATION pub SET {published}")
    async with copying(db) as flow:
        await until_copied(db)
        db.sql("VACUUM (FULL, FREEZE) pg_depend")  # which is no reason to copy
        db.sql("ALTER TABLE whole ADD note text; ALTER TABLE whole DROP note; DELETE FROM orders WHERE id = 5")
        await until_seen(flow, 2)
    db.sql(f"{leave}; DELETE FROM orders WHERE id > 1; {come_back}")
    async with copying(db) as again:
        assert await until_seen(again, 2) == [("truncate", None), ("copy", rows(1))]
    assert seen(flow)[1:] == [("delete", {"id": 5})]


async def test_a_table_that_is_rewritten_after_the_snapshot_is_not_copied_as_empty(db):
    db.sql("CREATE TABLE waiting (id int PRIMARY KEY); INSERT INTO waiting VALUES (9)")
    db.sql("ALTER PUBLICATION pub ADD TABLE waiting")
    hold = Hold(db)
    async with copying(db, copy_batch_size=3, max_in_flight=1, reading=False) as flow:
        gate = flow["sink"].stall()
        hold.release()
        await until_seen(flow, 1)
        db.sql("ALTER TABLE waiting ALTER id TYPE bigint")
        gate.set()
        assert (await until_seen(flow, 4))[2:] == [("truncate", None), ("copy", rows(9))]
        assert [event.subject for event in flow["sink"].events] == ["orders", "orders", "waiting", "waiting"]


async def test_a_table_that_may_not_be_read_waits_for_its_grant_while_the_others_go_on(db):
    role = db.log_in_as_new_role("REPLICATION")
    db.sql(f"GRANT SELECT ON orders TO {role}; CREATE TABLE lines (id int PRIMARY KEY)")
    async with copying(db) as flow:
        await until_copied(db)
        db.sql("ALTER PUBLICATION pub ADD TABLE lines; INSERT INTO lines VALUES (10); INSERT INTO orders VALUES (6)")
        grant = (await problem(flow, "TableMistake")).split("`")[1]
        assert (await until_seen(flow, 2))[1:] == [("insert", {"id": 6})]
        db.sql(grant)
        assert (await until_seen(flow, 3))[2] == ("copy", rows(10))


async def test_a_batch_that_becomes_a_dead_letter_does_not_hold_up_the_copy(db):
    def refuse_copies(event):
        if event.meta["operation_type"] == "copy":
            raise PermanentError("refused")

    hold, chain = Hold(db), {"after": 1, "tasks": [{"probe": {"name": "letters"}}]}
    async with copying(db, dead_letter=chain, reading=False) as flow:
        flow["sink"].behave = refuse_copies
        hold.release()
        await until_copied(db)
        [letter] = flow["letters"].data
        assert (letter["data"], letter["meta"]["operation_type"]) == (rows(1, 2, 3, 4, 5), "copy")
