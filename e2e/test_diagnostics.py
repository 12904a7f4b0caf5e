"""When pods do not come up, the Flow says why, and its last good revision goes on serving."""

import time

import pytest

from e2e.flow_status import apply_and_wait, flow, ready_condition, table_row, wait_until_ready
from flowgen.flows.resource import SECONDS_BETWEEN_BACKLOGS
from tools.processes import wait_for

pytestmark = pytest.mark.usefixtures("operator")

ECHO = [
    {"http_endpoint": {"name": "receive", "method": "POST", "endpoint": "/in"}},
    {"script": {"name": "echo", "code": "event.data"}},
]
ONCE = {"generate": {"name": "tick", "count": 1}}


def cause(namespace, name):
    def diagnosed():
        ready = ready_condition(namespace, name)
        return ready.get("status") == "False" and ready["reason"] != "Progressing" and ready

    found = wait_for(diagnosed, f"the operator to diagnose {name}", 90, 0.5)
    assert table_row(namespace, name)["HEALTH"] == "Degraded"
    return f"{found['reason']}: {found['message']}"


@pytest.fixture
def bystanders(namespace, nats):
    """An idle Flow, and a busy one of two replicas. Gives a check that neither has had its status written since."""
    subject = f"{namespace.namespace}.ticks"
    stream = {"name": namespace.namespace, "create_or_update": True, "subjects": [subject]}
    broker = {**nats.task_fields, "subject": subject, "stream": stream}
    busy = [
        {"generate": {"name": "tick", "interval": "100ms"}},
        {"nats_jetstream_publisher": {"name": "store", **broker}},
        {"nats_jetstream_subscriber": {"name": "read", **broker}},
        ECHO[1],
    ]
    namespace.apply(flow("idle", ECHO), flow("busy", busy, replicas=2))
    wait_until_ready(namespace, "idle")
    wait_for(lambda: {"backlog", "lastSuccessTime"} <= wait_until_ready(namespace, "busy").keys(), "figures", 90, 0.5)

    def statuses():
        found = namespace.get("flows", "idle", "busy")["items"]
        return [(item["metadata"]["resourceVersion"], item["status"]) for item in found]

    def acked():
        info = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8081/metrics').read().decode())"
        names = namespace.kubectl("get", "pods", "--selector=flowgen.io/flow=busy", "-o", "name").split()
        lines = "".join(namespace.kubectl("exec", name, "--", "python3", "-c", info) for name in names).splitlines()
        read = [line for line in lines if line.startswith("flowgen_source_messages_total") and 'task="read"' in line]
        return sum(float(line.split()[-1]) for line in read if 'outcome="acked"' in line)

    before, began = statuses(), time.monotonic()

    def check():
        # Past the time at which the backlog could be written again.
        wait_for(lambda: time.monotonic() - began > SECONDS_BETWEEN_BACKLOGS + 5, "the watch to end")
        assert statuses() == before
        assert [status["health"] for _, status in before] == ["Healthy"] * 2
        assert acked() > 100

    return check


def test_the_status_names_the_real_cause_while_the_old_pod_serves_and_others_are_left_alone(
    namespace, shop, bystanders
):
    subscribe = {"name": "read", "url": "127.0.0.1:1", "subject": "a", "stream": {"name": "a"}}
    call = {"name": "call", "method": "GET", "endpoint": "{{env.NOT_SET}}/orders"}
    broken = {
        "no-image": (flow("no-image", [ONCE], worker={"image": "absent", "imagePullPolicy": "Never"}), "absent"),
        "no-memory": (flow("no-memory", [ONCE], worker={"resources": {"limits": {"memory": "24Mi"}}}), "memory"),
        "no-broker": (flow("no-broker", [{"nats_jetstream_subscriber": subscribe}]), "127.0.0.1:1"),
        "no-variable": (flow("no-variable", [ONCE, {"http_request": call}]), "NOT_SET"),
    }
    namespace.apply(*(manifest for manifest, _ in broken.values()))
    url = apply_and_wait(namespace, flow("hook", ECHO))["address"] + "/in"
    shop.wait_until_reachable(url)
    namespace.apply(flow("hook", ECHO, credentials=[{"secret": "warehouse"}]))

    for name, (_, expected) in broken.items():
        assert expected in cause(namespace, name)
    namespace.kubectl("delete", "flow", *broken)
    assert "warehouse" in cause(namespace, "hook")
    assert shop.post(url, [{}] * 5) == [200] * 5
    assert "warehouse" in namespace.kubectl("events", "--for=flow/hook")

    namespace.kubectl("create", "secret", "generic", "warehouse", "--from-literal=login.json={}")
    wait_until_ready(namespace, "hook")
    assert table_row(namespace, "hook")["HEALTH"] == "Healthy"
    bystanders()
