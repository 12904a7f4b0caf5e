"""A pod with a Flow's image, account, variables and volumes, which is not one of its workers.

It belongs to a Job, so that the cluster removes it even if the plugin is killed.
"""

import contextlib
import secrets
import signal
import sys
import time
from collections.abc import Iterator

from flowgen.errors import PermanentError
from flowgen.flows.resource import API_VERSION, GROUP, KIND, STATUS_VARIABLE
from flowgen.kubectl.client import Body
from flowgen.kubectl.executing import python_command
from flowgen.kubectl.flow import ClusterFlow, has_ended, is_running, waiting_reason, worker_of

COMMAND_LABEL = f"{GROUP}/command-for"
_MOST_SECONDS = 24 * 3600
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_LOOKS_AT_EVENTS = 5.0
_OF_WORKERS_ONLY = ("args", "ports", "startupProbe", "readinessProbe", "livenessProbe")
# Services, budgets, Jobs and the operator select by these. The Flow's own `podLabels` stay, for its NetworkPolicies.
_SELECTING_LABELS = (f"{GROUP}/", "app.kubernetes.io/managed-by", "batch.kubernetes.io/", "controller-uid", "job-name")
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


def build_job(flow: ClusterFlow, template: Body, purpose: str) -> Body:
    worker = {field: value for field, value in worker_of(template["spec"]).items() if field not in _OF_WORKERS_ONLY}
    worker["command"] = python_command("idle")
    worker["env"] = [variable for variable in worker.get("env", []) if variable["name"] != STATUS_VARIABLE]
    own = template["metadata"]
    labels = {key: value for key, value in own["labels"].items() if not key.startswith(_SELECTING_LABELS)}
    labels[COMMAND_LABEL] = flow.name
    pod = template["spec"] | {"containers": [worker], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": job_name(flow, purpose),
            "labels": {COMMAND_LABEL: flow.name},
            "ownerReferences": [
                {"apiVersion": API_VERSION, "kind": KIND, "name": flow.name, "uid": flow.body["metadata"]["uid"]}
            ],
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": _MOST_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": {"metadata": {"labels": labels, "annotations": own.get("annotations", {})}, "spec": pod},
        },
    }


def job_name(flow: ClusterFlow, purpose: str) -> str:
    return f"{flow.name[:40].rstrip('-')}-{purpose}-{secrets.token_hex(3)}"


@contextlib.contextmanager
def temporary_pod(flow: ClusterFlow, template: Body, purpose: str, patience: float) -> Iterator[str]:
    """Gives its name once it runs."""
    job = build_job(flow, template, purpose)
    name, may_exist = job["metadata"]["name"], True
    try:
        try:
            flow.kubectl.run("create", "--filename=-", sent=job)
        except PermanentError:
            may_exist = False
            raise
        print(f"Starting a pod in the Job {name}.", file=sys.stderr, flush=True)
        yield _started(flow, name, patience)
    finally:
        if may_exist:
            _remove(flow, name)


def _started(flow: ClusterFlow, job: str, patience: float) -> str:
    began = looked_at_events = time.monotonic()
    while True:
        pod = next(iter(flow.kubectl.find("pods", f"batch.kubernetes.io/job-name={job}")), None)
        if pod and is_running(pod):
            return str(pod["metadata"]["name"])
        waiting = waiting_reason(pod) if pod else {}
        is_late = time.monotonic() - began > patience
        if waiting.get("reason") in _HOPELESS or (pod and has_ended(pod)):
            raise PermanentError(f"the pod cannot start: {waiting.get('message') or _warning(flow, pod, job)}")
        if is_late:
            cause = waiting.get("message") or _warning(flow, pod, job) or "Kubernetes gives no reason"
            raise PermanentError(f"the pod has not started within {patience:g} s: {cause}")
        if time.monotonic() - looked_at_events > _SECONDS_BETWEEN_LOOKS_AT_EVENTS:
            looked_at_events = time.monotonic()
            if warning := _warning(flow, pod, job):
                print(f"Waiting: {warning}", file=sys.stderr, flush=True)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _warning(flow: ClusterFlow, pod: Body | None, job: str) -> str:
    """Only Events tell of a quota, an admission policy or a volume that cannot be mounted."""
    about = f"--field-selector=type=Warning,involvedObject.name={pod['metadata']['name'] if pod else job}"
    try:
        messages = flow.kubectl.run("get", "events", about, '--output=jsonpath={range .items[*]}{.message}{"\\n"}{end}')
    except PermanentError as error:
        return f"to see why, {error}"
    return messages.strip().rpartition("\n")[2]


def _remove(flow: ClusterFlow, job: str) -> None:
    # A second Ctrl-C must not cut this short.
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        flow.kubectl.run("delete", "jobs.batch", job, "--ignore-not-found", "--wait=false", "--request-timeout=20s")
    except PermanentError as error:
        print(f"warning: the Job {job} is left to remove itself: {error}", file=sys.stderr)
    finally:
        signal.signal(signal.SIGINT, before)
