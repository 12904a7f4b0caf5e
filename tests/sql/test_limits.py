import asyncio
import threading

import pytest

from flowgen.conformance import ProcessorConformance, Service
from flowgen.tasks.sql.sandbox import open_database
from flowgen.tasks.sql.statement import mistake_in
from tests.support.flows import Failed, eventually, running, through

# It runs for as long as the event's `n` says.
COUNTING = {"query": "SELECT count(*) AS n FROM range($1) WHERE hash(range) > 0", "parameters": ["{{event.data.n}}"]}
ENDLESS = {"n": 10**15}


def query_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sql")]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1; SELECT 2",
        "CREATE TABLE t AS SELECT 1",
        "SET threads = 4",
        "PRAGMA version",
        "LOAD json",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "ATTACH '{folder}/other.db'",
        "WITH x AS (INSERT INTO t VALUES (1) RETURNING *) SELECT * FROM x",
        "SELECT * FROM read_text('{folder}/secret.csv')",
        "SELECT (SELECT 1 FROM system.main.ENABLE_LOGGING())",
        "SELECT * FROM query('SELECT 1')",
        "DESCRIBE SELECT * FROM glob('{folder}/*')",
    ],
)
def test_only_a_select_that_changes_nothing_is_taken(query, tmp_path):
    mistake = mistake_in(query.format(folder=tmp_path), 0)
    assert "one SELECT statement" in mistake.cause or "is not available" in mistake.cause
    assert not list(tmp_path.iterdir())


async def test_the_database_itself_reaches_no_file_or_server_and_keeps_its_settings(tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    calls = []
    async with await asyncio.start_server(lambda _, writer: (calls.append(1), writer.close()), "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with open_database() as database:
            for statement in (
                f"FROM read_text('{tmp_path}/secret.csv')",
                f"FROM '{url}/secret.csv'",
                f"COPY (SELECT 1) TO '{tmp_path}/out.csv'",
                f"INSTALL httpfs FROM '{url}'",
                f"LOAD '{tmp_path}/none.duckdb_extension'",
                "SET enable_external_access = true",
                "SET memory_limit = '1TB'",
            ):
                with pytest.raises(Exception, match=r"disabled|locked|requires the extension"):
                    await asyncio.to_thread(database.execute, statement)
    assert not calls
    assert [path.name for path in tmp_path.iterdir()] == ["secret.csv"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("FROM '{folder}/secret.csv'", "reads only `event`"),
        ("SELECT getenv('HOME')", "getenv does not exist"),
        ("FROM rows", "rows does not exist"),  # a Python variable of the function that runs the query
    ],
)
async def test_a_query_sees_nothing_of_the_worker(tmp_path, query, cause):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    async with through({"sql": {"query": query.format(folder=tmp_path)}}) as send:
        with pytest.raises(Failed, match=cause):
            await send({"n": 1})


async def test_a_random_seed_is_not_left_for_the_next_event():
    query = "SELECT CASE WHEN seed IS NOT NULL THEN setseed(seed) END, random() AS r FROM event"
    async with through({"sql": {"query": query}}) as send:
        after_seeding = [(await send({"seed": seed}))[0].data[0]["r"] for seed in (0.5, None, 0.5, None)][1::2]
    assert after_seeding[0] != after_seeding[1]


async def test_a_query_stops_at_max_memory_and_spills_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query = "SELECT count(DISTINCT md5(range::VARCHAR)) AS n FROM range($1)"
    async with through({"sql": {**COUNTING, "query": query, "max_memory": "32MiB"}}) as send:
        with pytest.raises(Failed, match=r"more than max_memory \(32 MiB\)") as failed:
            await send({"n": 10**8})
        assert failed.value.permanent
        assert (await send({"n": 3}))[0].data == [{"n": 3}]
    assert not list(tmp_path.iterdir())


async def test_a_query_stops_at_its_timeout():
    async with through({"sql": {**COUNTING, "timeout": "200ms"}}) as send:
        with pytest.raises(Failed, match=r"within timeout \(0.2s\)") as failed:
            await send(ENDLESS)
        assert failed.value.permanent
        await eventually(lambda: not query_threads())


async def test_a_long_query_holds_up_no_other_and_a_stop_interrupts_it():
    async with through({"sql": {**COUNTING, "max_in_flight": 2}}, config={"shutdown_timeout": "200ms"}) as send:
        send.flow["in"].send(ENDLESS)
        assert (await send({"n": 0}))[0].data == [{"n": 0}]
    await eventually(lambda: not query_threads())


async def test_a_result_streams_and_waiting_for_the_next_task_is_not_timed():
    endless = {"name": "q", "query": "FROM range(1000000000000000)", "batch_size": 10, "timeout": "1s"}
    slow = {"name": "sink", "max_in_flight": 1, "rate_limit": "4/s"}
    tasks = [{"feed": {"name": "in"}}, {"sql": endless}, {"probe": slow}]
    async with running(tasks, {"shutdown_timeout": "100ms"}) as flow:
        flow["in"].send({"n": 1})
        await eventually(lambda: len(flow["sink"].events) > 10)
        assert flow["sink"].events[10].data[0] == {"range": 100}
    await eventually(lambda: not query_threads())


async def test_ack_timeout_interrupts_a_query_and_its_message_becomes_a_dead_letter(tmp_path):
    (tmp_path / "a.json").write_text(f'{{"n": {10**15}}}')
    inbox = {"name": "in", "path": f"file://{tmp_path}/*.json", "min_age": "0s", "ack_timeout": "300ms"}
    flow = {
        "tasks": [{"object_store_inbox": inbox}, {"sql": {"name": "q", **COUNTING, "timeout": "1h"}}],
        "dead_letter": {"after": 1, "tasks": [{"probe": {"name": "letters"}}]},
    }
    async with running(flow) as flow:
        await eventually(lambda: flow["letters"].events and not query_threads(), 20)


class Numbers(Service):
    def fields(self):
        return {"query": "SELECT n::BIGINT AS n FROM event"}

    def good_input(self, number):
        return {"n": number}

    def bad_input(self):
        return {"n": "many"}

    async def handled(self, outputs):
        return [row["n"] for event in outputs for row in event.data]


class TestConformance(ProcessorConformance):
    task_type = "sql"

    @pytest.fixture
    def service(self):
        return Numbers()
