"""A hub and a leaf node, each with its own JetStream domain. Flows connect to the leaf node and use the hub's."""

import asyncio
import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from flowgen.clients.credentials import Credentials
from flowgen.errors import TransientError
from flowgen.store.config import CacheSettings, StoredFiles
from flowgen.store.nats import NatsBackend
from flowgen.store.nats_bucket import Bucket
from flowgen.store.nats_files import NatsFiles
from tests.nats.broker import Broker
from tests.support.flows import eventually, flowgen, running
from tests.support.nats import NatsServer
from tests.support.nats_cluster import NATS
from tests.support.servers import free_port
from tools.programs import find

FEED, SINK = {"feed": {"name": "feed"}}, {"probe": {"name": "sink"}}
ONCE = {"max_attempts": 1}


# The newer server is built from source, which takes minutes.
@pytest.fixture(params=["both old", *(pytest.param(mix, marks=pytest.mark.long) for mix in ("new leaf", "new hub"))])
async def sites(request, tmp_path):
    """Each runs the oldest version that we support, or the newest."""
    programs = [find("nats-server", NATS) if request.param == f"new {site}" else None for site in ("hub", "leaf")]
    address = f"127.0.0.1:{free_port()}"
    hub_config = f'jetstream {{domain: hub}}\nleafnodes {{listen: "{address}"}}'
    leaf_config = f'jetstream {{domain: edge}}\nleafnodes {{remotes: [{{url: "nats://{address}"}}]}}'
    with (
        NatsServer(tmp_path / "hub", hub_config, programs[0], "hub") as hub_server,
        NatsServer(tmp_path / "leaf", leaf_config, programs[1], "leaf") as leaf_server,
    ):
        hub, leaf = Broker(hub_server), Broker(leaf_server)
        await hub.connect()
        await leaf.connect()

        async def joined():
            with contextlib.suppress(Exception):
                return await leaf.client.jetstream(domain="hub").account_info()

        await eventually(joined)
        yield SimpleNamespace(hub=hub, leaf=leaf, hub_is_new=request.param == "new hub")
        await hub.client.close()
        await leaf.client.close()


async def streams(broker):
    return sorted(info.config.name for info in await broker.js.streams_info())


async def drained(broker):
    consumer = await broker.consumer()
    return consumer.num_pending == consumer.num_ack_pending == 0


def created(name):
    return {"name": name, "create_or_update": True, "subjects": [f"{name.lower()}.>"]}


async def test_a_flow_reads_writes_and_replays_in_the_hub(sites, tmp_path):
    hub, leaf = sites.hub, sites.leaf

    def flow(condition):
        check = {"script": {"name": "check", "code": f'if {condition} {{ throw "bad"; }} event.data'}}
        source = leaf.subscriber(domain="hub", stream=created("IN"), backoff=["10ms"])
        save = leaf.publisher(name="save", domain="hub", subject="dead.a", stream=created("DEAD"))
        tasks = [source, check, leaf.publisher(domain="hub", stream=created("OUT"))]
        return {"tasks": tasks, "dead_letter": {"after": 2, "tasks": [save]}}

    async def replay(*options):
        result = await asyncio.to_thread(flowgen, "replay", tmp_path / "test.yaml", "nats:dead.a", *options)
        return (result.stdout or result.stderr).splitlines()[-1]

    async with running(flow("event.data.n == 3")):
        await hub.publish(range(300))
        await eventually(lambda: drained(hub))
    assert (await streams(hub), await streams(leaf)) == (["DEAD", "IN", "KV_flowgen_stream_owners", "OUT"], [])
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"flow": flow("false")}))
    if sites.hub_is_new:  # once is enough, since each replay starts a process
        assert "nothing answers in the JetStream domain 'typo'" in await replay("--domain", "typo")
    assert await replay() == "1 delivered, 0 failed."
    assert sorted(json.loads(message.data)["n"] for message in await hub.stored()) == list(range(300))
    (reader,) = await hub.js.consumers_info("DEAD")
    assert reader.num_ack_pending == 0


async def test_a_publisher_takes_only_its_own_domains_word(sites):
    await sites.leaf.js.add_stream(name="LOCAL", subjects=["out.>"])
    async with running([FEED, sites.leaf.publisher(domain="hub", ack_timeout="200ms", retry=ONCE)]) as flow:
        assert "no stream in the domain 'hub' confirmed" in (await flow["feed"].send(1)).failure.message
    async with running([FEED, sites.leaf.publisher(domain="hub", stream=created("OUT")), SINK]) as flow:
        await flow["feed"].send(1)
        assert (flow["sink"].data[0]["domain"], flow["sink"].data[0]["stream"]) == ("hub", "OUT")


async def test_keys_state_and_stored_files_are_in_the_hub_though_the_leaf_has_the_same_buckets(sites):
    hub, leaf = sites.hub, sites.leaf
    for name in ("shop", "flowgen_cache", "flowgen_system"):
        await leaf.js.create_key_value(bucket=name)
    kv = {"url": leaf.url, "domain": "hub", "bucket": "shop"}
    ttl = {"ttl": "1h"} if sites.hub_is_new else {}  # the leaf node's version does not matter
    put = {"nats_kv_store": {"name": "put", "operation": "put", "key": "a"} | kv | ttl}
    listing = {"nats_kv_store": {"name": "list", "operation": "list", "include_values": True} | kv}
    async with running([FEED, put, listing, SINK]) as flow:
        await flow["feed"].send({"content": "tea"})
        assert flow["sink"].data[0]["values"] == {"a": "tea"}
    assert (await (await hub.js.key_value("shop")).get("a")).value == b"tea"

    settings, credentials = CacheSettings(type="nats", url=leaf.url, domain="hub"), Credentials(Path())
    backend, files = NatsBackend(settings, credentials), NatsFiles("flows", StoredFiles(), settings, credentials)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(backend.close)
        stack.push_async_callback(files.close)
        cache = (await backend.open("shop/sync")).cache
        revision = await cache.compare_and_set("a", b"1", None)
        assert await cache.compare_and_set("a", b"2", revision + 1) is None
        assert ((await cache.get("a")).value, await cache.list()) == (b"1", ["a"])
        following = await stack.enter_async_context(contextlib.aclosing(files.follow()))
        assert await anext(following) == {}
        await (await hub.js.key_value("flowgen_system")).put("flows.a", b"flow")
        assert await asyncio.wait_for(anext(following), 4) == {"a": b"flow"}  # sooner than a lost watch is renewed
        assert "flows.a" in [key async for batch in files.bucket.scan() for key, _ in batch]
    assert [info.state.messages for info in await leaf.js.streams_info()] == [0, 0, 0]


async def test_a_domain_that_does_not_answer_is_named(nats_server):
    bucket = Bucket("shop", CacheSettings(type="nats", url=nats_server.url, domain="typo"), Credentials(Path()))
    with pytest.raises(TransientError, match="nothing answers in the JetStream domain 'typo'"):
        await bucket.open()
    await bucket.close()
    async with running([FEED, Broker(nats_server).publisher(domain="typo", retry=ONCE)]) as flow:
        assert "the JetStream domain 'typo'" in (await flow["feed"].send(1)).failure.message
