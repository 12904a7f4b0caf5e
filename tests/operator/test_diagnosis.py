"""Why pods do not come up, and the Events that follow. With no node, the tests write what a kubelet would."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from flowgen.flows.resource import ReportedProblem
from flowgen_operator.pods import causes_of
from tests.operator.support import SHOW, TICK, counts, degraded, flow, ready_condition, script, set_status, worker_of
from tests.support.servers import Debian, Process, free_port, require, wait_for

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NO_SECRET = 'MountVolume.SetUp failed for volume "flowgen-credentials-0" : secret "nats" not found'
SLOW_CACHE = 'MountVolume.SetUp failed for volume "flowgen-flow" : failed to sync configmap cache: timed out'
NO_ROOM = "0/3 nodes are available: 3 Insufficient memory."
OOM = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
RUNNING = {"running": {}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exited(code, log):
    return {"terminated": {"reason": "Error", "exitCode": code, "message": log}}


def container(state, last=None):
    worker = {"name": "worker", "image": "worker:1", "imageID": "", "ready": False, "restartCount": int(bool(last))}
    return {"containerStatuses": [worker | {"state": state, "lastState": last or {}}]}


def event(reason, message="", kind="Warning", at="2030-01-01T00:00:00Z"):
    return {"type": kind, "reason": reason, "message": message, "lastTimestamp": at}


CREATING = container(waiting("ContainerCreating"))
SCHEDULED = event("Scheduled", kind="Normal", at=None)
UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": NO_ROOM}]
}


def causes(status, events=(), seconds=1, reported=()):
    pod = {
        "metadata": {"creationTimestamp": (NOW - timedelta(seconds=seconds)).isoformat()},
        "spec": {"containers": [{"name": "worker", "resources": {"limits": {"memory": "64Mi"}}}]},
        "status": status,
    }
    problems = [ReportedProblem(task="read", reason=reason, message="refused") for reason in reported]
    return causes_of(pod, events, problems, NOW)


@pytest.mark.parametrize(
    ("found", "reason", "text"),
    [
        (causes(CREATING, [event("FailedMount", NO_SECRET), SCHEDULED]), "MissingSecret", '"nats" not found'),
        (causes(CREATING, [event("FailedMount", 'x : configmap "ca" not found')]), "MissingConfigMap", '"ca"'),
        (causes(CREATING, [event("FailedMount", "references non-existent secret key: a")]), "MissingSecret", "key: a"),
        (causes(CREATING, [event("FailedMount", SLOW_CACHE)]), "Progressing", "timed out"),
        (causes(CREATING, [event("FailedMount", SLOW_CACHE)], 60), "PodNotStarted", "timed out"),
        (causes(container(waiting("CreateContainerConfigError", 'secret "a" not found'))), "MissingSecret", '"a"'),
        (
            causes(container(waiting("CreateContainerConfigError", "couldn't find key URL in ConfigMap shop/a"))),
            "MissingConfigMap",
            "key URL",
        ),
        (causes(container(waiting("ErrImageNeverPull", "not present"))), "ImagePullFailed", "'worker:1': not present"),
        (causes(container(RUNNING, OOM)), "OOMKilled", "at its limit of 64Mi"),
        (causes(container(exited(1, "exec /bin/flowgen: exec format error"))), "WorkerCrashed", "exec format error"),
        (causes(container(exited(137, "error: long ago"))), "WorkerCrashed", "exited with code 137."),
        (causes(container(RUNNING, OOM), reported=["CannotConnect"]), "CannotConnect", "Task 'read': refused"),
        (causes(container(OOM), reported=["CannotConnect"]), "OOMKilled", "out of memory"),
        (causes(UNSCHEDULABLE), "Progressing", NO_ROOM),
        (causes(UNSCHEDULABLE, seconds=10), "Unschedulable", NO_ROOM),
        (causes(UNSCHEDULABLE, [event("TriggeredScaleUp", kind="Normal")], 90), "Progressing", NO_ROOM),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pods_cause(found, reason, text):
    [cause] = found

    assert cause.reason == reason
    assert text in cause.message


def test_a_normal_start_has_no_cause():
    pulling = event("Pulling", kind="Normal")

    assert causes({}) == causes(CREATING, [SCHEDULED], 300) == causes(container(RUNNING), seconds=300) == []
    assert causes(CREATING, [pulling, event("FailedMount", NO_SECRET)]) == []


def test_both_wordings_of_a_failed_pull_give_one_message():
    backing_off = waiting("ImagePullBackOff", 'Back-off pulling image "worker:1": ErrImagePull: denied')

    assert causes(container(backing_off)) == causes(container(waiting("ErrImagePull", "denied")))


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ({"http_request": {"name": "send", "endpoint": "{{env.WAREHOUSE_URL}}"}}, "WAREHOUSE_URL"),
        ({"http_request": {"name": "send", "endpoint": "http://127.0.0.1:1", "credentials_path": "a.json"}}, "a.json"),
    ],
)
def test_a_crash_gives_a_real_workers_error_and_none_of_its_data(tmp_path, task, text):
    (tmp_path / "flow.yaml").write_text(json.dumps({"flow": {"tasks": [TICK, task]}}))
    command = [Path(sys.executable).with_name("flowgen"), "run", "flow.yaml"]
    worker = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    data = 'rd":"4111 error: x"}}\n{"level":"error","message":"Event","data":{"card":"4111"}}\n'

    [cause] = causes(container(waiting("CrashLoopBackOff"), exited(worker.returncode, data + worker.stderr)))

    assert cause.reason == "WorkerCrashed"
    assert text in cause.message
    assert "4111" not in cause.message


def new_pod(namespace):
    [pod] = wait_for(lambda: [pod for pod in namespace.all("pods") if pod["status"]["phase"] == "Pending"], "a pod")
    return pod["metadata"]


@pytest.mark.usefixtures("operator")
class TestInACluster:
    def test_a_missing_secret_is_named_while_the_old_pod_serves_and_clears_by_itself(self, namespace):
        good = namespace.run(flow())["status"]["revision"]
        namespace.apply(flow(credentials=[{"secret": "nats"}]))
        pod = new_pod(namespace)
        set_status(namespace, pod, CREATING)
        namespace.wait_for("Progressing", where=lambda status: status["replicas"] == 2)

        def post(name, news):
            about = {"kind": "Pod", **{key: pod[key] for key in ("name", "namespace", "uid")}}
            namespace.request(
                "POST", namespace.path("events"), {"metadata": {"name": name}, "involvedObject": about} | news
            )

        post("mount", event("FailedMount", NO_SECRET))

        stuck = namespace.wait_for("MissingSecret")
        assert ready_condition(stuck)["message"] == f"{NO_SECRET} (pod {pod['name']})"
        assert degraded(stuck["status"])["message"] == f"1 of 2 workers is affected.\n{NO_SECRET} (pod {pod['name']})"
        assert (stuck["status"]["health"], stuck["status"]["reason"]) == ("Degraded", "MissingSecret")
        assert (stuck["status"]["revision"], stuck["status"]["readyReplicas"]) == (good, 1)
        post("pull", event("Pulling", kind="Normal"))
        namespace.wait_for("Progressing")
        namespace.wait_for("Available", start_pods=True)
        assert counts(namespace, {"RolledOut": 2}) == {
            "RollingOut": 2,
            "RolledOut": 2,
            "MissingSecret": 1,
            "Recovered": 1,
        }
        assert NO_SECRET in namespace.kubectl("describe", "flow", "orders").partition("\nEvents:")[2]

    def test_a_crash_loop_is_one_event_and_says_nothing_about_the_next_edit(self, namespace):
        namespace.apply(flow())
        pod = new_pod(namespace)

        for number in range(3):
            set_status(namespace, pod, container(exited(1, f"error: attempt {number}")))
            namespace.wait_for("WorkerCrashed", where=lambda status: f"attempt {number}" in str(status))  # noqa: B023
        namespace.apply(flow(TICK, SHOW))

        replacing = namespace.wait_for("Progressing", where=lambda status: status["replicas"] == 2)
        assert replacing["status"]["health"] == "Starting"
        assert counts(namespace, {"RollingOut": 2}) == {"RollingOut": 2, "WorkerCrashed": 1}

    def test_a_rejection_that_comes_again_is_counted(self, namespace):
        namespace.run(flow(TICK, script("1")))

        for _ in range(2):
            namespace.apply(flow(TICK, script("1 +")))
            namespace.wait_for("InvalidFlow")
            namespace.run(flow(TICK, script("1")))

        assert counts(namespace, {"Recovered": 2}) == {"RollingOut": 1, "RolledOut": 1, "Rejected": 2, "Recovered": 2}
        assert sum(item["reason"] == "Rejected" for item in namespace.all("events")) == 1

    def test_a_broker_that_stays_away_is_the_reason_until_it_comes(self, cluster, namespace, tmp_path):
        port = free_port()
        read = {"name": "read", "url": f"nats://127.0.0.1:{port}", "subject": "orders", "durable_name": "orders"}
        read["stream"] = {"name": "ORDERS", "subjects": ["orders"], "create_or_update": True}
        namespace.apply(flow({"nats_jetstream_subscriber": read}, SHOW))
        broker = [require("nats-server", Debian("nats-server")), "-a", "127.0.0.1", "-p", port, "-js", "-sd", tmp_path]

        with worker_of(cluster, namespace, tmp_path) as worker:
            worker.wait_for_output("CannotConnect")
            assert degraded(namespace.wait_for("Progressing")["status"])["status"] == "False"
            assert "Task 'read'" in ready_condition(namespace.wait_for("CannotConnect"))["message"]
            with Process(broker, tmp_path / "broker.log"):
                namespace.wait_for("Progressing", where=lambda status: degraded(status)["status"] == "False")

    def test_more_than_one_replica_gets_a_disruption_budget(self, namespace):
        namespace.run(flow(replicas=2))

        def budget():
            return namespace.get("poddisruptionbudgets")

        wait_for(lambda: budget()["status"]["disruptionsAllowed"] == 1, "one eviction to be allowed", timeout=20)
        namespace.delete("poddisruptionbudgets")
        wait_for(budget, "the budget to be back", timeout=20)
        namespace.run(flow(replicas=1))
        assert budget() is None

        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "orders"}}
        namespace.apply(head | {"spec": {"minAvailable": 2}})
        namespace.run(flow(replicas=3))
        assert budget()["spec"] == {"minAvailable": 2}
