"""`runAs: Job` on real pods, with a schedule of every minute."""

import json
import time

import pytest

from e2e.flow_status import apply_and_wait, flow, ready_condition, table_row
from flowgen.store.configmap_format import Table
from tools.processes import wait_for

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("operator")]

NUMBER_THE_RUN = """
let n = parse_int(`${ctx.cache.get("runs") ?? 0}`) + 1;
ctx.cache.put("runs", `${n}`);
#{n: n, at: event.data.system_info.last_run_time}
"""


def tasks(schedule, path="lines"):
    """Each run tells the shop its number, and then lasts until the shop's gate has been opened."""
    post = {"endpoint": f"http://shop:8000/{path}", "method": "POST", "payload": {"from_event": True}}
    return [
        {"generate": {"name": "tick", **schedule}},
        {"script": {"name": "number", "code": NUMBER_THE_RUN}},
        {"http_request": {"name": "send", **post}},
        {"http_request": {"name": "linger", "endpoint": "http://shop:8000/gate", "method": "GET", "timeout": "5m"}},
    ]


def open_the_gate(shop):
    shop.post("http://127.0.0.1:8000/gate", [{}])


def until(condition, what):
    return wait_for(condition, what, timeout=150, interval=1)


def status(namespace):
    return namespace.get("flow", "sync")["status"]


def cursor(namespace):
    maps = namespace.get("configmaps", "--selector=flowgen.io/role=state")["items"]
    [cursors] = [item for item in maps if item["metadata"]["name"].endswith("-cursors")]
    return json.loads(Table.parse("cursors", cursors["data"]).records["tick"].value)["position"]


@pytest.mark.timeout(600, func_only=True)
def test_a_cron_job_keeps_its_state_never_overlaps_and_shows_a_failed_run(namespace, shop):
    def apply(path="lines", **spec):
        steps = tasks({"cron": "* * * * *"}, path)
        apply_and_wait(namespace, flow("sync", steps, config={"cache": {"type": "configmap"}}, **spec))

    apply(runAs="Job")
    [first] = until(shop.received, "the first run")
    assert first["at"] % 60 == 0

    namespace.kubectl("create", "job", "by-hand", "--from=cronjob/sync")
    namespace.kubectl("wait", "--for=jsonpath={.status.ready}=1", "job/by-hand", "--timeout=90s")
    until(lambda: "Standing by" in namespace.kubectl("logs", "job/by-hand"), "the second run to wait")
    until(lambda: time.time() > first["at"] + 65, "the next time to pass")
    assert (shop.received(), len(namespace.get("jobs")["items"])) == ([first], 2)

    open_the_gate(shop)
    until(lambda: len(shop.received()) >= 3, "the runs that waited")
    until(lambda: table_row(namespace, "sync")["REASON"] == "Scheduled", "the runs to end")
    made = shop.received()
    assert [run["n"] for run in made] == list(range(1, len(made) + 1))
    assert first["at"] + 60 in [run["at"] for run in made]
    assert 3 <= cursor(namespace)["count"] <= len(shop.received())
    row = table_row(namespace, "sync")
    assert (row["READY"], row["HEALTH"], bool(row["LAST-SUCCESS"])) == ("True", "Healthy", True)

    apply("nowhere", runAs="Job")
    namespace.kubectl("create", "job", "doomed", "--from=cronjob/sync")
    until(lambda: status(namespace)["reason"] == "RunFailed", "the failure to show")
    [message] = [item["message"] for item in status(namespace)["conditions"] if item["type"] == "Degraded"]
    assert "failed in the task 'send'" in message
    assert "404" in message

    apply(runAs="Job")
    namespace.kubectl("create", "job", "mended", "--from=cronjob/sync")
    until(lambda: status(namespace)["health"] == "Healthy", "a run to succeed")

    apply()
    assert namespace.get("cronjobs,jobs")["items"] == []
    before = len(shop.received())
    until(lambda: len(shop.received()) > before, "the Deployment's first run")
    numbers, times = ([run[field] for run in shop.received()] for field in ("n", "at"))
    assert numbers == sorted(set(numbers))
    assert len([at for at in times if at % 60 == 0]) >= 3


def test_a_count_carries_on_from_a_deployment_outlasts_its_pod_and_completes(operator, namespace, shop):
    open_the_gate(shop)
    counted = tasks({"count": 12, "interval": "2s"})
    apply_and_wait(namespace, flow("sync", counted))
    until(shop.received, "the first run")

    apply_and_wait(namespace, flow("sync", counted, runAs="Job"))
    before = len(shop.received())
    assert before < 10
    until(lambda: len(shop.received()) > before, "the Job's first run")
    namespace.kubectl("delete", "pods", "--selector=flowgen.io/flow=sync")

    until(lambda: ready_condition(namespace, "sync").get("reason") == "Completed", "the Job to complete")
    assert [run["n"] for run in shop.received()] == list(range(1, 13))
    assert table_row(namespace, "sync")["HEALTH"] == "Healthy"

    namespace.kubectl("delete", "jobs", "--all")
    operator.kubectl("rollout", "restart", "deployment/flowgen-operator")
    operator.kubectl("rollout", "status", "deployment/flowgen-operator")
    apply_and_wait(namespace, flow("sync", counted, runAs="Job", worker={"podLabels": {"team": "data"}}))
    assert ready_condition(namespace, "sync")["reason"] == "Completed"
    assert namespace.get("deployments,jobs")["items"] == []
