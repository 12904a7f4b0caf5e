"""`flowgen state copy`, between real stores."""

import asyncio
import json
import os
import subprocess
import sys
import time

import pytest
import yaml

from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError
from flowgen.store.config import CacheSettings
from flowgen.store.configmap import ConfigMapBackend
from flowgen.store.copying import Copied, StateCopy
from flowgen.store.leases import Lease
from flowgen.store.memory import MemoryBackend
from flowgen.store.nats import NatsBackend
from tests.support.configmap_store import configmap_store
from tests.support.nats import NatsServer

LEASE = 0.3


def cursor(position, epoch=1):
    return json.dumps({"version": 1, "epoch": epoch, "position": position}).encode()


async def contents(state):
    parts = {"cache": state.cache, "cursors": state.cursors, "leases": state.leases}
    return {(name, key): await store.get(key) for name, store in parts.items() for key in await store.list()}


async def values(state):
    return {key: entry.value for key, entry in (await contents(state)).items() if key[0] != "leases"}


def copy(source, destination, overwrite=False, lease=LEASE):
    return StateCopy(source, destination, overwrite, lambda line: None, lease).run()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture
async def opened(tmp_path):
    """Opens this test's flow on a backend, which it closes afterwards."""
    backends = []

    async def open_state(backend, identity=tmp_path.name):
        backends.append(backend)
        return await backend.open(identity)

    yield open_state
    for backend in backends:
        await backend.close()


def settings(server, name):
    return {"type": "nats", "url": server.url, "runtime": {"db_name": f"{name}_c"}, "system": {"db_name": f"{name}_s"}}


def nats(server, name, **changes):
    return NatsBackend(CacheSettings.model_validate(settings(server, name) | changes), Credentials(server.folder))


@pytest.fixture
async def old(server, opened):
    state = await opened(nats(server, "old"))
    await state.cursors.put("tick", cursor(7))
    await state.cache.put("seen", b"yes")
    return state


@pytest.fixture
async def new(server, opened):
    return await opened(nats(server, "new"))


async def test_state_goes_to_config_maps_and_on_with_its_ttls(control_plane, old, new, opened, tmp_path):
    between = await opened(ConfigMapBackend(configmap_store(control_plane, tmp_path.name, tmp_path)[1]))
    await asyncio.gather(*(old.cache.put(f"key.{number}", b"%d" % number, 600) for number in range(100)))
    await old.cache.put("any key: *.>\né", b"\xff\x00")
    await old.cache.put("expired", b"", 0.001)
    await old.cursors.put(".crashes.x", b"no JSON")
    before = await contents(old)

    assert await copy(old, between, lease=15) == Copied(cursors=2, cache=102, written=104)
    assert await copy(between, new, lease=15) == Copied(cursors=2, cache=102, written=104)

    assert await values(new) == await values(old)
    assert (await new.cache.get("key.5")).expires == pytest.approx(before["cache", "key.5"].expires, abs=20)
    assert (await new.cache.get("seen")).expires is None
    assert await contents(old) == before

    await old.cache.put("large", b"x" * 1_000_000)
    with pytest.raises(PermanentError, match=r"cannot copy the cache key 'large'.*has no room"):
        await copy(old, between, lease=15)


@pytest.mark.parametrize("place", ["source", "destination"])
async def test_a_live_lease_refuses_and_that_of_a_crashed_worker_is_waited_out(opened, place):
    old, new = await opened(MemoryBackend()), await opened(MemoryBackend())
    await old.cursors.put("tick", cursor(7))
    held = (old if place == "source" else new).leases
    await Lease(held, "worker-1").acquire(print)

    async def renew():
        while True:
            await held.put("leader", (await held.get("leader")).value)
            await asyncio.sleep(0.01)

    renewing = asyncio.create_task(renew())
    with pytest.raises(PermanentError, match=f"worker-1 holds the flow's lease in the {place}"):
        await copy(old, new)
    assert await values(new) == {}

    renewing.cancel()
    assert (await copy(old, new)).written == 1


@pytest.mark.parametrize(
    ("key", "value", "ttl"), [("seen", b"private", None), ("seen", b"yes", 600), ("extra", b"private", None)]
)
async def test_other_state_at_the_destination_stays_unless_told(old, new, key, value, ttl):
    await new.cache.put(key, value, ttl)
    before = await contents(new)

    with pytest.raises(PermanentError, match=f"other state of this flow: cache key '{key}'. Nothing was") as refusal:
        await copy(old, new)
    assert "private" not in str(refusal.value)
    assert await contents(new) == before

    await copy(old, new, overwrite=True, lease=15)
    assert await values(new) == await values(old)
    assert (await new.cache.get("seen")).expires is None


async def test_an_empty_source_never_empties_the_destination(old, new):
    with pytest.raises(PermanentError, match="the source has no state"):
        await copy(new, old, overwrite=True)
    assert len(await values(old)) == 2


async def after_its_first_write(copying, new):
    task = asyncio.create_task(copying)
    while not await new.cache.get("key.0"):
        assert not task.done()
    return task


async def test_an_interrupted_copy_is_finished_by_the_next(old, new):
    await asyncio.gather(*(old.cache.put(f"key.{number}", b"1", 600) for number in range(300)))
    first = await after_its_first_write(copy(old, new, lease=15), new)
    first.cancel()
    await asyncio.wait([first])
    assert await new.cursors.list() == []
    assert (await Lease(new.leases, "").stored())[0] is None

    assert 0 < (await copy(old, new, lease=15)).written < 302
    assert await values(new) == await values(old)


@pytest.mark.parametrize(
    ("meddle", "message"),
    [
        (lambda old: old.cache.put("key.0", b"2"), "differ after the copy: cache key 'key.0'"),
        (lambda old: Lease(old.leases, "worker-1").acquire(print), "took the source's lease"),
    ],
)
async def test_a_worker_that_starts_during_the_copy_is_noticed(old, new, meddle, message):
    await asyncio.gather(*(old.cache.put(f"key.{number}", b"1") for number in range(300)))
    copying = await after_its_first_write(copy(old, new, lease=15), new)
    await meddle(old)

    with pytest.raises(PermanentError, match=message):
        await copying


async def test_only_the_cache_can_move(server, old, opened):
    new = await opened(nats(server, "old", runtime={"db_name": "larger"}))

    assert await copy(old, new, lease=15) == Copied(cursors=1, cache=1, written=1)


@pytest.fixture
def flowgen(server, tmp_path):
    tasks = [{"generate": {"name": "tick", "interval": "10ms", "count": 3}}, {"log": {"name": "show"}}]
    files = {name: {"cache": settings(server, name)} for name in ("old", "new")}
    files |= {"ticks": {"flow": {"tasks": tasks}}, "memory": {}, "typo": {"cache": {"type": "nat"}}}
    for name, content in files.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content))

    def call(*arguments, **env):
        command = [sys.executable, "-m", "flowgen", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True, timeout=60)

    return call


async def test_the_next_leader_goes_on_even_if_its_clock_is_behind(server, flowgen, opened):
    old, new = await opened(nats(server, "old"), "ticks"), await opened(nats(server, "new"), "ticks")
    tomorrow = int(time.time() + 86400) * 1000
    await old.cursors.put("tick", cursor({"last": time.time() - 1, "count": 2, "incarnation": ""}, tomorrow))

    # The variable names the source's bucket, and must not become the destination's.
    copied = flowgen(
        "state", "copy", "ticks.yaml", "-c", "old.yaml", "--to", "new.yaml", APP_CACHE__SYSTEM__DB_NAME="old_s"
    )
    assert "state of 'ticks'. Cursors: 1. Cache entries: 0. Written now: 1." in copied.stdout, copied.stderr
    ran = flowgen("run", "ticks.yaml", "-c", "new.yaml")

    assert ran.returncode == 0, ran.stderr
    assert (ran.stdout + ran.stderr).count('"task":"show"') == 1
    stored = json.loads((await new.cursors.get("tick")).value)
    assert stored["epoch"] > tomorrow
    assert stored["position"]["count"] == 3


async def test_the_state_of_another_flow_is_overwritten_only_when_that_flow_is_named(server, flowgen, opened, tmp_path):
    old, new = [await opened(nats(server, name), "shop/orders") for name in ("old", "new")]
    for state, position in ((old, 1), (new, 2)):
        await state.cursors.put("tick", cursor(position))
        await state.leases.put("flow", b'{"version": 1, "uid": "theirs"}')
    metadata = {"name": "orders", "namespace": "shop", "uid": "ours"}
    spec = yaml.safe_load((tmp_path / "ticks.yaml").read_text())
    manifest = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": metadata, "spec": spec}
    (tmp_path / "orders.yaml").write_text(yaml.safe_dump(manifest))
    command = ("state", "copy", "orders.yaml", "-c", "old.yaml", "--to", "new.yaml", "--overwrite")
    before = await contents(new)

    refused = flowgen(*command)
    assert (refused.returncode, await contents(new)) == (1, before)
    assert "--take-over=theirs" in refused.stderr

    assert flowgen(*command, "--take-over=theirs").returncode == 0
    assert await values(new) == await values(old)


@pytest.mark.long
async def test_the_state_of_another_flow_is_edited_only_when_that_flow_is_named(server, flowgen, opened, tmp_path):
    state = await opened(nats(server, "old"), "shop/orders")
    await state.leases.put("flow", b'{"version": 1, "uid": "theirs"}')
    metadata = {"name": "orders", "namespace": "shop", "uid": "ours"}
    spec = yaml.safe_load((tmp_path / "ticks.yaml").read_text())
    manifest = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": metadata, "spec": spec}
    (tmp_path / "orders.yaml").write_text(yaml.safe_dump(manifest))
    command = ("state", "set", "orders.yaml", "-c", "old.yaml", "--cursors", "tick", '{"count": 1}')

    assert "--take-over=theirs" in flowgen(*command).stderr
    assert await state.cursors.list() == []
    assert flowgen(*command, "--take-over=theirs").returncode == 0
    assert json.loads((await state.cursors.get("tick")).value)["position"]["incarnation"] == "ours"


@pytest.mark.parametrize(
    ("source", "to", "message"),
    [
        ("old", "old", "the store that the flow has now"),
        ("old", "memory", "set cache.type in memory.yaml"),
        ("memory", "new", "name the flow's present store with --config"),
        ("old", "typo", "typo.yaml:2"),
    ],
)
def test_a_wrong_store_is_refused(flowgen, source, to, message):
    refused = flowgen("state", "copy", "ticks.yaml", "-c", f"{source}.yaml", "--to", f"{to}.yaml")

    assert refused.returncode == 1
    assert message in refused.stderr
    assert "Traceback" not in refused.stderr
