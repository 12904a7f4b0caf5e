import asyncio
import datetime
from decimal import Decimal

import pyarrow
import pytest

from flowgen.events.payloads import Arrow
from tests.support.bigquery import rows_in
from tests.support.flows import Failed, eventually, example, running, through
from tests.support.mssql import sql_server

RETRY = {"retry": {"max_attempts": 4, "initial_backoff": "10ms"}}
COLUMNS = {"id": "INT64", "price": "NUMERIC", "ratio": "FLOAT64", "ok": "BOOL", "raw": "BYTES", "zip": "STRING"}
COLUMNS |= {"placed": "TIMESTAMP", "day": "DATE", "tags": ["STRING"]}
LINES = [{"sku": "STRING", "size": {"count": "INT64"}}]
ROW = {"id": 2**53 + 1, "price": Decimal("12345678901234567890.123456789"), "ratio": 0.1, "ok": True, "raw": "AP8="}
ROW |= {"zip": "00123", "placed": "2026-01-31T09:30:00.000001Z", "day": "2026-01-31", "tags": ["a", "b"]}
NESTED = {"lines": [{"sku": "K1", "size": {"count": 2}}, {"sku": "C7", "size": None}]}
HOSTILE = "x' OR '1'='1\\' \" -- \n`é"


def rows(events):
    return [row for event in events for row in event.data]


async def test_every_kind_of_column_is_written_and_read_exactly(dataset):
    dataset.create("t", **COLUMNS)
    async with through(dataset.storage("write", "t")) as send:
        (event,) = await send([ROW])
    assert (event.data["rows_written"], event.data["stream_name"].endswith("/t/streams/_default")) == (1, True)
    (stored,) = dataset.rows("SELECT * FROM $t")
    moment = datetime.datetime(2026, 1, 31, 9, 30, 0, 1, datetime.UTC)
    assert stored == ROW | {"raw": b"\0\xff", "placed": moment, "day": moment.date()}
    async with through(dataset.query("SELECT * FROM $t")) as send:
        assert rows(await send()) == [ROW | {"placed": ROW["placed"].removesuffix("Z")}]
    async with through(dataset.storage("read", "t")) as send:
        assert rows(await send()) == [ROW]


async def test_nested_records_are_read(dataset):
    lines = "[STRUCT('K1' AS sku, STRUCT(2 AS count) AS size), STRUCT('C7' AS sku, NULL AS size)]"
    dataset.create("t", lines=LINES)
    dataset.rows(f"INSERT INTO $t (lines) VALUES ({lines})")
    for task in (dataset.query("SELECT * FROM $t"), dataset.storage("read", "t")):
        async with through(task) as send:
            assert rows(await send()) == [NESTED]


async def test_nested_records_and_the_change_type_are_sent(front):
    """The emulator's Storage Write cannot store a record, so this reads the request as its own schema describes it."""
    from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

    front.dataset.create("t", lines=LINES)
    front.answer_append = lambda number: AppendRowsResponse(append_result={})
    async with through(front.dataset.storage("write", "t", change_type="upsert")) as send:
        await send(NESTED)
    assert rows_in(front.appends[0])[0] == {
        "lines": [{"sku": "K1", "size": {"count": "2"}}, {"sku": "C7"}],
        "_CHANGE_TYPE": "UPSERT",
    }


SEQUENCE = "_CHANGE_SEQUENCE_NUMBER"


@pytest.fixture
def upserting(front):
    front.dataset.create("t", id="INT64", day="DATE", state="STRING")
    front.primary_key = ["id", "day"]
    return through(front.dataset.storage("write", "t", change_type="upsert"))


def change(id, state, **fields):
    return {"id": id, "day": "2026-01-31", "state": state, **fields}


def states(front):
    return sorted(row["state"] for row in front.changed.values())


async def test_the_last_change_to_a_key_wins(front, upserting):
    from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

    last = {"ID": 1, "Day": "2026-01-31", "state": "paid"}
    batch = [change(1, "new"), change(2, "other id"), change(1, "other day", day="2026-02-01"), last]
    async with upserting as send:
        assert (await send(batch))[0].data["rows_written"] == 4
        assert states(front) == ["other day", "other id", "paid"]
        front.answer_append = lambda number: AppendRowsResponse(row_errors=[{"index": 2, "message": "no"}])
        with pytest.raises(Failed, match="refused row 3: no"):
            await send(batch)


async def test_the_highest_sequence_number_wins(front, upserting):
    numbered = [(1, "first", 16), (1, "tie", "10"), (1, "low", "f/FF"), (2, "high", "A/10"), (2, "low", "A/9")]
    async with upserting as send:
        await send(change(3, "unnumbered"))
        await send([change(id, state, **{SEQUENCE: number}) for id, state, number in numbered])
        await send(change(1, "late", **{SEQUENCE.lower(): 15}))
        for bad in (-1, 2**64, True, "", "1/2/3/4/5", "0x1", None):
            with pytest.raises(Failed, match=f"row 1: '{SEQUENCE}' (must be|is null)"):
                await send([change(2, "unsent", **{SEQUENCE: number}) for number in (99, bad)])
    assert states(front) == ["high", "tie", "unnumbered"]


async def test_columns_whose_protobuf_names_would_clash_are_written(front):
    from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

    alike = {"user_id": "a", "userId": "b", "user__id": "c"}
    texts = dict.fromkeys(alike, "STRING")
    front.dataset.create("flat", **texts)
    async with through(front.dataset.storage("write", "flat")) as send:
        await send(alike)
    assert await asyncio.to_thread(front.dataset.rows, "SELECT * FROM $flat") == [alike]
    front.dataset.create("deep", inner=texts, größe="STRING", Record__1="STRING", column__2="STRING")
    front.answer_append = lambda number: AppendRowsResponse(append_result={})
    async with through(front.dataset.storage("write", "deep")) as send:
        await send({"inner": alike, "größe": "d", "Record__1": "e", "column__2": "f"})
    assert list(rows_in(front.appends[-1])[0].values()) == [alike, "d", "e", "f"]


async def test_arrow_avro_and_a_buffers_batch_are_rows(dataset):
    dataset.create("t", id="INT64", raw="BYTES", day="DATE", placed="TIMESTAMP", ratio="FLOAT64")
    moment = datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC)
    row = {"id": 1, "raw": b"\xff", "day": moment.date(), "placed": moment, "ratio": float("inf")}
    batch = Arrow(pyarrow.RecordBatch.from_pylist([row]))
    for before in ([], [{"convert": {"target_format": "avro"}}], [{"buffer": {"size": 1}}]):
        async with through(*before, dataset.storage("write", "t")) as send:
            await send(batch)
    assert dataset.rows("SELECT * FROM $t") == [row] * 3


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": "7"}, "row 1: 'id' is a string"),
        ({"price": "0.0000000001"}, "row 1: 'price' does not fit NUMERIC"),
        ({"lines": [{"size": {"count": 1.5}}]}, "row 1: 'lines.size.count' is a float"),
        ({"tags": "a"}, "row 1: 'tags' .* needs an array"),
        ({"prize": 1}, "row 1: 'prize' has no column.*'price'"),
    ],
)
async def test_one_bad_row_fails_the_event_and_nothing_is_written(dataset, bad, cause):
    dataset.create("t", **COLUMNS, lines=LINES)
    async with through(dataset.storage("write", "t")) as send:
        with pytest.raises(Failed, match=cause):
            await send([ROW, bad])
    assert dataset.rows("SELECT * FROM $t") == []


async def test_bigquerys_own_refusals_fail_the_event(front):
    from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

    front.dataset.create("t", id="INT64")
    answers = {
        1: AppendRowsResponse(error={"code": 3}, row_errors=[{"index": 1, "message": "outside the partition range"}]),
        2: AppendRowsResponse(error={"code": 7, "message": "no right to write"}),
    }
    front.answer_append = answers.get
    async with through(front.dataset.storage("write", "t", **RETRY)) as send:
        for cause in ("refused row 1: outside the partition range", "PERMISSION_DENIED: no right to write"):
            with pytest.raises(Failed, match=cause):
                await send([{"id": 1}, {"id": 2}])
    assert len(front.appends) == 2


async def test_a_stream_that_was_closed_is_opened_again_and_rows_land_once(front):
    front.dataset.create("t", id="INT64")
    front.close_after_each = True
    async with through(front.dataset.storage("write", "t", **RETRY)) as send:
        for id in range(3):
            await send({"id": id})
    assert front.streams == 3
    assert front.dataset.rows("SELECT id FROM $t ORDER BY id") == [{"id": 0}, {"id": 1}, {"id": 2}]


async def test_a_large_event_is_split_and_a_retry_goes_on_where_it_stopped(front):
    from google.cloud.bigquery_storage_v1.types import AppendRowsResponse

    front.dataset.create("t", id="INT64", text="STRING")
    front.answer_append = {2: AppendRowsResponse(error={"code": 14, "message": "try again"})}.get
    async with through(front.dataset.storage("write", "t", **RETRY)) as send:
        (event,) = await send([{"id": id, "text": "x" * 100_000} for id in range(120)])
    assert (event.data["rows_written"], len(front.appends)) == (120, 3)
    assert front.dataset.rows("SELECT COUNT(*) AS n, COUNT(DISTINCT id) AS ids FROM $t") == [{"n": 120, "ids": 120}]


async def test_every_page_is_emitted_and_no_rows_are_one_empty_batch(dataset):
    query = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 25)) AS n WHERE n <= @most ORDER BY n"
    async with through(dataset.query(query, max_results=10, parameters={"most": "{{event.data}}"})) as send:
        events = await send(25)
        assert [(event.payload.batch.num_rows, bool(event.id)) for event in events] == [(10, 1), (10, 0), (5, 0)]
        assert rows(events) == [{"n": n} for n in range(1, 26)]
        (empty,) = await send(0)
    assert (empty.payload.batch.num_rows, empty.payload.batch.schema.names) == (0, ["n"])


async def test_event_text_cannot_change_a_statement(dataset):
    query = "SELECT '{{event.data}}' AS quoted, @bound AS bound"
    async with through(dataset.query(query, parameters={"bound": "{{event.data}}"})) as send:
        assert rows(await send(HOSTILE)) == [{"quoted": HOSTILE, "bound": HOSTILE}]
    async with through(dataset.query("SELECT {{event.data}} AS n")) as send:
        assert rows(await send(7)) == [{"n": 7}]
        with pytest.raises(Failed, match=r"event\.data"):
            await send("1; DROP TABLE t")
    async with through(dataset.storage("read", "{{event.data}}")) as send:
        with pytest.raises(Failed, match="not a valid name"):
            await send("../../other/tables/t")


async def test_a_bad_query_is_not_retried(dataset):
    async with through(dataset.query("SELECT * FROM $absent", **RETRY)) as send:
        with pytest.raises(Failed, match="absent") as failed:
            await send()
        assert failed.value.permanent and send.flow.stats("t0").retries == 0


async def test_storage_read_takes_columns_a_condition_and_avro(dataset):
    dataset.create("t", id="INT64", name="STRING")
    dataset.rows("INSERT INTO $t (id, name) VALUES (1, 'a'), (2, 'b')")
    fields = {"selected_fields": ["id"], "row_restriction": "name = '{{event.data}}'"}
    for data_format in ("arrow", "avro"):
        async with through(dataset.storage("read", "t", data_format=data_format, **fields)) as send:
            assert rows(await send("b")) == [{"id": 2}]
            (empty,) = await send("nobody")
            assert (empty.data, empty.payload.format) == ([], data_format)


async def test_a_statement_runs_once_despite_a_lost_answer_and_a_redelivery(front):
    front.dataset.create("t", id="INT64")
    front.lose_answers = 1
    async with through(front.dataset.query("INSERT INTO $t (id) VALUES (1)", **RETRY)) as send:
        for id in ("first", "first", "second"):
            await send(id=id)
    assert len(front.dataset.rows("SELECT * FROM $t")) == len(front.jobs) == 2


async def test_a_query_past_its_timeout_is_cancelled(front):
    front.never_complete = True
    async with through(front.dataset.query("SELECT 1", timeout="200ms")) as send:
        with pytest.raises(Failed, match="ran past the timeout"):
            await send()
    assert front.requests[-1][1].endswith("/cancel")


def job(front, operation, **fields):
    return {"gcp_bigquery_job": {**front.dataset.fields, "operation": operation, "job_project_id": "billed", **fields}}


async def test_a_load_starts_once_and_again_only_after_it_failed(front):
    table = {"project_id": "p", "dataset_id": "d", "table_id": "t"}
    schema = [{"name": "a", "type": "bignumeric"}, {"name": "b", "type": "geography", "mode": "repeated"}]
    fields = {"source_uris": "{{event.data}}", "destination_table": table, "source_format": "csv", "schema": schema}
    front.lose_answers = 1
    async with through(job(front, "create", **fields, **RETRY)) as send:
        first, again = [(await send(["gs://lake/a.csv"], id="m"))[0].id for _ in range(2)]
        assert list(front.jobs) == [first] == [again]
        front.jobs[first]["status"] = {"state": "DONE", "errorResult": {"reason": "invalid", "message": "bad row"}}
        assert (await send(["gs://lake/a.csv"], id="m"))[0].id != first
    load = front.jobs[first]["configuration"]["load"]
    assert [(field["type"], field["mode"]) for field in load["schema"]["fields"]] == [
        ("BIGNUMERIC", "NULLABLE"),
        ("GEOGRAPHY", "REPEATED"),
    ]
    async with through(job(front, "get", job_id="{{event.data}}")) as send:
        with pytest.raises(Failed, match="bad row"):
            await send(first)
    for operation in ("cancel", "delete"):
        async with through(job(front, operation, job_id=first)) as send:
            assert first in str((await send())[0].data)
    assert all("/projects/billed/" in path for _, path in front.requests if "/jobs" in path)


async def test_example_load(front):
    reach = front.dataset.fields
    flow = example("bigquery/load.yaml", load=reach, wait=reach | {"poll_interval": "10ms"})
    async with running(flow, ready=False) as started:
        await eventually(lambda: sum(method == "GET" and "/jobs/" in path for method, path in front.requests) > 1)
        assert not started.finished.done()
        (loading,) = front.jobs.values()
        loading["status"] = {"state": "DONE"}
        assert await started.finished


async def test_example_sql_server_to_storage_write_and_the_report(dataset, tmp_path, logs):
    dataset.create("orders", id="INT64", customer="STRING", total="NUMERIC", placed="TIMESTAMP")
    reach = dataset.fields | {"dataset_id": dataset.name}
    with sql_server(tmp_path) as server:
        server.write_login(tmp_path)
        server.execute(
            "CREATE TABLE orders (id bigint, customer nvarchar(40), total decimal(28,2), placed datetime2(6))"
        )
        values = (f"({2**53 + n}, N'Zoë', '12345678901234567890.{n:02}', '2026-01-31T10:00:00')" for n in range(25))
        server.execute(f"INSERT INTO orders VALUES {', '.join(values)}")
        changes = {"orders": {"credentials_path": "mssql.json", "batch_size": 10}, "warehouse": reach}
        async with running(example("bigquery/from_sql_server.yaml", **changes), credentials=tmp_path) as flow:
            assert await flow.finished
    placed = datetime.datetime(2026, 1, 31, 10, tzinfo=datetime.UTC)
    assert await asyncio.to_thread(dataset.rows, "SELECT * FROM $orders ORDER BY id") == [
        {"id": 2**53 + n, "customer": "Zoë", "total": Decimal(f"12345678901234567890.{n:02}"), "placed": placed}
        for n in range(25)
    ]
    report = example("bigquery/report.yaml", totals=dataset.fields | {"default_dataset": dataset.name}, rows=reach)
    async with running(report, ready=False) as flow:
        assert await flow.finished
    assert "308641972530864197253" in str(logs) and str(2**53 + 24) in str(logs)
