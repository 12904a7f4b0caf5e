"""`helm upgrade` with Flows at work. Each test installs a release of its own."""

import json
from contextlib import contextmanager

import pytest

from e2e.flow_status import flow, wait_until_ready
from e2e.installation import CRD, HOME, RELEASE, release_values, restricted_namespace
from e2e.released import build_release
from e2e.test_helm import HOOK, OF_THE_OPERATOR, post
from tools.chart import CHART
from tools.processes import wait_for

pytestmark = pytest.mark.long

COUNT = {"script": {"name": "count", "code": 'ctx.cache.increment("calls")'}}
TO_SHOP = {"name": "send", "method": "POST", "endpoint": "http://shop:8000/lines", "payload": {"from_event": True}}
SMALL = {"resources": {"requests": {"cpu": "10m"}}}
FINISHED = "All counted runs are already done"


@pytest.fixture
def operator(cluster):
    """Clients for the release's namespace, with nothing installed."""
    if cluster.rig is None:
        pytest.skip("These tests replace the cluster's release, so they run only on the rig.")
    home = cluster.clients.within(HOME)

    def uninstall():
        home.helm("uninstall", RELEASE, "--ignore-not-found", "--wait")
        home.kubectl("delete", "--ignore-not-found", CRD)

    uninstall()
    home.apply(restricted_namespace(HOME))
    yield home
    uninstall()


def upgrade(operator, chart=CHART, **values):
    flags = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    operator.helm("upgrade", "--install", RELEASE, chart, "--reset-then-reuse-values", *flags, "--wait")
    wait_for(lambda: len(operator.get("pods", OF_THE_OPERATOR)["items"]) == 1, "the earlier operator to go", 90, 0.5)


def sender(name, **schedule):
    generate = {"generate": {"name": "run", "payload": {"flow": name}, **schedule}}
    return flow(name, [generate, {"http_request": TO_SHOP}])


def statuses(namespace):
    return {item["metadata"]["name"]: item["status"] for item in namespace.get("flows")["items"]}


def worker_pods(namespace):
    """The image of each, by its Flow and its own name."""
    return {
        (pod["metadata"]["labels"]["flowgen.io/flow"], pod["metadata"]["name"]): pod["spec"]["containers"][0]["image"]
        for pod in namespace.get("pods", "--selector=flowgen.io/flow")["items"]
    }


def until_settled(namespace, image, holds=lambda statuses: True):
    def look():
        found, pods = statuses(namespace), worker_pods(namespace)
        is_ready = all(status["reason"] == "Available" and "upgrade" not in status for status in found.values())
        return is_ready and list(pods.values()) == [image] * len(found) and holds(found) and found

    return wait_for(look, f"every Flow to be ready on {image}", 240, 1)


@pytest.mark.timeout(1200, func_only=True)
def test_a_wrong_tag_touches_two_of_ten_flows_and_its_correction_reaches_all(cluster, operator, namespace, shop):
    names = {f"flow-{number}" for number in range(10)}
    wrong, corrected = "localhost/flowgen-worker:wrong", "localhost/flowgen-worker:corrected"
    cluster.rig.tag(cluster.images.worker, corrected)
    # Never, so that the node asks no registry for the wrong tag.
    images = cluster.images._asdict() | {"pullPolicy": "Never"}
    upgrade(operator, images=images, rollout={"maxConcurrent": 2}, workerDefaults=SMALL)
    namespace.apply(*(sender(name, interval="2s") for name in names))
    for name in names:
        wait_until_ready(namespace, name)
    before = worker_pods(namespace)

    def until_all_deliver():
        seen = len(shop.received())
        wait_for(lambda: {line["flow"] for line in shop.received()[seen:]} == names, "all ten to deliver", 60, 1)

    def upgrades():
        return {name: status.get("upgrade", {}) for name, status in statuses(namespace).items()}

    def is_halted():
        found = upgrades().values()
        told = sum("is halted" in each.get("message", "") for each in found)
        return (told, sum(each.get("phase") == "Failed" for each in found)) == (8, 2)

    upgrade(operator, images={"worker": wrong})
    wait_for(is_halted, "the rollout to halt", 120, 1)
    until_all_deliver()
    halted, said = worker_pods(namespace), upgrades()
    assert before.items() < halted.items()
    assert [image for pod, image in halted.items() if pod not in before] == [wrong] * 2
    assert sorted(status["reason"] for status in statuses(namespace).values()).count("Available") == 8

    operator.kubectl("delete", "pod", OF_THE_OPERATOR)
    wait_for(lambda: has_reconciled(operator, len(names)), "the new operator to reconcile every Flow", 120, 1)
    until_all_deliver()
    assert (worker_pods(namespace), upgrades()) == (halted, said)

    def is_paced():
        deployments = namespace.get("deployments")["items"]
        assert sum(item["status"]["replicas"] > 1 for item in deployments) <= 2
        return all(item["spec"]["template"]["spec"]["containers"][0]["image"] == corrected for item in deployments)

    upgrade(operator, images={"worker": corrected})
    wait_for(is_paced, "every Flow to have its turn", 300, 0.5)
    until_settled(namespace, corrected)
    until_all_deliver()
    events = [item["reason"] for item in namespace.get("events", "--field-selector=involvedObject.kind=Flow")["items"]]
    assert (events.count("RolloutHalted"), events.count("Upgraded")) == (2, 10)


def has_reconciled(operator, times):
    [pod] = operator.kubectl("get", "pods", OF_THE_OPERATOR, "-o", "name").split()
    code = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8081/metrics').read().decode())"
    lines = operator.kubectl("exec", pod, "--", "python3", "-c", code).splitlines()
    return (
        sum(float(line.split()[1]) for line in lines if line.startswith("flowgen_operator_reconciles_total")) >= times
    )


@pytest.fixture
def volume(operator, tmp_path_factory):
    """For the chart's NATS, whose data must outlast its pod."""
    folder = tmp_path_factory.mktemp("nats")
    folder.chmod(0o777)
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
    operator.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "upgrades"}, "spec": spec})
    yield
    operator.kubectl("delete", "--ignore-not-found", "--wait=false", "pvc/data-flowgen-nats-0", "pv/upgrades")


@pytest.mark.timeout(1200, func_only=True)
def test_upgrades_from_the_last_release_lose_nothing_and_repeat_no_backfill(
    cluster, operator, namespace, shop, nats, volume, tmp_path
):
    def backfills():
        return [line["flow"] for line in shop.received() if "flow" in line]

    old_chart, old_images = build_release(cluster, tmp_path)
    namespace.kubectl("delete", "secret/flowgen-nats")
    upgrade(operator, old_chart, images=old_images._asdict(), workerDefaults=SMALL)
    orders = flow("orders", [HOOK, {"http_request": TO_SHOP}])
    namespace.apply(orders, sender("backfill", count=1, interval="1s"), flow("counter", [HOOK, COUNT]))
    url = wait_until_ready(namespace, "orders")["address"]
    shop.wait_until_reachable(url)
    wait_until_ready(namespace, "counter")
    wait_for(lambda: backfills() == ["backfill"], "the backfill")
    calls = {"counter": 0}

    @contextmanager
    def losing_nothing():
        seen = len(shop.received())
        with shop.steady_load(url) as outcomes:
            wait_for(lambda: len(shop.received()) > seen + 20, "the load to begin")
            yield
        assert set(outcomes) == {200}
        assert {line["n"] for line in shop.received()[seen:] if "n" in line} == set(range(len(outcomes)))
        count_on()

    def count_on():
        for name in calls:
            calls[name] += 1
            assert post(namespace, name, {}) == calls[name]

    def stores(found):
        return {name: (status["store"]["cache"]["type"], "nextStore" in status) for name, status in found.items()}

    count_on()
    before = worker_pods(namespace)
    with losing_nothing():
        upgrade(operator, images={"operator": cluster.images.operator}, rollout={"maxConcurrent": 2})
        wait_for(lambda: all("store" in status for status in statuses(namespace).values()), "the new operator")
        until_settled(namespace, old_images.worker)
    assert worker_pods(namespace) == before

    with losing_nothing():
        upgrade(operator, images={"worker": cluster.images.worker})
        until_settled(namespace, cluster.images.worker)

    # The namespace has no login yet.
    operator.apply(nats.secret)
    kept = {"orders": ("nats", False), "backfill": ("configmap", True), "counter": ("configmap", True)}
    with losing_nothing():
        upgrade(operator, nats=release_values(cluster)["nats"] | {"persistence": {"enabled": True}})
        until_settled(namespace, cluster.images.worker, lambda found: stores(found) == kept)

    namespace.apply(nats.secret, sender("nats-backfill", count=1, interval="1s"), flow("nats-counter", [HOOK, COUNT]))
    wait_until_ready(namespace, "nats-counter")
    wait_for(lambda: "nats-backfill" in backfills(), "the backfill on NATS")
    calls["nats-counter"] = 0
    count_on()
    login = {"login.json": json.dumps({"user": "team", "password": nats.password[::-1]})}
    account = f"flowgen-nats-{namespace.namespace}"
    for place in (operator, namespace):
        place.apply(nats.secret | {"metadata": {"name": account}, "stringData": login})
    kept |= dict.fromkeys(("nats-backfill", "nats-counter"), ("nats", True))

    def has_accounts(found):
        return stores(found) == kept and found["orders"]["store"]["credentials"]["secret"] == account

    with losing_nothing():
        upgrade(operator, nats={"accounts": [namespace.namespace]})
        until_settled(namespace, cluster.images.worker, has_accounts)

    # Only a new pod reads its cursor again.
    namespace.kubectl("delete", "pods", "--selector=flowgen.io/flow in (backfill,nats-backfill)")
    until_settled(namespace, cluster.images.worker)
    for name in ("backfill", "nats-backfill"):
        wait_for(lambda name=name: FINISHED in namespace.kubectl("logs", f"deployment/{name}"), f"{name} to finish")
    assert backfills() == ["backfill", "nats-backfill"]
