"""What makes a Flow degraded, and where that shows. With no node, the tests write what a kubelet would."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from flowgen.flows.resource import PodReport, ReportedProblem
from flowgen_operator.troubles import troubles_of
from tests.operator.support import SHOW, TICK, counts, degraded, flow, script, set_status, worker_of, write
from tests.support.flows import running
from tests.support.nats import NatsServer
from tests.support.servers import wait_for

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CONDITION = "flowgen_operator_flow_condition"


def ago(seconds, now=NOW):
    return f"{now - timedelta(seconds=seconds):%FT%TZ}"


def restarted(reason, lasted, since, now=NOW, ready=True):
    """The status of a pod whose worker ran for `lasted` seconds, and has now been running again for `since`."""
    ended = {"reason": reason, "exitCode": 137, "startedAt": ago(since + lasted, now), "finishedAt": ago(since, now)}
    worker = {"name": "worker", "image": "worker:1", "imageID": "", "ready": ready, "restartCount": 1}
    worker |= {"state": {"running": {"startedAt": ago(since, now)}}, "lastState": {"terminated": ended}}
    return {"conditions": [{"type": "Ready", "status": str(ready)}], "containerStatuses": [worker]}


def evicted(since):
    conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": ago(since)}]
    return {"phase": "Failed", "reason": "Evicted", "message": "It is over its storage.", "conditions": conditions}


def reasons(status, report=None):
    metadata = {"name": "orders-1", "creationTimestamp": ago(10**6)}
    pod = {"metadata": metadata, "spec": {"containers": []}, "status": status}
    return [trouble.reason for trouble in troubles_of(pod, report, [], NOW)]


def problem(reason, message):
    return ReportedProblem(task="price", reason=reason, message=message)


def failing(message, **fields):
    return PodReport(problems=[], unhealthy=problem("Failing", message), **fields).model_dump_json()


def row(namespace):
    """What `kubectl get flows` shows, by column."""
    head, line = namespace.kubectl("get", "flows").splitlines()
    return {found[1]: line[found.start() : found.end()].strip() for found in re.finditer(r"(\S+) *", head)}


def pods(namespace):
    return [pod["metadata"] for pod in namespace.all("pods")]


def wait_for_health(namespace, health, ready="Available"):
    return namespace.wait_for(ready, where=lambda status: status["health"] == health)["status"]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (restarted("OOMKilled", lasted=86_400, since=599), ["OOMKilled"]),
        (restarted("OOMKilled", lasted=1, since=599), ["OOMKilled"]),
        (restarted("OOMKilled", lasted=1, since=600), []),
        (restarted("Error", lasted=1, since=59), ["WorkerCrashed"]),
        (restarted("Error", lasted=1, since=60), []),
        (restarted("Error", lasted=100, since=299), ["WorkerCrashed"]),
        (restarted("Error", lasted=500, since=600), []),
        (restarted("Unknown", lasted=86_400, since=3), []),
        (evicted(since=599), ["Evicted"]),
        (evicted(since=600), []),
    ],
)
def test_a_worker_that_was_ended_must_run_for_a_while_to_count_as_recovered(status, expected):
    assert reasons(status) == expected


def test_the_verdict_leads_and_a_problem_that_it_quotes_is_not_repeated():
    problems = [problem("Gap", "7 messages are gone"), problem("SourceDisconnected", "refused")]
    report = PodReport(problems=problems, unhealthy=problem("CannotConnect", "refused"))

    assert reasons({"conditions": [{"type": "Ready", "status": "True"}]}, report) == ["CannotConnect", "Gap"]


@pytest.mark.usefixtures("operator")
class TestInACluster:
    def test_a_verdict_shows_everywhere_and_so_does_the_recovery(self, namespace, operator):
        def conditions():
            return operator.samples(CONDITION, flow_namespace=namespace.name, flow="orders")

        namespace.run(flow(replicas=3))
        first, second, third = (pod["name"] for pod in pods(namespace))
        then = int(datetime.now(UTC).timestamp()) - 7200
        well = PodReport(problems=[], backlog=6000, last_success=then).model_dump_json()
        gone = failing("long ago", backlog=10**6, last_success=then + 60)

        write(namespace, "status", {first: failing("no sku", backlog=6020), second: well, "gone": gone})

        status = wait_for_health(namespace, "Degraded")
        assert degraded(status)["message"] == f"1 of 3 workers is affected.\nTask 'price': no sku (pod {first})"
        assert status["affectedReplicas"] == 1
        shown = {"READY": "True", "HEALTH": "Degraded", "REASON": "Failing", "BACKLOG": "6020", "LAST-SUCCESS": "120m"}
        assert shown.items() <= row(namespace).items()
        assert conditions() == {("Ready", "Available"): 1, ("Degraded", "Failing"): 1}
        success = "flowgen_operator_flow_last_success_timestamp_seconds"
        assert operator.samples(success, flow_namespace=namespace.name) == {("orders",): then}

        write(namespace, "status", {first: failing("no price"), third: failing("no price")})
        namespace.wait_for("Available", where=lambda status: status["affectedReplicas"] == 2)
        write(namespace, "status", dict.fromkeys((first, second, third)))

        status = wait_for_health(namespace, "Healthy")
        assert datetime.fromisoformat(status["lastSuccessTime"]).timestamp() == then
        assert counts(namespace, {"Recovered": 1}) == {"RollingOut": 1, "RolledOut": 1, "Degraded": 1, "Recovered": 1}
        assert "Failing: 1 of 3 workers is affected." in namespace.kubectl("events", "--for=flow/orders")
        assert conditions() == {("Ready", "Available"): 1, ("Degraded", "NoProblems"): 0}
        assert operator.samples("flowgen_operator_reconciles_total")["success",] > 0
        namespace.delete("flows")
        wait_for(lambda: not conditions(), "the Flow's series to go", timeout=20)
        assert not operator.samples(success, flow_namespace=namespace.name)

    def test_a_real_workers_success_reaches_the_status(self, cluster, namespace, tmp_path):
        namespace.run(flow(TICK, SHOW, config={"cache": {"type": "memory"}}))
        began = ago(0, datetime.now(UTC))

        with worker_of(cluster, namespace, tmp_path):
            status = namespace.wait_for("Available", where=lambda status: "lastSuccessTime" in status)["status"]

        assert status["health"] == "Healthy"
        assert began <= status["lastSuccessTime"] <= ago(0, datetime.now(UTC))

    def test_a_streams_limit_that_is_left_out_is_a_warning_and_no_trouble(self, cluster, namespace, tmp_path):
        def publishing(limit):
            stream = {"name": "ORDERS", "create_or_update": True, "max_messages": limit}
            return {"nats_jetstream_publisher": {"name": "store", "url": nats.url, "subject": "a", "stream": stream}}

        async def own_the_stream():
            async with running([TICK, publishing(1000)], identity="shop/first") as owner:
                await owner.ready()

        with NatsServer(tmp_path / "nats") as nats:
            asyncio.run(own_the_stream())
            namespace.run(flow(TICK, publishing(5), config={"cache": {"type": "memory"}}))

            with worker_of(cluster, namespace, tmp_path):
                status = namespace.wait_for("Available", where=lambda now: "ORDERS" in str(now.get("warnings")))[
                    "status"
                ]

        assert status["warnings"][-1].startswith("store: The stream 'ORDERS' belongs to the flow 'shop/first'.")
        assert "left out: max_messages." in status["warnings"][-1]
        assert status["health"] == "Healthy"

    def test_an_out_of_memory_kill_outlasts_the_restart_and_then_clears_by_itself(self, namespace):
        namespace.run(flow())
        [pod] = pods(namespace)

        for _ in range(2):
            set_status(namespace, pod, restarted("OOMKilled", 50, 0, datetime.now(UTC), ready=False))
            wait_for_health(namespace, "Degraded", ready="OOMKilled")
            set_status(namespace, pod, restarted("OOMKilled", 50, 3, datetime.now(UTC)))
            assert wait_for_health(namespace, "Degraded")["reason"] == "OOMKilled"
        assert counts(namespace, {"OOMKilled": 1}) == {"RollingOut": 1, "RolledOut": 1, "OOMKilled": 1}
        set_status(namespace, pod, restarted("OOMKilled", 50, 597, datetime.now(UTC)))

        wait_for_health(namespace, "Healthy")
        assert counts(namespace, {"Recovered": 1}) == {"RollingOut": 1, "RolledOut": 1, "OOMKilled": 1, "Recovered": 1}

    def test_a_flow_with_no_pod_is_degraded_when_invalid_or_over_its_quota(self, namespace, operator):
        def conditions():
            return operator.samples(CONDITION, flow_namespace=namespace.name, flow="orders")

        namespace.kubectl("create", "quota", "none", "--hard=pods=0")
        wait_for(lambda: namespace.get("resourcequotas", "none")["status"].get("used"), "the quota to count")
        namespace.apply(flow(TICK, script("1 +")))

        assert wait_for_health(namespace, "Degraded", ready="InvalidFlow")["reason"] == "InvalidFlow"
        wait_for(lambda: conditions() == {("Ready", "InvalidFlow"): 0, ("Degraded", "InvalidFlow"): 1}, "the series")
        namespace.apply(flow())

        assert "exceeded quota" in degraded(wait_for_health(namespace, "Degraded", ready="RolloutFailed"))["message"]
        wait_for(lambda: conditions() == {("Ready", "RolloutFailed"): 0, ("Degraded", "RolloutFailed"): 1}, "them")

    def test_starting_rolling_and_stopping_are_never_degraded_and_stopping_is_no_recovery(self, namespace, operator):
        namespace.apply(flow())
        wait_for_health(namespace, "Starting", ready="Progressing")
        namespace.run(flow(replicas=2))
        namespace.run(flow(TICK, SHOW))
        namespace.apply(flow(TICK, SHOW, replicas=0))
        wait_for_health(namespace, "Stopped", ready="ScaledToZero")
        namespace.run(flow(TICK, SHOW))
        assert counts(namespace, {"RolledOut": 2}).keys() == {"RollingOut", "RolledOut"}
        write(namespace, "status", {pod["name"]: failing("no sku") for pod in pods(namespace)})
        wait_for_health(namespace, "Degraded")
        assert operator.samples("flowgen_operator_flow_stopped", flow_namespace=namespace.name) == {("orders",): 0}

        namespace.apply(flow(TICK, SHOW, suspend=True))

        wait_for_health(namespace, "Stopped", ready="Suspended")
        namespace.wait_for("Suspended", where=lambda status: not status["replicas"])
        assert counts(namespace, {"Degraded": 1}).keys() == {"RollingOut", "RolledOut", "Degraded"}
        assert operator.samples("flowgen_operator_flow_stopped", flow_namespace=namespace.name) == {("orders",): 1}
