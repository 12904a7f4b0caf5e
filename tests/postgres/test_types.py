"""What a query gives for each type, and that writing it back gives an equal table."""

import datetime
import io
import json
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from flowgen.api import Arrow, Avro, Json
from flowgen.events.payloads import Batch
from tests.support.flows import Failed

TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'so, "so"');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE DOMAIN days AS date[];
"""
TEXTS = ["", "NULL", "\\N", 'a,"b"\\', "a\r\n\\.\nb", " {é\t😀} "]
SAMPLES = {
    "bool": ["t", "f"],
    "int2": ["-32768"],
    "int4": ["2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["0.1", "NaN", "Infinity", "-Infinity", "1e-45", "-0", "3.4028235e38"],
    "float8": ["0.30000000000000004", "NaN", "Infinity", "-Infinity", "5e-324", "-0", "1.7976931348623157e308"],
    "numeric": ["1.10", "NaN", "Infinity", "-1e-60", "9" * 100],
    "numeric(6,2)": ["1.10"],
    "money": ["-1234.56"],
    "text": TEXTS,
    "char(3)": ["a"],
    "bit(3)": ["101"],
    "bytea": ["\\x", "\\x00ff5c22"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ['{"a": 1.10,  "a": null}', "null", '"text"', "[1, [2]]"],
    "jsonb": ['{"a": 1.10}', "null", '"7"'],
    "xml": ["<a>b</a>"],
    "date": ["2026-01-31", "infinity", "-infinity", "0044-03-15 BC", "0001-02-29 BC", "5874897-12-31", "10000-01-01"],
    "time": ["00:00", "23:59:59.999999", "01:02:03.5", "24:00"],
    "timetz": ["10:00+05:30"],
    "timestamp": ["2026-01-31 09:30:00.000001", "infinity", "-infinity", "4713-01-01 00:00:00.5 BC", "200000-01-01"],
    "timestamptz": ["2026-01-31 09:30+05:30", "0001-01-01 00:00+00", "infinity", "0044-03-15 12:00+00 BC"],
    "interval": ["1 year -2 mons 3 days -04:05:06.789", "-1 days +01:00", "178000000 years", "infinity"],
    "int4range": ["[1,5)", "empty", "(,)"],
    "tstzrange": ['["2026-01-01 00:00+01",infinity)'],
    "nummultirange": ["{[1.10,2],(3,)}"],
    "inet": ["10.0.0.1/8", "::1"],
    "box": ["(1,2),(0,0.1)"],
    "tsvector": ["'a b':1 c"],
    "mood": ['so, "so"'],
    "pair": ['(1,"a ""b""")', "(,)"],
    "positive": ["1"],
}
SHAPES = {
    "int[]": ["{{1,NULL},{3,4}}", "{}", "{{5}}"],
    "text[]": ["{{{a}},{{NULL}}}"],
    "int2[]": ["{1}", "{{1}}", "[0:1]={7,8}"],
    "jsonb[]": ['{{"[1]","null"},{NULL,"{}"}}'],
    "days": ["{infinity,2026-01-31}"],
}


def read(db, query, **fields):
    return {"postgres_query": {**db.fields, "query": query, **fields}}


def write(db, table, **fields):
    return {"postgres_write": {**db.fields, "table": table, **fields}}


def texts_of(db, table):
    names = db.sql(
        "SELECT column_name FROM information_schema.columns WHERE table_name = %s ORDER BY ordinal_position", table
    )
    return db.sql(f"SELECT {', '.join(f'{name}::text' for (name,) in names)} FROM {table} ORDER BY id")


@pytest.fixture
def every_type(db):
    """`source` has a column of each type and of its array, and a row for each sample. `target` is like it."""
    db.sql(TYPES)
    samples = [*SAMPLES.items(), *SHAPES.items()]
    columns = [f"c{index} {kind}" for index, (kind, _) in enumerate(samples)]
    columns += [f"a{index} {kind}[]" for index, kind in enumerate(SAMPLES)]
    db.sql(f"CREATE TABLE source (id int PRIMARY KEY, {', '.join(columns)})")
    db.sql("CREATE TABLE target (LIKE source INCLUDING ALL)")
    for row in range(8):
        cells = [values[row] if row < len(values) else None for _, values in samples]
        db.sql(f"INSERT INTO source VALUES (%s{', %s' * len(cells)})", row, *cells)
    arrays = ", ".join(f"a{index} = ARRAY[c{index}, NULL]" for index in range(len(SAMPLES)))
    db.sql(f"UPDATE source SET {arrays} WHERE id < 7")
    return db


@pytest.mark.parametrize(("change_type", "batch_size"), [(None, 100), (None, 1), ("upsert", 3)])
async def test_a_querys_output_written_back_gives_an_equal_table(every_type, change_type, batch_size):
    db = every_type
    for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Tokyo'", "IntervalStyle = sql_standard"):
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")
    db.sql(f"ALTER DATABASE {db.name} SET bytea_output = escape; ALTER DATABASE {db.name} SET extra_float_digits = -3")
    tasks = read(db, "TABLE source", batch_size=batch_size), write(db, "target", change_type=change_type)
    async with db.through(*tasks) as send:
        await send()
    assert texts_of(db, "target") == texts_of(db, "source")


async def test_the_json_view_of_a_querys_output_can_be_written_back_too(every_type):
    db = every_type
    # JSON has no NaN, and to a JSON column a string is a string.
    kinds = [*SAMPLES, *SHAPES]
    lossy = [
        f"{side}{index}" for index, kind in enumerate(kinds) if kind.startswith(("float", "json")) for side in "ca"
    ]
    for table in ("source", "target"):
        db.sql(f"ALTER TABLE {table} {', '.join(f'DROP IF EXISTS {name}' for name in lossy)}")
    async with db.through(
        read(db, "TABLE source"), {"script": {"code": "event.data + []"}}, write(db, "target")
    ) as send:
        await send()
    assert texts_of(db, "target") == texts_of(db, "source")


async def test_each_type_has_its_arrow_type_and_its_view(db):
    db.sql(TYPES)
    expected = {
        "true": (pa.bool_(), True),
        "1::int2": (pa.int16(), 1),
        "1::positive": (pa.int32(), 1),
        "0.1::float4": (pa.float32(), 0.1),
        "1.10": (pa.string(), "1.10"),
        "'\\x00ff'::bytea": (pa.binary(), "AP8="),
        "'sad'::mood": (pa.string(), "sad"),
        "'[1]'::jsonb": (pa.string(), "[1]"),
        "'-infinity'::date": (pa.date32(), "-infinity"),
        "'0044-03-15 BC'::date": (pa.date32(), "-0043-03-15"),
        "'09:30'::time": (pa.time64("us"), "09:30:00.000000"),
        "'infinity'::timestamp": (pa.timestamp("us"), "infinity"),
        "'2026-01-31 09:30+01'::timestamptz": (pa.timestamp("us", "UTC"), "2026-01-31T08:30:00Z"),
        "'1 month 90 minutes'::interval": (pa.string(), "1 mon 01:30:00"),
        "'{{1,NULL}}'::int8[]": (pa.list_(pa.list_(pa.int64())), [[1, None]]),
        "'{sad}'::mood[]": (pa.list_(pa.string()), ["sad"]),
        "'{2}'::positive[]": (pa.list_(pa.int32()), [2]),
        "'{infinity}'::days": (pa.list_(pa.date32()), ["infinity"]),
        "'[0:0]={1}'::int[]": (pa.string(), "[0:0]={1}"),
    }
    async with db.through(read(db, "{{{event.data.query}}}")) as send:
        [event] = await send({"query": f"SELECT {', '.join(expected)}"})
        found = zip(event.payload.batch.schema.types, event.data[0].values(), strict=True)
        assert dict(zip(expected, found, strict=True)) == expected
        with pytest.raises(Failed, match=r"column 'far': 294276-01-01 00:00:00 is later than Arrow can hold.*::text"):
            await send({"query": "SELECT '294276-01-01'::timestamp AS far"})


async def test_json_values_fit_their_columns(db):
    db.sql("CREATE TABLE t (n int8, x numeric, s text, j jsonb, js jsonb[], m int[], b bytea, c bytea, at timestamptz)")
    row = b"""{"n": 1e3, "x": 0.12345678901234567890123, "s": {"a": [true]}, "j": "7", "js": [[1], "a", null],
        "m": [[1.0, null]], "b": "AP8=", "c": "\\\\x00ff", "at": "2026-01-31T09:30:00+01:00"}"""
    async with db.through(write(db, "t")) as send:
        await send(Json.parse(row))
        with pytest.raises(Failed, match="column 'b', row 2: 'a b' is neither base64"):
            await send([{"n": 1}, {"b": "a b"}])
    at = datetime.datetime(2026, 1, 31, 8, 30, tzinfo=datetime.UTC)
    exact = Decimal("0.12345678901234567890123")
    assert db.sql("TABLE t") == [
        (1000, exact, '{"a":[true]}', "7", [[1], "a", None], [[1, None]], b"\0\xff", b"\0\xff", at)
    ]


@pytest.mark.parametrize("buffered", [False, True])
async def test_arrow_from_elsewhere_fits_its_columns(db, buffered):
    cases = [
        ("numeric", pa.array([Decimal("0.0000000100")], pa.decimal128(20, 10)), "0.0000000100"),
        ("int8", pa.array([1e15]), "1000000000000000"),
        ("int4", pa.array([Decimal("5.00")]), "5"),
        ("numeric", pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        ("text", pa.array(["a"]).dictionary_encode(), "a"),
        ("text", pa.array(["a"], pa.string_view()), "a"),
        ("text", pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "1970-01-01T00:00:00Z"),
        ("timestamp", pa.array([1500_000], pa.timestamp("ns", "Asia/Tokyo")), "1970-01-01 00:00:00.0015"),
        ("date", pa.array([86_400_000], pa.date64()), "1970-01-02"),
        ("date", pa.array(["-0043-03-15"]), "0044-03-15 BC"),
        ("interval", pa.array([-90_500], pa.duration("ms")), "-00:01:30.5"),
        ("interval", pa.array([(1, -2, 3000)], pa.month_day_nano_interval()), "1 mon -2 days +00:00:00.000003"),
        ("jsonb", pa.array([{"a": [1], "b": b"\xff"}]), '{"a": [1], "b": "/w=="}'),
        ("jsonb", pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), '{"k": 1}'),
        ("bytea", pa.array([b"\0\xff"], pa.binary(2)), "\\x00ff"),
        ("float4[]", pa.array([[0.5, float("nan")]], pa.large_list(pa.float32())), "{0.5,NaN}"),
        ("int4", pa.nulls(1), None),
    ]
    columns = ", ".join(f"c{index} {kind}" for index, (kind, _, _) in enumerate(cases))
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    payload = Arrow(pa.record_batch({"id": [1]} | {f"c{index}": case[1] for index, case in enumerate(cases)}))
    async with db.through(write(db, "t", change_type="upsert")) as send:
        await send(Batch([payload, Json({"id": 1})], {}) if buffered else payload)
    assert texts_of(db, "t") == [("1", *(text for _, _, text in cases))]


async def test_avro_keeps_its_bytes_times_and_nan(db):
    db.sql("CREATE TABLE t (id int, b bytea, at timestamp, x float8, j jsonb)")
    types = {"id": "int", "b": "bytes", "at": {"type": "long", "logicalType": "timestamp-micros"}}
    types |= {"x": "double", "j": "string"}
    schema = {"type": "record", "name": "Row", "fields": [{"name": name, "type": kind} for name, kind in types.items()]}
    datum = io.BytesIO()
    fastavro.schemaless_writer(datum, schema, {"id": 1, "b": b"\xff", "at": 1, "x": float("nan"), "j": "[1]"})
    async with db.through(write(db, "t")) as send:
        await send(Avro(json.dumps(schema), datum.getvalue()))
    assert texts_of(db, "t") == [("1", "\\xff", "1970-01-01 00:00:00.000001", "NaN", "[1]")]


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
async def test_infinity_survives_a_file(db, tmp_path, file_format):
    db.sql("CREATE TABLE source (at timestamptz, day date); CREATE TABLE target (LIKE source)")
    db.sql("INSERT INTO source VALUES ('infinity', '-infinity'), ('0044-03-15 BC', '2024-01-02')")
    folder = f"file://{tmp_path}/out"
    async with db.through(
        {"postgres_query": {**db.fields, "query": "TABLE source"}},
        {"object_store": {"name": "save", "operation": "write", "path": folder, "format": file_format}},
        {"object_store": {"name": "load", "operation": "read", "path": "{{event.data.url}}", "within": folder}},
        {"postgres_write": {**db.fields, "table": "target"}},
    ) as send:
        await send({})
    assert db.sql("SELECT at::text, day::text FROM target") == db.sql("SELECT at::text, day::text FROM source")
