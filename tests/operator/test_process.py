"""The operator as a process: its Lease, its restarts, its liveness, and the namespaces that it watches."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack

import pytest

from flowgen_operator.options import parse_options
from tests.operator.relay import Relay
from tests.operator.support import HOOK, Namespace, Operator, config_map, flow, operator_manifests, requests, script
from tests.support.servers import wait_for


def grant(namespace):
    """The rights of deploy/operator.yaml, but as a Role in this namespace alone."""
    rules = [rule for body in operator_manifests() for rule in body.get("rules", [])]
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "operator"}}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}},
        {**head, "kind": "Role", "rules": rules},
        {
            **head,
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "operator"},
            "subjects": [{"kind": "ServiceAccount", "name": "operator", "namespace": namespace.name}],
        },
    )


@pytest.fixture
def kubeconfig(cluster, namespace):
    grant(namespace)
    return cluster.kubeconfig_for(namespace.name, "operator")


@pytest.fixture
def start(kubeconfig, namespace, tmp_path):
    """Starts an operator that has rights only in `namespace`."""
    with ExitStack() as stack:

        def start(name, *flags):
            scope = ("--namespaces", namespace.name, "--lease-namespace", namespace.name)
            return stack.enter_context(Operator(kubeconfig, tmp_path / f"{name}.log", *scope, *flags))

        yield start


def test_a_standby_takes_over_without_writing_and_flows_can_be_deleted_with_no_operator(cluster, namespace, start):
    kinds = ("flows", "deployments", "services", "configmaps", "serviceaccounts", "roles", "rolebindings")
    kinds += ("poddisruptionbudgets",)
    writes = {(kind, verb) for kind in kinds for verb in ("APPLY", "PATCH")}
    elsewhere = Namespace(cluster, f"{namespace.name}-other").create()
    elsewhere.apply(flow())
    leader = start("leader")
    worker = {"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "env": [{"name": "EMPTY", "value": ""}]}
    body = flow(HOOK, script({"resource": "a.rhai"}), resourcesFrom=[{"configMap": "scripts"}], worker=worker)
    body["spec"]["replicas"] = 2
    namespace.apply(config_map("scripts", {"a.rhai": "1"}), body)
    leader.wait_for_output("Watching Flows")
    standby = start("standby", "--resync=200ms")
    namespace.wait_for("Available", start_pods=True)
    standby.wait_for_output("holds it")
    assert standby.probe("/readyz") == 200
    assert "Watching Flows" not in standby.output()
    assert [each.samples("flowgen_operator_leader") for each in (leader, standby)] == [{(): 1}, {(): 0}]
    conditions = leader.samples("flowgen_operator_flow_condition")
    assert (len(conditions), standby.samples("flowgen_operator_flow_condition")) == (2, {})
    template = namespace.template()

    assert leader.stop() == 0
    assert f"_{leader.pid}" not in namespace.get("leases", "flowgen-operator")["spec"]["holderIdentity"]
    written, read = requests(namespace, writes), requests(namespace, {("services", "GET")})
    standby.wait_for_output("Watching Flows")
    wait_for(lambda: requests(namespace, {("services", "GET")}) > read + 5, "five reconciles", interval=0.5)

    assert requests(namespace, writes) == written
    assert standby.samples("flowgen_operator_leader") == {(): 1}
    assert standby.samples("flowgen_operator_flow_condition") == {
        ("Ready", "orders", namespace.name, "Available"): 1,
        ("Degraded", "orders", namespace.name, "NoProblems"): 0,
    }
    assert namespace.template() == template
    assert [item["count"] for item in namespace.all("events") if item["reason"] == "RolledOut"] == [1]
    assert namespace.get("flows")["spec"] == body["spec"]
    assert "status" not in elsewhere.get("flows")
    standby.kill()
    namespace.delete("flows")
    wait_for(lambda: not (namespace.get("flows") or namespace.get("deployments")), "the Flow and its children to go")


def test_it_takes_an_expired_lease_and_exits_on_losing_it(namespace, start):
    def hand_to_another():
        spec = {"holderIdentity": "another", "leaseDurationSeconds": 1}
        head = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "flowgen-operator"}}
        namespace.apply(head | {"spec": spec})

    hand_to_another()
    operator = start("operator", "--lease-duration=6s")
    operator.wait_for_output("another holds it")
    operator.wait_for_output("Watching Flows")

    hand_to_another()

    assert operator.wait(30) == 1
    assert "lost the lease" in operator.output()
    assert namespace.get("leases", "flowgen-operator")["spec"]["holderIdentity"] == "another"


def test_it_exits_when_its_login_stops_working(namespace, start):
    operator = start("operator", "--lease-duration=3s")
    operator.wait_for_output("Watching Flows")

    namespace.delete("rolebindings", "operator")

    assert operator.wait(30) == 1
    assert "could not be renewed in time" in operator.output()


async def test_after_a_spell_of_401s_it_watches_again(cluster, namespace, kubeconfig, start):
    async with Relay(cluster, kubeconfig) as relay:
        operator = start("operator", "--resync=1h", "--lease-duration=5m")
        await asyncio.to_thread(wait_for, lambda: {"flows", "pods"} <= relay.watches.keys(), "the watches")

        relay.spoiling = True
        relay.end_watches()
        await asyncio.to_thread(wait_for, lambda: relay.refused_watches, "a watch to be refused")
        await asyncio.to_thread(operator.wait_for_output, "login")
        relay.spoiling = False
        namespace.apply(flow())

        await asyncio.to_thread(namespace.wait_for, "Available", start_pods=True)
        assert await asyncio.to_thread(operator.stop) == 0


async def test_with_a_frozen_watch_flows_are_still_reconciled_and_liveness_fails(cluster, namespace, kubeconfig, start):
    async with Relay(cluster, kubeconfig) as relay:
        operator = start("operator", "--resync=300ms")
        await asyncio.to_thread(wait_for, lambda: "flows" in relay.watches, "the watch")
        assert operator.probe("/livez") == 200

        relay.frozen = True
        namespace.apply(flow())

        await asyncio.to_thread(namespace.wait_for, "Progressing")
        await asyncio.to_thread(wait_for, lambda: operator.probe("/livez") == 503, "liveness to fail", timeout=20)
        assert operator.samples("flowgen_operator_flow_condition")
        namespace.delete("flows")
        await asyncio.to_thread(wait_for, lambda: not operator.samples("flowgen_operator_flow_condition"), "it to go")
        operator.kill()


def test_its_own_pod_passes_the_restricted_level(cluster):
    system = Namespace(cluster, "flowgen-system")

    assert wait_for(lambda: system.all("pods"), "the operator's pod to be admitted", timeout=20)


def test_a_missing_extra_is_an_error_that_names_the_install_command():
    code = "import sys; sys.modules['kopf'] = None; from flowgen_operator.main import main; main()"

    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert result.returncode == 1
    assert "pip install '.[operator]'" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "name the image of worker pods"),
        (["--worker-image=w", "--worker-defaults={hostNetwork: true}"], "hostNetwork"),
        (["--worker-image=w", "--app-defaults={cache: {tipe: nats}}"], "cache.tipe: "),
        (["--worker-image=w", "--app-defaults={cache: "], "not valid YAML"),
        (["--worker-image=w", "--resync=5"], "a number and a unit"),
        (["--worker-image=w", "--namespaces=shop-*"], "'shop-*' is not the name of a namespace"),
    ],
)
def test_a_bad_flag_is_explained(flags, cause, capsys, monkeypatch):
    monkeypatch.delenv("FLOWGEN_WORKER_IMAGE", raising=False)

    with pytest.raises(SystemExit):
        parse_options(flags)

    assert cause in capsys.readouterr().err
