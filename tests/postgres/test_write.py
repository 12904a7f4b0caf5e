import asyncio
import random

import pyarrow as pa
import pytest

from flowgen.api import Arrow, Bytes
from tests.support.flows import Failed, eventually
from tests.support.memory_broker import Broker, reading

STOCK = "CREATE TABLE stock (sku text PRIMARY KEY, name text NOT NULL, count int DEFAULT 7, note text)"


def writing(db, table="stock", **fields):
    return db.through({"postgres_write": {**db.fields, "table": table, **fields}})


def arrow(rows):
    return Arrow(pa.RecordBatch.from_pylist(rows))


async def refusal(send, data):
    with pytest.raises(Failed) as failed:
        await send(data)
    assert failed.value.permanent
    return str(failed.value)


async def test_an_append_keeps_the_order_and_gives_missing_keys_their_defaults(db):
    db.sql("CREATE TABLE stock (id serial, name text, count int DEFAULT 7)")
    rows = [{"name": "a"}, {"name": "", "count": None}, {"count": 1}, {"name": "d"}]
    async with writing(db) as send:
        assert [event.data for event in await send(rows)] == [{"table": "stock", "rows_written": 4}]
        assert [event.data["rows_written"] for event in await send([])] == [0]
    assert db.sql("TABLE stock") == [(1, "a", 7), (2, "", None), (3, None, 1), (4, "d", 7)]


@pytest.mark.parametrize("key", ["PRIMARY KEY (a, b)", "PRIMARY KEY (a, b) DEFERRABLE"])
async def test_upserts_of_partial_and_repeated_rows_equal_applying_them_in_turn(db, key):
    db.sql(f"CREATE TABLE stock (a int, b uuid, x int DEFAULT 7, y int[], z text, {key})")
    pick, model, uuid = random.Random(1), {}, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    async with writing(db, change_type="upsert") as send:
        for turn in range(20):
            rows = []
            for _ in range(12):
                values = {"x": pick.choice([None, turn]), "y": [pick.randrange(99)], "z": str(pick.random())}
                given = {name: value for name, value in values.items() if turn % 4 == 0 or pick.random() < 0.5}
                a = pick.randrange(turn + 3)
                rows.append({"a": a, "b": pick.choice([uuid, uuid.upper()]), **given})
                model.setdefault(a, {"x": 7, "y": None, "z": None}).update(given)
            [event] = await send(arrow(rows) if turn % 8 == 0 else rows)
            assert event.data["rows_written"] == len({row["a"] for row in rows})
            found = db.sql("SELECT a, x, y, z FROM stock")
            assert {a: dict(zip("xyz", rest, strict=True)) for a, *rest in found} == model


async def test_an_upsert_of_an_existing_row_needs_no_required_column_and_draws_no_serial(db):
    db.sql(f"{STOCK}; ALTER TABLE stock ADD serial serial; INSERT INTO stock VALUES ('a', 'cup')")
    async with writing(db, change_type="upsert") as send:
        await send({"sku": "a", "count": 1})
        await send({"sku": "a"})
        await send({"sku": "b", "name": "jug"})
        assert 'null value in column "name"' in await refusal(send, {"sku": "c"})
    assert db.sql("TABLE stock ORDER BY 1") == [("a", "cup", 1, None, 1), ("b", "jug", 7, None, 2)]


async def test_an_upsert_applies_rows_in_their_order_so_that_a_unique_value_can_move(db):
    db.sql("CREATE TABLE stock (id int PRIMARY KEY, name text UNIQUE); INSERT INTO stock VALUES (2, 'cup')")
    async with writing(db, change_type="upsert") as send:
        await send([{"id": 2, "name": "jug"}, {"id": 1, "name": "cup"}])
    assert db.sql("TABLE stock ORDER BY 1") == [(1, "cup"), (2, "jug")]


async def test_upserts_in_any_order_do_not_deadlock(db):
    db.sql("CREATE TABLE stock (id int PRIMARY KEY, n int)")
    pick = random.Random(2)
    events = [[{"id": id, "n": n} for id in pick.sample(range(300), 300)] for n in range(12)]
    async with writing(db, change_type="upsert", any_order=True, max_connections=4) as send:
        await asyncio.gather(*map(send, events))
    assert db.sql("SELECT count(*), count(DISTINCT n) FROM stock") == [(300, 1)]


@pytest.mark.parametrize("form", [list, arrow])
async def test_a_delete_uses_only_the_key_and_counts_what_it_found(db, form):
    db.sql(f"{STOCK}; INSERT INTO stock VALUES ('a', 'cup'), ('b', 'jug')")
    async with writing(db, change_type="delete") as send:
        [event] = await send(form([{"sku": sku, "count": "many"} for sku in "aac"]))
        assert event.data["rows_written"] == 1
        assert "row 2 has no value for 'sku'" in await refusal(send, form([{"sku": "b"}, {"sku": None}]))
        assert "row 1 has no value for 'sku'" in await refusal(send, form([{"name": "jug"}]))
    assert db.sql("SELECT sku FROM stock") == [("b",)]


@pytest.mark.parametrize("change_type", [None, "upsert"])
async def test_identity_values_are_kept_and_generated_columns_are_computed(db, change_type):
    db.sql(
        """CREATE TABLE stock (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS
        (n * 2) STORED, other int GENERATED ALWAYS AS IDENTITY (START 50), "row number" int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF stock FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF stock FOR VALUES FROM (10) TO (20)"""
    )
    async with writing(db, change_type=change_type) as send:
        await send([{"id": 5, "n": 1, "twice": 0}, {"id": 15, "n": 2, "other": 9}])
        await send(arrow([{"id": 5 if change_type else 6, "n": 3, "twice": 0, "other": 50}]))
        assert "no partition" in await refusal(send, {"id": 25})
    first = [] if change_type else [(5, 1, 2, 50)]
    expected = [*first, (5 if change_type else 6, 3, 6, 50), (15, 2, 4, 9)]
    assert db.sql("SELECT id, n, twice, other FROM stock ORDER BY id") == expected


async def test_an_append_reaches_a_view_and_obeys_row_level_security(db):
    role = db.log_in_as_new_role()
    db.sql(f"{STOCK}; CREATE VIEW seen AS TABLE stock; GRANT INSERT ON stock, seen TO {role}")
    db.sql("ALTER TABLE stock ENABLE ROW LEVEL SECURITY; CREATE POLICY only_a ON stock WITH CHECK (sku = 'a')")
    async with writing(db, "{{event.meta.table}}") as send:
        await send({"sku": "a", "name": "cup"}, meta={"table": "stock"})
        await send([{"sku": "b", "name": "jug", "count": 1}, {"sku": "c", "name": "pot"}], meta={"table": "seen"})
        with pytest.raises(Failed, match="violates row-level security"):
            await send({"sku": "d", "name": "cup"}, meta={"table": "stock"})
    assert db.sql("SELECT sku, count FROM stock ORDER BY 1") == [("a", 7), ("b", 1), ("c", 7)]


async def test_an_upsert_that_row_level_security_forbids_fails(db):
    role = db.log_in_as_new_role()
    db.sql(f"{STOCK}; INSERT INTO stock VALUES ('a', 'cup'), ('b', 'jug'); GRANT ALL ON stock TO {role}")
    db.sql("ALTER TABLE stock ENABLE ROW LEVEL SECURITY; CREATE POLICY everything ON stock USING (true)")
    db.sql("CREATE POLICY not_b ON stock AS RESTRICTIVE FOR UPDATE USING (sku <> 'b')")
    async with writing(db, change_type="upsert") as send:
        await send([{"sku": "a", "count": 1}])
        await send([{"sku": "a", "name": "mug"}, {"sku": "c", "name": "pot"}])
        assert "violates row-level security" in await refusal(send, {"sku": "b", "name": "pan"})
    assert db.sql("SELECT name, count FROM stock ORDER BY sku") == [("mug", 1), ("jug", 7), ("pot", 7)]


@pytest.mark.parametrize("change_type", [None, "upsert"])
async def test_a_bad_row_is_named_and_nothing_of_its_event_is_written(db, change_type):
    db.sql(STOCK)
    good = {"sku": "a", "name": "cup", "count": 1}
    cases = [
        ([good, {**good, "count": "x"}], "public.stock, column 'count', row 2: PostgreSQL: invalid input syntax"),
        (arrow([good, {**good, "count": 2**40}]), "column 'count', row 2"),
        ([{**good, "name": "a\nb"}, {**good, "count": 1.5}], "column 'count': PostgreSQL"),
        ([good, {**good, "cont": 1}], "public.stock has no column 'cont'. Did you mean 'count'?"),
        (arrow([{**good, "cont": 1}]), "has no column 'cont'"),
        ([good, {**good, "name": "a\0b"}], "0x00"),
        ([good, {}], "row 2 has no"),
        ([good, 5], "row 2 is a number"),
        (Bytes(b"a"), "raw bytes"),
    ]
    async with writing(db, change_type=change_type, max_connections=1) as send:
        for data, message in cases:
            assert message in await refusal(send, data)
        assert len(await refusal(send, {**good, "count": "x" * 100_000})) < 1000
        assert db.sql("TABLE stock") == []
        await send(good)
    assert db.value("SELECT count(*) FROM stock") == 1


async def test_names_from_events_stay_names(db):
    odd = 'a.b"; DROP TABLE stock; --%s'
    db.sql(f'{STOCK}; CREATE SCHEMA "Shop"')
    with db.connect() as admin:
        admin.execute('CREATE TABLE "Shop"."t_a.b""; DROP TABLE stock; --%s" (latest int PRIMARY KEY, "x"" %s" text)')
        admin.execute(f'CREATE TABLE "Shop".t_{"x" * 61} (latest int PRIMARY KEY)')
    async with writing(db, "Shop.t_{{event.meta.name}}", change_type="upsert") as send:
        [event] = await send({"latest": 1, 'x" %s': "'); --"}, meta={"name": odd})
        assert event.data == {"table": f"Shop.t_{odd}", "rows_written": 1}
        for name, message in [("x" * 62, "1 to 63 bytes"), ("\0", "no NUL"), ("X" * 61, "The case must match")]:
            with pytest.raises(Failed, match=message):
                await send({"latest": 1}, meta={"name": name})
    assert db.sql("TABLE stock") == []


@pytest.mark.parametrize("change_type", [None, "upsert"])
async def test_a_table_may_be_altered_while_the_flow_runs(db, change_type):
    db.sql("CREATE TABLE stock (id int PRIMARY KEY, price numeric(5, 1), doc text, old int)")
    async with writing(db, change_type=change_type, max_connections=1) as send:
        await send({"id": 1, "old": 1})
        db.sql("ALTER TABLE stock ADD new int")
        await send({"id": 2, "new": 2})
        db.sql("ALTER TABLE stock ALTER price TYPE numeric(7, 3), ALTER doc TYPE jsonb USING NULL")
        await send({"id": 3, "price": 1.234, "doc": "7"})
        db.sql("ALTER TABLE stock DROP old, ALTER new SET DEFAULT 9")
        await send([{"id": 4}, {"id": 5, "new": 5}])
        assert "no column 'old'" in await refusal(send, {"id": 6, "old": 1})
        found = db.sql("SELECT price::text, doc, new FROM stock WHERE id > 1 ORDER BY id")
        assert found == [(None, None, 2), ("1.234", "7", None), (None, None, 9), (None, None, 5)]
        db.sql("DROP TABLE stock; CREATE TABLE stock (id text PRIMARY KEY)")
        await send({"id": "a"})
    assert db.sql("TABLE stock") == [("a",)]


@pytest.mark.parametrize("change_type", [None, "upsert"])
async def test_a_write_that_waits_for_an_alteration_uses_the_new_type(db, change_type):
    db.sql("CREATE TABLE stock (id int PRIMARY KEY, price numeric(5, 1))")
    async with writing(db, change_type=change_type) as send:
        with db.connect(autocommit=False) as altering:
            altering.execute("ALTER TABLE stock ALTER price TYPE numeric(7, 3)")
            sent = asyncio.ensure_future(send({"id": 1, "price": 1.234}))
            await eventually(lambda: db.sql("SELECT FROM pg_locks WHERE NOT granted"))
        await sent
    assert db.value("SELECT price::text FROM stock") == "1.234"


async def test_each_set_up_mistake_names_the_statement_that_mends_it(db):
    role = db.log_in_as_new_role()
    db.sql(f"CREATE SCHEMA shop; REVOKE TEMPORARY ON DATABASE {db.name} FROM PUBLIC")
    db.sql('CREATE TABLE shop."Stock" (id int, n serial); CREATE TABLE "Stock" ()')
    run = []
    async with writing(db, "shop.Stock", change_type="upsert") as send:
        for _ in range(5):
            run.append((await refusal(send, {"id": 1})).partition("run: ")[2])
            db.sql(run[-1].replace("...", "id"))
        await send({"id": 1})
    assert run == [
        f"GRANT USAGE ON SCHEMA shop TO {role}",
        'ALTER TABLE shop."Stock" ADD PRIMARY KEY (...)',
        f"GRANT TEMPORARY ON DATABASE {db.name} TO {role}",
        f'GRANT SELECT, INSERT, UPDATE ON shop."Stock" TO {role}',
        f'GRANT USAGE ON SEQUENCE shop."Stock_n_seq" TO {role}',
    ]


async def test_a_write_that_waits_too_long_for_a_lock_is_transient(db):
    db.sql(STOCK)
    async with writing(db, query_timeout="300ms") as send:
        with db.connect(autocommit=False) as locking:
            locking.execute("LOCK stock")
            with pytest.raises(Failed, match=r"query_timeout \(0.3s\)") as failed:
                await send({"sku": "a", "name": "cup"})
    assert not failed.value.permanent and db.sql("TABLE stock") == []


async def test_a_buffers_batch_is_one_transaction_and_a_bad_message_fails_alone(db):
    db.sql(STOCK)
    write = {"postgres_write": {"name": "save", **db.fields, "table": "stock", "change_type": "upsert"}}
    buffer = {"buffer": {"name": "batch", "size": 4, "timeout": "50ms"}}
    async with db.run([{"feed": {"name": "in"}}, buffer, write]) as flow:
        parts = [{"sku": "a", "name": "cup"}, [{"sku": "b", "name": "jug"}], arrow([{"sku": "a", "count": 1}]), []]
        assert [(await sent).failure for sent in list(map(flow["in"].send, parts))] == [None] * 4
        assert db.sql("SELECT count(DISTINCT xmin::text), sum(count) FROM stock") == [(1, 8)]
        bad = await flow["in"].send({"sku": "c"})
        assert bad.failure.permanent and bad.failure.alone


async def test_a_bad_row_in_a_batch_becomes_a_dead_letter_and_the_rest_are_written_once(db):
    db.sql("CREATE TABLE stock (n int)")
    (broker := Broker()).publish(*({"n": n} for n in (1, "two", 3, 4)))
    buffer = {"buffer": {"name": "batch", "size": 4, "timeout": "50ms"}}
    write = {"postgres_write": {"name": "save", **db.fields, "table": "stock"}}
    async with reading(broker, buffer, write, dead_letter={"after": 1}, credentials=db.folder) as flow:
        await eventually(broker.is_done)
        assert [letter["data"] for letter in flow["letters"].data] == [{"n": "two"}]
    assert db.sql("TABLE stock ORDER BY n") == [(1,), (3,), (4,)]


async def test_a_write_that_outlasts_ack_timeout_is_not_lost(db):
    db.sql("CREATE TABLE stock (n int PRIMARY KEY)")
    write = {"postgres_write": {"name": "save", **db.fields, "table": "stock", "change_type": "upsert"}}
    async with reading(broker := Broker(), write, source={"ack_timeout": "300ms"}, credentials=db.folder):
        with db.connect(autocommit=False) as locking:
            locking.execute("LOCK stock")
            broker.publish({"n": 1})
            await eventually(lambda: broker.deliveries[0] > 1)
        await eventually(broker.is_done)
    assert db.sql("TABLE stock") == [(1,)]


async def test_a_large_arrow_batch_with_uneven_rows_is_written_whole_and_in_order(db):
    db.sql("CREATE TABLE stock (turn serial, n int, note text)")
    rows = [{"n": n, "note": "x" * (3_000_000 if n == 500 else 100)} for n in range(5000)]
    async with writing(db) as send:
        await send(arrow(rows))
    assert db.sql("SELECT n, length(note) FROM stock ORDER BY turn") == [(row["n"], len(row["note"])) for row in rows]


async def test_a_buffers_arrow_batches_share_a_copy_while_their_columns_are_alike(db):
    db.sql("CREATE TABLE stock (n int, note text)")
    rows = [{"n": n, "note": "x" * (9 - n)} for n in range(5)] + [{"n": 5}]
    async with db.through({"buffer": {"size": 6}}, {"postgres_write": {**db.fields, "table": "stock"}}) as send:
        await asyncio.gather(*(send(arrow([row])) for row in rows))
    assert db.sql("TABLE stock") == [(row["n"], row.get("note")) for row in rows]
    assert db.value("SELECT count(DISTINCT cmin::text) FROM stock") == 2
