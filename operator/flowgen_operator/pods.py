"""Why a worker pod is not ready, from its status, its Events and its worker's report."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import orjson

from flowgen.flows.resource import ReportedProblem
from flowgen_operator.conditions import REPORTED, Reason
from flowgen_operator.names import Body

# How long a pod may wait for what a healthy cluster also keeps it waiting for. An autoscaler looks every 10 s.
_SECONDS_TO_SCHEDULE = 10
_SECONDS_TO_SET_UP = 60
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
_NOT_CREATED = ("ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
# The kubelet words one failed pull in two ways, by turns.
_BACKING_OFF = re.compile(r'^Back-off pulling image "[^"]*":? ?(ErrImagePull: )?')
_MISSING = re.compile(
    # A new namespace gets its root certificate a moment late.
    r'(secret|configmap) "(?!kube-root-ca\.crt")[^"]+" not found'
    r"|couldn't find key \S+ in (Secret|ConfigMap)|non-existent (secret|config) key"
)
# Other lines of a log may hold the flow's data, which must not reach the status.
_ERROR_LINE = re.compile(r"(?:\S+: )?error: (.*)|[\d:]+ ERROR (.*)|([\w.]+(?:Error|Exception): .*|exec .*)")


class Cause(NamedTuple):
    """The reason is `Progressing` for as long as the wait may be a normal one."""

    reason: Reason
    message: str


def has_ended(pod: Body) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_live(pod: Body) -> bool:
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


def is_ready(pod: Body) -> bool:
    return _condition(pod, "Ready").get("status") == "True"


def seniority(body: Body) -> tuple[str, str]:
    return body["metadata"]["creationTimestamp"], body["metadata"]["name"]


def age(pod: Body, now: datetime) -> float:
    """Since it got its node, or since it began to wait for one."""
    since = _condition(pod, "PodScheduled").get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
    return (now - datetime.fromisoformat(since)).total_seconds()


def waits_silently(pod: Body) -> bool:
    """Whether its cause can change while its status does not, by an Event or by the passing of time."""
    waiting = {container.get("state", {}).get("waiting", {}).get("reason") for container in containers(pod)}
    return _is_unschedulable(pod) or bool(waiting & {*_NOT_CREATED, "CreateContainerConfigError"})


def causes_of(pod: Body, events: Sequence[Body], problems: Sequence[ReportedProblem], now: datetime) -> list[Cause]:
    if _is_unschedulable(pod):
        coming = pod["status"].get("nominatedNodeName") or any(item.get("reason") in _NODE_IS_COMING for item in events)
        lasting = not coming and age(pod, now) >= _SECONDS_TO_SCHEDULE
        message = f"No node fits: {_condition(pod, 'PodScheduled').get('message', '')}"
        return [Cause(Reason.UNSCHEDULABLE if lasting else Reason.PROGRESSING, message)]
    reported = [Cause(REPORTED.get(item.reason, Reason.WORKER_NOT_READY), described(item)) for item in problems]
    # A worker that runs and says what it waits for has got past whatever ended the one before it.
    waiting = any(cause.reason != Reason.WORKER_CRASHED for cause in reported)
    for container in containers(pod):
        if container.get("ready") or (waiting and "running" in container.get("state", {})):
            continue
        if cause := _container_cause(pod, container, events, now):
            return [cause]
    return reported


def described(problem: ReportedProblem) -> str:
    return f"Task '{problem.task}': {problem.message}" if problem.task else problem.message


def _container_cause(pod: Body, container: Body, events: Sequence[Body], now: datetime) -> Cause | None:
    state = container.get("state", {})
    reason, message = (state.get("waiting", {}).get(field, "") for field in ("reason", "message"))
    if reason in _PULL_FAILURES:
        detail = _BACKING_OFF.sub("", message) or reason
        return Cause(Reason.IMAGE_PULL_FAILED, f"Cannot pull the image '{container['image']}': {detail}")
    if reason in _NOT_CREATED:
        # A later Event, such as that of the image's pull, shows that the pod has got past a warning.
        last = max(events, key=_order, default={})
        return _set_up_cause(pod, last.get("message", ""), now) if last.get("type") == "Warning" else None
    if reason == "CreateContainerConfigError":
        return _set_up_cause(pod, message, now)
    if ended := state.get("terminated") or container.get("lastState", {}).get("terminated"):
        return crash(pod, container["name"], ended)
    return Cause(Reason.POD_NOT_STARTED, f"{reason}: {message}") if reason else None


def _order(event: Body) -> tuple[bool, str, bool]:
    # Times are in whole seconds. Within one, `Scheduled` precedes a warning, and any other news follows it.
    return event.get("reason") != "Scheduled", event.get("lastTimestamp") or "", event.get("type") != "Warning"


def _set_up_cause(pod: Body, message: str, now: datetime) -> Cause:
    if missing := _MISSING.search(message):
        secret = missing[missing.lastindex or 0].lower() == "secret"
        return Cause(Reason.MISSING_SECRET if secret else Reason.MISSING_CONFIG_MAP, message)
    return Cause(Reason.POD_NOT_STARTED if age(pod, now) >= _SECONDS_TO_SET_UP else Reason.PROGRESSING, message)


def crash(pod: Body, name: str, ended: Body) -> Cause:
    who = "The worker" if name == "worker" else f"The container '{name}'"
    if ended.get("reason") == "OOMKilled":
        own: Body = next((item for item in pod["spec"]["containers"] if item["name"] == name), {})
        limit = own.get("resources", {}).get("limits", {}).get("memory")
        advice = " Raise spec.worker.resources.limits.memory." if limit and name == "worker" else ""
        where = f"at its limit of {limit}" if limit else "on its node"
        return Cause(Reason.OOM_KILLED, f"{who} ran out of memory {where}.{advice}")
    text = ended.get("message", "")
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return Cause(Reason.POD_NOT_STARTED, f"{who} could not be run: {text}")
    # After a signal, the last error in the log is not why it ended.
    errors = "; ".join(list(_errors_in(text))[-3:]) if ended["exitCode"] < 128 else ""
    return Cause(Reason.WORKER_CRASHED, f"{who} exited with code {ended['exitCode']}{f': {errors}' if errors else '.'}")


def _errors_in(log: str) -> Iterator[str]:
    for line in log.split("\n"):
        try:
            entry = orjson.loads(line)
        except orjson.JSONDecodeError:
            if found := _ERROR_LINE.match(line):
                yield found[found.lastindex or 0]
        else:
            if isinstance(entry, dict) and entry.get("level") == "error" and "error" in entry:
                yield f"{entry.get('message')}: {entry['error']}"


def containers(pod: Body) -> list[Body]:
    """With those that a webhook has added, but for init containers that are done."""
    status = pod["status"]
    first = status.get("initContainerStatuses", [])
    unfinished = [item for item in first if item.get("state", {}).get("terminated", {}).get("exitCode") != 0]
    return [*unfinished, *status.get("containerStatuses", [])]


def _is_unschedulable(pod: Body) -> bool:
    return _condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def _condition(pod: Body, kind: str) -> Body:
    return next((item for item in pod["status"].get("conditions", []) if item["type"] == kind), {})
