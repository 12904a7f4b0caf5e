"""The sweep erases many keys with few requests, and never a live one."""

import asyncio
from pathlib import Path

import nats
import pytest

from flowgen.clients.credentials import Credentials
from flowgen.errors import TransientError
from flowgen.store import nats_sweep
from flowgen.store.config import CacheSettings
from flowgen.store.nats import NatsStore
from flowgen.store.nats_bucket import Bucket
from flowgen.store.nats_sweep import sweep

STREAM = "KV_swept"


@pytest.fixture
async def jetstream(nats_server):
    client = await nats.connect(nats_server.url)
    yield client.jetstream(timeout=30)
    await client.close()


@pytest.fixture
async def bucket(nats_server, request):
    settings = CacheSettings(type="nats", url=nats_server.url, history=getattr(request, "param", 1))
    bucket = Bucket("swept", settings, Credentials(Path()))
    yield bucket
    await bucket.close()


@pytest.fixture
def cache(bucket):
    return NatsStore(bucket, "_flowgen.cache.flow")


async def expire(store, count, prefix="seen:"):
    await asyncio.gather(*(store.put(f"{prefix}{n}", b"1", -1) for n in range(count)))


async def records(jetstream):
    return (await jetstream.stream_info(STREAM)).state.messages


async def survey_of(bucket):
    (survey,), *_ = await nats_sweep._survey(bucket, 3600)
    return survey, await bucket.created()


async def test_the_requests_do_not_grow_with_the_expired_keys(bucket, jetstream):
    flows = [NatsStore(bucket, f"_flowgen.cache.{name}") for name in ("a", "ab")]
    for part in range(4):
        for flow in flows:
            await flow.put(f"kept:{part}", b"%d" % part, 600 if part else None)
            await expire(flow, 500, f"seen:{part}:")
    before = [(await flow.get(f"kept:{part}"))._replace(revision=0) for flow in flows for part in range(4)]
    sent = bucket._client.stats["out_msgs"]

    await sweep(bucket, 3600)

    assert bucket._client.stats["out_msgs"] - sent < 100
    assert await records(jetstream) == 8
    assert [(await flow.get(f"kept:{part}"))._replace(revision=0) for flow in flows for part in range(4)] == before


@pytest.mark.parametrize("bucket", [1, 5], indirect=True)
async def test_what_is_written_after_the_reading_stays(bucket, cache):
    for key in ("changed", "deleted", "twice", "twice", "same"):
        await cache.put(key, b"old")
    await cache.put("twice", b"new")
    await cache.put("outlived", b"old")
    await cache.put("outlived", b"new", -1)
    await expire(cache, 100)
    survey, created = await survey_of(bucket)
    await asyncio.gather(cache.put("changed", b"new"), cache.put("seen:7", b"new"), cache.delete("deleted"))

    await nats_sweep._cut(bucket, survey, created)

    values = {key: (await cache.get(key)).value for key in await cache.list()}
    assert values == {"changed": b"new", "twice": b"new", "same": b"old", "seen:7": b"new"}
    assert await bucket.read("_flowgen.cache.flow.seen=3A8") is None


async def test_a_record_that_the_reading_left_out_is_not_erased(bucket, cache):
    await expire(cache, 50)
    await cache.put("missed", b"1")
    await expire(cache, 50, "other:")
    survey = nats_sweep._Survey("_flowgen.cache.flow", may_move=True)
    for revision in (*range(1, 51), *range(52, 102)):
        survey.add("name", revision, True, unbroken_since=1 if revision < 51 else 52)

    with pytest.raises(TransientError, match="while the bucket was being read"):
        await nats_sweep._cut(bucket, survey, await bucket.created())

    assert await cache.list() == ["missed"]


async def test_a_purge_that_moves_the_reader_on_costs_no_live_key(bucket, cache, jetstream):
    other = NatsStore(bucket, "_flowgen.cache.other")
    await other.put("first", b"1")
    await expire(cache, 2000)
    await cache.put("live", b"1")
    await other.put("second", b"1")
    await expire(cache, 2000, "later:")
    client = jetstream._nc
    pulls = await client.subscribe("$JS.API.CONSUMER.MSG.NEXT.>")
    await client.flush()

    async def purge():
        await pulls.next_msg(10)
        await jetstream.purge_stream(STREAM, seq=2, subject="$KV.swept._flowgen.cache.other.>")

    swept, purged = await asyncio.gather(sweep(bucket, 3600), purge(), return_exceptions=True)

    assert purged is None
    assert isinstance(swept, float | TransientError)
    assert await cache.list() == ["live"]
    await sweep(bucket, 3600)
    assert await records(jetstream) == 2


async def test_a_bucket_made_anew_after_the_reading_is_not_cut(bucket, cache, jetstream):
    await expire(cache, 100)
    survey, created = await survey_of(bucket)
    await jetstream.delete_key_value("swept")
    await jetstream.create_key_value(bucket="swept")
    await cache.put("new", b"1")

    with pytest.raises(TransientError, match="made anew"):
        await nats_sweep._cut(bucket, survey, created)

    assert await cache.list() == ["new"]


@pytest.mark.parametrize(
    ("kind", "stored", "ttl"),
    [("cursors", b"1 - 1\nk", None), ("leases", b"1 - 1\nk", None), ("cache", b"2", None), ("cache", b"1 - 1\nk", 600)],
)
async def test_what_may_not_move_keeps_its_revision(bucket, jetstream, kind, stored, ttl):
    await jetstream.create_key_value(bucket="swept", ttl=ttl)
    store = NatsStore(bucket, f"_flowgen.{kind}.flow")
    await expire(store, 50)
    revision = await bucket.write(f"_flowgen.{kind}.flow.k", stored)
    await expire(store, 100, "later:")

    await sweep(bucket, 3600)

    assert (await bucket.read(f"_flowgen.{kind}.flow.k")).revision == revision
    assert await records(jetstream) == 1


async def test_a_live_majority_is_not_moved(bucket, cache, jetstream):
    await asyncio.gather(*(cache.put(f"kept:{n}", b"1") for n in range(200)))
    await expire(cache, 100)

    assert await sweep(bucket, 3600) == pytest.approx(2 / 3)

    state = (await jetstream.stream_info(STREAM)).state
    assert (state.messages, state.last_seq) == (200, 300)


async def test_a_full_bucket_is_given_room(bucket, cache, jetstream):
    await cache.put("kept", b"1")
    await expire(cache, 100)
    info = await jetstream.stream_info(STREAM)
    await jetstream.update_stream(info.config.evolve(max_bytes=info.state.bytes + 1))

    await asyncio.gather(sweep(bucket, 3600), return_exceptions=True)

    assert (await records(jetstream), await cache.list()) == (1, ["kept"])


async def test_large_values_and_markers_are_swept(bucket, cache, jetstream):
    for n in range(30):
        await cache.put(f"large:{n}", b"x" * 1_000_000, -1 if n else None)
    await cache.delete("gone")

    await sweep(bucket, 3600)
    assert await records(jetstream) == 2
    await sweep(bucket, -1)
    assert await records(jetstream) == 1
    assert len((await cache.get("large:0")).value) == 1_000_000


async def test_what_was_swept_stays_so_after_a_restart(nats_server, bucket, cache):
    await cache.put("kept", b"1")
    await expire(cache, 100)
    await sweep(bucket, 3600)
    await bucket.close()

    nats_server.restart()

    client = await nats.connect(nats_server.url)
    state = (await client.jetstream().stream_info(STREAM, subjects_filter=">")).state
    await client.close()
    assert list(state.subjects) == ["$KV.swept._flowgen.cache.flow.kept"]
