"""The operator against a real API server and controller manager."""

import json

import pytest

from flowgen.flows.resource import STATUS_VARIABLE
from tests.operator.support import HOOK, SHOW, TICK, WORKER_IMAGE, config_map, flow, ready_condition, script
from tests.support.servers import CommandFailed, wait_for

pytestmark = pytest.mark.usefixtures("operator")

FROM_RESOURCE = script({"resource": "scripts/shape.rhai"})
SCRIPTS = [{"configMap": "scripts", "prefix": "scripts/"}]


def message(body):
    return ready_condition(body)["message"]


def test_a_flow_gets_its_objects_turns_ready_and_takes_them_along_when_deleted(namespace):
    body = flow()
    body["metadata"] |= {
        "labels": {"app.kubernetes.io/instance": "shop"},
        "annotations": {"argocd.argoproj.io/tracking-id": "shop:flowgen.io/Flow:shop/orders"},
    }
    namespace.apply(body)
    assert ready_condition(namespace.wait_for("Progressing"))["status"] == "False"

    ready = namespace.wait_for("Available", start_pods=True)

    status = ready["status"]
    assert (ready_condition(ready)["status"], ready_condition(ready)["observedGeneration"]) == ("True", 1)
    assert status["address"] == f"http://orders.{namespace.name}.svc:3000"
    header, row = namespace.kubectl("get", "flows").splitlines()
    assert header.split() == [
        "NAME",
        "READY",
        "REPLICAS",
        "SOURCE",
        "HEALTH",
        "REASON",
        "BACKLOG",
        "LAST-SUCCESS",
        "AGE",
    ]
    assert row.split()[:6] == ["orders", "True", "1", "http_endpoint", "Healthy", "Available"]
    [pod] = json.loads(namespace.kubectl("get", "pods", "-l", status["selector"], "-o", "json"))["items"]
    assert pod["spec"]["containers"][0]["image"] == WORKER_IMAGE
    service, revision = namespace.get("services"), namespace.get("configmaps", f"orders-{status['revision']}")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert revision["immutable"]
    for child in (pod, service, revision, namespace.get("deployments")):
        assert "shop" not in json.dumps(child["metadata"])
        assert "finalizers" not in child["metadata"]
    assert "finalizers" not in ready["metadata"]
    assert ready["metadata"]["annotations"] == body["metadata"]["annotations"]

    namespace.delete("flows")

    wait_for(
        lambda: not (namespace.revisions() or any(map(namespace.all, ("deployments", "services", "pods")))),
        "the children to go",
    )


def test_an_edit_keeps_the_old_pod_service_and_revision_until_the_new_pod_is_ready(namespace):
    first = namespace.run(flow())["status"]["revision"]
    [old_pod] = namespace.all("pods")

    namespace.apply(flow(TICK, SHOW))

    status = namespace.wait_for("Progressing", where=lambda status: status["replicas"] == 2)["status"]
    assert status["revision"] == first != status["targetRevision"]
    assert namespace.get("pods", old_pod["metadata"]["name"])
    assert namespace.get("services")
    assert len(namespace.revisions()) == 2

    done = namespace.wait_for("Available", start_pods=True)["status"]
    assert done["revision"] == status["targetRevision"]
    assert "address" not in done
    assert namespace.get("services") is None
    wait_for(lambda: namespace.revisions() == {f"orders-{done['revision']}"}, "the old revision to be pruned")


def test_edits_that_never_come_up_do_not_pile_up_revisions(namespace):
    first = namespace.run(flow())["status"]["revision"]

    for number in range(3):
        namespace.apply(flow(HOOK, script(str(number))))
        last = namespace.wait_for("Progressing")["status"]["targetRevision"]

    wait_for(lambda: namespace.revisions() == {f"orders-{first}", f"orders-{last}"}, "only two revisions to be left")


def test_scaling_and_suspending_roll_no_pod(namespace):
    namespace.run(flow())
    template = namespace.template()

    namespace.kubectl("scale", "flow/orders", "--replicas=3")
    assert namespace.wait_for("Available", start_pods=True)["status"]["readyReplicas"] == 3
    scale = json.loads(namespace.request("GET", namespace.path("flows", "orders", "scale")))
    assert scale["status"] == {"replicas": 3, "selector": "flowgen.io/flow=orders"}
    namespace.apply(flow(replicas=3, suspend=True))
    namespace.wait_for("Suspended", where=lambda status: status["replicas"] == 0)
    namespace.apply(flow(replicas=0))
    assert ready_condition(namespace.wait_for("ScaledToZero"))["status"] == "True"

    assert namespace.template() == template
    assert len(namespace.all("replicasets")) == 1


def test_a_broken_script_leaves_the_last_good_revision_running_scaled_and_repaired(namespace):
    good = namespace.run(flow(HOOK, script("event.data")))["status"]
    template = namespace.template()

    namespace.apply(flow(HOOK, script("let a = 1;\nlet b = ;"), replicas=2))

    broken = namespace.wait_for("InvalidFlow")
    assert ready_condition(broken)["status"] == "False"
    assert "spec.flow.tasks[1].script.code (task 'shape'" in message(broken)
    assert "line 2" in message(broken)
    assert (broken["status"]["revision"], broken["status"]["address"]) == (good["revision"], good["address"])
    assert namespace.get("deployments")["spec"]["replicas"] == 2
    namespace.delete("deployments")
    assert wait_for(lambda: namespace.get("deployments"), "a new Deployment")["spec"]["template"] == template
    assert namespace.run(flow(HOOK, script("event.data")))["status"]["revision"] == good["revision"]


def test_a_flow_that_was_never_valid_gets_no_objects(namespace):
    namespace.apply(flow(HOOK, FROM_RESOURCE))

    assert "there is no resource 'scripts/shape.rhai'" in message(namespace.wait_for("InvalidFlow"))
    assert not namespace.revisions() and not namespace.all("deployments") and not namespace.all("services")


def test_resources_are_explained_copied_checked_and_rolled(namespace):
    namespace.apply(flow(HOOK, FROM_RESOURCE, resourcesFrom=SCRIPTS))
    assert "'scripts' of resourcesFrom does not exist" in message(namespace.wait_for("ResourcesUnavailable"))
    namespace.apply(config_map("scripts", {"shape.rhai": "1"}, labelled=False))
    unlabelled = namespace.wait_for("ResourcesUnavailable", where=lambda status: "label" in str(status))
    namespace.kubectl(*message(unlabelled).partition(": kubectl ")[2].split())
    first = namespace.wait_for("Available", start_pods=True)["status"]["revision"]

    def mounted():
        [volume] = (volume for volume in namespace.template()["spec"]["volumes"] if "projected" in volume)
        [source] = (source["configMap"] for source in volume["projected"]["sources"])
        data = namespace.get("configmaps", source["name"])["data"]
        return {item["path"]: data[item["key"]] for item in source["items"]}

    namespace.apply(config_map("scripts", {"shape.rhai": "1 +"}))
    assert "resource 'scripts/shape.rhai'" in message(namespace.wait_for("InvalidFlow"))
    assert mounted() == {"scripts/shape.rhai": "1"}

    special = "2 // a\x92b\x85c \u2028 d"  # YAML would refuse or rewrite these
    namespace.apply(config_map("scripts", {"shape.rhai": special}))
    assert namespace.wait_for("Available", start_pods=True)["status"]["revision"] != first
    assert mounted() == {"scripts/shape.rhai": special}
    wait_for(lambda: len(namespace.revisions()) == 2, "the old copy to be pruned")


def test_two_config_maps_cannot_give_the_same_resource(namespace):
    maps = [config_map(name, {"shape.rhai": "1"}) for name in ("a", "b")]
    namespace.apply(*maps, flow(resourcesFrom=[{"configMap": "a"}, {"configMap": "b"}]))

    assert "'shape.rhai' comes from both the ConfigMaps 'a' and 'b'" in message(namespace.wait_for("InvalidFlow"))


def test_hand_edits_are_undone(namespace):
    revision = namespace.run(flow())["status"]["revision"]

    def specs():
        return [(namespace.get(plural) or {}).get("spec") for plural in ("deployments", "services")]

    before = specs()
    for edit in (
        ("scale", "deployment/orders", "--replicas=0"),
        ("set", "image", "deployment/orders", "worker=other"),
        ("set", "env", "deployment/orders", "EXTRA=1"),
        ("rollout", "pause", "deployment/orders"),
        ("patch", "service/orders", "--type=json", '-p=[{"op":"replace","path":"/spec/ports/0/port","value":80}]'),
    ):
        namespace.kubectl(*edit)
        wait_for(lambda: specs() == before, f"kubectl {' '.join(edit)} to be undone", timeout=20)
    namespace.delete("services")
    namespace.delete("configmaps", f"orders-{revision}")
    wait_for(lambda: namespace.get("services") and namespace.revisions(), "the deleted objects to be back", timeout=20)


def test_rollout_restart_is_respected(namespace):
    namespace.run(flow())
    [old_pod] = namespace.all("pods")

    namespace.kubectl("rollout", "restart", "deployment/orders")

    namespace.wait_for("Progressing")
    namespace.wait_for("Available", start_pods=True)
    assert namespace.get("pods", old_pod["metadata"]["name"]) is None
    assert "kubectl.kubernetes.io/restartedAt" in namespace.template()["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("kind", "creation"),
    [
        ("Deployment", ("deployment", "orders", "--image=other")),
        ("Service", ("service", "clusterip", "orders", "--tcp=80")),
    ],
)
def test_a_foreign_object_is_never_taken_over(namespace, kind, creation):
    plural = f"{kind.lower()}s"
    namespace.kubectl("create", *creation)
    before = namespace.get(plural)

    namespace.apply(flow())

    assert f"A {kind} named 'orders' exists" in message(namespace.wait_for("NameTaken"))
    after = namespace.get(plural)
    assert after["spec"] == before["spec"]
    assert "ownerReferences" not in after["metadata"]
    namespace.delete(plural)
    namespace.wait_for("Available", start_pods=True)


def test_a_flow_that_does_not_serve_leaves_a_service_of_its_name_alone(namespace):
    namespace.kubectl("create", "service", "clusterip", "orders", "--tcp=80")

    namespace.run(flow(TICK, SHOW))

    assert namespace.get("services")["spec"]["ports"][0]["port"] == 80


def test_worker_settings_reach_a_restricted_pod_and_leave_it_again(namespace):
    namespace.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "loader"}})
    worker = {
        "image": "custom:1",
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "serviceAccountName": "loader",
        "nodeSelector": {"pool": "etl"},
        "podLabels": {"team": "shop", "flowgen.io/flow": "other"},
        "podAnnotations": {"vault/template": '{{ with secret "db" }}{{ .Data }}{{ end }}'},
    }
    credentials = [{"secret": "nats"}, {"secret": "gcp", "mountPath": "/var/gcp"}]

    namespace.run(flow(worker=worker, credentials=credentials))

    [pod] = namespace.all("pods")
    [container] = pod["spec"]["containers"]
    assert (container["image"], container["envFrom"]) == ("custom:1", worker["envFrom"])
    assert container["resources"] == {"requests": {"cpu": "500m"}}
    assert [variable["name"] for variable in container["env"]] == ["POD_NAME", STATUS_VARIABLE, "REGION", "TOKEN"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert mounted["/etc/flowgen/credentials/nats"]["secret"]["secretName"] == "nats"
    assert mounted["/var/gcp"]["secret"]["secretName"] == "gcp"
    assert mounted["/data"] == worker["volumes"][0]
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["nodeSelector"]) == ("loader", {"pool": "etl"})
    assert pod["metadata"]["labels"].items() >= {"team": "shop", "flowgen.io/flow": "orders"}.items()
    assert pod["metadata"]["annotations"] == worker["podAnnotations"]

    namespace.run(flow())

    template = namespace.template()
    assert "annotations" not in template["metadata"]
    assert "nodeSelector" not in template["spec"]
    assert template["spec"]["serviceAccountName"] == "orders-flowgen-worker"


@pytest.mark.parametrize(
    ("worker", "cause"),
    [
        ({"tolerations": [{"keey": "pool"}]}, "keey"),
        ({"volumeMounts": [{"name": "nowhere", "mountPath": "/data"}]}, "nowhere"),
        ({"resources": {"limits": {"memory": "lots"}}}, "quantities must match"),
    ],
)
def test_what_the_api_server_refuses_is_reported_and_changes_nothing(namespace, worker, cause):
    namespace.run(flow())
    template = namespace.template()

    namespace.apply(flow(worker=worker))

    assert cause in message(namespace.wait_for("ApplyFailed"))
    assert namespace.template() == template


def test_pods_that_cannot_be_created_are_reported(namespace):
    namespace.apply(flow(worker={"serviceAccountName": "nobody"}))

    assert 'serviceaccount "nobody" not found' in message(namespace.wait_for("RolloutFailed"))


def test_warnings_are_shown_and_do_not_stop_the_flow(namespace):
    buffer = {"buffer": {"name": "batch", "size": 5, "max_in_flight": 2}}

    [warning] = namespace.run(flow(TICK, buffer))["status"]["warnings"]

    assert "max_in_flight has no effect on a buffer" in warning


@pytest.mark.parametrize(
    "right", ["get secrets", "list secrets", "create pods", "patch flows", "escalate roles", "bind clusterroles"]
)
def test_the_operator_lacks_the_right_to(namespace, right):
    with pytest.raises(CommandFailed, match=r"exited with 1:\nno"):
        namespace.kubectl("auth", "can-i", *right.split(), "--as=system:serviceaccount:flowgen-system:flowgen-operator")
