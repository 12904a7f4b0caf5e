"""The `configmap` store against a real API server, with the rights of a worker."""

import asyncio
import itertools
import json
import re
import time
from pathlib import Path

import pytest

from flowgen.clients.kubernetes import ACCOUNT_VARIABLE, Kubernetes
from flowgen.errors import PermanentError, TransientError
from flowgen.store.configmap import ConfigMapBackend
from flowgen.store.configmap_format import PARTS, object_name
from tests.store.conformance import StoreConformance
from tests.support.configmap_store import configmap_store, flow_name
from tests.support.flows import eventually
from tests.support.servers import free_port

IDENTITY = "shop/orders"


@pytest.fixture(scope="module")
def env(control_plane, tmp_path_factory):
    return configmap_store(control_plane, IDENTITY, tmp_path_factory.mktemp("account"))[1]


@pytest.fixture
async def raw(env):
    """Gives a client for one of the flow's ConfigMaps, which start empty."""
    api = Kubernetes(env)

    def config_map(part="cache"):
        return api.config_map(object_name(IDENTITY, part))

    for part in PARTS:
        await config_map(part).update(dict.fromkeys(("version", "revision", "entries")))
    yield config_map
    await api.close()


@pytest.fixture
async def replica(env, raw):
    """Opens the flow's state as one more worker would."""
    backends = []

    async def open_state(identity=IDENTITY, **variables):
        backends.append(ConfigMapBackend(env | variables))
        return await backends[-1].open(identity)

    yield open_state
    for backend in backends:
        await backend.close()


@pytest.fixture
def sent(monkeypatch):
    """Records each request on its way to the server: `read`, `version` or `patch`."""
    kinds, request = [], Kubernetes.request

    def record(self, name, timeout, *, whole, patch=None):
        kinds.append("patch" if patch else "read" if whole else "version")
        return request(self, name, timeout, whole=whole, patch=patch)

    monkeypatch.setattr(Kubernetes, "request", record)
    return kinds


class TestConformance(StoreConformance):
    @pytest.fixture
    def identity(self, raw):
        return IDENTITY

    @pytest.fixture
    def other_identity(self, control_plane, tmp_path):
        configmap_store(control_plane, "shop/orders.a", tmp_path)
        # A Role is for one identity, so this account is given the other's as well.
        role = f"--role={flow_name('shop/orders.a')}-flowgen-worker"
        account = f"--serviceaccount=default:{flow_name(IDENTITY)}-flowgen-worker"
        control_plane.clients.kubectl("create", "rolebinding", "both", role, account)
        return "shop/orders.a"

    @pytest.fixture
    def new_backend(self, env):
        return lambda: ConfigMapBackend(env)


async def test_another_key_does_not_upset_a_compare_and_set(replica):
    first, second = (await replica()).cursors, (await replica()).cursors
    revision = await first.compare_and_set("a", b"1", None)

    await second.put("b", b"2")

    assert await first.compare_and_set("a", b"3", revision)
    assert await second.compare_and_set("a", b"4", revision) is None
    assert [(await second.get(key)).value for key in "ab"] == [b"3", b"2"]


async def test_replicas_that_write_at_once_lose_nothing(replica):
    stores = [(await replica()).cursors for _ in range(4)]

    async def fill(number, store):
        for index in range(8):
            await store.put(f"{number}.{index}", b"x")

    await asyncio.gather(*itertools.starmap(fill, enumerate(stores)))

    assert len(await stores[0].list()) == 32


async def test_writes_that_wait_together_share_a_patch(replica, sent):
    cache = (await replica()).cache

    await asyncio.gather(*(cache.put(f"key {number}", b"x") for number in range(2000)))

    assert sent.count("patch") == 1
    assert len(await (await replica()).cache.list()) == 2000


async def test_unchanged_data_is_not_fetched_again_and_busy_reads_are_capped(replica, sent):
    reader, writer = (await replica()).cache, (await replica()).cache
    await writer.put("key", b"old")
    assert (await reader.get("key")).value == b"old"
    sent.clear()

    for _ in range(3000):
        assert (await reader.get("key")).value == b"old"

    assert set(sent) == {"version"}
    assert len(sent) < 1000
    await reader.put("own", b"1")
    assert await reader.get("own")
    await writer.delete("key")

    async def is_gone():
        return await reader.get("key") is None

    await eventually(is_gone)


async def test_a_cache_at_its_cap_holds_up_no_lease_or_cursor(replica):
    state = await replica()
    for letter in b"ab":
        await state.cache.put("big", bytes([letter]) * 950_000)

    held = asyncio.create_task(state.cache.put("next", b"x"))
    revision = None
    for _ in range(3):
        revision = await state.leases.compare_and_set("leader", b"me", revision)
    await state.cursors.put("tick", b"1")

    assert revision and await state.cache.get("big")
    assert not held.done()
    await held
    assert await state.cache.get("next")


async def test_a_full_cache_refuses_only_what_does_not_fit_and_names_nats(replica):
    cache = (await replica()).cache

    big, more, small = await asyncio.gather(
        cache.put("big", b"x" * 990_000),
        cache.put("more", b"x" * 20_000),
        cache.put("small", b"x"),
        return_exceptions=True,
    )

    assert big is small is None
    assert isinstance(more, PermanentError) and "1 MiB" in str(more) and "nats" in str(more)
    assert await cache.list() == ["big", "small"]
    await asyncio.gather(cache.delete("big"), cache.put("more", b"x" * 20_000))
    assert await cache.list() == ["more", "small"]


async def test_the_first_format_is_read_and_expired_keys_go_with_the_next_write(replica, raw):
    lines = [
        '{"key":"a/\\u00e9","text":"one","revision":5}',
        f'{{"key":"b","base64":"/wA=","revision":6,"expires":{time.time() + 600}}}',
        '{"key":"old","text":"","revision":7,"expires":1}',
    ]
    await raw().update({"version": "1", "revision": "7", "entries": "\r\n".join(lines)})
    cache = (await replica()).cache
    assert [(await cache.get(key))[:2] for key in await cache.list()] == [(b"one", 5), (b"\xff\0", 6)]

    await cache.put("c", b"\xfe")

    data = (await raw().read())["data"]
    assert data["version"] == "1"
    assert [json.loads(line)["key"] for line in data["entries"].splitlines()] == ["a/é", "b", "c"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [({"version": "2", "entries": "?"}, "format"), ({"version": "1", "revision": "1", "entries": "[1]"}, "damaged")],
)
async def test_data_that_cannot_be_read_is_never_overwritten(replica, raw, data, cause):
    cache = (await replica()).cache
    await raw().update(data)

    with pytest.raises(PermanentError, match=cause):
        await cache.put("key", b"x")

    assert (await raw().read())["data"] == data


async def test_a_revision_from_before_the_object_was_emptied_matches_nothing(replica, raw):
    cursors = (await replica()).cursors
    old = await cursors.compare_and_set("key", b"1", None)
    await raw("cursors").update(dict.fromkeys(("version", "revision", "entries")))

    assert await cursors.compare_and_set("key", b"2", None) > old


async def test_the_token_is_read_again_and_never_shown(replica, env):
    token = Path(env[ACCOUNT_VARIABLE], "token")
    cache, good = (await replica()).cache, token.read_text()
    try:
        token.write_text("expired-secret")
        for attempt in (cache.get("key"), cache.put("key", b"x")):
            with pytest.raises(TransientError, match="Unauthorized") as raised:
                await attempt
            assert "expired-secret" not in str(raised.value)
    finally:
        token.write_text(good)

    assert await cache.get("key") is None


async def test_a_server_that_hangs_fails_all_who_wait_and_then_works_again(replica, control_plane, monkeypatch):
    monkeypatch.setattr("flowgen.store.configmap._LEASE_TIMEOUT", 1.5)
    leases = (await replica()).leases
    await leases.put("key", b"x")
    server = control_plane.processes["kube-apiserver"]
    server.freeze()
    try:
        async with asyncio.timeout(20):  # far less than a timeout each
            outcomes = await asyncio.gather(*(leases.get("key") for _ in range(50)), return_exceptions=True)
    finally:
        server.thaw()

    assert all(isinstance(outcome, TransientError) for outcome in outcomes)
    assert await leases.get("key")


async def test_a_store_that_cannot_be_opened_says_why(replica, tmp_path):
    with pytest.raises(TransientError, match="Cannot connect"):
        await replica(KUBERNETES_SERVICE_PORT=str(free_port()))
    with pytest.raises(TransientError, match="forbidden"):
        await replica("shop/another")
    with pytest.raises(PermanentError, match=r"not a Kubernetes pod.*memory or nats"):
        await replica(KUBERNETES_SERVICE_HOST="")
    with pytest.raises(PermanentError, match="cannot use the service account"):
        await replica(**{ACCOUNT_VARIABLE: str(tmp_path)})


def test_any_identity_gives_a_valid_name_of_its_own():
    identities = ["shop/orders", "shop-orders", "Shop/Orders", "注文", "/", "a" * 253, "a-" * 126, "b" + "a" * 252]

    names = {object_name(identity, "cursors") for identity in identities}

    assert len(names) == len(identities)
    assert all(re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name) and len(name) < 100 for name in names)
    # Another name would lose every flow its state.
    assert object_name("shop/orders", "cursors") == "flowgen-shop-orders-644f7b8cf5-cursors"
