"""Turning on `nats.accounts` and `networkPolicy` in a release whose server has data on a volume."""

import json

import pytest

from e2e.flow_status import apply_and_wait, flow, wait_until_ready
from e2e.installation import RELEASE
from e2e.test_helm import HOOK, OF_THE_OPERATOR, post
from tools.chart import CHART
from tools.processes import wait_for

pytestmark = pytest.mark.long

COUNT = {"script": {"name": "count", "code": 'ctx.cache.increment("calls")'}}


def upgrade(operator, **values):
    flags = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    operator.helm("upgrade", RELEASE, CHART, "--reuse-values", *flags, "--wait", "--timeout=120s")
    wait_for(lambda: len(operator.get("pods", OF_THE_OPERATOR)["items"]) == 1, "the earlier operator to go", 60, 0.5)


@pytest.fixture
def on_a_volume(cluster, operator, tmp_path):
    if cluster.rig is None:
        pytest.skip("its volume is a folder of this machine")
    tmp_path.chmod(0o777)
    volume = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(tmp_path)}}
    operator.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "accounts"}, "spec": volume})
    revision = json.loads(operator.helm("status", RELEASE, "--output=json"))["version"]
    operator.kubectl("delete", "statefulset/flowgen-nats", "--cascade=foreground")
    upgrade(operator, nats={"persistence": {"enabled": True}})
    yield
    operator.kubectl("delete", "statefulset/flowgen-nats", "--cascade=foreground")
    operator.kubectl("delete", "pvc/data-flowgen-nats-0", "pv/accounts")
    operator.helm("rollback", RELEASE, str(revision), "--wait")


def test_a_namespace_gets_an_account_and_its_flows_keep_their_state(operator, namespace, nats, on_a_volume):
    def keys(operation):
        fields = {"operation": "put", "key": "private"} if operation == "put" else {"operation": "list"}
        return [HOOK, {"nats_kv_store": {"name": "keys", "bucket": "team", **fields, **nats.task_fields}}]

    namespace.apply(flow("earlier", [*keys("put"), COUNT]), flow("lister", keys("list")))
    for name in ("earlier", "lister"):
        wait_until_ready(namespace, name)
    assert [post(namespace, "earlier", {"content": "1"}) for _ in range(2)] == [1, 2]

    login = json.dumps({"user": "team", "password": nats.password[::-1]})
    secret = nats.secret | {"metadata": {"name": f"flowgen-nats-{namespace.namespace}"}}
    for place in (operator, namespace):
        place.apply(secret | {"stringData": {"login.json": login}})
    upgrade(operator, nats={"accounts": [namespace.namespace]}, networkPolicy={"enabled": True})

    assert "Moved the streams" in operator.kubectl("logs", "flowgen-nats-0", "--container=move-to-account")
    apply_and_wait(namespace, flow("later", keys("list")))
    assert "private" not in json.dumps(post(namespace, "later", {}))
    assert "private" in json.dumps(post(namespace, "lister", {}))
    assert post(namespace, "earlier", {"content": "1"}) == 3
    shown = operator.kubectl("get", "configmaps", "-o", "yaml") + operator.kubectl("logs", "flowgen-nats-0")
    assert nats.password not in shown
    assert nats.password[::-1] not in shown

    # The rig does not enforce policies.
    closed = {}
    for policy in operator.get("networkpolicies")["items"]:
        selector = ",".join(map("=".join, policy["spec"]["podSelector"]["matchLabels"].items()))
        [pod] = operator.get("pods", f"--selector={selector}")["items"]
        ports = {port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        opened = {port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]}
        assert opened <= ports
        closed[pod["spec"]["containers"][0]["name"]] = ports - opened
    assert closed == {"nats": {8222}, "operator": set()}

    upgrade(operator, nats={"accounts": []})
    assert post(namespace, "earlier", {"content": "1"}) == 4
