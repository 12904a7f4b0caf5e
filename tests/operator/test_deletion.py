"""A deleted Flow's workers keep their rights and their state until they have drained."""

import json

import pytest

from flowgen_operator.names import child_metadata
from tests.operator.support import SHOW, TICK, Operator, flow, write
from tests.operator.test_state import ACCOUNT, may, state
from tests.support.servers import wait_for

RIGHTS = ("serviceaccounts", "roles", "rolebindings")


def rights(namespace):
    return [body for plural in RIGHTS if (body := namespace.get(plural, ACCOUNT))]


def merge(namespace, plural, name, **metadata):
    namespace.request("PATCH", namespace.path(plural, name), {"metadata": metadata}, "application/merge-patch+json")


def delete_while_draining(namespace, policy="Background"):
    """Returns what ends the drain."""
    [name] = [pod["metadata"]["name"] for pod in namespace.all("pods")]
    merge(namespace, "pods", name, finalizers=["example.com/draining"])
    namespace.request("DELETE", namespace.path("flows", "orders"), {"propagationPolicy": policy})
    wait_for(lambda: "deletionTimestamp" in namespace.get("pods", name)["metadata"], "the pod to be told to stop")
    wait_for(lambda: state(namespace, "status") is None, "the Flow's other objects to go")
    return lambda: merge(namespace, "pods", name, finalizers=None)


def test_an_operator_that_starts_takes_up_older_rights_and_sweeps_leftovers(cluster, namespace, tmp_path):
    owned = child_metadata(namespace.apply(flow(TICK, SHOW)), ACCOUNT)
    left = {
        "name": "gone-flowgen-worker",
        "labels": owned["labels"] | {"flowgen.io/flow": "gone"},
    }
    foreign = {"name": "other-flowgen-worker", "labels": {"flowgen.io/flow": "other"}}
    rbac = "rbac.authorization.k8s.io"
    for metadata in (owned, left, foreign):
        role = {"apiGroup": rbac, "kind": "Role", "name": metadata["name"]}
        bodies = [
            {"apiVersion": "v1", "kind": "ServiceAccount"},
            {"apiVersion": f"{rbac}/v1", "kind": "Role"},
            {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "roleRef": role},
        ]
        for plural, body in zip(RIGHTS, bodies, strict=True):
            path = namespace.path(plural, metadata["name"]) + "?fieldManager=flowgen-operator"
            namespace.request("PATCH", path, body | {"metadata": metadata}, "application/apply-patch+yaml")
    before = [body["metadata"]["uid"] for body in rights(namespace)]

    kubeconfig = cluster.kubeconfig_for("flowgen-system", "flowgen-operator")
    with Operator(kubeconfig, tmp_path / "log", "--namespaces", namespace.name) as operator:
        namespace.wait_for("Available", start_pods=True)
        wait_for(lambda: not any(namespace.get(plural, left["name"]) for plural in RIGHTS), "the leftovers to go")
        assert operator.stop() == 0

    # A new account would make the tokens of running pods worthless.
    assert [body["metadata"]["uid"] for body in rights(namespace)] == before
    assert "ownerReferences" not in json.dumps(rights(namespace))
    assert all(namespace.get(plural, foreign["name"]) for plural in RIGHTS)


@pytest.mark.usefixtures("operator")
class TestWithAnOperator:
    @pytest.mark.parametrize("policy", ["Background", "Foreground"])
    def test_rights_and_state_that_is_not_kept_go_with_the_last_pod(self, namespace, policy):
        assert "finalizers" not in namespace.run(flow(TICK, SHOW, keepState=False))["metadata"]

        end_drain = delete_while_draining(namespace, policy)

        wait_for(lambda: len(state(namespace, "cursors")["metadata"]["ownerReferences"]) == 1, "the collector")
        assert len(rights(namespace)) == 3
        assert may(namespace, ACCOUNT, "patch", state(namespace, "cursors")["metadata"]["name"])
        end_drain()
        wait_for(lambda: not rights(namespace) and not state(namespace, "cursors"), "the rights and the state to go")
        assert namespace.get("flows") is None

    def test_an_orphaned_cron_job_keeps_its_rights_until_it_is_deleted(self, namespace):
        yearly = {"generate": {"name": "tick", "cron": "0 0 1 7 *"}}
        namespace.apply(flow(yearly, SHOW, runAs="Job"), flow(name="later", suspend=True))
        namespace.wait_for("Scheduled")
        namespace.wait_for("Suspended", "later")

        namespace.request("DELETE", namespace.path("flows", "orders"), {"propagationPolicy": "Orphan"})

        wait_for(lambda: namespace.get("flows") is None, "the Flow to go")
        namespace.delete("flows", "later")
        wait_for(lambda: not namespace.get("rolebindings", "later-flowgen-worker"), "a later deletion to be handled")
        assert len(rights(namespace)) == 3
        namespace.delete("cronjobs")
        wait_for(lambda: not rights(namespace), "the rights to go")

    def test_a_flow_that_is_created_again_meanwhile_shares_the_rights_and_keeps_them(self, namespace):
        namespace.run(flow(TICK, SHOW))
        account, cursors = rights(namespace)[0]["metadata"]["uid"], state(namespace, "cursors")["metadata"]["name"]
        end_drain = delete_while_draining(namespace)

        namespace.run(flow(TICK, SHOW, stateId="another"))

        assert may(namespace, ACCOUNT, "patch", cursors)
        end_drain()
        wait_for(lambda: not may(namespace, ACCOUNT, "patch", cursors), "the old pod's rights to go")
        assert may(namespace, ACCOUNT, "patch", state(namespace, "cursors", "another")["metadata"]["name"])
        assert rights(namespace)[0]["metadata"]["uid"] == account

    def test_state_that_is_not_kept_does_not_pass_to_a_flow_that_is_created_again_meanwhile(self, namespace):
        namespace.run(flow(TICK, SHOW, keepState=False))
        write(namespace, "cursors", {"entries": "old"})
        end_drain = delete_while_draining(namespace)
        wait_for(lambda: len(state(namespace, "cursors")["metadata"]["ownerReferences"]) == 1, "the collector")

        namespace.run(flow(TICK, SHOW))

        end_drain()
        assert "data" not in state(namespace, "cursors")
        assert "ownerReferences" not in state(namespace, "cursors")["metadata"]
