"""A release for listed namespaces on a real API server, with the operator as a process under that release's rights."""

import json
import sys
from pathlib import Path

import pytest

from tests.chart.support import example, flags, operator_environment, rendered
from tests.operator.support import Namespace, flow
from tests.support.servers import Process, free_port, wait_for
from tools.chart import CHART
from tools.processes import CommandFailed

VALUES = {"namespaces": ["shop", "billing"], "nats.enabled": True}


@pytest.fixture(scope="module")
def home(control_plane):
    for name in ("home", "shop", "billing"):
        Namespace(control_plane, name).create()
    clients = control_plane.clients.within("home")
    # Another suite may have left the CRD on this control plane.
    clients.helm("install", "flowgen", CHART, "--take-ownership", "--force-conflicts", *flags(VALUES))
    clients.wait_until_established("crd/flows.flowgen.io")
    yield clients
    for name in VALUES["namespaces"]:
        clients.within(name).kubectl("delete", "flows", "--all")


@pytest.fixture(scope="module")
def operator(control_plane, home, tmp_path_factory):
    environment = operator_environment(home.get("deployment/flowgen-operator")) | {
        "KUBECONFIG": str(control_plane.kubeconfig_for("home", "flowgen-operator")),
        "KUBERNETES_SERVICE_HOST": "",
        "FLOWGEN_HEALTH_HOST": "127.0.0.1",
        "FLOWGEN_HEALTH_PORT": str(free_port()),
    }
    command = [Path(sys.executable).with_name("flowgen-operator")]
    with Process(command, tmp_path_factory.mktemp("operator") / "log", env=environment) as process:
        yield process


def test_the_roles_suffice_and_the_operator_changes_nothing_that_a_chart_sets(control_plane, home, operator):
    billing = Namespace(control_plane, "billing")
    first = billing.run(flow(replicas=2))["status"]["revision"]
    # No listener and one replica: the Service and the disruption budget must be deleted.
    edited = flow({"generate": {"name": "tick", "interval": "1s"}}, config={"cache": {"type": "configmap"}})
    live = billing.run(edited)

    assert live["status"]["revision"] != first
    wait_for(lambda: not billing.all("services"), "the Service to go")
    assert "forbidden" not in operator.output().lower(), operator.output()
    assert {entry["manager"] for entry in live["metadata"]["managedFields"] if "subresource" not in entry} == {"test"}
    written = home.get("deployments,statefulsets,services,configmaps,roles,rolebindings", "--show-managed-fields")
    managers = {entry["manager"] for item in written["items"] for entry in item["metadata"]["managedFields"]}
    assert managers == {"helm", "kube-controller-manager"}


@pytest.mark.parametrize(
    "question", ["list flows --namespace=default", "list flows --all-namespaces", "get secrets --namespace=shop"]
)
def test_the_operator_may_not(home, question):
    with pytest.raises(CommandFailed, match=r"exited with 1:\nno\n"):
        home.kubectl("auth", "can-i", *question.split(), "--as=system:serviceaccount:home:flowgen-operator")


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_a_namespaces_usual_roles_may_read_its_flows_but_not_write_them(home, role):
    shop = home.within("shop")
    shop.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    def rights():
        rows = shop.kubectl("auth", "can-i", "--list", f"--as={role}").splitlines()
        return {row[row.rindex("[") :] for row in rows if row.startswith("flows.flowgen.io")}

    assert wait_for(rights, "the role to take up the chart's rules") == {"[get list watch]"}


def test_the_restricted_level_admits_the_charts_pods(home):
    def pods():
        return sorted(pod["metadata"]["labels"]["app.kubernetes.io/name"] for pod in home.get("pods")["items"])

    wait_for(lambda: pods() == ["flowgen-nats", "flowgen-operator"], "both pods to be created")
    assert home.get("pvc/data-flowgen-nats-0")["spec"]["resources"]["requests"] == {"storage": "10Gi"}


@pytest.mark.parametrize(
    ("values", "owned"),
    [({}, "CustomResourceDefinition"), ({"crd.install": False, "namespaces": ["shop"]}, "Role")],
    ids=["another-cluster-wide", "overlapping"],
)
def test_a_second_release_for_the_same_flows_is_refused(home, values, owned):
    with pytest.raises(CommandFailed, match=f"{owned} .* exists and cannot be imported"):
        home.within("default").helm("install", "second", CHART, *flags(values))


def test_the_examples_and_the_pod_monitor_point_at_what_the_operator_makes(control_plane, operator):
    shop = Namespace(control_plane, "shop")
    (webhook, ingress), (consumer, scaler) = example("ingress.yaml"), example("keda.yaml")
    shop.apply(webhook, consumer)
    control_plane.clients.within("shop").apply(ingress)
    for body in (webhook, consumer):
        assert "warnings" not in shop.wait_for("Available", body["metadata"]["name"], start_pods=True)["status"]

    backend = ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]
    assert backend["port"]["name"] in [port["name"] for port in shop.get("services", backend["name"])["spec"]["ports"]]

    target = scaler["spec"]["scaleTargetRef"]
    scale = f"apis/{target['apiVersion']}/namespaces/shop/{target['kind'].lower()}s/{target['name']}/scale"
    shop.request("PATCH", scale, {"spec": {"replicas": 3}}, "application/merge-patch+json")
    wait_for(lambda: shop.get("deployments", target["name"])["spec"]["replicas"] == 3, "the Flow to scale")
    assert scaler["spec"]["minReplicaCount"] >= 1

    monitor = rendered(VALUES | {"podMonitor.enabled": True})["PodMonitor", "flowgen-workers"]["spec"]
    pod = shop.template()
    assert monitor["namespaceSelector"] == {"matchNames": VALUES["namespaces"]}
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]


@pytest.mark.long
def test_an_upgrade_that_would_stop_the_nats_server_is_refused_and_accounts_outlast_their_list(home):
    def upgrade(accounts, *options):
        return home.helm("upgrade", "flowgen", CHART, *options, *flags(VALUES | {"nats.accounts": accounts}))

    def login(name, user):
        files = {"login.json": json.dumps({"user": user, "password": "not-for-logs"})}
        home.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files})

    login("flowgen-nats", "flowgen")
    with pytest.raises(CommandFailed, match="needs the Secret flowgen-nats-shop in the namespace home"):
        upgrade(["shop"])
    login("flowgen-nats-shop", "flowgen")
    with pytest.raises(CommandFailed, match="flowgen-nats and flowgen-nats-shop name the same user"):
        upgrade(["shop"])
    login("flowgen-nats-shop", "shop")
    assert "not-for-logs" not in upgrade(["shop"]) + home.helm("get", "manifest", "flowgen")

    emptied = upgrade([], "--dry-run=server")

    assert "default: {" in emptied
    assert "namespace-shop" not in emptied
