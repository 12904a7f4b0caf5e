import asyncio
import json
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet
import pytest

from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes
from flowgen.tasks.object_store import locations
from tests.nats.broker import Broker
from tests.support.flows import REPOSITORY, Failed, eventually, example, flowgen, running, through
from tests.support.servers import free_port

ROWS = [{"id": 2**53 + 1, "price": Decimal("12345678901234567890.123456789"), "zip": "00123"}]


@pytest.fixture(params=["file", "s3", "gcs", "azure"])
def folder(request, folder_in):
    return folder_in(request.param)


@pytest.fixture
def local(folder_in):
    return folder_in("file")


def rows(events):
    return [row for event in events for row in event.data]


async def test_what_is_written_is_read_back_exactly(folder):
    read = {**folder.task("read")["object_store"], "path": "{{event.data.url}}", "within": folder.url}
    async with through(folder.task("write", "out", format="parquet"), {"object_store": read}) as send:
        (event,) = await send(ROWS, id="a/b #1?")
    assert event.data == ROWS
    assert list(folder.files()) == ["out/a%2Fb%20%231%3F.parquet"]
    assert event.meta["file"].endswith("/out/a%2Fb%20%231%3F.parquet")


async def test_a_file_of_several_ranges_is_read_in_batches(folder):
    folder.put("big.csv", "n,text\n" + "".join(f"{n},{'x' * 200}\n" for n in range(25_000)))
    async with through(folder.task("read", "big.csv")) as send:
        events = await send()
    assert [event.payload.batch.num_rows for event in events] == [10_000, 10_000, 5000]
    assert events[-1].payload.batch["n"][-1].as_py() == 24_999


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        ("in", {}, "a.csv,day#1 é.csv,day2.json"),
        ("in/", {"recursive": True}, "a.csv,day#1 é.csv,day2.json,old/day3.csv"),
        ("in/*.csv", {}, "a.csv,day#1 é.csv"),
        ("in/day*", {}, "day#1 é.csv,day2.json"),
        ("in/**/day*.csv", {}, "day#1 é.csv,old/day3.csv"),
        ("in/[a-c].cs?", {}, "a.csv"),
        ("nothing", {}, ""),
    ],
)
async def test_list_takes_folders_and_globs(folder, path, fields, expected):
    if folder.is_emulated_gcs:
        expected = expected.replace("#", "")  # it cuts a name there
    for name in ("in/a.csv", "in/day#1 é.csv", "in/day2.json", "in/old/day3.csv", "inner/day4.csv"):
        folder.put(name.replace("#", "") if folder.is_emulated_gcs else name, "abc")
    async with through(folder.task("list", path, **fields)) as send:
        (event,) = await send()
    files = event.data["files"]
    assert ",".join(file["url"].removeprefix(f"{folder.url}/in/") for file in files) == expected
    assert all(file["size"] == 3 and file["last_modified"][:2] == "20" and file["e_tag"] for file in files)


async def test_a_file_added_after_the_first_listing_is_found(folder):
    folder.put("a.json", "[1]")
    async with through(folder.task("read", "*.json")) as send:
        assert rows(await send()) == [1]
        folder.put("b.json", "[2]")
        folder.put("a.json", "[3]")
        assert rows(await send()) == [3, 2]


async def test_a_missing_file_is_a_permanent_error_unless_skipped(folder):
    async with through(folder.task("read", "gone.csv")) as send:
        with pytest.raises(Failed, match=r"there is no file .*gone\.csv") as failed:
            await send()
    assert failed.value.permanent
    async with through(folder.task("read", "gone.csv", if_missing="skip")) as send:
        assert await send() == []


async def test_a_missing_file_that_was_written_as_bytes_points_to_add_extension(folder_in):
    folder = folder_in("file")
    folder.put("list.csv.bin", "a\n1\n")
    async with through(folder.task("read", "list.csv")) as send:
        with pytest.raises(Failed, match="add_extension: false"):
            await send()


def test_a_web_address_points_to_http_request():
    with pytest.raises(PermanentError, match="download it with http_request"):
        locations.parse("https://acme.example/prices.xlsx")


async def test_delete_after_read_waits_for_the_ack(folder):
    folder.put("a.json", "[1]")
    async with through(folder.task("read", "*.json", delete_after_read=True)) as send:
        sink = send.flow["sink"]
        sink.behave = lambda event: 1 / 0
        with pytest.raises(Failed):
            await send()
        gate = sink.stall()
        first = asyncio.create_task(send())
        await eventually(lambda: len(sink.events) == 2)
        second = asyncio.create_task(send())
        await eventually(lambda: send.flow.stats("t0").filtered)
        assert list(folder.files()) == ["a.json"]
        gate.set()
        await asyncio.gather(first, second)
        assert (folder.files(), len(sink.events)) == ({}, 2)


async def test_a_file_replaced_after_it_was_read_is_not_deleted(folder):
    folder.put("a.json", "[1]")
    async with through(folder.task("read", "a.json", delete_after_read=True)) as send:
        gate = send.flow["sink"].stall()
        sent = asyncio.create_task(send())
        await eventually(lambda: send.flow["sink"].events and not send.flow.runner.graphs[0].nodes[0].jobs)
        folder.put("a.json", "[2, 3]")
        gate.set()
        await sent
    assert folder.files() == {"a.json": b"[2, 3]"}


async def test_a_file_that_changes_while_it_is_read_fails(folder_in):
    for folder in map(folder_in, ("file", "s3")):
        folder.put("a.jsonl", f'"{"x" * 1000}"\n' * 10_000)
        async with through(folder.task("read", "a.jsonl", batch_size=1000, delete_after_read=True)) as send:
            send.flow["sink"].behave = lambda event, folder=folder: folder.put("a.jsonl", "1\n")
            with pytest.raises(Failed, match="changed while it was read"):
                await send()
        assert folder.files() == {"a.jsonl": b"1\n"}


async def test_events_that_share_an_id_keep_their_own_files(folder):
    if folder.is_emulated_gcs:
        pytest.skip("the GCS emulator ignores the create-only condition")
    twice = {"script": {"code": "[event.data, event.data]"}}
    name = {"script": {"code": 'event.id = "same"; event'}}
    async with through(twice, {"iterate": {}}, name, folder.task("write")) as send:
        for data in (1, 2, 1, 2):  # the last two are redeliveries
            await send(data)
    assert sorted(folder.files().values()) == [b"1", b"1", b"2", b"2"]
    assert "same.json" in folder.files()


async def test_file_name_replaces_and_no_name_never_does(local):
    async with through(local.task("write", "a", file_name="{{event.data.day}}.json")) as send:
        await send({"day": "mon"})
        (event,) = await send({"day": "mon", "n": 2})
    assert local.files() == {"a/mon.json": b'{"day":"mon","n":2}'}
    assert (event.data["status"], event.data["size"], event.id) == ("success", 19, event.data["e_tag"])
    async with through(local.task("write", "b")) as send:
        await asyncio.gather(*(send(1) for _ in range(50)))
    assert len(local.files()) == 51


async def test_bad_data_leaves_the_old_file(folder):
    folder.put("report.parquet", "old")
    async with through(folder.task("write", format="parquet", file_name="report")) as send:
        with pytest.raises(Failed, match="column 'n', row 2"):
            await send([{"n": 1}, {"n": "x"}])
    assert folder.files() == {"report.parquet": b"old"}


def test_a_local_write_that_fails_halfway_leaves_the_old_file(local, tmp_path):
    import resource

    local.put("report.bin", "old")
    source = {"generate": {"name": "big", "count": 1, "payload": "x" * 200_000}}
    write = local.task("write", name="out", format="bytes", file_name="report", retry={"max_attempts": 1})
    source["generate"]["retry"] = {"max_attempts": 1}
    (tmp_path / "flow.yaml").write_text(json.dumps({"flow": {"tasks": [source, write]}}))
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    result = flowgen("run", tmp_path / "flow.yaml", preexec_fn=limit)
    assert (result.returncode, "File too large" in result.stderr) == (1, True), result.stderr
    assert [(path.name, path.read_text()) for path in Path(f"/{local.location.key}").iterdir()] == [
        ("report.bin", "old")
    ]


async def test_an_upload_that_is_cut_off_leaves_the_old_object(folder_in):
    folder = folder_in("s3")
    if "aws_endpoint" not in folder.login:
        pytest.skip("needs a relay in front of MinIO")
    folder.put("report.bin", "old")

    async def relay(reader, writer):
        upstream_reader, upstream = await asyncio.open_connection(*folder.login["aws_endpoint"][7:].split(":"))

        async def pump(source, sink, left):
            while left > 0 and (data := await source.read(65536)):
                sink.write(data)
                left -= len(data)
            writer.transport.abort()
            upstream.close()

        await asyncio.gather(
            pump(reader, upstream, 10**6), pump(upstream_reader, writer, 10**9), return_exceptions=True
        )

    server = await asyncio.start_server(relay, "127.0.0.1", port := free_port())
    options = {"aws_endpoint": f"http://127.0.0.1:{port}"}
    async with through(folder.task("write", file_name="report", client_options=options)) as send:
        with pytest.raises(Failed) as failed:
            await send(Bytes(b"x" * 20 * 10**6))
    server.close()
    assert not failed.value.permanent
    assert folder.files() == {"report.bin": b"old"}


async def test_partitions_follow_the_events_time_and_its_columns(local):
    hive = {"partition_keys": ["EventDate", "region", "EventHour"]}
    data = [{"region": region, "n": n} for n, region in enumerate(["eu", "../x", None, "eu"])]
    async with through(local.task("write", format="jsonl", hive_partition_options=hive)) as send:
        assert len(await send(data, id="b", timestamp=1933488000 * 10**6)) == 3
    day = "year=2031/month=04/day=09/region"
    assert local.files() == {
        f"{day}=eu/hour=08/b.jsonl": b'{"n":0}\n{"n":3}\n',
        f"{day}=..%2Fx/hour=08/b.jsonl": b'{"n":1}\n',
        f"{day}=__HIVE_DEFAULT_PARTITION__/hour=08/b.jsonl": b'{"n":2}\n',
    }


async def test_move_takes_only_what_the_glob_matches(folder):
    for name in ("in/a.csv", "in/b.csv", "in/c.json"):
        folder.put(name, name)
    async with through(folder.task("move", source=f"{folder.url}/in/*.csv", destination=f"{folder.url}/done")) as send:
        assert (await send())[0].data["files_moved"] == 2
    assert folder.files() == {"done/a.csv": b"in/a.csv", "done/b.csv": b"in/b.csv", "in/c.json": b"in/c.json"}


@pytest.mark.parametrize(
    ("source", "destination", "cause"),
    [("in/**", "done", "would both become"), ("in", "in", "destination already"), ("in", "old", "exists and differs")],
)
async def test_a_move_that_would_lose_a_file_moves_none(local, source, destination, cause):
    for name in ("in/a.csv", "in/b.csv", "in/x/b.csv", "old/b.csv"):
        local.put(name, name)
    before = local.files()
    task = local.task("move", source=f"{local.url}/{source}", destination=f"{local.url}/{destination}")
    async with through(task) as send:
        with pytest.raises(Failed, match=cause):
            await send()
    assert local.files() == before


async def test_listed_files_move_between_stores_and_a_repeat_is_harmless(local, folder_in):
    remote = folder_in("s3")
    local.put("a.csv", "a")
    fields = {"source_files": "{{event.data.files}}", "destination": remote.url}
    async with through(local.task("list"), remote.task("move", **fields)) as send:
        with pytest.raises(Failed, match="set `within`"):
            await send()
    fields["source_files"] = [f"{local.url}/{{{{event.data}}}}"]
    async with through(remote.task("move", **fields)) as send:
        assert [(await send("a.csv"))[0].data["files_moved"] for _ in range(2)] == [1, 1]
    assert (local.files(), remote.files()) == ({}, {"a.csv": b"a"})
    async with through(remote.task("move", source=remote.url, destination=local.url)) as send:
        await send()
    assert (local.files(), remote.files()) == ({"a.csv": b"a"}, {})


@pytest.mark.parametrize("name", ["../secret.json", "a/../../secret.json", "..\\secret.json", "a\n.json", "*.json"])
async def test_event_text_cannot_leave_the_folder_or_add_a_wildcard(local, name):
    local.put("secret.json", "1")
    local.put("in/other.json", "2")
    async with through(local.task("read", "in/{{event.data}}")) as send:
        with pytest.raises(Failed, match=r"'\.\.' step|there is no file"):
            await send(name)


async def test_links_cannot_lead_out_of_the_folder(local):
    local.put("outside/secret.json", "1")
    local.put("in/own.json", "[2]")
    root = Path(f"/{local.location.key}")
    (root / "in/file.json").symlink_to(root / "outside/secret.json")
    (root / "in/folder").symlink_to(root / "outside")
    (root / "in/inside.json").symlink_to("own.json")
    async with through(local.task("read", "in/**")) as send:
        assert rows(await send()) == [2, 2]
    for task, name in [("read", "file.json"), ("read", "folder/secret.json"), ("write", "folder")]:
        async with through(local.task(task, "in/{{event.data}}")) as send:
            with pytest.raises(Failed, match="is a link that leads out of"):
                await send(name)


async def test_an_event_may_choose_the_bucket_but_not_leave_within(folder_in):
    folder = folder_in("s3")
    folder.put("a.json", "[1]")
    task = {"operation": "read", "path": f"s3://{{{{event.data}}}}/{folder.location.key}/a.json", **folder.fields}
    async with through({"object_store": task}) as send:
        assert rows(await send(folder.location.bucket)) == [1]
        with pytest.raises(Failed, match="has a slash"):
            await send("lake/other")
    async with through({"object_store": task | {"path": "{{event.data}}", "within": f"{folder.url}/a"}}) as send:
        with pytest.raises(Failed, match="is not within"):
            await send(f"{folder.url}/a.json")


@pytest.mark.parametrize(
    ("system", "option"), [("s3", "aws_secret_access_key"), ("azure", "azure_storage_account_key")]
)
async def test_a_wrong_secret_keeps_the_worker_unready_and_out_of_the_logs(folder_in, logs, system, option):
    task = folder_in(system).task("write", name="out", client_options={option: "d3Jvbmctc2VjcmV0"})
    async with running([{"feed": {"name": "in"}}, task], ready=False) as flow:
        await eventually(lambda: any("://lake" in str(line) for line in logs))
        assert flow.worker.obstacles()
    assert "d3Jvbmctc2VjcmV0" not in str(logs)


def test_lint_explains_a_bare_path_an_older_spelling_and_a_bad_schema(tmp_path):
    (tmp_path / "flow.yaml").write_text("""
flow:
  tasks:
    - generate: {name: tick, count: 1}
    - object_store_read: {name: a, path: /data/a.csv, client_options: {aws_regoin: x}}
    - object_store: {name: b, operation: write, path: "s3://lake/{{event.id}}", format: csv, compression: brotli}
    - convert: {name: c, target_format: arrow, schema: '{"fields": [{"name": "n", "type": "int46"}]}'}
""")
    printed = (result := flowgen("lint", tmp_path)).stdout + result.stderr
    for part in (
        "Did you mean file:///data/a.csv?",
        "with 'operation: read'",
        "'aws_region'",
        "with brotli",
        "'int64'",
    ):
        assert part in printed


async def test_example_nats_to_partitioned_parquet_on_s3(folder_in, nats_server, monkeypatch):
    folder, broker = folder_in("s3"), Broker(nats_server)
    monkeypatch.setenv("NATS_URL", nats_server.url)
    monkeypatch.setenv("LAKE_URL", folder.url)
    await broker.connect()
    flow = example("object_store/stream_to_parquet.yaml", lake=folder.fields, batch={"size": 400, "timeout": "200ms"})
    async with running(flow, resources=REPOSITORY / "examples/object_store/resources") as started:
        for n in range(1000):
            order = {"number": n, "region": ("eu", "us")[n % 2], "total": f"{n}.10", "placed": "2026-01-31T09:30:00Z"}
            await broker.client.publish("orders.new", json.dumps(order).encode())
        await eventually(lambda: started.stats("orders").acked == 1000)
    await broker.client.close()
    login = {"access_key": "aws_access_key_id", "secret_key": "aws_secret_access_key", "region": "aws_region"}
    s3 = pyarrow.fs.S3FileSystem(
        **{name: folder.login[key] for name, key in login.items()}, endpoint_override=folder.login.get("aws_endpoint")
    )
    table = pyarrow.dataset.dataset(f"{folder.url[5:]}/orders", filesystem=s3, partitioning="hive").to_table()
    assert {"year", "month", "day"} < set(table.schema.names)
    assert table.sort_by("number").select(["number", "region", "total"]).to_pylist() == [
        {"number": n, "region": ("eu", "us")[n % 2], "total": Decimal(f"{n}.10")} for n in range(1000)
    ]
