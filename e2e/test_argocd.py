"""From a git commit to running pods through Argo CD, with the shipped Applications and health check.

The tests share one deployed Flow, and each leaves it Synced and Healthy.
"""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from e2e.argocd import argocd_running
from e2e.flow_status import flow, ready_condition, table_row, warnings
from e2e.installation import CRD, restricted_namespace
from e2e.port_forward import port_forward
from e2e.shop import Shop
from e2e.test_autoscaling import Replicas
from tests.support.pages import follow
from tools.chart import CHART
from tools.processes import run, wait_for

TRACKING_LABEL = "app.kubernetes.io/instance"
TRACKING_ANNOTATION = "argocd.argoproj.io/tracking-id"
OF_THE_FLOW = "--selector=flowgen.io/flow=orders"
PATH = "flows/orders.yaml"
# Argo CD tracks by annotation unless it is set to use this label, so the Flow gets both.
ORDERS = (
    (Path(__file__).parent / "flows/orders.yaml")
    .read_text()
    .replace("metadata:\n", f"metadata:\n  labels: {{{TRACKING_LABEL}: flows}}\n")
)


@pytest.fixture(scope="module")
def argocd(cluster, request, tmp_path_factory):
    if cluster.rig is None:
        pytest.skip("The Argo CD tests run Argo CD beside the rig, and cannot on a cluster of yours.")
    request.getfixturevalue("operator")
    with argocd_running(cluster.rig, tmp_path_factory.mktemp("argocd")) as running:
        yield running


@pytest.fixture(scope="module")
def namespace(cluster, argocd, nats):
    clients = cluster.clients.within(f"flowgen-e2e-{secrets.token_hex(3)}")
    clients.apply(restricted_namespace(clients.namespace), nats.secret)
    clients.kubectl("wait", "--for=create", "serviceaccount/default")
    yield clients
    clients.kubectl("delete", "namespace", clients.namespace, "--wait=false")


@pytest.fixture(scope="module")
def application(argocd, namespace):
    with argocd.application("flows.yaml", namespace.namespace, {PATH: ORDERS}) as application:
        yield application


@pytest.fixture(scope="module")
def shop(cluster, namespace, application):
    shop = Shop.deploy(namespace, cluster.images.worker)
    application.wait_until_synced("Healthy")
    shop.wait_until_reachable(webhook(namespace))
    return shop


def webhook(namespace):
    return namespace.get("flow", "orders")["status"]["address"] + "/orders"


def currency_of_a_new_order(shop):
    order = {"id": secrets.token_hex(4), "items": [{"sku": "tea", "quantity": 1, "price": 3}]}
    assert shop.post(webhook(shop.clients), [order]) == [200]
    [line] = [line for line in shop.received() if line["order"] == order["id"]]
    return line["currency"]


def health_of(status, kind):
    [resource] = [resource for resource in status["resources"] if resource["kind"] == kind]
    return resource["health"]


def assert_no_drift(application):
    """Gives the status after Argo CD has rendered and compared everything afresh."""
    last_sync = application.status()["operationState"]
    status = application.refresh("hard")
    assert {resource["status"] for resource in status["resources"]} == {"Synced"}
    assert "conditions" not in status
    # Self-healing would hide drift, but not that it had to sync again.
    assert status["operationState"] == last_sync
    return status


def revert(application):
    application.push({PATH: ORDERS})
    application.wait_until_synced("Healthy")


def test_the_tutorial(cluster, argocd, nats, tmp_path):
    """It comes first, since its Application has the name of the one that the others share."""
    run("git", "init", "--bare", "--initial-branch=main", argocd.repositories / "shop")
    (tmp_path / ".gitconfig").write_text("[user]\nname = Flowgen tests\nemail = tests@example.com\n")

    def supply_the_login():
        cluster.clients.kubectl("wait", "--for=create", "namespace/flows", "--timeout=90s")
        cluster.clients.within("flows").apply(nats.secret)

    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(supply_the_login)
            repository = {"REPO": f"{argocd.git_url}/shop"}
            output = follow("docs/start/tutorial.md", tmp_path, enter=[cluster.rig.enter], env=repository)
        assert '"currency":"CHF"' in output
    finally:
        argocd.clients.kubectl("delete", "application/flows", "--ignore-not-found")
        cluster.clients.kubectl("delete", "namespace/flows", "--ignore-not-found", "--wait=false")


def test_a_commit_is_synced_and_healthy_and_stays_so(application, namespace, shop):
    assert currency_of_a_new_order(shop) == "EUR"

    status = assert_no_drift(application)

    assert status["health"]["status"] == "Healthy"
    assert health_of(status, "Flow")["message"] == "1 of 1 workers are ready."
    assert namespace.get("flow", "orders")["metadata"]["generation"] == 1


def test_argo_cd_takes_no_child_of_the_flow_for_its_own(application, namespace, shop):
    metadata = namespace.get("flow", "orders")["metadata"]
    assert TRACKING_LABEL in metadata["labels"]
    assert TRACKING_ANNOTATION in metadata["annotations"]
    kinds = {"ConfigMap", "Deployment", "ReplicaSet", "Pod", "Service", "ServiceAccount", "Role", "RoleBinding"}

    children = namespace.get(",".join(kinds), OF_THE_FLOW)["items"]

    assert {child["kind"] for child in children} == kinds
    for child in children:
        assert TRACKING_LABEL not in child["metadata"]["labels"]
        assert TRACKING_ANNOTATION not in child["metadata"].get("annotations", {})
    assert [resource["kind"] for resource in application.status()["resources"]] == ["Flow"]


def test_a_broken_script_is_degraded_while_the_old_revision_answers(application, namespace, shop):
    application.push({PATH: ORDERS.replace('"EUR"', '"CHF"').replace("let lines = [];", "let lines = [;")})

    message = health_of(application.wait_until_synced("Degraded"), "Flow")["message"]

    assert "price" in message
    assert "line 1" in message
    assert currency_of_a_new_order(shop) == "EUR"
    revert(application)


def test_a_wrong_broker_address_is_degraded_while_the_old_revision_answers(application, namespace, shop):
    orders = yaml.safe_load(ORDERS.replace('"EUR"', '"CHF"'))
    # Nothing listens on this port of the pod's loopback.
    subscriber = {"name": "returns", "url": "nats://127.0.0.1:4223", "subject": "returns", "stream": {"name": "SHOP"}}
    orders["spec"]["flow"]["tasks"] += [{"nats_jetstream_subscriber": subscriber}, {"log": {"name": "note"}}]
    application.push({PATH: yaml.safe_dump(orders)})

    message = health_of(application.wait_until_synced("Degraded"), "Flow")["message"]

    assert "returns" in message
    assert "127.0.0.1:4223" in message
    assert currency_of_a_new_order(shop) == "EUR"
    revert(application)


def test_a_misspelt_field_fails_to_sync(application, namespace, shop):
    generation = namespace.get("flow", "orders")["metadata"]["generation"]
    # An optional field: without it the Flow is still valid, so dropping it would go unnoticed.
    application.push({PATH: ORDERS.replace("from_event: true", "from_event: true\n          timeuot: 5s")})

    status = application.wait_until(lambda status: status.get("conditions"), "Argo CD to report an error")

    [error] = status["conditions"]
    assert (status["sync"]["status"], error["type"]) == ("Unknown", "ComparisonError")
    assert "timeuot" in error["message"]
    assert namespace.get("flow", "orders")["metadata"]["generation"] == generation
    assert currency_of_a_new_order(shop) == "EUR"
    revert(application)


def test_a_new_flow_with_a_misspelt_field_fails_to_sync(application, namespace, shop):
    misspelt = ORDERS.replace("name: orders", "name: returns").replace("spec:\n", "spec:\n  replicsa: 2\n")
    application.push({"flows/returns.yaml": misspelt})

    status = application.wait_until(
        lambda status: "replicsa" in status["operationState"].get("message", ""), "the sync to fail"
    )

    assert status["sync"]["status"] == "OutOfSync"
    assert namespace.kubectl("get", "flows", "-o", "name").split() == ["flow.flowgen.io/orders"]
    application.push({"flows/returns.yaml": None})
    application.wait_until_synced("Healthy")


def test_a_flow_that_fails_every_message_is_degraded_until_a_fix_is_the_revision_that_answers(
    cluster, application, namespace, shop, tmp_path
):
    in_francs = ORDERS.replace('"EUR"', '"CHF"')
    application.push({PATH: in_francs.replace("let lines = [];", 'throw "no price list"; let lines = [];')})
    application.wait_until_synced("Healthy")
    wait_for(lambda: len(namespace.get("pods", OF_THE_FLOW)["items"]) == 1, "the old pod to go", interval=0.5)

    with shop.steady_load(webhook(namespace)), port_forward(cluster, namespace, "orders", tmp_path / "log") as get:
        began = time.monotonic()
        message = health_of(application.wait_until_synced("Degraded"), "Flow")["message"]
        row = table_row(namespace, "orders")
        assert time.monotonic() - began < 60
        assert "<html" in get("/")
        [shown] = json.loads(get("/ui/state"))["flows"]
        assert "n" in json.loads(get("/ui/tap?task=receive"))["data"]

    assert message.startswith("Failing: Task 'price'")
    assert "no price list" in message
    assert {"READY": "True", "HEALTH": "Degraded", "REASON": "Failing"}.items() <= row.items()
    assert sum("no price list" in warning for warning in warnings(namespace, "orders")) == 1
    assert "no price list" in next(task["last_error"] for task in shown["tasks"] if task["name"] == "price")
    old_revision = namespace.get("flow", "orders")["status"]["revision"]

    application.push({PATH: in_francs})
    application.wait_until_synced("Healthy")

    assert {"HEALTH": "Healthy", "REASON": "Available"}.items() <= table_row(namespace, "orders").items()
    status = namespace.get("flow", "orders")["status"]
    assert old_revision != status["revision"] == status["targetRevision"]
    # The Service stops routing to the old pod a moment after that pod is told to stop.
    wait_for(lambda: currency_of_a_new_order(shop) == "CHF", "the fix to answer", timeout=10)


@pytest.mark.long
@pytest.mark.timeout(480, func_only=True)
def test_flows_with_no_pod_are_healthy_and_self_healing_leaves_their_replicas_alone(application, namespace, shop, nats):
    subject = f"{namespace.namespace}.orders"
    stream = {"name": namespace.namespace, "subjects": [subject], "create_or_update": True}
    broker = {**nats.task_fields, "subject": subject, "stream": stream}
    subscribe, show = {"nats_jetstream_subscriber": {"name": "orders", **broker}}, {"log": {"name": "show"}}
    settings = {"minReplicas": 0, "maxReplicas": 2, "wakeInterval": "15s"}
    flows = [
        # Self-healing would put these replicas back, if autoscaling wrote to the spec.
        flow("reader", [subscribe, show], autoscaling=settings, replicas=2),
        flow("once", [{"generate": {"name": "tick", "count": 1}}, show], runAs="Job"),
        flow("yearly", [{"generate": {"name": "tick", "cron": "0 3 1 7 *"}}, show], runAs="Job"),
    ]
    files = {f"flows/{item['metadata']['name']}.yaml": yaml.safe_dump(item) for item in flows}
    reasons = {"reader": "ScaledToZero", "once": "Completed", "yearly": "Scheduled"}

    def all_rest():
        return reasons == {name: ready_condition(namespace, name).get("reason") for name in reasons}

    application.push(files)
    application.wait_until_synced("Healthy")
    wait_for(all_rest, "each Flow to come to rest", 240, 1)
    at_rest = application.wait_until_synced("Healthy")

    namespace.kubectl("create", "job", "by-hand", "--from=cronjob/yearly")
    replicas = Replicas(namespace)
    for wanted in (0, 1, 0):
        replicas.reach(wanted)
    namespace.kubectl("wait", "--for=condition=Complete", "job/by-hand", "--timeout=90s")
    wait_for(all_rest, "the run to show as ended", interval=1)

    status = assert_no_drift(application)
    assert status["operationState"] == at_rest["operationState"]
    # It has the time of its last change, so the Application was Healthy throughout.
    assert status["health"] == at_rest["health"]
    assert status["health"].keys() == {"status", "lastTransitionTime"}
    assert {item["name"] for item in status["resources"]} == {"orders", *reasons}
    application.push(dict.fromkeys(files))
    application.wait_until_synced("Healthy")


@pytest.fixture
def second_release(cluster, argocd):
    """The chart once more, in a namespace that is all it watches. It shares only the CRD with the tests' release."""
    home = f"flowgen-e2e-{secrets.token_hex(3)}"
    values = {"images": cluster.images._asdict(), "namespaces": [home], "nats": {"enabled": True}}
    with argocd.application("operator.yaml", home, {"charts/flowgen": CHART}, values) as application:
        yield application
    cluster.clients.kubectl("delete", "namespace", home, "--wait=false")
    # Applying nothing as Argo CD leaves the CRD's fields to Helm alone again.
    nothing = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    nothing["metadata"] = {"name": CRD.partition("/")[2]}
    as_argo_cd = ("--server-side", "--field-manager=argocd-controller")
    cluster.clients.kubectl("apply", *as_argo_cd, "-f", "-", input=yaml.safe_dump(nothing))


def test_argo_cd_installs_the_chart_and_finds_no_drift(second_release):
    # The rig has no volume for NATS, so that stays Progressing.
    second_release.wait_until_synced("Progressing")
    second_release.wait_until(lambda status: health_of(status, "Deployment")["status"] == "Healthy", "the operator")

    status = assert_no_drift(second_release)

    assert {"CustomResourceDefinition", "Role", "StatefulSet"} <= {resource["kind"] for resource in status["resources"]}
