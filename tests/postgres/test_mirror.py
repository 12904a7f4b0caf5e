"""`change_type: mirror` below a real `postgres_cdc`. The source's tables are in `public`, the mirrors in `mirror`."""

import asyncio
import contextlib
import time

import pytest

from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from flowgen.store.memory import MemoryBackend
from tests.support.flows import eventually
from tests.support.mirroring import LARGE, contents, mirror_flow

ITEMS = "id int PRIMARY KEY, name text, body text"


def create(db, columns=ITEMS, name="items", identity="DEFAULT"):
    db.sql(f"CREATE SCHEMA IF NOT EXISTS mirror; CREATE TABLE {name} ({columns})")
    db.sql(f"CREATE TABLE mirror.{name} ({columns}); ALTER TABLE {name} REPLICA IDENTITY {identity}")
    if not db.sql("SELECT FROM pg_publication"):
        db.sql("CREATE PUBLICATION shop")
    db.sql(f"ALTER PUBLICATION shop ADD TABLE {name}")


@contextlib.asynccontextmanager
async def mirroring(db, *between, buffer=True, source=None, copies=True, **sink):
    """It is entered once the slot exists, and any copy has its snapshot."""
    batch = {"size": 100, "timeout": "20ms"} if buffer is True else buffer
    source = {"initial_copy": copies, **(source or {})}
    async with db.run(mirror_flow(db, *between, buffer=batch, source=source, sink=sink)) as flow:
        task, stats = flow["changes"], flow.stats("changes")
        await eventually(lambda: stats.received or (not copies and task.lag_bytes is not None))
        yield flow


async def sql(db, statement):
    """On a thread, since it may wait for a lock that the flow holds."""
    return await asyncio.to_thread(db.sql, statement)


async def agree(both):
    """Waits until the two values that it gives are equal."""
    deadline = time.monotonic() + 10
    while (pair := await asyncio.to_thread(both))[0] != pair[1] and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    assert pair[0] == pair[1]


async def equal(db, table="items"):
    await agree(lambda: (contents(db, f"mirror.{table}"), contents(db, table)))


async def holds(db, query, rows):
    await agree(lambda: (db.sql(query), rows))


async def refusal(flow, words):
    """The error of the mirror, once it has these words."""
    await eventually(lambda: words in (flow.stats("mirror").last_error or ""), 10, f"an error with {words!r}")
    return flow.stats("mirror").last_error


async def mend(db, flow, words):
    """Runs the statement that the error gives."""
    await sql(db, (await refusal(flow, words)).split("`")[-2])


async def drop_slot(db):
    await holds(db, "SELECT FROM pg_replication_slots WHERE active", [])
    db.sql("SELECT pg_drop_replication_slot(%s)", db.name)


def script(code):
    return {"script": {"name": "edit", "code": code, "max_in_flight": 1}}


REBUILD = 'switch type_of(event.data) { "map" => #{} + event.data, "array" => [] + event.data, _ => event }'
STORY = f"""
INSERT INTO items VALUES (1, 'a', {LARGE}), (2, 'b', {LARGE}), (3, 'c', NULL), (4, E'tab\\t \\\\N\\n\\r "é', '');
UPDATE items SET name = 'renamed' WHERE id IN (1, 10);
UPDATE items SET id = 5 WHERE id = 2;
INSERT INTO items VALUES (2, 'again', 'small');
UPDATE items SET id = 6 WHERE id = 11; UPDATE items SET id = 11 WHERE id = 10; UPDATE items SET id = 10 WHERE id = 6;
UPDATE items SET name = NULL WHERE id = 11;
DELETE FROM items WHERE id IN (3, 12);
"""


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
@pytest.mark.parametrize("buffer", [True, None], ids=["in one batch", "singly"])
async def test_deletes_key_changes_and_unchanged_large_values_are_mirrored(db, buffer, identity):
    create(db, identity=identity)
    db.sql(f"INSERT INTO items SELECT n, 'copied', {LARGE} || n FROM generate_series(10, 12) n")
    async with mirroring(db, buffer=buffer) as flow:
        await equal(db)
        await sql(db, STORY)
        await equal(db)
        await holds(db, "SELECT count(*) FROM mirror.items WHERE length(body) > 5000", [(4,)])
        await sql(db, "INSERT INTO items VALUES (20); TRUNCATE items; INSERT INTO items VALUES (1, 'after')")
        await equal(db)
        assert flow.stats("mirror").failed == 0


async def test_changes_that_the_server_sends_again_are_skipped(db):
    create(db)
    db.sql(f"INSERT INTO items VALUES (1, 'first', {LARGE})")
    async with mirroring(db):
        await equal(db)
    db.sql("SELECT pg_copy_logical_replication_slot(%s, 'earlier')", db.name)
    async with mirroring(db, copies=False):
        await sql(db, "UPDATE items SET id = 2; INSERT INTO items VALUES (1, 'second', 'small')")
        await equal(db)
    await drop_slot(db)
    db.sql("SELECT pg_copy_logical_replication_slot('earlier', %s)", db.name)
    db.backend = MemoryBackend()
    async with mirroring(db, copies=False) as flow:
        await eventually(lambda: flow.stats("changes").acked == 2)
        await equal(db)


@pytest.mark.parametrize("buffer", [True, None], ids=["batched", "singly"])
async def test_no_change_overtakes_one_that_the_mirror_refuses(db, buffer):
    create(db)
    db.sql("ALTER TABLE mirror.items ADD CONSTRAINT picky CHECK (id <> 7)")
    async with mirroring(db, buffer=buffer) as flow:
        await sql(db, "INSERT INTO items SELECT generate_series(1, 30)")
        await holds(db, "SELECT count(*) FROM mirror.items", [(6,)])
        failed = flow.stats("mirror").failed
        await eventually(lambda: flow.stats("mirror").failed > failed + 2)
        assert await sql(db, "SELECT max(id) FROM mirror.items") == [(6,)]
        await eventually(lambda: any("picky" in each.message for each in flow.runner.context.problems.values()))
        await sql(db, "ALTER TABLE mirror.items DROP CONSTRAINT picky")
        await equal(db)


async def test_a_write_that_passes_the_ack_timeout_is_not_overtaken(db):
    create(db)
    async with mirroring(db, source={"ack_timeout": "100ms"}) as flow:
        with db.connect() as blocker, blocker.transaction():
            blocker.execute("LOCK mirror.items")
            await sql(db, f"INSERT INTO items VALUES (10, 'a', {LARGE}), (11, 'b', {LARGE});" + STORY)
            await eventually(lambda: flow.stats("changes").nacked > 12)
        await equal(db)


@pytest.mark.parametrize("edit", [None, "if event.data != () { event.data = event.data; ctx.meta.seen = true; } event"])
async def test_values_keep_their_text_whatever_the_databases_settings(db, edit):
    create(db, "id int PRIMARY KEY, n numeric, j json, b jsonb, f float8, d timestamptz, i interval, y bytea, c bit(3)")
    for setting in ("DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "bytea_output = escape"):
        await sql(db, f"ALTER DATABASE {db.name} SET {setting}")
    values = """1.10, '{"b": 1.10,  "a": 1}', 'null', 0.1::float8 + 0.2,
        '2024-02-03 04:05+06', '-1 day 2 hours', '\\x00ff', '101'"""
    db.sql(f"INSERT INTO items VALUES (1, {values})")
    async with mirroring(db, *[script(edit)] * bool(edit)):
        await equal(db)
        await sql(db, f"INSERT INTO items VALUES (2, {values}); INSERT INTO items (id, f) VALUES (3, 'NaN')")
        await equal(db)


async def test_a_script_may_edit_rows_and_a_filter_may_drop_changes(db):
    create(db, "id int PRIMARY KEY, name text, price numeric, facts jsonb, body text, secret text")
    db.sql("ALTER TABLE mirror.items DROP secret, ADD tags text[]")
    code = """
        fn edited(row) { row.name = row.name.to_upper(); row.tags = ["a b", ()]; row.remove("secret"); row }
        switch event.meta.operation_type {
            "delete" => (),
            "truncate" => event,
            "copy" => event.data.filter(|row| row.id != 2).map(|row| edited(row)),
            _ => edited(event.data),
        }
    """
    row = f"""'a', 1.10, '{{"n": 1.10}}', {LARGE}, 'hush'"""
    db.sql(f"INSERT INTO items SELECT n, {row} FROM generate_series(1, 2) n")
    async with mirroring(db, script(code)):
        await holds(db, "SELECT id FROM mirror.items", [(1,)])
        await sql(
            db, f"UPDATE items SET id = 5, name = 'b' WHERE id = 1; INSERT INTO items VALUES (3, {row}), (4, {row})"
        )
        await sql(db, f"DELETE FROM items WHERE id IN (3, 4); INSERT INTO items VALUES (4, {row.replace('a', 'c', 1)})")
        rest = ("1.10", '{"n": 1.10}', 6400, ["a b", None])
        query = "SELECT id, name, price::text, facts::text, length(body), tags FROM mirror.items ORDER BY id"
        await holds(db, query, [(3, "A", *rest), (4, "C", *rest), (5, "B", *rest)])


@pytest.mark.parametrize("initial_copy", [False, True])
async def test_a_script_that_changes_a_key_is_refused(db, initial_copy):
    create(db)
    db.sql("INSERT INTO items VALUES (1)")
    code = 'switch type_of(event.data) { "map" => #{id: 9}, "array" => [#{id: 9}], _ => event }'
    async with mirroring(db, script(code), copies=initial_copy) as flow:
        await sql(db, "INSERT INTO items VALUES (2)")
        await refusal(flow, "changed or removed a row's key (id)")
        assert await asyncio.to_thread(contents, db, "mirror.items") == []


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
async def test_a_large_value_of_a_row_that_the_mirror_lacks_is_never_written_as_null(db, identity):
    create(db, identity=identity)
    db.sql(f"INSERT INTO items VALUES (1, 'a', {LARGE})")
    async with mirroring(db, copies=False) as flow:
        await sql(db, "INSERT INTO items VALUES (2)")
        await holds(db, "SELECT id FROM mirror.items", [(2,)])
        await sql(db, "UPDATE items SET name = 'b'")
        if identity == "DEFAULT":
            await refusal(flow, "lacks the row (id)=(1)")
            await sql(db, "INSERT INTO mirror.items SELECT id, 'by hand', body FROM items WHERE id = 1")
        await equal(db)


async def test_several_tables_with_odd_names_and_keys_are_mirrored_and_rows_swap_unique_values(db):
    odd = '"Odd %s $1; {x}.\'"'
    create(
        db,
        "a text, b int, code int UNIQUE, held text, c int GENERATED ALWAYS AS (b) STORED, PRIMARY KEY (b, a)",
    )
    create(db, 'id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "a ""%s" int NOT NULL, sent text', odd)
    db.sql(f'CREATE UNIQUE INDEX named ON {odd} ("a ""%s"); ALTER TABLE {odd} REPLICA IDENTITY USING INDEX named')
    db.sql(f"INSERT INTO items VALUES ('x', 1, 1, {LARGE}), ('y', 1, 2, {LARGE}), ('z', 1, 3, 'small')")
    db.sql(f"INSERT INTO {odd} VALUES (DEFAULT, 1, {LARGE}), (DEFAULT, 2, NULL)")
    async with mirroring(db) as flow:
        await equal(db, odd)
        await sql(
            db,
            f"""
            UPDATE items SET code = code + 10; UPDATE items SET code = code % 10 % 3 + 1;
            UPDATE {odd} SET id = DEFAULT; UPDATE {odd} SET "a ""%s" = 7 WHERE sent > '';
            DELETE FROM {odd} WHERE sent IS NULL
        """,
        )
        await equal(db)
        await equal(db, odd)
        assert flow.stats("mirror").failed == 0


async def test_a_key_that_is_itself_a_large_value_is_kept(db):
    create(db, "id text PRIMARY KEY, n int")
    async with mirroring(db):
        await sql(db, f"INSERT INTO items VALUES (left({LARGE}, 2400), 1)")
        await equal(db)
        await sql(db, "UPDATE items SET n = 2")
        await equal(db)


@pytest.mark.parametrize("buffer", [True, None], ids=["batched", "singly"])
async def test_keys_that_the_source_swaps_under_a_deferred_constraint_stop_the_mirror(db, buffer):
    create(db, "id int PRIMARY KEY DEFERRABLE, name text", identity="FULL")
    db.sql("INSERT INTO items VALUES (1, 'a'), (2, 'b')")
    async with mirroring(db, buffer=buffer) as flow:
        await equal(db)
        await sql(db, "UPDATE items SET id = 3 - id")
        await refusal(flow, "a second row of public.items has the key (id)=(2)")
        assert await asyncio.to_thread(contents, db, "mirror.items") == ["(1,a)", "(2,b)"]


async def test_a_table_that_has_rows_but_no_position_is_left_alone(db):
    create(db)
    db.sql("INSERT INTO items VALUES (1); INSERT INTO mirror.items VALUES (99, 'theirs')")
    async with mirroring(db) as flow:
        await refusal(flow, "has rows but no position")
        assert await asyncio.to_thread(contents, db, "mirror.items") == ["(99,theirs,)"]
        await mend(db, flow, "has rows but no position")
        await equal(db)


async def test_a_missing_table_key_or_column_is_named_with_its_statement_and_nothing_is_lost(db):
    create(db)
    db.sql("DROP TABLE mirror.items; INSERT INTO items VALUES (1, 'a')")
    async with mirroring(db) as flow:
        await mend(db, flow, "there is no table")
        await equal(db)
        await sql(db, "INSERT INTO items VALUES (2); ALTER TABLE items ADD at date; UPDATE items SET at = '2024-01-02'")
        await mend(db, flow, 'has no column "at"')
        await equal(db)
        await sql(db, "ALTER TABLE mirror.items DROP CONSTRAINT items_pkey; DELETE FROM items WHERE id = 2")
        await mend(db, flow, "has no primary key")
        await equal(db)
        await sql(
            db, "CREATE TABLE parts (item int REFERENCES mirror.items ON DELETE CASCADE); UPDATE items SET name = 'b'"
        )
        await mend(db, flow, "a foreign key refers to")
        await equal(db)
        await sql(db, "INSERT INTO items VALUES (3, 'c'); ALTER TABLE items DROP name; INSERT INTO items VALUES (4)")
        await holds(db, "SELECT id, name FROM mirror.items ORDER BY id", [(1, "b"), (3, "c"), (4, None)])


async def test_a_value_that_is_too_long_for_the_mirror_is_refused_and_not_cut(db):
    create(db)
    db.sql(f"ALTER TABLE mirror.items ALTER name TYPE varchar(3); INSERT INTO items VALUES (1, 'a', {LARGE})")
    async with mirroring(db) as flow:
        await equal(db)
        await sql(db, "UPDATE items SET name = 'too long'")
        await refusal(flow, "value too long")


async def test_missing_rights_are_named_with_their_statements(db):
    create(db)
    db.sql("INSERT INTO items VALUES (1)")
    role = db.log_in_as_new_role("REPLICATION")
    db.sql(f"GRANT SELECT ON items TO {role}; GRANT USAGE ON SCHEMA mirror TO {role}")
    async with mirroring(db) as flow:
        await mend(db, flow, "CREATE TABLE IF NOT EXISTS flowgen_mirror")
        await sql(db, (await refusal(flow, "ON mirror.items TO")).partition("run: ")[2])
        await equal(db)


async def test_two_tables_are_not_mixed_in_one_mirror_but_one_may_be_renamed(db):
    create(db)
    db.sql("INSERT INTO items VALUES (1)")
    async with mirroring(db, copies=False, table="mirror.items") as flow:
        await sql(db, "TRUNCATE items; INSERT INTO items VALUES (2)")
        await equal(db)
        await sql(db, "ALTER TABLE items RENAME TO goods; INSERT INTO goods VALUES (3)")
        await mend(db, flow, "mirrors public.items, but this is a change of public.goods")
        await holds(db, "SELECT id FROM mirror.items ORDER BY id", [(2,), (3,)])


@pytest.mark.parametrize("left", ["id = 2", "false"])
async def test_a_new_copy_replaces_the_rows_of_a_slot_that_was_dropped(db, left):
    create(db)
    db.sql("INSERT INTO items VALUES (1), (2)")
    async with mirroring(db):
        await equal(db)
    await drop_slot(db)
    db.sql(f"DELETE FROM items WHERE NOT {left}")
    db.backend = MemoryBackend()
    async with mirroring(db):
        await equal(db)


async def test_a_copy_that_starts_again_replaces_the_first_also_if_truncates_are_filtered(db):
    create(db)
    db.sql(
        "INSERT INTO items SELECT generate_series(1, 9); ALTER TABLE mirror.items ADD CONSTRAINT picky CHECK (id < 6)"
    )
    options = {"source": {"copy_batch_size": 2}, "when": 'event.meta.operation_type != "truncate"', "buffer": None}
    async with mirroring(db, **options):
        await holds(db, "SELECT count(*) FROM mirror.items", [(4,)])
    db.sql("DELETE FROM items WHERE id = 1; ALTER TABLE mirror.items DROP CONSTRAINT picky")
    async with mirroring(db, **options):
        await equal(db)


@pytest.mark.parametrize(
    ("elsewhere", "words"), [("source = '1/other'", "mirrors the server and slot 1/other"), ("lsn = 'F/0'", "is ahead")]
)
async def test_a_new_or_restored_source_is_refused_and_not_skipped(db, elsewhere, words):
    create(db)
    db.sql("INSERT INTO items VALUES (1)")
    async with mirroring(db):
        await equal(db)
    db.sql(f"UPDATE flowgen_mirror SET {elsewhere}; UPDATE items SET id = 2")
    async with mirroring(db, source={"reset_generation": 1}) as flow:
        await mend(db, flow, words)
        await equal(db)


async def test_a_writer_waits_for_the_old_leader_and_skips_what_that_has_applied(db):
    create(db)
    db.sql(f"INSERT INTO items VALUES (1, 'first', {LARGE})")
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    both = mirror_flow(db, buffer={"size": 2, "timeout": "20ms"})
    # A second task on the same table is another writer of the same changes, on a connection of its own.
    both.append({"postgres_write": {**both[-1]["postgres_write"], "name": "old", "depends_on": ["batch"]}})
    async with db.run(both) as flow:
        await equal(db)
        await eventually(lambda: flow.stats("changes").acked == flow.stats("changes").received)
        with db.connect() as blocker, blocker.transaction():
            blocker.execute("LOCK mirror.items IN SHARE MODE")
            await sql(db, "UPDATE items SET id = 2; INSERT INTO items VALUES (1, 'second', 'small')")
            await holds(db, waiting, [(2,)])
        await eventually(lambda: flow.stats("changes").acked == flow.stats("changes").received)
        await equal(db)


async def test_a_batch_takes_a_few_statements_however_many_changes_it_has(db):
    create(db)
    db.sql("""
        CREATE TABLE statements (at serial);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO statements DEFAULT VALUES; RETURN NULL; END';
        CREATE TRIGGER noted AFTER INSERT OR UPDATE OR DELETE ON mirror.items EXECUTE FUNCTION note()
    """)
    db.sql(f"INSERT INTO items SELECT n, 'a', {LARGE} FROM generate_series(1, 100) n")
    async with mirroring(db, buffer={"size": 300, "timeout": "1h"}):
        await equal(db)
        await sql(
            db,
            "UPDATE items SET id = -id; INSERT INTO items SELECT generate_series(1, 150);"
            "DELETE FROM items WHERE id > 100",
        )
        await equal(db)
    assert db.value("SELECT count(*) FROM statements") == 5


def test_lint_refuses_a_mirror_of_another_source():
    write = {"name": "mirror", "credentials_path": "pg.json", "table": "items", "change_type": "mirror"}
    tasks = [{"generate": {"name": "tick", "interval": "1s"}}, {"postgres_write": write}]
    [problem] = check_flow({"tasks": tasks}, AppConfig()).problems
    assert "postgres_cdc" in problem.message and not problem.warning
