"""What makes a Flow degraded in one of its pods: the worker's own report, and what has happened to the pod."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from flowgen.flows.resource import PodReport
from flowgen_operator import pods
from flowgen_operator.conditions import Reason
from flowgen_operator.names import Body

# The kubelet, too, forgets a container's crashes once it has run for ten minutes.
_LONGEST_PROBATION = timedelta(minutes=10)
_SHORTEST_PROBATION = timedelta(minutes=1)


class Trouble(NamedTuple):
    reason: str
    message: str
    pod: str = ""  # empty for the Flow as a whole
    until: datetime | None = None  # when it ends by the passing of time alone


def troubles_of(pod: Body, report: PodReport | None, causes: Sequence[pods.Cause], now: datetime) -> list[Trouble]:
    """`causes` are why the pod is not ready. What is said twice is listed once."""
    name = pod["metadata"]["name"]
    problems = list(report.problems) if report else []
    if report and report.unhealthy:
        # Of a worker that has not got as far as running its flow, the obstacle says more than the verdict.
        problems.insert(0 if pods.is_ready(pod) else len(problems), report.unhealthy)
    found = [Trouble(_as_reason(problem.reason), pods.described(problem), name) for problem in problems]
    has_said_why = any(problem.reason == "CannotStart" for problem in problems)
    for cause in causes:
        if cause.reason != Reason.PROGRESSING and not (has_said_why and cause.reason == Reason.WORKER_CRASHED):
            found.append(Trouble(cause.reason.value, cause.message, name))
    found += [trouble for trouble in _setbacks(pod) if trouble.until and now < trouble.until]
    by_message: dict[str, Trouble] = {}
    for trouble in found:
        by_message.setdefault(trouble.message, trouble)
    return list(by_message.values())


def _as_reason(word: str) -> str:
    """A task's author chooses it, and it becomes a column, the reason of an Event and a metric's label."""
    return word if re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,62}", word) else "TaskProblem"


def _setbacks(pod: Body) -> Iterator[Trouble]:
    """A worker that is ready again seconds after it was killed has yet to show that it will last."""
    name, status = pod["metadata"]["name"], pod["status"]
    if status.get("reason") == "Evicted":
        times = [item.get("lastTransitionTime") or "" for item in status.get("conditions", [])]
        evicted = datetime.fromisoformat(max([pod["metadata"]["creationTimestamp"], *times]))
        message = f"The node evicted a worker: {status.get('message', '').strip()}"
        yield Trouble("Evicted", message, name, evicted + _LONGEST_PROBATION)
    for container in pods.containers(pod):
        started = container.get("state", {}).get("running", {}).get("startedAt")
        ended = container.get("lastState", {}).get("terminated")
        if container.get("ready") and started and ended and (probation := _probation(ended)):
            cause, until = pods.crash(pod, container["name"], ended), datetime.fromisoformat(started) + probation
            message = f"{cause.message} It was restarted, and has recovered if it still runs at {until:%FT%TZ}."
            yield Trouble(cause.reason.value, message, name, until)


def _probation(ended: Body) -> timedelta | None:
    if ended.get("reason") == "OOMKilled":
        return _LONGEST_PROBATION
    if not (ended.get("startedAt") and ended.get("finishedAt")):
        return _SHORTEST_PROBATION
    lasted = datetime.fromisoformat(ended["finishedAt"]) - datetime.fromisoformat(ended["startedAt"])
    # An end after a long run, as when a node reboots, is no loop.
    if lasted >= _LONGEST_PROBATION:
        return None
    return min(max(3 * lasted, _SHORTEST_PROBATION), _LONGEST_PROBATION)
