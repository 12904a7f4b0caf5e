"""Folders as Spark and Hive write them."""

import json

import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest
from structlog.testing import capture_logs

from flowgen.events.payloads import Json
from flowgen.events.rows import rows_of
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import FormatOptions
from tests.object_store.files import zipped
from tests.support.flows import Failed, through

REGIONS = ["north", "a/b=c%20 é+#", None, "", "__HIVE_DEFAULT_PARTITION__", "007", ".."]
ROWS = [{"id": n, "регион": it, "floor": n % 2 - 1, "open": n > 2} for n, it in enumerate(REGIONS)]


@pytest.fixture
def local(folder_in):
    return folder_in("file")


async def read(folder, path="**", **fields):
    async with through(folder.task("read", path, **fields)) as send:
        return sorted((row for event in await send() for row in rows_of(event.payload)), key=lambda row: row["id"])


def warnings(logs):
    return [line for line in logs if line["log_level"] == "warning"]


@pytest.mark.parametrize(
    ("system", "kind"), [*(("file", kind) for kind in ("parquet", "avro", "csv", "json", "jsonl")), ("s3", "parquet")]
)
async def test_what_is_written_with_partitions_reads_back(folder_in, system, kind):
    folder, hive = folder_in(system), {"partition_keys": ["регион", "floor", "open"]}
    async with through(folder.task("write", format=kind, hive_partition_options=hive)) as send:
        await send(ROWS)
    assert await read(folder, hive_partitioning=True) == ROWS


async def test_a_folder_that_another_tool_wrote_is_read_as_that_tool_reads_it(local):
    path, table = local.url.removeprefix("file://"), pyarrow.table({"id": [1, 2, 3], "city": ["a b/é", None, "x"]})
    pyarrow.dataset.write_dataset(table, path, format="parquet", partitioning=["city"], partitioning_flavor="hive")
    markers = ["_SUCCESS", "._SUCCESS.crc", "city=x/.part-0.parquet.crc", "_metadata", "_committed_12", "x_$folder$"]
    for name in markers:
        local.put(name, "no data")
    expected = pyarrow.dataset.dataset(path, partitioning="hive", exclude_invalid_files=True).to_table().sort_by("id")
    assert await read(local, hive_partitioning=True, delete_after_read=True) == expected.to_pylist()
    assert sorted(local.files()) == sorted(markers)


async def test_only_markers_are_skipped_and_only_when_not_asked_for(local):
    for number, name in enumerate(["a/_SUCCESS", "a/_notes", "a/.hidden"]):
        local.put(name, json.dumps({"id": number}))
    assert await read(local, format="json") == [{"id": 1}, {"id": 2}]
    assert await read(local, "*/_SUCCESS", format="json") == [{"id": 0}]
    async with through(local.task("list", "**")) as send:
        assert len((await send())[0].data["files"]) == 3


async def test_a_column_that_is_left_out_is_warned_of_once(local):
    local.put("region=north/a.csv", "id\n1\n")
    local.put("region=south/a.csv", "id\n2\n")
    with capture_logs() as logs:
        assert await read(local) == [{"id": 1}, {"id": 2}]
        assert await read(local, hive_partitioning=False) == [{"id": 1}, {"id": 2}]
        assert [row["region"] for row in await read(local, hive_partitioning=True)] == ["north", "south"]
    (warning,) = warnings(logs)
    assert warning["columns"] == ["region"] and "`hive_partitioning: true`" in warning["event"]


@pytest.mark.parametrize("kind", ["parquet", "avro", "jsonl"])
async def test_a_column_in_the_file_wins(local, kind):
    async with through(local.task("write", "region=folder", format=kind)) as send:
        await send([{"id": 1, "region": "file"}, {"id": 2, "region": None}])
    with capture_logs() as logs:
        for fields in ({}, {"hive_partitioning": True}):
            assert [row["region"] for row in await read(local, **fields)] == ["file", None]
    assert not warnings(logs)


async def test_a_column_has_one_type_in_all_the_folders(local):
    local.put("month=04/code=1/rate=0.5/a.csv", "id\n1\n")
    local.put("month=12/code=02/a.csv", "id\n2\n")
    assert await read(local, hive_partitioning=True) == [
        {"id": 1, "month": 4, "code": "1", "rate": 0.5},
        {"id": 2, "month": 12, "code": "02", "rate": None},
    ]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "schema",
    [
        {"fields": [{"name": "zip", "type": "utf8", "nullable": False}, {"name": "id", "type": "int32"}]},
        {"type": "record", "name": "R", "fields": [{"name": "zip", "type": "string"}, {"name": "id", "type": "int"}]},
    ],
)
async def test_a_schema_sets_the_type_of_a_folders_column(local, schema, has_header):
    local.put("zip=10115/a.csv", "id\n" * has_header + "1\n")
    fields = {"hive_partitioning": True, "schema": json.dumps(schema), "has_header": has_header}
    assert await read(local, **fields) == [{"zip": "10115", "id": 1}]
    local.put("id=x/a.csv", "zip\n" * has_header + "1\n")
    with pytest.raises(Failed, match=r"folders of .*id=x/a\.csv: column 'id': 'x' is not a number"):
        await read(local, **fields)


async def test_parquet_files_that_would_not_join_are_warned_of_and_a_schema_joins_them(local):
    data = [{"id": 1, "note": None, "total": 1}, {"id": 2, "note": "x", "total": 1.5}, {"id": 3, "note": None}]
    types = {"id": "int64", "note": "utf8", "total": "float64"}
    schema = json.dumps({"fields": [{"name": name, "type": kind} for name, kind in types.items()]})
    with capture_logs() as logs:
        for fields in ({}, {"schema": schema}):
            async with through(local.task("write", format="parquet", file_name="{{event.data.id}}", **fields)) as send:
                for row in data:
                    await send(row)
    assert [(line["column"], "set `schema`" in line["event"]) for line in warnings(logs)] == [
        ("note", True),
        ("total", True),
    ]
    assert pyarrow.parquet.read_table(local.url.removeprefix("file://"))["note"].to_pylist() == [None, "x", None]


async def test_each_avro_file_in_an_archive_keeps_its_own_schema(local):
    rows = [{"id": 1, "qty": 5}, {"id": 2, "price": 7}]
    files = [formats.plan_write(Json([row]), FormatOptions(format="avro"), None).content for row in rows]
    local.put("shop=a/all.zip", zipped({f"{number}.avro": file for number, file in enumerate(files)}))
    assert await read(local, hive_partitioning=True) == [row | {"shop": "a"} for row in rows]
