"""The shipped health check, run by Argo CD's own program over statuses that the operator's code builds."""

import re
from datetime import UTC, datetime

import pytest
import yaml

from flowgen.flows.resource import API_VERSION, KIND
from flowgen_operator.builders.revisions import JobPlan
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.pods import Cause
from flowgen_operator.runs import summarize
from flowgen_operator.status import Observed, build_status
from flowgen_operator.troubles import Trouble
from tests.argocd.support import ARGOCD, HEALTH_CHECK
from tests.operator.support import deployment
from tests.support.servers import require, run

UNSEEN = ("Progressing", "Waiting for the Flowgen operator to see this spec.")
OUTAGE = Trouble("CannotConnect", "Task 'read': the broker is gone", "orders-1")


@pytest.fixture
def health(tmp_path):
    argocd = require("argocd", ARGOCD)

    def assess(flow):
        path = tmp_path / "flow.yaml"
        path.write_text(yaml.safe_dump(flow))
        output = run(
            argocd, "admin", "settings", "resource-overrides", "health", path, "--argocd-cm-path", HEALTH_CHECK
        )
        # It exits with 0 even if it finds no health check for the kind.
        found = re.fullmatch(r"STATUS: (\w+)\nMESSAGE: (.*)\n", output, re.DOTALL)
        assert found, output
        return found.groups()

    return assess


def new_flow(**spec):
    metadata = {"name": "orders", "namespace": "shop", "generation": 1}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}


def edited(flow):
    return flow | {"metadata": flow["metadata"] | {"generation": flow["metadata"]["generation"] + 1}}


def reconciled(flow, **observed):
    return flow | {"status": build_status(flow, Observed(**observed), datetime.now(UTC))}


def test_a_flow_is_progressing_until_the_operator_has_seen_it(health):
    assert health(new_flow()) == UNSEEN


def test_an_edit_is_progressing_until_its_own_pods_are_ready(health):
    flow = reconciled(new_flow(), deployment=deployment())
    assert health(flow) == ("Healthy", "2 of 2 workers are ready.")

    flow = edited(flow)
    assert health(flow) == UNSEEN

    # The old pods are ready all along.
    for rolling in (deployment(observedGeneration=6), deployment(replicas=3, updatedReplicas=1)):
        state, message = health(reconciled(flow, deployment=rolling))
        assert state == "Progressing"
        assert "revision abc" in message

    assert health(reconciled(flow, deployment=deployment()))[0] == "Healthy"


def test_a_fix_is_not_blamed_for_the_mistake_before_it(health):
    fixed = edited(reconciled(new_flow(), blocked=Blocked(Reason.INVALID_FLOW, "a mistake")))
    assert health(fixed) == UNSEEN

    replacing = reconciled(fixed, deployment=deployment(replicas=3, updatedReplicas=1), troubles=[OUTAGE])
    assert health(replacing)[0] == "Progressing"


def test_a_rejected_edit_is_degraded_with_its_message_though_the_old_pods_are_ready(health):
    message = "Task 'price': expected \"}\" at line 3\nTask 'größe': 100% of %s \\ is wrong"
    flow = reconciled(new_flow(), deployment=deployment(), blocked=Blocked(Reason.INVALID_FLOW, message))

    assert health(flow) == ("Degraded", f"InvalidFlow: {message}")


def test_a_new_pod_that_cannot_start_is_degraded_with_the_cause(health):
    causes = [("orders-2", Cause(Reason.CANNOT_CONNECT, "nothing listens there"))]
    troubles = [Trouble("CannotConnect", "nothing listens there", "orders-2")]
    flow = reconciled(
        new_flow(), deployment=deployment(replicas=3, updatedReplicas=1), causes=causes, troubles=troubles
    )

    assert health(flow) == ("Degraded", "CannotConnect: nothing listens there (pod orders-2)")


def test_a_problem_of_a_ready_worker_is_degraded(health):
    flow = reconciled(new_flow(), deployment=deployment(), troubles=[OUTAGE], workers=2)

    message = "CannotConnect: 1 of 2 workers is affected.\nTask 'read': the broker is gone (pod orders-1)"
    assert health(flow) == ("Degraded", message)


def test_a_failure_that_an_older_operator_shows_only_in_ready_is_degraded(health):
    flow = reconciled(new_flow(), blocked=Blocked(Reason.INVALID_FLOW, "a mistake"))
    flow["status"]["conditions"][1] |= {"status": "False", "reason": "NoProblems"}

    assert health(flow) == ("Degraded", "InvalidFlow: a mistake")


def test_a_suspended_flow_is_suspended_whatever_its_last_pod_reports(health):
    flow = reconciled(new_flow(suspend=True), deployment=deployment(0, replicas=1), troubles=[OUTAGE])

    assert health(flow) == ("Suspended", "spec.suspend is true.")


def test_a_flow_scaled_to_zero_is_healthy(health):
    assert health(reconciled(new_flow(replicas=0), deployment=deployment(0))) == ("Healthy", "spec.replicas is 0.")


@pytest.mark.parametrize(("failure", "state"), [(None, "Healthy"), ("HTTP 403", "Degraded")])
def test_a_cron_job_between_runs_is_as_healthy_as_its_last_run(health, failure, state):
    last = {"job": "orders-1", "finishedAt": "2030-01-01T00:00:00Z", "failure": failure}
    flow = new_flow(runAs="Job") | {"status": {"runs": {"last": last}}}
    seen = summarize(flow, JobPlan(work="w", schedule="0 * * * *"), [], [], datetime.now(UTC))

    assert health(reconciled(flow, jobs=seen, troubles=seen.troubles))[0] == state
