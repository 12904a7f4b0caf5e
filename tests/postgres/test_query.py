import asyncio

import pyarrow as pa
import pytest

from tests.support.flows import Failed, eventually
from tools.processes import freeze, thaw

SERIES = "SELECT generate_series(1, {{event.data.rows}}) AS n"
ANY = "{{{event.data}}}"


def querying(db, query, **fields):
    return db.through({"postgres_query": {**db.fields, "query": query, **fields}})


def states(db):
    sessions = "SELECT state FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'flowgen'"
    return [state for (state,) in db.sql(sessions)]


@pytest.mark.parametrize(
    "query", [SERIES, "WITH w AS (INSERT INTO t SELECT generate_series(1, {{event.data.rows}}) RETURNING n) TABLE w"]
)
async def test_rows_come_in_batches_and_no_rows_in_one_empty_batch(db, query):
    db.sql("CREATE TABLE t (n int)")
    async with querying(db, query, batch_size=3) as send:
        for rows, sizes in {0: [0], 2: [2], 3: [3], 6: [3, 3], 7: [3, 3, 1]}.items():
            batches = [event.payload.batch for event in await send({"rows": rows})]
            assert [len(batch) for batch in batches] == sizes
            assert pa.Table.from_batches(batches).equals(pa.table({"n": pa.array(range(1, rows + 1), pa.int32())}))
        assert states(db) == ["idle"]


async def test_statements_that_a_cursor_cannot_hold_run_directly(db):
    answers = {
        "CREATE TABLE t (n serial, s text DEFAULT '%;')": [],
        "/* a; /* b */ */ insert INTO t DEFAULT VALUES RETURNING *; -- done": [{"n": 1, "s": "%;"}],
        "SELECT n INTO copied FROM t": [],
        "VACUUM t": [],
        "DO $a$ BEGIN PERFORM $$;$$; UPDATE t SET n = 2; END $a$": [],
        "(SELECT t.n, copied.n, 3, 4 FROM t, copied);": [{"n": 2, "n_2": 1, "?column?": 3, "?column?_4": 4}],
    }
    async with querying(db, ANY) as send:
        assert {query: (await send(query))[0].data for query in answers} == answers


@pytest.mark.parametrize(
    "trace", ["SET search_path = pg_catalog", "BEGIN", "SELECT set_config('TimeZone', 'Asia/Tokyo', false)"]
)
async def test_a_statement_leaves_no_setting_or_transaction_for_the_next_event(db, trace):
    async with querying(db, ANY, max_connections=1) as send:
        await send(trace)
        [event] = await send("SELECT current_schema AS schema, current_setting('TimeZone') AS zone")
        assert event.data == [{"schema": "public", "zone": "UTC"}]
        await eventually(lambda: states(db) == ["idle"])


async def test_parameters_take_the_type_that_the_query_needs(db):
    query = """SELECT 2 = ANY($1) AS found, $2::text[] AS texts, $3::jsonb -> 1 AS item, $4::jsonb ->> 'a' AS key,
        $5::int IS NULL AS missing, $6 AS text, NOT $7 AS no, '100%' AS percent LIMIT $8"""
    data = [[1, 2], [['a"', None]], [1, {"b": 2}], {"a": "x"}, None, "'; --\\", True, 1]
    parameters = [f"{{{{event.data.{index}}}}}" for index in range(len(data))]
    async with querying(db, query, parameters=parameters) as send:
        for _ in range(2):
            [[row]] = [event.data for event in await send(data)]
            assert list(row.values()) == [True, [['a"', None]], '{"b": 2}', "x", True, "'; --\\", False, "100%"]
        with pytest.raises(Failed, match=r"parameters\[5\]: .* NUL"):
            await send([*data[:5], "a\0b", *data[6:]])


async def test_parameters_are_read_as_the_values_of_a_write_are(db):
    query = r"SELECT $1 = '\x6869ff'::bytea AS same, $2::int AS whole, $3::jsonb ->> 'a' AS key; -- the end"
    async with querying(db, query, parameters=[f"{{{{event.data.{index}}}}}" for index in range(3)]) as send:
        for binary in ("aGn/", "\\x6869ff"):
            [event] = await send([binary, 3.0, '{"a": "x"}'])
            assert event.data == [{"same": True, "whole": 3, "key": "x"}]
        with pytest.raises(Failed, match=r"parameters\[0\]: .* base64"):
            await send(["no!", 3, "{}"])


async def test_event_text_in_any_kind_of_quotes_stays_text(db):
    db.sql(f"ALTER DATABASE {db.name} SET standard_conforming_strings = off")
    query = """SELECT $q$ ' $q$ AS a$b$, '{{event.data}}' AS plain, E'\\'{{event.data}}' AS escaped, -- {{event.data}}
        U&'{{event.data}}' AS unicode /* {{event.data}} */, 1 AS "n{{event.data}}" """
    async with querying(db, query) as send:
        for text in ["'; SELECT 1; --", "\\", "\\'", '"', "*/ x", "a\nb", "$q$ $1 %s", "\\0041"]:
            [event] = await send(text)
            assert event.data == [{"a$b$": " ' ", "plain": text, "escaped": f"'{text}", "unicode": text, f"n{text}": 1}]


@pytest.mark.parametrize(
    ("query", "data", "message"),
    [
        ("DELETE FROM t WHERE n = {{event.data}}", "n", "only a number or a boolean may stand"),
        ("DELETE FROM t WHERE n = {{event.data}}", "0 OR true", "only a number or a boolean may stand"),
        ("DO $x$ BEGIN DELETE FROM t WHERE n = '{{event.data}}'; END $x$", "1", "between dollar quotes"),
        (ANY, "SELECT 1; DELETE FROM t", "a query is one statement"),
        (ANY, "DELETE FROM t\0 WHERE false", "NUL"),
        (ANY, "-- nothing", "no statement"),
        (ANY, "SELECT FROM WHERE", 'syntax error at or near "WHERE"'),
        (ANY, "COPY t TO STDOUT", "COPY cannot be used"),
        (ANY, "WITH gone AS (DELETE FROM t RETURNING n) SELECT n / 0 FROM gone", "division by zero"),
    ],
)
async def test_a_refused_query_changes_nothing(db, query, data, message):
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    async with querying(db, query) as send:
        with pytest.raises(Failed, match=message) as failed:
            await send(data)
    assert failed.value.permanent and db.sql("TABLE t") == [(1,)]


async def test_a_missing_privilege_names_its_grant(db):
    role = db.log_in_as_new_role()
    db.sql("CREATE TABLE t ()")
    async with querying(db, "TABLE t") as send:
        with pytest.raises(Failed, match=f"run: GRANT SELECT ON public.t TO {role}$"):
            await send()


async def test_into_gives_the_rows_of_all_batches(db):
    async with querying(db, SERIES, batch_size=1, into="found") as send:
        for rows in range(3):
            [event] = await send({"rows": rows})
            assert event.data == {"rows": rows, "found": [{"n": n + 1} for n in range(rows)]}


async def test_a_slow_query_is_ended_on_the_server_and_is_transient(db):
    async with querying(db, "SELECT pg_sleep(60)", query_timeout="200ms") as send:
        with pytest.raises(Failed, match=r"query_timeout \(0.2s\)") as failed:
            await send()
        assert not failed.value.permanent and states(db) == ["idle"]


async def test_a_silent_server_is_given_up_on(db):
    async with querying(db, "SELECT pg_backend_pid() AS pid", query_timeout="500ms") as send:
        pid = (await send())[0].data[0]["pid"]
        freeze(pid)
        try:
            with pytest.raises(Failed, match="did not answer within query_timeout") as failed:
                await send()
        finally:
            thaw(pid)
        assert not failed.value.permanent and (await send())[0].data != [{"pid": pid}]


def streaming(db, query, **fields):
    task = {"name": "read", **db.fields, "query": query, "batch_size": 10, **fields}
    return db.run([{"feed": {"name": "in"}}, {"postgres_query": task}, {"probe": {"name": "sink", "max_in_flight": 1}}])


async def test_a_stream_waits_for_a_slow_flow_for_longer_than_any_timeout(db):
    db.sql(f"CREATE SEQUENCE s; ALTER DATABASE {db.name} SET idle_in_transaction_session_timeout = 500")
    rested = (
        "SELECT FROM pg_stat_activity WHERE state = 'idle in transaction' AND state_change < now() - '1.7s'::interval"
    )
    async with streaming(db, "SELECT nextval('s') FROM generate_series(1, 200)", query_timeout="500ms") as flow:
        gate = flow["sink"].stall()
        sent = flow["in"].send({})
        await eventually(lambda: db.sql(rested))
        assert db.value("SELECT last_value FROM s") <= 40
        gate.set()
        assert (await sent).failure is None and not flow.stats("read").retries
        assert [row["nextval"] for rows in flow["sink"].data for row in rows] == list(range(1, 201))


@pytest.mark.parametrize(
    ("query", "state"), [("SELECT generate_series(1, 999)", "idle in transaction"), ("SELECT pg_sleep(60)", "active")]
)
async def test_a_cancelled_query_leaves_nothing_open(db, query, state):
    async with streaming(db, query) as flow:
        flow["sink"].stall()
        flow["in"].send({})
        await eventually(lambda: states(db) == [state])
        flow.runner.graphs[0].abort()
        await eventually(lambda: states(db) in ([], ["idle"]), 10)


async def test_a_stream_that_loses_its_connection_starts_again(db):
    async with streaming(db, "SELECT generate_series(1, 100) AS n", retry={"initial_backoff": "10ms"}) as flow:
        gate = flow["sink"].stall()
        sent = flow["in"].send({})
        await eventually(lambda: flow["sink"].events)
        db.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'flowgen'")
        gate.set()
        assert (await sent).failure is None and flow.stats("read").retries == 1
        assert [row["n"] for rows in flow["sink"].data[-10:] for row in rows] == list(range(1, 101))


async def test_events_share_at_most_max_connections(db):
    query = "SELECT pg_backend_pid() AS pid FROM pg_sleep(0.01)"
    async with querying(db, query, max_connections=2, max_in_flight=8) as send:
        await asyncio.gather(*(send() for _ in range(16)))
        assert len({rows[0]["pid"] for rows in send.flow["sink"].data}) <= 2
