"""The Job or the CronJob of a Flow with `runAs: Job`. Their pods are the Deployment's, but for how they end."""

import json

from flowgen.flows.resource import GROUP, JOB_VARIABLE, MAX_NAME_LENGTH, POD_TEMPLATE_FILE, POD_TEMPLATE_SUFFIX
from flowgen_operator.builders.revisions import JobPlan, Revision
from flowgen_operator.builders.state import USER_ANNOTATION
from flowgen_operator.names import REVISION_LABEL, Body, child_metadata, digest, labels

# On Jobs and their pods: Job or CronJob.
FORM_LABEL = f"{GROUP}/run-as"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
TEMPLATE_ANNOTATION = f"{GROUP}/template"
WORK_ANNOTATION = f"{GROUP}/work"
# Kubernetes adds 11 characters to name each of its Jobs.
_LONGEST_CRON_JOB_NAME = 52
_RETRIES_AFTER_A_CRASH = 2


def form_of(plan: JobPlan) -> str:
    return "CronJob" if plan.schedule else "Job"


def cron_job_name(flow: Body) -> str:
    name: str = flow["metadata"]["name"]
    return name if len(name) <= _LONGEST_CRON_JOB_NAME else _with_hash(name, digest(name), _LONGEST_CRON_JOB_NAME)


def build_job_template(flow: Body, revision: Revision, plan: JobPlan, pod: Body) -> Body:
    """`pod` is the template that the Deployment would have."""
    form = {FORM_LABEL: form_of(plan)}
    [worker] = pod["spec"]["containers"]
    field = {"apiVersion": "v1", "fieldPath": f"metadata.labels['{JOB_NAME_LABEL}']"}
    env = [item for item in worker["env"] if item["name"] != JOB_VARIABLE]
    worker = worker | {
        "args": [*worker["args"], "--once"],
        "env": [*env, {"name": JOB_VARIABLE, "valueFrom": {"fieldRef": field}}],
    }
    spec = {
        "backoffLimit": _RETRIES_AFTER_A_CRASH,
        "podFailurePolicy": {
            "rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                # The worker has already made the attempts that the flow allows.
                {"action": "FailJob", "onExitCodes": {"containerName": "worker", "operator": "In", "values": [1]}},
            ]
        },
        "template": {
            "metadata": pod["metadata"] | {"labels": pod["metadata"]["labels"] | form},
            "spec": pod["spec"] | {"restartPolicy": "Never", "containers": [worker]},
        },
    }
    notes = {USER_ANNOTATION: flow["metadata"]["uid"], TEMPLATE_ANNOTATION: digest(spec), WORK_ANNOTATION: plan.work}
    return {
        "metadata": {"labels": labels(flow) | form | {REVISION_LABEL: revision.id}, "annotations": notes},
        "spec": spec,
    }


def build_job(flow: Body, template: Body, suspend: bool) -> Body:
    """A Job's template cannot be changed, so each template has a name of its own."""
    template_hash = template["metadata"]["annotations"][TEMPLATE_ANNOTATION]
    # The letter keeps a hash of digits from reading as a scheduled time.
    name = _with_hash(flow["metadata"]["name"], f"r{template_hash}", MAX_NAME_LENGTH)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": child_metadata(flow, name) | template["metadata"],
        "spec": template["spec"] | {"suspend": suspend},
    }


def pod_template_name(flow: Body) -> str:
    return f"{flow['metadata']['name']}{POD_TEMPLATE_SUFFIX}"


def build_pod_template(flow: Body, template: Body) -> Body:
    """For the pods of `kubectl flowgen`."""
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": child_metadata(flow, pod_template_name(flow)),
        "data": {POD_TEMPLATE_FILE: json.dumps(template["spec"]["template"], sort_keys=True)},
    }


def build_cron_job(flow: Body, plan: JobPlan, template: Body, suspend: bool) -> Body:
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": child_metadata(flow, cron_job_name(flow)),
        "spec": {
            "schedule": plan.schedule,
            "timeZone": plan.time_zone,
            "concurrencyPolicy": "Forbid",
            "startingDeadlineSeconds": plan.deadline_seconds,
            "suspend": suspend,
            "jobTemplate": template,
        },
    }


def _with_hash(name: str, content_hash: str, longest: int) -> str:
    return f"{name[: longest - 9].rstrip('-')}-{content_hash[:8]}"
