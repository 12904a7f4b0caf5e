"""A Flow in a cluster, and the objects that run it."""

import json
import re

from flowgen.errors import PermanentError
from flowgen.flows.resource import GROUP, MAX_NAME_LENGTH, NAME_PATTERN, POD_TEMPLATE_FILE, POD_TEMPLATE_SUFFIX
from flowgen.kubectl.client import Body, Kubectl

WORKER = "worker"
FLOW_LABEL = f"{GROUP}/flow"


class ClusterFlow:
    def __init__(self, kubectl: Kubectl, name: str) -> None:
        if len(name) > MAX_NAME_LENGTH or not re.fullmatch(NAME_PATTERN, name):
            raise PermanentError(f"{name!r} is not the name of a Flow, which has lowercase letters, digits and hyphens")
        body = kubectl.get(f"flows.{GROUP}", name)
        if body is None:
            raise PermanentError(f"there is no Flow '{name}' in the namespace {kubectl.namespace()}")
        self.kubectl = kubectl
        self.name = name
        self.body = body
        self.spec: Body = body["spec"]
        self.status: Body = body.get("status", {})

    def pods(self) -> list[Body]:
        """Its workers, the newest first."""
        return sorted(self._labelled("pods"), key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)

    def owned(self, kind: str) -> Body | None:
        uid = self.body["metadata"]["uid"]
        return next((item for item in self._labelled(kind) if is_owned_by(item, uid)), None)

    def jobs(self) -> list[Body]:
        return self._labelled("jobs.batch")

    def pod_template(self) -> Body:
        """That of the revision in effect, which the operator keeps while the Flow is suspended."""
        if self.status.get("runs", {}).get("completed"):
            kept = self.kubectl.get("configmaps", self.name + POD_TEMPLATE_SUFFIX)
            if kept and is_owned_by(kept, self.body["metadata"]["uid"]):
                return dict(json.loads(kept["data"][POD_TEMPLATE_FILE]))
        kinds = ["deployments.apps", "cronjobs.batch", "jobs.batch"]
        for kind in kinds[1:] + kinds[:1] if self.spec.get("runAs") == "Job" else kinds:
            if found := self.owned(kind):
                template: Body = found["spec"].get("jobTemplate", found)["spec"]["template"]
                return template
        raise PermanentError(f"the Flow '{self.name}' has no workers yet to build a pod from. {self.readiness()}")

    def is_seen(self) -> bool:
        """Whether the status is about the present spec."""
        return bool(self.status.get("observedGeneration") == self.body["metadata"]["generation"])

    def readiness(self) -> str:
        ready = next((item for item in self.status.get("conditions", []) if item["type"] == "Ready"), None)
        return f"{ready['reason']}: {ready['message']}" if ready else "The operator has not seen it yet."

    def _labelled(self, kind: str) -> list[Body]:
        return self.kubectl.find(kind, f"{FLOW_LABEL}={self.name}")


def is_owned_by(item: Body, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in item["metadata"].get("ownerReferences", []))


def worker_of(pod_spec: Body) -> Body:
    """A mesh may have added containers."""
    for container in pod_spec["containers"]:
        if container["name"] == WORKER:
            return dict(container)
    raise PermanentError(f"a pod has the label {FLOW_LABEL}, but no container named '{WORKER}'")


def has_ended(pod: Body) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_running(pod: Body) -> bool:
    return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]


def holds(item: Body, *conditions: str) -> bool:
    """Whether any of them is True."""
    return any(one["type"] in conditions and one["status"] == "True" for one in item["status"].get("conditions", []))


def is_ready(pod: Body) -> bool:
    return is_running(pod) and holds(pod, "Ready")


def waiting_reason(pod: Body) -> Body:
    """The `reason` and `message` of a pod that is held up, or nothing."""
    for container in pod["status"].get("containerStatuses", []):
        if waiting := container.get("state", {}).get("waiting"):
            return dict(waiting)
    conditions = pod["status"].get("conditions", [])
    return next((one for one in conditions if (one["type"], one["status"]) == ("PodScheduled", "False")), {})
