"""The cache entries, cursors and leases that a release stored."""

import pytest

from flowgen_operator.builders.state import build_state_object
from tests.released.releases import lost
from tests.released.scenarios import state
from tests.released.scenarios.stores import store_of
from tests.released.scenarios.workers import worker
from tests.support.flows import eventually


@pytest.fixture(params=["nats", "configmap"])
def backend(request):
    return request.param


@pytest.fixture
def store(backend, request, tmp_path):
    with store_of(backend, tmp_path, lambda: request.getfixturevalue("control_plane")) as store:
        yield store


@pytest.fixture
def recording(release, backend):
    return release.read(f"state_in_{backend}.json")


async def test_a_flow_goes_on_where_the_release_stopped(recording, store, tmp_path):
    assert await state.resume(recording, store, tmp_path) == recording["resumed"]
    assert set(recording["stored"]) <= set(await store.dump())


async def test_a_worker_stands_by_while_the_release_holds_the_lease(recording, store, tmp_path):
    await store.restore(recording["held_lease"])
    with worker(tmp_path, [{"generate": {"name": "tick", "count": 1}}], store.env, store.config) as process:
        (entry,) = await eventually(lambda: process.logs("Standing by"), timeout=30)
    assert entry["leader"] == state.POD
    assert await store.dump() == recording["held_lease"]


def test_the_operator_names_and_marks_state_objects_as_the_release_did(release):
    flow = {"metadata": {"name": "orders", "namespace": "shop", "uid": "uid"}, "spec": {}}
    released = release.read("state_objects.json.gz")
    today = {
        identity: {part: build_state_object(flow, identity, part)["metadata"] for part in parts}
        for identity, parts in released.items()
    }
    assert lost(released, today) == []
