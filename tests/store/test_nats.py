import asyncio
import contextlib
from pathlib import Path

import nats
import pytest

from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError, TransientError
from flowgen.store.config import CacheSettings
from flowgen.store.nats import NatsBackend
from flowgen.store.nats_bucket import Bucket
from flowgen.store.nats_sweep import sweep
from tests.script.harness import answer, tasks
from tests.store.conformance import StoreConformance
from tests.support.flows import eventually, running
from tests.support.nats import NatsServer
from tools.processes import freeze, thaw


def backend_on(server, **settings):
    return NatsBackend(CacheSettings(type="nats", url=server.url, **settings), Credentials(Path()))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


class TestNats(StoreConformance):
    @pytest.fixture
    def new_backend(self, server):
        return lambda: backend_on(server)


@pytest.fixture
async def backend(nats_server):
    backend = backend_on(nats_server)
    yield backend
    await backend.close()


@pytest.fixture
async def cache(backend):
    return (await backend.open("shop/sync")).cache


@pytest.fixture
async def jetstream(nats_server):
    """Another program's view."""
    client = await nats.connect(nats_server.url)
    yield client.jetstream()
    await client.close()


async def subjects(jetstream, bucket="flowgen_cache"):
    state = (await jetstream.stream_info(f"KV_{bucket}", subjects_filter=">")).state
    return {subject.removeprefix(f"$KV.{bucket}.") for subject in state.subjects or ()} - {"_flowgen.sweep"}


async def once_it_works(operation):
    async def attempt():
        with contextlib.suppress(TransientError):
            return [await operation()]

    return (await eventually(attempt))[0]


async def test_format_1_is_what_the_docs_say(backend, jetstream):
    state = await backend.open("shop/a.b")
    await state.cache.put("seen.ü 1.", b"yes")
    await state.cursors.put("task", b"1")
    await state.leases.put("leader", b"1")
    bucket = await jetstream.key_value("flowgen_cache")
    assert (await bucket.get("_flowgen.cache.shop/a=2Eb.seen.=C3=BC=201.=")).value == "1 - 10\nseen.ü 1.yes".encode()
    assert await subjects(jetstream, "flowgen_system") == {
        "_flowgen.cursors.shop/a=2Eb.task",
        "_flowgen.leases.shop/a=2Eb.leader",
    }
    await bucket.put("_flowgen.cache.shop/a=2Eb.seen.42", b"1 9767225600.000 7\nseen.42yes")
    entry = await state.cache.get("seen.42")
    assert (entry.value, entry.expires) == (b"yes", 9767225600)


async def test_a_later_format_is_neither_missing_nor_swept(backend, cache, jetstream):
    bucket = await jetstream.key_value("flowgen_cache")
    await bucket.put("_flowgen.cache.shop/sync.key", b"2 1.000 3\nkeyvalue")
    await bucket.put("someone.elses.key.here", b"1 1.000 0\n")
    await sweep(backend._runtime, 0)
    with pytest.raises(PermanentError, match="a later release"):
        await cache.get("key")
    assert len(await subjects(jetstream)) == 2


async def test_a_value_too_large_is_refused_and_the_connection_lives(cache):
    await cache.put("key", b"x" * 1_000_000)
    with pytest.raises(PermanentError, match="larger than"):
        await cache.put("key", b"x" * (2**20 - 20))
    assert len((await cache.get("key")).value) == 1_000_000


async def test_workers_sweep_what_an_earlier_one_left(nats_server, jetstream):
    earlier = backend_on(nats_server, tombstone_ttl="200ms", history=5)
    cache = (await earlier.open("gone")).cache
    await asyncio.gather(*(cache.put(f"seen.{n % 250}", b"1", 0.2) for n in range(500)))
    await asyncio.gather(cache.put("kept", b"1"), cache.put("later", b"1", 600), cache.put("deleted", b"1"))
    await cache.delete("deleted")
    await earlier.close()
    workers = [backend_on(nats_server, tombstone_ttl="200ms") for _ in range(2)]
    for worker in workers:
        await worker.open("another")

    async def swept():
        return await subjects(jetstream) == {"_flowgen.cache.gone.kept", "_flowgen.cache.gone.later"}

    await eventually(swept)
    for worker in workers:
        await worker.close()


@pytest.mark.parametrize("history", [1, 64])
async def test_sweeping_spares_a_key_that_is_written_again_meanwhile(nats_server, history):
    async with contextlib.AsyncExitStack() as stack:
        writer, sweeper = backend_on(nats_server, history=history), backend_on(nats_server)
        for each in (writer, sweeper):
            stack.push_async_callback(each.close)
        cache = (await writer.open("flow")).cache
        keys = [f"{n:03}" for n in range(300)]
        await asyncio.gather(*(cache.put(key, b"old", 0) for key in keys))
        stale = await sweeper._runtime.read("_flowgen.cache.flow.000")

        async def claim_all():
            return [await cache.compare_and_set(key, b"new", None) for key in keys]

        claims, _ = await asyncio.gather(claim_all(), sweep(sweeper._runtime, 0))
        await sweeper._runtime.erase("_flowgen.cache.flow.000", stale.revision if stale else 1)
        assert None not in claims
        assert await cache.list() == keys


async def test_an_outage_is_transient_and_the_store_resumes(nats_server, cache):
    await cache.put("key", b"1")
    async with contextlib.aclosing(cache.watch()) as changes:
        assert await anext(changes) == ("key", b"1")
        nats_server.stop()
        for operation in (cache.get("key"), cache.put("a", b""), cache.list(), cache.compare_and_set("a", b"", None)):
            with pytest.raises(TransientError, match="NATS"):
                await operation
        nats_server.start()
        assert (await once_it_works(lambda: cache.get("key"))).value == b"1"
        await cache.delete("key")
        assert await asyncio.wait_for(anext(changes), 20) == ("key", None)


async def test_a_silent_server_is_an_outage(nats_server, cache):
    freeze(nats_server.process.pid)
    with pytest.raises(TransientError, match="no answer in time"):
        await cache.get("key")
    thaw(nats_server.process.pid)
    assert await cache.get("key") is None


async def test_a_bucket_that_was_removed_is_made_again(cache, jetstream):
    await cache.put("old", b"1")
    await jetstream.delete_key_value("flowgen_cache")
    await once_it_works(lambda: cache.put("new", b"1"))
    assert await cache.list() == ["new"]


async def test_no_message_is_asked_of_a_bucket_that_may_still_be_in_the_making(nats_server, jetstream):
    """That can crash NATS 2.9."""
    bucket = Bucket("new", CacheSettings(type="nats", url=nats_server.url), Credentials(Path()))
    async with await nats.connect(nats_server.url) as observer:
        asked = await observer.subscribe("$JS.API.STREAM.MSG.GET.KV_new")
        await observer.flush()

        assert await bucket.read("early") is None
        await (await jetstream.key_value("new")).put("late", b"1")
        assert (await bucket.read("late")).value == b"1"

        assert b"late" in (await asked.next_msg(10)).data
    await bucket.close()


async def test_a_bucket_that_exists_is_used_as_it_is(backend, jetstream):
    await jetstream.create_key_value(bucket="flowgen_cache", history=64)
    await (await backend.open("flow")).cache.put("key", b"1")
    assert (await jetstream.stream_info("KV_flowgen_cache")).config.max_msgs_per_subject == 64


async def test_a_flow_waits_for_its_store_and_says_why(nats_server):
    nats_server.stop()
    config = {"cache": {"type": "nats", "url": nats_server.url.replace("//", "//me:hunter2@")}}
    async with running(tasks('ctx.cache.increment("n")'), config, ready=False) as flow:
        await eventually(lambda: "connection refused" in str(flow.worker.obstacles()))
        assert "hunter2" not in str(flow.worker.obstacles())
        nats_server.start()
        await eventually(lambda: not flow.worker.obstacles())
        assert await answer(flow) == 1
    async with running(tasks('ctx.cache.increment("n")'), config) as flow:
        assert await answer(flow) == 2


async def test_a_flow_that_waits_for_its_store_can_be_stopped(nats_server):
    nats_server.stop()
    async with running(tasks("1"), {"cache": {"type": "nats", "url": nats_server.url}}, ready=False) as flow:
        await eventually(lambda: "cannot open the store" in str(flow.worker.obstacles()))
        assert await asyncio.wait_for(flow.stop(), 10)


def test_a_url_without_a_type_does_not_mean_memory():
    with pytest.raises(ValueError, match="type: nats"):
        CacheSettings(url="nats://localhost:4222")


@pytest.mark.parametrize("ttl", [None, 600])
async def test_a_bucket_that_would_expire_cursors_gets_a_warning(nats_server, backend, logs, ttl):
    client = await nats.connect(nats_server.url)
    await client.jetstream().create_key_value(bucket="flowgen_system", ttl=ttl)
    await client.close()
    await backend.open("shop/sync")
    assert any("drops keys after" in entry["event"] for entry in logs) == bool(ttl)
