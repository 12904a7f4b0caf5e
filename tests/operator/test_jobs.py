"""`runAs: Job` under the real Job and CronJob controllers. The test ends each pod in the kubelet's place."""

import json
from datetime import UTC, datetime

import pytest

from flowgen_operator import runs
from flowgen_operator.builders.jobs import cron_job_name
from flowgen_operator.builders.revisions import JobPlan
from flowgen_operator.checks import check_spec
from tests.operator.support import HOOK, SHOW, TICK, degraded, flow, ready_condition, script, set_status
from tests.support.servers import wait_for


def generate(**fields):
    return {"generate": {"name": "tick", **fields}}


YEARLY = generate(cron="0 3 1 1 *", timezone="Europe/Berlin", catch_up="2h")


def as_job(*tasks, **spec):
    return flow(*tasks, SHOW, runAs="Job", **spec)


def pending_pod(namespace):
    return wait_for(
        lambda: next((pod for pod in namespace.all("pods") if pod["status"]["phase"] == "Pending"), None), "a pod"
    )


def end(namespace, code, log=""):
    pod = pending_pod(namespace)
    state = {"terminated": {"exitCode": code, "message": log}}
    worker = {"name": "worker", "image": "any", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    set_status(namespace, pod["metadata"], {"phase": "Failed" if code else "Succeeded", "containerStatuses": [worker]})
    return pod


def names(namespace, plural):
    return [item["metadata"]["name"] for item in namespace.all(plural)]


def run_now(namespace, name):
    namespace.kubectl("create", "job", name, "--from=cronjob/orders")


def test_a_cron_is_a_cron_job_whose_failed_run_shows_until_one_succeeds(operator, namespace):
    namespace.apply(as_job(YEARLY))
    status = namespace.wait_for("Scheduled")["status"]
    spec = namespace.get("cronjobs")["spec"]
    fields = ("schedule", "timeZone", "concurrencyPolicy", "startingDeadlineSeconds", "suspend")
    assert [spec[field] for field in fields] == ["0 3 1 1 *", "Europe/Berlin", "Forbid", 7200, False]
    assert (status["health"], ready_condition({"status": status})["status"]) == ("Healthy", "True")
    assert names(namespace, "deployments") == []
    due = operator.samples("flowgen_operator_flow_schedule_due_timestamp_seconds", flow_namespace=namespace.name)
    assert f"{datetime.fromtimestamp(due['orders',], UTC):%m-%d %R}" == "01-01 02:00"

    run_now(namespace, "first")
    pod = end(namespace, 1, json.dumps({"level": "error", "message": "Gave up on its run", "error": "HTTP 403"}))
    [worker] = pod["spec"]["containers"]
    assert (worker["args"][-1], worker["resources"]) == ("--once", {"requests": {"cpu": "500m"}})
    status = namespace.wait_for("Scheduled", where=lambda status: status["health"] == "Degraded")["status"]
    cause = "The run 'first' failed. The worker exited with code 1: Gave up on its run: HTTP 403"
    assert (status["reason"], degraded(status)["message"]) == ("RunFailed", cause)

    namespace.delete("jobs", "first?propagationPolicy=Background")
    run_now(namespace, "second")
    assert degraded(namespace.wait_for("Running")["status"])["message"] == cause
    end(namespace, 0)
    success = namespace.wait_for("Scheduled", where=lambda status: status["health"] == "Healthy")["status"]

    namespace.delete("jobs", "second?propagationPolicy=Background")
    namespace.apply(as_job(generate(interval="1h")))
    status = namespace.wait_for("InvalidFlow")["status"]
    assert "a CronJob cannot keep an interval" in degraded(status)["message"]
    assert status["lastSuccessTime"] == success["lastSuccessTime"]
    assert namespace.get("cronjobs")["spec"] == spec


def test_a_run_outlasts_a_suspension_and_an_edit_unless_it_never_started(operator, namespace):
    namespace.apply(as_job(YEARLY, worker={"image": "wrong"}))
    namespace.wait_for("Scheduled")
    run_now(namespace, "stuck")
    namespace.wait_for("Running")
    namespace.apply(as_job(YEARLY))
    namespace.wait_for("Scheduled", where=lambda _: not namespace.all("pods"))
    assert names(namespace, "jobs") == []

    run_now(namespace, "busy")
    pending_pod(namespace)
    namespace.apply(as_job(YEARLY, suspend=True))
    status = namespace.wait_for("Suspended", where=lambda _: not namespace.all("pods"))["status"]
    assert (status["health"], status["runs"].get("dueTime")) == ("Stopped", None)
    assert namespace.get("cronjobs")["spec"]["suspend"]

    namespace.apply(as_job(YEARLY))
    running = namespace.wait_for("Running", start_pods=True, where=lambda status: status["readyReplicas"])
    namespace.apply(as_job(YEARLY, script("event.data")))
    namespace.wait_for("Running")
    assert names(namespace, "jobs") == ["busy"]
    assert f"orders-{running['status']['revision']}" in namespace.revisions()


def test_a_count_is_a_job_that_is_tried_until_it_completes_and_then_never_again(operator, namespace):
    namespace.apply(as_job(generate(count=3)))
    end(namespace, 1, "error: no luck")
    failed = namespace.wait_for("RunFailed")
    assert (ready_condition(failed)["status"], failed["status"]["health"]) == ("False", "Degraded")
    assert "no luck" in ready_condition(failed)["message"]

    namespace.kubectl("delete", "jobs", "--all")
    end(namespace, 0)
    status = namespace.wait_for("Completed")["status"]
    assert (status["health"], "lastSuccessTime" in status) == ("Healthy", True)

    namespace.kubectl("delete", "jobs", "--all")
    namespace.apply(as_job(generate(count=3), worker={"image": "newer"}))
    namespace.wait_for("Completed")
    assert names(namespace, "jobs") == []

    namespace.apply(as_job(generate(count=4)))
    namespace.wait_for("Running")


def test_each_form_waits_for_the_pods_of_the_one_before(operator, namespace):
    def linger():
        """A pod that is deleted stays, as if it were draining."""
        path = namespace.path("pods", pending_pod(namespace)["metadata"]["name"])

        def hold(finalizers):
            namespace.request("PATCH", path, {"metadata": {"finalizers": finalizers}}, "application/merge-patch+json")

        hold(["test.flowgen.io/draining"])
        return lambda: hold([])

    namespace.apply(flow(YEARLY, SHOW))
    let_go = linger()
    namespace.apply(as_job(YEARLY))
    namespace.wait_for("Progressing", where=lambda _: not namespace.all("deployments"))
    assert namespace.get("cronjobs")["spec"]["suspend"]
    let_go()
    namespace.wait_for("Scheduled")
    assert not namespace.get("cronjobs")["spec"]["suspend"]

    run_now(namespace, "busy")
    let_go = linger()
    namespace.apply(flow(YEARLY, SHOW))
    namespace.wait_for("Progressing", where=lambda _: not namespace.all("cronjobs") and not namespace.all("jobs"))
    assert namespace.get("deployments")["spec"]["replicas"] == 0
    let_go()
    assert "runs" not in namespace.wait_for("Available", start_pods=True)["status"]


def test_a_cron_job_that_the_api_server_refuses_replaces_nothing(operator, namespace):
    namespace.run(flow(YEARLY, SHOW))
    uid = namespace.get("deployments")["metadata"]["uid"]

    namespace.apply(as_job(YEARLY, worker={"resources": {"limits": {"cpu": "much"}}}))

    namespace.wait_for("ApplyFailed")
    assert namespace.get("deployments")["metadata"]["uid"] == uid
    assert names(namespace, "cronjobs") == []


@pytest.mark.long
def test_a_job_whose_pod_is_refused_says_why(operator, namespace):
    namespace.apply(as_job(generate(count=1), worker={"serviceAccountName": "absent"}))

    assert '"absent" not found' in ready_condition(namespace.wait_for("RolloutFailed"))["message"]


@pytest.mark.parametrize(
    ("tasks", "reason"),
    [
        ([HOOK], "one source is generate, and this has 'hook' (http_endpoint)"),
        ([TICK], "cannot keep an interval"),
        ([generate(cron="*/5 * * * * *")], "cannot express seconds"),
        ([generate(cron="{{env.WHEN}}")], "cannot come from a variable"),
        ([YEARLY, {"generate": {"name": "more", "count": 1}}], "this has 'tick' (generate), 'more' (generate)"),
    ],
)
def test_what_cannot_be_a_job_is_refused_with_the_reason(tasks, reason):
    show = {"log": {"name": "show", "depends_on": [next(iter(task.values()))["name"] for task in tasks]}}
    [error] = check_spec(flow(*tasks, show, runAs="Job")["spec"], {}).errors
    assert reason in error


def test_long_names_are_cut_to_fit_a_cron_job_and_stay_apart():
    cut = {cron_job_name({"metadata": {"name": "a" * 60 + ending}}) for ending in "xy"}
    assert [len(name) for name in cut] == [52, 52]


def test_only_a_success_moves_the_time_at_which_a_run_is_due():
    plan, body = JobPlan(work="w", schedule="0 * * * *"), flow()

    def due_at(time, ending=None):
        condition = {"type": ending, "status": "True", "lastTransitionTime": f"2030-01-01T{time}:00Z"}
        jobs = [{"metadata": {"name": time}, "status": {"conditions": [condition]}}] if ending else []
        seen = runs.summarize(body, plan, jobs, [], datetime.fromisoformat(f"2030-01-01T{time}Z"))
        body["status"] = {"runs": seen.runs}
        return seen.runs["dueTime"][11:16]

    times = [due_at("00:30"), due_at("01:01", "Failed"), due_at("05:30"), due_at("06:01", "Complete"), due_at("09:00")]
    assert times == ["01:00", "01:00", "01:00", "07:00", "07:00"]
