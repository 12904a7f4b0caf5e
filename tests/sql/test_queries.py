import io
from decimal import Decimal

import fastavro
import pyarrow
import pyarrow.parquet
import pytest

from flowgen.api import Arrow, Avro, Bytes, Json
from flowgen.events import json_codec
from tests.support.flows import Failed, eventually, running, through

ALL = "SELECT * FROM event"
RECORD = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}


def avro(n):
    fastavro.schemaless_writer(datum := io.BytesIO(), RECORD, {"n": n})
    return Avro(json_codec.dumps(RECORD).decode(), datum.getvalue())


def arrow(**columns):
    return Arrow(pyarrow.record_batch(columns))


async def rows(query, data=None, resources=None, **fields):
    async with through({"sql": {"query": query, **fields}}, resources=resources) as send:
        return [row for event in await send({"n": 1} if data is None else data) for row in event.data]


@pytest.mark.parametrize("data", [{"n": 7}, [{"n": 7}], arrow(n=[7]), avro(7)])
async def test_each_form_of_data_is_the_table(data):
    assert await rows("SELECT a.n + b.n AS n FROM event a, event b", data) == [{"n": 14}]


async def test_a_buffers_batch_is_the_table():
    async with through({"buffer": {"size": 3}}, {"sql": {"query": "SELECT sum(n) AS n FROM event"}}) as send:
        sent = [send.flow["in"].send(data) for data in ({"n": 1}, arrow(n=[2, 3]), avro(4))]
        assert [(await one).failure for one in sent] == [None] * 3
        assert [event.data for event in send.flow["sink"].events] == [[{"n": 10}]]


async def test_missing_keys_are_null_and_nested_data_can_be_queried():
    data = [{"a": {"b": [1, 2]}, "none": None}, {"c": "x", "empty": {}}]
    assert await rows("SELECT a.b[2] AS b, c, none, empty FROM event", data) == [
        {"b": 2, "c": None, "none": None, "empty": None},
        {"b": None, "c": "x", "none": None, "empty": {}},
    ]


@pytest.mark.parametrize("data", [[{"n": 1, "x": "a"}], arrow(n=[1], x=["a"])])
async def test_a_schema_adds_and_types_columns_and_keeps_the_others(data):
    schema = '{"fields": [{"name": "n", "type": "utf8"}, {"name": "rare", "type": "int64"}]}'
    assert await rows(ALL, data, schema=schema) == [{"n": "1", "rare": None, "x": "a"}]


async def test_a_schema_takes_a_column_of_mixed_kinds():
    schema = '{"fields": [{"name": "n", "type": "utf8"}]}'
    assert await rows(ALL, [{"n": 1}, {"n": "a", "x": 2}], schema=schema) == [{"n": "1", "x": None}, {"n": "a", "x": 2}]
    assert await rows("SELECT count(n) AS n FROM event", [], schema=schema) == [{"n": 0}]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (ALL, []),
        ("SELECT e.a, b.c FROM event e JOIN (SELECT 1 AS k) USING (k)", []),
        ("SELECT * EXCLUDE (x) FROM event", []),
        ("SELECT count(*) AS n, sum(cents) AS cents FROM event", [{"n": 0, "cents": None}]),
        ("SELECT count(*) AS n, sum(e.amount) AS total FROM event e WHERE kind = 'a'", [{"n": 0, "total": None}]),
    ],
)
async def test_an_empty_array_is_an_empty_table(query, expected):
    assert await rows(query, []) == expected


async def test_no_rows_give_one_empty_batch_with_its_columns():
    async with through({"sql": {"query": f"{ALL} WHERE n > 1"}}) as send:
        [event] = await send({"n": 1})
    assert (event.payload.batch.schema.names, event.data) == (["n"], [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([{"n": 1}, {"n": "a"}], "column 'n', row 2"),
        ([1], "row 1 is a number"),
        (Bytes(b"x"), "raw bytes"),
        ({"a": {"": 1}}, "'a' has an empty key"),
        ({"a\0b": 1, "a": 2}, "has a NUL character"),
        ({"": 1, "v0": 2}, "'' and 'v0'"),
        (arrow(d=pyarrow.array([[1]], pyarrow.large_list(pyarrow.duration("ns")))), "cannot hold column 'd'"),
        (arrow(d=pyarrow.array([[1]], pyarrow.list_(pyarrow.duration("ns"), 1))), "cannot hold column 'd'"),
        ({"id": 1, "ID": 2}, "'id' and 'ID'"),
        ({"a": [{"id": 1, "ID": 2}]}, "'a.item.id' and 'a.item.ID'"),
        (arrow(d=pyarrow.array([1], pyarrow.duration("ns"))), "cannot hold column 'd'"),
    ],
)
async def test_data_that_is_no_table_fails_with_the_cause(data, cause):
    with pytest.raises(Failed, match=cause) as failed:
        await rows(ALL, data)
    assert failed.value.permanent


async def test_input_keeps_every_digit():
    data = arrow(
        at=pyarrow.array([1], pyarrow.timestamp("ns", "Europe/Berlin")),
        plain=pyarrow.array([1], pyarrow.timestamp("ns")),
        wide=pyarrow.array([10**50 + 1], pyarrow.decimal256(76, 0)),
        narrow=pyarrow.array([Decimal("1.10")], pyarrow.decimal256(20, 2)),
    )
    moment = "1970-01-01T00:00:00.000000001"
    expected = {"at": f"{moment}Z", "plain": moment, "wide": str(10**50 + 1), "narrow": Decimal("1.10")}
    assert await rows(ALL, data) == [expected]


TYPES = {
    "sum(9223372036854775807) + 9223372036854775807": 2**64 - 2,
    "18446744073709551615::UBIGINT": 2**64 - 1,
    "5::UHUGEINT": 5,
    "12345678901234567890.12::DECIMAL(30, 2)": Decimal("12345678901234567890.12"),
    f"'{10**50}'::BIGNUM": str(10**50),
    "INTERVAL '1 month 2 days 3.5 seconds'": "1 month 2 days 00:00:03.5",
    "TIMESTAMPTZ '2026-01-01 01:00:00+01'": "2026-01-01T00:00:00Z",
    "TIMESTAMPTZ '2026-01-01 00:00:00'::VARCHAR": "2026-01-01 00:00:00+00",
    "TIMESTAMP_NS '2026-01-01 00:00:00.000000001'": "2026-01-01T00:00:00.000000001",
    "TIMESTAMP_S '2026-01-01 00:00:01'": "2026-01-01T00:00:01",
    "TIMETZ '10:00:00+02'": "10:00:00+02",
    "TIME '10:00:00.000001'": "10:00:00.000001",
    "DATE '2026-01-31'": "2026-01-31",
    "'101'::BIT": "101",
    "'ab'::BLOB": "YWI=",
    "'a'::ENUM('a')": "a",
    "'00000000-0000-0000-0000-000000000001'::UUID": "00000000-0000-0000-0000-000000000001",
    "'[1]'::JSON": "[1]",
    "union_value(a := 1)": '{"a":1}',
    "[1]::VARIANT": "[1]",
    "'POINT(1 2)'::GEOMETRY": "POINT (1 2)",
    "[1, 2]::INT[2]": [1, 2],
    "NULL::INT[2]": None,
    "NULL": None,
    "0.1::FLOAT": 0.1,
    "(1, INTERVAL 1 DAY)": {"element1": 1, "element2": "1 day"},
    "{'a \"b': [MAP {1: INTERVAL 1 DAY}], 'c': NULL}": {'a "b': [{"1": "1 day"}], "c": None},
}


@pytest.mark.parametrize("file_format", ["parquet", "json", "csv"])
async def test_every_result_type_reaches_a_file(tmp_path, file_format):
    query = "SELECT " + ", ".join(f"{text} AS c{place}" for place, text in enumerate(TYPES))
    write = {"operation": "write", "path": f"file://{tmp_path}", "format": file_format}
    async with through({"sql": {"query": query}}, {"object_store": write}) as send:
        await send({"n": 1})
    read = {"operation": "read", "path": f"file://{tmp_path}/*"}
    async with through({"object_store": read}) as send:
        [[row]] = [event.data for event in await send()]
    found = dict(zip(TYPES, row.values(), strict=True))
    if file_format == "csv":  # it has no types, so only the exact numbers and the rest of the text are compared
        assert list(found.values())[:4] == list(TYPES.values())[:4]
        assert found["INTERVAL '1 month 2 days 3.5 seconds'"] == "1 month 2 days 00:00:03.5"
    else:
        assert found == TYPES


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (f"{2**127 - 1}::HUGEINT", "DECIMAL"),
        (f"{2**128 - 1}::UHUGEINT", "DECIMAL"),
        ("'infinity'::DATE", "'v' has an infinite"),
        ("[{'a': MAP {1: '-infinity'::TIMESTAMPTZ}}]", "'v' has an infinite"),
    ],
)
async def test_a_value_that_arrow_cannot_hold_fails(value, cause):
    with pytest.raises(Failed, match=cause):
        await rows(f"SELECT {value} AS v")


@pytest.mark.parametrize("last", ["4", "4::HUGEINT"])
async def test_repeated_column_names_are_numbered(last):
    assert await rows(f"SELECT 1 AS a, 2 AS a, 3 AS a_1, {last} AS A") == [{"a": 1, "a_2": 2, "a_1": 3, "A_3": 4}]


async def test_order_is_kept_when_a_column_is_cast():
    query = "SELECT sum(range) AS n, 'éé;' AS t FROM range(5000) GROUP BY range ORDER BY range DESC; -- the end"
    found = await rows(query)
    assert found[0]["t"] == "éé;"
    assert [row["n"] for row in found] == list(range(4999, -1, -1))


async def test_parameters_keep_their_types_and_text_stays_text():
    data = {"text": "'; DROP TABLE event; -- {{event.id}}", "n": 2**70, "list": [1, 2], "map": {"a": True}, "no": None}
    parameters = [*("{{event.data." + key + "}}" for key in data), 1.5, "n={{event.data.list.0}}"]
    [row] = await rows("SELECT $1, $2, $3, $4, $5, $6, $7", data, parameters=parameters)
    assert list(row.values()) == [*data.values(), 1.5, "n=1"]


@pytest.mark.parametrize(
    "value", [{"key": ["a"], "value": [2]}, [2**53 + 1, 0.5], [], {}, [None], {"a": {}, "b": None}, [[1], []]]
)
async def test_an_array_or_an_object_is_the_same_as_a_parameter(value):
    assert await rows("SELECT $1 AS v", {"v": value}, parameters=["{{event.data.v}}"]) == [{"v": value}]


@pytest.mark.parametrize(("value", "cause"), [(b'[1, "a"]', "mixes kinds"), (b"1." + b"1" * 45, "more than 38 digits")])
async def test_a_parameter_that_would_change_is_refused(value, cause):
    with pytest.raises(Failed, match=cause):
        await rows("SELECT $1", Json.parse(b'{"v": %b}' % value), parameters=["{{event.data.v}}"])


async def test_a_query_that_does_not_read_the_event_takes_any_data():
    assert await rows("SELECT $1 + 1 AS n", {"n": 1, "mixed": [1, "a"]}, parameters=["{{event.data.n}}"]) == [{"n": 2}]


async def test_the_environment_fills_the_query_and_stays_out_of_errors(monkeypatch):
    monkeypatch.setenv("SALT", "hunter2")
    assert await rows("SELECT '{{env.SALT}}' AS s, '{{1}}' AS t") == [{"s": "hunter2", "t": "{{1}}"}]
    with pytest.raises(Failed, match="nope") as failed:
        await rows("SELECT md5('{{env.SALT}}'), nope FROM event")
    assert "hunter2" not in str(failed.value)
    for query, parameters in (("SELECT '{{env.SALT}}'::INT", []), ("SELECT $1::INT", ["{{env.SALT}}"])):
        with pytest.raises(Failed, match=r"convert string '\{\{env.SALT\}\}' to INT"):
            await rows(query, parameters=parameters)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT n,\n  nope\nFROM event", 'line 2: .*"nope" not found.*declare it in `schema`'),
        ("SELECT sum(n),\n min('a' || n)::INT FROM event;", "line 2: .*'a1' to INT"),
        ("SELECT n\n\nFROM events", "line 3: .*events does not exist"),
        ("SELECT\n (CASE WHEN range > 1500000 THEN 'a' ELSE '1' END)::INT FROM range(2000000)", "line 2: .*'a' to INT"),
    ],
)
async def test_an_error_names_the_cause_and_the_line(query, cause):
    with pytest.raises(Failed, match=cause) as failed:
        await rows(query, batch_size=500_000)
    assert failed.value.permanent


async def test_each_batch_has_an_id_of_its_own_that_is_the_same_in_each_delivery():
    query = "SELECT range % 5 AS k, count(*) FROM range(100) GROUP BY k"
    async with through({"sql": {"query": query, "batch_size": 2}}) as send:
        first, again = [[(event.id, event.data) for event in await send({"n": 1}, id="f-1")] for _ in range(2)]
    assert [id for id, _ in first] == ["f-1", "f-1-part2", "f-1-part3"]
    assert first == again


async def test_a_large_batch_stays_one_batch():
    async with through({"sql": {"query": ALL}}) as send:
        assert [event.payload.batch.num_rows for event in await send(arrow(n=range(25_000)))] == [25_000]


async def test_into_joins_the_batches():
    task = {"query": "SELECT range AS r FROM event, range(3) WHERE r < n", "batch_size": 1, "into": "found"}
    async with through({"sql": task}) as send:
        assert [event.data for event in await send({"n": 2})] == [{"n": 2, "found": [{"r": 0}, {"r": 1}]}]
        assert [event.data for event in await send({"n": 0})] == [{"n": 0, "found": []}]


LOOKUPS = {
    "t.csv": "code;name\r\n007;Köln\r\n008;Bonn\r\n",
    "t.json": '[{"code": "007", "name": "Köln"}]',
    "t.jsonl": '{"code": "008"}\n{"code": "007", "name": "Köln"}\n',
    "t.parquet": None,
}


@pytest.mark.parametrize("name", LOOKUPS)
async def test_a_lookup_table_is_joined(tmp_path, name):
    if LOOKUPS[name]:
        (tmp_path / name).write_text(LOOKUPS[name])
    else:
        pyarrow.parquet.write_table(pyarrow.table({"code": ["007"], "name": ["Köln"]}), tmp_path / name)
    (tmp_path / "q.sql").write_text('SELECT name FROM event JOIN "my towns" USING (code)')
    tables = {"my towns": {"resource": name, "batch_size": 1}}
    assert await rows({"resource": "q.sql"}, {"code": "007"}, tmp_path, tables=tables) == [{"name": "Köln"}]


async def test_a_lookup_table_without_rows_needs_a_schema(tmp_path):
    (tmp_path / "t.csv").write_text("code\n")
    query, table = "FROM event ANTI JOIN t USING (code)", {"resource": "t.csv"}
    with pytest.raises(AssertionError, match=r"tables.t: t.csv has no rows"):
        await rows(query, None, tmp_path, tables={"t": table})
    table["schema"] = '{"fields": [{"name": "code", "type": "utf8"}]}'
    assert await rows(query, {"code": "a"}, tmp_path, tables={"t": table}) == [{"code": "a"}]


async def test_a_list_parameter_can_be_searched():
    query = "FROM event WHERE list_contains($1, code) AND code NOT IN $2"
    assert await rows(query, [{"code": "DE"}, {"code": "US"}], parameters=[["DE", "FR"], []]) == [{"code": "DE"}]


async def test_a_file_that_an_inbox_reads_again_adds_no_output(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n3\n4\n")
    tasks = [
        {"object_store_inbox": {"name": "in", "path": f"file://{tmp_path}/*.csv", "min_age": "0s", "batch_size": 2}},
        {"sql": {"name": "q", "query": "SELECT n * 2 AS n FROM event", "batch_size": 1}},
        {"object_store": {"name": "out", "operation": "write", "path": f"file://{tmp_path}/out"}},
        {"probe": {"name": "sink"}},
    ]
    for _ in range(2):  # a restart, which forgets the file
        async with running(tasks) as flow:
            await eventually(lambda: len(flow["sink"].events) == 4)
    assert sorted(pyarrow.parquet.read_table(tmp_path / "out")["n"].to_pylist()) == [2, 4, 6, 8]
