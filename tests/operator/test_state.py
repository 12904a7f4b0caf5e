"""State objects, the workers' rights to them, and the problems that workers report."""

import json

import pytest

from flowgen.store.configmap_format import PARTS, object_name
from flowgen_operator.checks import check_spec
from tests.operator.support import (
    SHOW,
    TICK,
    config_map,
    degraded,
    flow,
    ready_condition,
    requests,
    script,
    worker_of,
    write,
)
from tests.support.servers import free_port, wait_for

ACCOUNT = "orders-flowgen-worker"
REMEMBER = script('ctx.cache.put("seen", "yes"); event.data', "remember")
MEMORY = {"cache": {"type": "memory"}}


def state(namespace, part, identity=None):
    return namespace.get("configmaps", object_name(identity or f"{namespace.name}/orders", part))


def may(namespace, account, verb, name, resource="configmaps"):
    attributes = {"namespace": namespace.name, "verb": verb, "resource": resource, "name": name}
    review = {"spec": {"user": f"system:serviceaccount:{namespace.name}:{account}", "resourceAttributes": attributes}}
    answer = namespace.request("POST", "apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return json.loads(answer)["status"]["allowed"]


def report(reason, message, task="tick"):
    return json.dumps({"version": 1, "problems": [{"task": task, "reason": reason, "message": message}]})


@pytest.mark.parametrize(
    ("defaults", "own", "store"),
    [
        ({}, {}, "configmap"),
        ({}, MEMORY, "memory"),
        ({"cache": {"type": "nats", "url": "nats://nats:4222"}}, {}, "nats"),
        ({"cache": {"type": "nats", "url": "nats://nats:4222"}}, {"cache": {"type": "configmap"}}, "configmap"),
        ({"cache": {"type": "configmap", "url": "nats://nats:4222"}}, {"cache": {"type": "nats"}}, "nats"),
    ],
)
def test_the_store_is_configmap_unless_the_flow_or_the_defaults_say_otherwise(defaults, own, store):
    verdict = check_spec(flow(TICK, REMEMBER, config=own)["spec"], {}, defaults)

    assert verdict.errors == []
    assert verdict.config["cache"]["type"] == store
    assert verdict.config["cache"].get("url") == defaults.get("cache", {}).get("url")
    assert verdict.needs.config_map_store == (store == "configmap")
    assert any("'remember'" in text and "nats" in text for text in verdict.warnings) == (store == "configmap")


def test_only_reading_the_cache_gets_no_warning():
    assert check_spec(flow(TICK, script('ctx.cache.get("seen")'))["spec"], {}).warnings == []


@pytest.mark.usefixtures("operator")
class TestInACluster:
    def test_a_worker_keeps_its_state_with_rights_to_nothing_else(self, cluster, namespace, tmp_path):
        namespace.apply(flow(TICK, REMEMBER))
        status = namespace.wait_for("Progressing")["status"]
        assert "nats" in status["warnings"][0]

        with worker_of(cluster, namespace, tmp_path) as worker:
            wait_for(lambda: all("data" in state(namespace, part) for part in PARTS), "state to be written")
            assert worker.stop() == 0

        assert '"key":"seen","text":"yes"' in state(namespace, "cache")["data"]["entries"]
        assert "data" not in state(namespace, "status")
        cache = state(namespace, "cache")["metadata"]["name"]
        assert may(namespace, ACCOUNT, "patch", cache)
        assert not may(namespace, ACCOUNT, "delete", cache)
        assert not may(namespace, ACCOUNT, "get", f"orders-{status['targetRevision']}")
        assert not may(namespace, ACCOUNT, "get", cache, "secrets")
        assert not may(namespace, ACCOUNT, "list", "")

    def test_writes_to_the_stores_cause_no_reconcile_and_deleted_objects_come_back(self, namespace):
        namespace.run(flow(TICK, SHOW))
        before = requests(namespace, {("services", "GET")})

        for number in range(60):
            write(namespace, PARTS[number % 3], {"entries": str(number)})
            namespace.get("flows")

        # The last events of the rollout, or a resync, may still have come.
        assert requests(namespace, {("services", "GET")}) - before <= 3
        namespace.delete("configmaps", state(namespace, "leases")["metadata"]["name"])
        namespace.delete("roles", ACCOUNT)
        wait_for(lambda: state(namespace, "leases") and namespace.get("roles", ACCOUNT), "both to be back")
        assert state(namespace, "cache")["data"] == {"entries": "57"}

    def test_state_follows_a_rename_once_the_old_flow_is_gone(self, namespace):
        namespace.run(flow(TICK, SHOW))
        write(namespace, "cursors", {"entries": "kept"})

        namespace.apply(flow(TICK, SHOW, name="sales", stateId=f"{namespace.name}/orders"))

        refused = ready_condition(namespace.wait_for("StateInUse", "sales"))
        assert "The Flow 'orders' already keeps its state" in refused["message"]
        assert namespace.get("deployments", "sales") is namespace.get("roles", "sales-flowgen-worker") is None
        namespace.delete("flows")
        namespace.wait_for("Available", "sales", start_pods=True)
        cursors = state(namespace, "cursors")
        assert cursors["data"] == {"entries": "kept"}
        assert cursors["metadata"]["labels"]["flowgen.io/flow"] == "sales"
        assert may(namespace, "sales-flowgen-worker", "patch", cursors["metadata"]["name"])

    def test_keep_state_can_be_changed_without_a_rollout_and_false_has_the_state_collected(self, namespace):
        def owned():
            return {"ownerReferences" in state(namespace, part)["metadata"] for part in PARTS}

        revision = namespace.run(flow(TICK, SHOW, keepState=False))["status"]["revision"]
        write(namespace, "cache", {"entries": "kept"})
        assert owned() == {True}

        assert namespace.run(flow(TICK, SHOW))["status"]["revision"] == revision
        assert owned() == {False}
        namespace.run(flow(TICK, SHOW, keepState=False))
        assert state(namespace, "cache")["data"] == {"entries": "kept"}

        namespace.delete("flows")

        wait_for(lambda: not any(state(namespace, part) for part in (*PARTS, "status")), "the state to go")
        wait_for(lambda: not (namespace.all("roles") or namespace.get("serviceaccounts", ACCOUNT)), "the rights to go")

    def test_old_pods_keep_their_rights_until_they_are_gone(self, namespace):
        namespace.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "loader"}})
        namespace.run(flow(TICK, SHOW, worker={"serviceAccountName": "loader"}))
        assert namespace.get("serviceaccounts", ACCOUNT) is None
        old = state(namespace, "cursors")["metadata"]["name"]
        [pod] = namespace.all("pods")

        def hold(finalizers):
            path = namespace.path("pods", pod["metadata"]["name"])
            namespace.request("PATCH", path, {"metadata": {"finalizers": finalizers}}, "application/merge-patch+json")

        hold(["example.com/draining"])
        namespace.run(flow(TICK, SHOW, stateId="Another identity"))

        assert may(namespace, "loader", "patch", old)
        assert pod["spec"]["volumes"][0]["configMap"]["name"] in namespace.revisions()
        assert may(namespace, ACCOUNT, "patch", object_name("Another identity", "cursors"))
        hold(None)
        wait_for(lambda: state(namespace, "status") is None, "the old identity to be given up", timeout=20)
        assert not may(namespace, ACCOUNT, "patch", old)
        assert not may(namespace, "loader", "patch", object_name("Another identity", "cursors"))
        assert state(namespace, "cursors")

    def test_foreign_objects_are_never_taken_over_and_the_last_good_revision_runs_on(self, namespace):
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": ACCOUNT}}
        role = namespace.apply(head)
        foreign = namespace.apply(config_map(object_name("taken", "cursors"), {"mine": "1"}, labelled=False))
        namespace.apply(flow(TICK, SHOW))
        assert f"A Role named '{ACCOUNT}'" in ready_condition(namespace.wait_for("NameTaken"))["message"]
        assert namespace.get("roles", ACCOUNT) == role
        namespace.delete("roles", ACCOUNT)
        namespace.wait_for("Available", start_pods=True)
        template = namespace.template()

        namespace.apply(flow(TICK, SHOW, stateId="taken"))

        assert foreign["metadata"]["name"] in ready_condition(namespace.wait_for("NameTaken"))["message"]
        assert state(namespace, "cursors", "taken") == foreign
        assert not may(namespace, ACCOUNT, "get", foreign["metadata"]["name"])
        assert namespace.template() == template

    def test_the_problems_of_live_pods_show_in_the_status_whatever_the_store(self, namespace):
        ready = namespace.run(flow(TICK, SHOW, config=MEMORY, replicas=2))
        assert degraded(ready["status"])["status"] == "False"
        assert state(namespace, "cache") is None
        first, second = sorted(pod["metadata"]["name"] for pod in namespace.all("pods"))

        stuck = report("MessageStuck", "offset 7 keeps failing")
        write(namespace, "status", {first: stuck, second: stuck, "gone": report("Old", "long ago")})

        found = namespace.wait_for("Available", where=lambda status: degraded(status)["status"] == "True")["status"]
        assert degraded(found)["reason"] == "MessageStuck"
        affected, problem = degraded(found)["message"].split("\n")
        assert affected == "2 of 2 workers are affected."
        assert problem in {f"Task 'tick': offset 7 keeps failing (pod {pod} and 1 more)" for pod in (first, second)}
        assert state(namespace, "status")["data"].keys() == {first, second}
        write(namespace, "status", {first: None, second: "{"})
        namespace.wait_for("Available", where=lambda status: degraded(status)["reason"] == "UnreadableReport")
        namespace.delete("pods", second)
        namespace.wait_for("Available", start_pods=True, where=lambda status: degraded(status)["status"] == "False")
        assert "data" not in state(namespace, "status")

    def test_a_worker_that_cannot_start_says_why_and_withdraws_that_once_it_runs(self, cluster, namespace, tmp_path):
        hook = {"name": "hook", "endpoint": "/orders", "method": "POST", "credentials_path": "login.json"}
        namespace.apply(flow({"http_endpoint": hook}, SHOW, config=MEMORY | {"shutdown_delay": "0s"}))
        worker = worker_of(cluster, namespace, tmp_path)

        with worker:
            found = namespace.wait_for("WorkerCrashed")
            assert degraded(found["status"])["reason"] == "CannotStart"
            assert "login.json" in ready_condition(found)["message"]
            assert worker.wait(30) == 1
            (tmp_path / "login.json").write_text('{"bearer_auth": "token"}')
            worker.start()
            namespace.wait_for("Progressing", where=lambda status: degraded(status)["status"] == "False")

    def test_a_store_that_cannot_be_reached_is_reported(self, cluster, namespace, tmp_path):
        config = {"cache": {"type": "nats", "url": f"nats://127.0.0.1:{free_port()}"}}
        namespace.apply(flow(TICK, SHOW, config=config))

        with worker_of(cluster, namespace, tmp_path):
            found = namespace.wait_for("StoreUnavailable")

        assert degraded(found["status"])["reason"] == "StoreUnavailable"
        assert "NATS" in ready_condition(found)["message"]
