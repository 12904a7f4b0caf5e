"""Objects that are stored with a Content-Encoding, through the real clients."""

import gzip
import io
import json
import random
import urllib.request
import zlib

import brotli
import pyarrow
import pyarrow.parquet
import pytest
from azure.storage.blob import BlobServiceClient, ContentSettings

from flowgen.tasks.object_store.stores.content import zstd
from tests.support.flows import Failed, through

CSV = ("n,text\n" + "".join(f"{n},row {n}\n" for n in range(10_000))).encode()
PACKED = gzip.compress(CSV, mtime=0)


@pytest.fixture(params=["s3", "gcs", "azure"])
def folder(request, folder_in):
    return folder_in(request.param)


def put(folder, name, content, encoding="gzip"):
    where, files = folder.location.child(name), folder.store.files
    if where.system == "s3":
        files.call_s3("put_object", Bucket=where.bucket, Key=where.key, Body=content, ContentEncoding=encoding)
    elif where.system == "azure":
        blob = BlobServiceClient.from_connection_string(files.connection_string).get_blob_client(
            where.bucket, where.key
        )
        blob.upload_blob(content, content_settings=ContentSettings(content_encoding=encoding))
    else:
        files.pipe_file(f"{where.bucket}/{where.key}", content, fixed_key_metadata={"content_encoding": encoding})
    assert folder.store.encoding_of(folder.store.stat(where)) == encoding


async def read(folder, name, **fields):
    async with through(folder.task("read", name, **fields)) as send:
        return await send()


async def numbers(folder, name, **fields):
    return [row["n"] for event in await read(folder, name, **fields) for row in event.data]


async def test_a_gzipped_object_is_read_whole_before_it_is_deleted(folder):
    put(folder, "a.csv", PACKED)
    assert await numbers(folder, "*.csv", delete_after_read=True) == list(range(10_000))
    assert folder.files() == {}


async def test_a_gzipped_object_of_several_ranges_is_read_whole(folder):
    content = random.Random(1).randbytes(5 * 2**20)
    put(folder, "a.bin", gzip.compress(content, 1))
    (event,) = await read(folder, "a.bin")
    assert event.payload.content == content


async def test_the_name_and_the_header_may_speak_of_one_packing_or_of_two(folder):
    put(folder, "once.csv.gz", PACKED)
    put(folder, "twice.csv.gz", gzip.compress(PACKED))
    put(folder, "option.csv", PACKED)
    assert len(await numbers(folder, "*.gz")) == 20_000
    assert len(await numbers(folder, "option.csv", compression="gzip")) == 10_000
    assert (await read(folder, "once.csv.gz", format="bytes"))[0].payload.content == PACKED


async def test_other_encodings_and_labels_that_are_none(folder):
    stored = {"zstd": zstd.compress(CSV), "br": brotli.compress(CSV, quality=1), "deflate": zlib.compress(CSV)}
    for number, (encoding, content) in enumerate({**stored, "utf-8": CSV, "identity": CSV, "GZIP": CSV}.items()):
        put(folder, f"{number}.csv", content, encoding)
    assert await numbers(folder, "*.csv") == list(range(10_000)) * 6


async def test_gzipped_parquet_is_read(folder):
    pyarrow.parquet.write_table(pyarrow.table({"n": range(5000)}), file := io.BytesIO())
    put(folder, "a.parquet", gzip.compress(file.getvalue()))
    assert await numbers(folder, "a.parquet") == list(range(5000))


@pytest.mark.parametrize(
    ("encoding", "content"),
    [("gzip", PACKED), ("zstd", zstd.compress(CSV)), ("br", brotli.compress(CSV)), ("deflate", zlib.compress(CSV))],
    ids=["gzip", "zstd", "br", "deflate"],
)
async def test_a_cut_object_fails_and_stays(folder_in, encoding, content):
    folder, local = folder_in("azure"), folder_in("file")
    put(folder, "a.csv", content[:-3], encoding)
    move = folder.task("move", source=f"{folder.url}/a.csv", destination=local.url)
    for task in (folder.task("read", "a.csv", delete_after_read=True), move):
        async with through(task) as send:
            with pytest.raises(Failed, match=r"a\.csv: it has a Content-Encoding, and is damaged or cut") as failed:
                await send()
        assert failed.value.permanent
    assert (list(folder.files()), local.files()) == (["a.csv"], {})


async def test_an_object_that_unpacks_past_the_limit_is_refused(folder_in):
    folder = folder_in("s3")
    put(folder, "a.parquet", gzip.compress(b"PAR1") + gzip.compress(bytes(2**20), 1) * 2000)
    with pytest.raises(Failed, match="unpacks to over 128 MiB"):
        await read(folder, "a.parquet")


async def test_a_move_keeps_the_content(folder, folder_in):
    local = folder_in("file")
    put(folder, "in/a.csv", PACKED)
    put(folder, "in/b.csv.gz", PACKED)
    async with through(folder.task("move", source=f"{folder.url}/in", destination=f"{folder.url}/on")) as send:
        await send()
    assert len(await numbers(folder, "on/*")) == 20_000
    local.put("a.csv", CSV)  # as after a crash between the copy and the deletion
    async with through(folder.task("move", source=f"{folder.url}/on", destination=local.url)) as send:
        await send()
    assert (folder.files(), local.files()) == ({}, {"a.csv": CSV, "b.csv.gz": PACKED})


@pytest.mark.parametrize("change", [gzip.decompress, lambda content: content[:-1]], ids=["unpacked", "cut"])
async def test_a_proxy_that_changes_the_bytes_fails_the_read(folder_in, change):
    from aiohttp import web
    from aiohttp.test_utils import TestServer

    folder = folder_in("gcs")
    if not folder.is_emulated_gcs:
        pytest.skip("the proxy has no login")
    folder.put("a.csv", PACKED)

    async def relay(request):
        with urllib.request.urlopen(folder.login["google_endpoint"] + request.raw_path) as answer:
            content = answer.read()
        return web.Response(body=change(content)) if content == PACKED else web.json_response(json.loads(content))

    app = web.Application()
    app.router.add_get("/{path:.*}", relay)
    async with TestServer(app) as proxy:
        options = {"google_endpoint": f"http://127.0.0.1:{proxy.port}"}
        with pytest.raises(Failed, match="cuts or re-encodes the object"):
            await read(folder, "a.csv", delete_after_read=True, client_options=options)
    assert list(folder.files()) == ["a.csv"]
