"""The operator scales a Deployment on what stand-ins for workers report, and puts back what kubectl changed in it."""

import pytest

from flowgen.flows.resource import PodReport
from tests.operator.support import HOOK, SHOW, counts, flow, script, write
from tests.operator.test_autoscaling_decisions import READ
from tests.support.servers import wait_for

pytestmark = pytest.mark.usefixtures("operator")


def scales_to(namespace, replicas, **reported):
    def look():
        namespace.start_pods()
        text = PodReport(problems=[], **reported).model_dump_json()
        write(namespace, "status", {pod["metadata"]["name"]: text for pod in namespace.all("pods")})
        return namespace.get("deployments")["spec"]["replicas"] == replicas

    wait_for(look, f"{replicas} replicas", timeout=30, interval=0.1)


def test_a_flow_goes_up_to_zero_and_back_with_no_write_to_its_spec(namespace, operator):
    settings = {"minReplicas": 0, "maxReplicas": 3, "wakeInterval": "2s"}
    assert namespace.run(flow(READ, SHOW, replicas=7, autoscaling=settings))["status"]["replicas"] == 1
    template = namespace.template()

    scales_to(namespace, 3, work="busy", backlog=9000, last_success=1)
    scales_to(namespace, 0, work="idle", backlog=0)
    conditions = namespace.wait_for("ScaledToZero")["status"]["conditions"]
    events = counts(namespace, {"RolledOut": 1})
    scales_to(namespace, 1)
    assert operator.samples("flowgen_operator_flow_stopped", flow_namespace=namespace.name) == {("orders",): 1}
    scales_to(namespace, 0, work="empty", backlog=0)

    body = namespace.get("flows")
    assert (body["status"]["conditions"], counts(namespace, {})) == (conditions, events)
    assert (body["metadata"]["generation"], body["spec"]["replicas"], namespace.template()) == (1, 7, template)


def test_a_rollout_undo_is_put_back_with_advice(namespace):
    namespace.run(flow(HOOK, script("1"), SHOW))
    namespace.run(flow(HOOK, script("2"), SHOW))
    template, pods = namespace.template(), [pod["metadata"]["name"] for pod in namespace.all("pods")]
    assert "EditUndone" not in counts(namespace, {"RolledOut": 2})

    namespace.kubectl("rollout", "undo", "deployment/orders")

    def advice():
        found = {
            e["involvedObject"]["kind"]: e["message"] for e in namespace.all("events") if e["reason"] == "EditUndone"
        }
        return found if found.keys() == {"Flow", "Deployment"} else None

    assert "To roll back, apply the Flow's earlier spec" in wait_for(advice, "the Events")["Flow"]
    assert namespace.template() == template
    wait_for(
        lambda: [pod["metadata"]["name"] for pod in namespace.all("pods")] == pods, "only the first pod to be left"
    )
