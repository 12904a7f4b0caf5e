"""Replicas, elections and expiring keys, on three servers of a recent version."""

import asyncio
import contextlib
from pathlib import Path

import nats
import pytest
import structlog

from flowgen.clients.credentials import Credentials
from flowgen.errors import TransientError
from flowgen.store.config import CacheSettings, StoredFiles
from flowgen.store.nats import NatsBackend
from flowgen.store.nats_files import NatsFiles
from tests.support.flows import eventually, running
from tests.support.nats import NatsServer
from tests.support.nats_cluster import NATS, NatsCluster
from tools.programs import find

pytestmark = pytest.mark.long  # that version is built from source

FEED, SINK = {"feed": {"name": "feed"}}, {"probe": {"name": "sink"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with NatsCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
async def js(cluster):
    await eventually(cluster.is_whole, 60)
    client = await nats.connect(cluster.urls)
    yield client.jetstream(timeout=30)
    await client.close()


def publisher(url, name, **stream):
    stream = {"name": name, "create_or_update": True} | stream
    fields = {"name": "publish", "url": url, "subject": name.lower(), "stream": stream, "retry": {"max_attempts": 1}}
    return {"nats_jetstream_publisher": fields}


def kv(url, bucket, operation, **fields):
    return {"nats_kv_store": {"name": operation, "url": url, "bucket": bucket, "operation": operation} | fields}


async def replicas(js, stream):
    return (await js.stream_info(stream)).config.num_replicas


async def test_a_streams_replicas_are_changed_only_when_they_are_set(cluster, js):
    for stream, expected in [({}, 1), ({"replicas": 3}, 3), ({"max_messages": 5}, 3)]:
        async with running([FEED, publisher(cluster.url, "GROWN", **stream)]):
            assert await replicas(js, "GROWN") == expected


async def test_new_buckets_get_their_replicas(cluster, js):
    async with running([FEED, kv(cluster.url, "three", "list", replicas=3), kv(cluster.url, "one", "get", key="a")]):
        assert [await replicas(js, "KV_three"), await replicas(js, "KV_one")] == [3, 1]
    settings, credentials = CacheSettings(type="nats", url=cluster.url, replicas=3), Credentials(Path())
    backend = NatsBackend(settings, credentials)
    await backend.open("shop/sync")
    await backend.close()
    for name, warnings in [("files", 0), ("one", 1)]:
        files = NatsFiles("flows", StoredFiles(db_name=name), settings, credentials)
        with structlog.testing.capture_logs() as logs:
            await files.get("a")
        await files.close()
        assert sum("fewer replicas (1) than the 3" in line["event"] for line in logs) == warnings
    names = ("flowgen_cache", "flowgen_system", "files", "one")
    assert [await replicas(js, f"KV_{name}") for name in names] == [3, 3, 3, 1]


@pytest.mark.parametrize("name", ["NEW", "OUT"])
@pytest.mark.parametrize("recent", [False, True])
async def test_a_single_server_is_named_as_the_cause_for_a_stream(tmp_path, name, recent):
    with NatsServer(tmp_path, program=recent and find("nats-server", NATS)) as server:
        async with await nats.connect(server.url) as client:
            await client.jetstream().add_stream(name="OUT")
            async with running([FEED, publisher(server.url, name, replicas=3)], ready=False) as flow:
                await eventually(lambda: flow.worker.runners and flow.runner.context.problems)
                assert "this is a single server; remove replicas" in str(list(flow.runner.context.problems.values()))
            assert await replicas(client.jetstream(), "OUT") == 1


async def test_a_single_server_is_named_as_the_cause_for_a_bucket(nats_server):
    backend = NatsBackend(CacheSettings(type="nats", url=nats_server.url, replicas=3), Credentials(Path()))
    with pytest.raises(TransientError, match="this is a single server; remove replicas"):
        await backend.open("shop/sync")
    await backend.close()


async def test_a_bucket_that_a_reader_made_takes_keys_that_expire(cluster, js):
    async with running([FEED, kv(cluster.url, "first", "list")]):
        pass
    async with running([FEED, kv(cluster.url, "first", "put", key="a", ttl="1h")]) as flow:
        assert (await flow["feed"].send({"content": "tea"})).failure is None


async def test_an_older_value_does_not_come_back_when_a_key_expires(cluster, js):
    async with running([FEED, kv(cluster.url, "timed", "put", key="a", ttl="1s", history=5)]) as flow:
        bucket = await js.key_value("timed")
        await bucket.put("a", b"old")
        await bucket.put("b", b"other")
        assert (await flow["feed"].send({"content": "new"})).failure is None
    async with running([FEED, kv(cluster.url, "timed", "list", include_values=True), SINK]) as flow:

        async def expired():
            await flow["feed"].send(None)
            return flow["sink"].data[-1]["values"].get("a") != "new"

        await eventually(expired)
        assert flow["sink"].data[-1]["values"] == {"b": "other"}


async def test_a_stream_without_a_leader_is_not_called_missing(cluster, js):
    """With one replica the stream stays without a leader, which to a publisher looks like an election."""
    async with running([FEED, publisher(cluster.url, "LONELY")]) as flow:
        node = cluster.nodes[int((await js.stream_info("LONELY")).cluster.leader[-1])]
        causes = []

        async def send():
            failure = (await flow["feed"].send(1)).failure
            causes.append(failure.message if failure else "")
            return causes[-1]

        async def told_of_the_leader():
            return "the stream 'LONELY' has no leader" in await send()

        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(node.stop)
            stack.callback(node.start)
            await eventually(told_of_the_leader, 60)
    assert not [cause for cause in causes if "no stream holds" in cause]
