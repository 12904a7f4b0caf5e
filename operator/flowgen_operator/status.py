"""A Flow's status, as a pure function of what one reconcile found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from flowgen.flows.resource import FlowStatus, PodReport
from flowgen_operator import autoscaling
from flowgen_operator.builders.revisions import Revision
from flowgen_operator.conditions import OF_JOBS, Blocked, Reason
from flowgen_operator.figures import FIELDS, Figures
from flowgen_operator.names import REVISION_LABEL, Body, selector_text
from flowgen_operator.pods import Cause
from flowgen_operator.runs import Seen
from flowgen_operator.troubles import Trouble

_LONGEST_MESSAGE = 4000
_MOST_WARNINGS = 20
_NO_ROOM = (
    "A new pod starts before an old one goes, and the namespace's quota has no room for it. Raise the quota, or set "
    "spec.suspend to true and, once the pods are gone, back to false, which replaces them with a pause."
)
# Of several troubles, the first of these gives Degraded its reason: they say that messages are not being delivered.
_GRAVEST = ("OOMKilled", "CannotConnect", "DeadLettering", "Failing", "Stalled")


@dataclass
class Observed:
    # The latest revision that passed its checks, and the latest that was rolled out in full.
    target: Revision | None = None
    running: Revision | None = None
    deployment: Body | None = None
    jobs: Seen | None = None  # instead, with `runAs: Job`
    # Whether the pods of a Job, CronJob or Deployment that has been replaced have yet to end.
    is_handing_over: bool = False
    address: str | None = None
    blocked: Blocked | None = None
    warnings: list[str] = field(default_factory=list)
    store: Body | None = None
    next_store: Body | None = None
    upgrade: Body | None = None
    reports: list[PodReport] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    # The pods that are live or have a trouble, and whether there were too many to look into.
    workers: int = 0
    some_undiagnosed: bool = False
    # Why pods of the target are not ready, each with its pod's name.
    causes: list[tuple[str, Cause]] = field(default_factory=list)


def revision_of(deployment: Body) -> str | None:
    revision: str | None = deployment["spec"]["template"]["metadata"]["labels"].get(REVISION_LABEL)
    return revision


def rolled_out(deployment: Body) -> bool:
    """Whether exactly the wanted pods exist, all of the latest template and all available."""
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = (status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas"))
    return _is_current(deployment) and all(count == wanted for count in counts)


def stuck_condition(deployment: Body) -> Body | None:
    """The one that says that its pods cannot be created, or make no progress."""
    conditions = deployment["status"].get("conditions", []) if _is_current(deployment) else []
    stuck = (("ReplicaFailure", "True"), ("Progressing", "False"))
    return next((item for item in conditions if (item["type"], item["status"]) in stuck), None)


def build_status(flow: Body, observed: Observed, now: datetime) -> Body:
    generation = flow["metadata"]["generation"]
    reason, message = readiness(flow, observed)
    old = flow.get("status", {})
    before = {condition["type"]: condition for condition in old.get("conditions", [])}
    pods = observed.jobs.counts if observed.jobs else (observed.deployment or {}).get("status", {})

    def condition(kind: str, holds: bool, reason: str, message: str) -> Body:
        unchanged = before.get(kind, {}).get("status") == str(holds)
        return {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": _shortened(message),
            "observedGeneration": generation,
            "lastTransitionTime": before[kind]["lastTransitionTime"] if unchanged else f"{now:%FT%TZ}",
        }

    ready = condition("Ready", reason in (Reason.AVAILABLE, Reason.SCALED_TO_ZERO, *OF_JOBS), reason.value, message)
    troubles = _troubles(observed, reason, message)
    affected = len({trouble.pod for trouble in troubles if trouble.pod})
    if troubles:
        degraded = condition("Degraded", True, troubles[0].reason, _account(troubles, affected, observed))
        health = "Degraded"
    else:
        degraded = condition("Degraded", False, "NoProblems", "No worker reports a problem.")
        is_stopped = reason in (Reason.SUSPENDED, Reason.SCALED_TO_ZERO) or not flow["spec"].get("replicas", 1)
        is_at_work = pods.get("readyReplicas") or reason in OF_JOBS
        health = "Stopped" if is_stopped else "Healthy" if is_at_work else "Starting"
    warnings = [*observed.warnings, *sorted({text for report in observed.reports for text in report.warnings})]
    status = {
        "observedGeneration": generation,
        "conditions": [ready, degraded],
        "health": health,
        "reason": (degraded if troubles else ready)["reason"],
        "affectedReplicas": affected or None,
        "runs": observed.jobs and observed.jobs.runs,
        "revision": observed.running and observed.running.id,
        "targetRevision": observed.target and observed.target.id,
        "replicas": pods.get("replicas", 0),
        "readyReplicas": pods.get("readyReplicas", 0),
        "selector": selector_text(flow),
        "address": observed.address,
        "source": observed.target and ",".join(observed.target.record.needs.sources),
        "store": observed.store,
        "nextStore": observed.next_store,
        "upgrade": observed.upgrade,
        "warnings": [_shortened(warning) for warning in warnings[:_MOST_WARNINGS]] or None,
    }
    status = FlowStatus.model_validate(status).model_dump(by_alias=True, exclude_none=True)
    if decision := _scaling(flow, observed, reason, now):
        status["autoscaling"] = decision
    return status | Figures(old, observed.reports, now).fields(
        health_changed=(health, degraded["reason"]) != (old.get("health"), before.get("Degraded", {}).get("reason")),
        writes_anyway=status != {name: value for name, value in old.items() if name not in FIELDS},
    )


def _scaling(flow: Body, observed: Observed, reason: Reason, now: datetime) -> Body | None:
    sight = autoscaling.Sight(
        reports=observed.reports,
        ready=(observed.deployment or {}).get("status", {}).get("readyReplicas", 0),
        is_failing=bool(observed.troubles) or reason == Reason.ROLLOUT_FAILED,
        has_new_revision=(observed.target and observed.target.id) != flow.get("status", {}).get("targetRevision"),
    )
    return autoscaling.decide(flow, sight, now, is_accepted=observed.blocked is None)


def _troubles(observed: Observed, reason: Reason, message: str) -> list[Trouble]:
    """The gravest first. `reason` and `message` are Ready's."""
    # The other failures of Ready are those of pods, which are listed already.
    of_the_flow = [Trouble(reason.value, message)] if observed.blocked or reason == Reason.ROLLOUT_FAILED else []
    ranks = {name: rank for rank, name in enumerate(_GRAVEST)}
    return sorted([*of_the_flow, *observed.troubles], key=lambda trouble: ranks.get(trouble.reason, len(ranks)))


def _account(troubles: list[Trouble], affected: int, observed: Observed) -> str:
    lines = _lines(
        (item.pod, item.message if item.reason == troubles[0].reason else f"{item.reason}: {item.message}")
        for item in troubles
    )
    if not affected or observed.workers < 2:
        return lines
    count = f"{'At least ' if observed.some_undiagnosed else ''}{affected} of {observed.workers}"
    return f"{count} workers {'is' if affected == 1 else 'are'} affected.\n{lines}"


def readiness(flow: Body, observed: Observed) -> tuple[Reason, str]:
    deployment = observed.deployment
    if observed.blocked:
        return observed.blocked.reason, str(observed.blocked)
    if flow["spec"].get("suspend"):
        return Reason.SUSPENDED, "spec.suspend is true."
    if observed.is_handing_over:
        return Reason.PROGRESSING, "Waiting for the earlier pods to end."
    # First, since the Deployment learns of a crash later than its pod shows it.
    if failures := [(pod, cause) for pod, cause in observed.causes if cause.reason != Reason.PROGRESSING]:
        return failures[0][1].reason, _lines((pod, cause.message) for pod, cause in failures)
    if jobs := observed.jobs:
        return (Reason.ROLLOUT_FAILED, jobs.refusal) if jobs.refusal else (jobs.reason, jobs.message)
    assert deployment is not None
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    is_resting = autoscaling.is_resting(autoscaling.state_of(flow))
    if rolled_out(deployment) and not is_resting:
        if not wanted:
            return Reason.SCALED_TO_ZERO, "spec.replicas is 0."
        return Reason.AVAILABLE, f"{wanted} of {wanted} workers are ready."
    waits = _lines((pod, cause.message) for pod, cause in observed.causes)
    if condition := stuck_condition(deployment):
        said = condition.get("message", "")
        advice = _NO_ROOM if "exceeded quota" in said and status.get("replicas", 0) >= wanted else ""
        return Reason.ROLLOUT_FAILED, "\n".join(filter(None, (said, advice, waits)))
    if is_resting:
        return Reason.SCALED_TO_ZERO, "No messages wait. A worker looks for more every spec.autoscaling.wakeInterval."
    goal = f"Waiting for revision {revision_of(deployment)} to have {wanted} ready and no others."
    return Reason.PROGRESSING, f"{goal}\n{waits}".strip()


def _lines(said: Iterable[tuple[str, str]]) -> str:
    """A line for each text, however many pods it is about."""
    pods: dict[str, list[str]] = {}
    for pod, text in said:
        pods.setdefault(text, []).append(pod)
    return "\n".join(
        f"{text} (pod {first}{f' and {len(more)} more' if more else ''})" if first else text
        for text, (first, *more) in pods.items()
    )


def _is_current(deployment: Body) -> bool:
    return bool(deployment.get("status", {}).get("observedGeneration") == deployment["metadata"]["generation"])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 1] + "…"
