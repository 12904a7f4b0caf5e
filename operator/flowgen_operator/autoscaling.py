"""How many workers an autoscaled Flow gets, as a pure function of its status, its workers' reports and the time.

A decision is first written to `status.autoscaling`, and the next reconcile applies it. Nothing else is remembered, so a
restart of the operator changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from flowgen.flows.resource import Autoscaling, PodReport
from flowgen_operator.names import Body

# Enough workers keep the backlog low, so a low one shows only in time that fewer would do.
_SURPLUS_LASTS = timedelta(minutes=5)
_LONGEST_LOOK = timedelta(minutes=2)


@dataclass(frozen=True)
class Sight:
    """What one reconcile saw of the workers."""

    reports: Sequence[PodReport] = ()
    ready: int = 0
    is_failing: bool = False
    has_new_revision: bool = False


def state_of(flow: Body) -> Body:
    state: Body = flow.get("status", {}).get("autoscaling", {}) if "autoscaling" in flow["spec"] else {}
    return state


def is_resting(state: Body) -> bool:
    """At zero, or only looking for messages."""
    return "idleSince" in state or "lookingSince" in state


def scaled_spec(flow: Body, deployment: Body | None) -> Body:
    """The spec as it is put into effect, with the last decision in the place of `replicas`."""
    spec: Body = flow["spec"]
    if "autoscaling" not in spec:
        return spec
    present = deployment["spec"]["replicas"] if deployment else 0
    return spec | {"replicas": state_of(flow).get("replicas", present or 1)}


def decide(flow: Body, sight: Sight, now: datetime, *, is_accepted: bool) -> Body | None:
    """The next `status.autoscaling` of a Flow with its `scaled_spec`. A rejected spec keeps the last settings."""
    spec, state = flow["spec"], state_of(flow)
    written = spec.get("autoscaling") if is_accepted else state.get("settings")
    if written is None:
        return None
    settings = Autoscaling.model_validate(written)
    decision: Body
    if spec.get("suspend") or (is_resting(state) and settings.min_replicas):
        decision = {"replicas": max(settings.min_replicas, 1)}
    elif "idleSince" in state:
        is_due = sight.has_new_revision or now >= _wake_time(state)
        decision = {"replicas": 1, "lookingSince": _text(now)} if is_due else state
    elif "lookingSince" in state:
        decision = _after_a_look(state, sight, now)
    else:
        decision = _while_running(settings, spec["replicas"], state.get("surplusSince"), sight, now)
    return decision | {"settings": written}


def next_decisions(old_status: Body, status: Body, now: datetime) -> list[datetime]:
    """When to reconcile again though nothing else happens."""
    before, after = old_status.get("autoscaling", {}), status.get("autoscaling", {})
    times = [now] if before != after else []
    if "idleSince" in after:
        times.append(_wake_time(after))
    waits = {"lookingSince": _LONGEST_LOOK, "surplusSince": _SURPLUS_LASTS}
    return times + [datetime.fromisoformat(after[name]) + wait for name, wait in waits.items() if name in after]


def _after_a_look(state: Body, sight: Sight, now: datetime) -> Body:
    work = {report.work for report in sight.reports}
    if sight.is_failing or "busy" in work:
        return {"replicas": 1}
    if sight.ready and work and None not in work:
        return {"replicas": 0, "idleSince": _text(now)}
    # A worker that cannot tell stays, and from then on the conditions say how it fares.
    return {"replicas": 1} if now >= datetime.fromisoformat(state["lookingSince"]) + _LONGEST_LOOK else state


def _while_running(settings: Autoscaling, present: int, surplus_since: str | None, sight: Sight, now: datetime) -> Body:
    measured = [report for report in sight.reports if report.work]
    partitions = max((report.partitions or 0 for report in measured), default=0)
    least = max(settings.min_replicas, 1)
    most = max(min(settings.max_replicas, partitions or settings.max_replicas), least)
    present = min(max(present, least), most)
    if not measured:
        return {"replicas": present}
    work = {report.work for report in measured}
    if "idle" in work and "busy" not in work and len(measured) >= sight.ready:
        # At zero, nothing would show the failure.
        stays = settings.min_replicas or sight.is_failing or not sight.ready
        return {"replicas": least} if stays else {"replicas": 0, "idleSince": _text(now)}
    backlog = max(report.backlog or 0 for report in measured)
    wanted = min(max(-(-backlog // settings.backlog_per_replica), least), most)
    if wanted >= present:
        # A new worker sees the backlog well before it can know that every message fails.
        delivers = not sight.is_failing and any(report.last_success for report in measured)
        return {"replicas": wanted if delivers else present}
    if surplus_since and now >= datetime.fromisoformat(surplus_since) + _SURPLUS_LASTS:
        return {"replicas": max(wanted, (present + 1) // 2)}
    return {"replicas": present, "surplusSince": surplus_since or _text(now)}


def _wake_time(state: Body) -> datetime:
    interval = Autoscaling.model_validate(state["settings"]).wake_interval
    return datetime.fromisoformat(state["idleSince"]) + timedelta(seconds=interval)


def _text(time: datetime) -> str:
    return f"{time:%FT%TZ}"
