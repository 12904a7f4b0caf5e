"""How the Jobs of a Flow have fared. Jobs may be deleted at any time, so `status.runs` remembers what matters."""

from dataclasses import dataclass
from datetime import UTC, datetime

from flowgen.flows.resource import PodReport
from flowgen.tasks.core.cron import Cron
from flowgen_operator import pods
from flowgen_operator.builders.jobs import WORK_ANNOTATION, cron_job_name
from flowgen_operator.builders.revisions import JobPlan
from flowgen_operator.conditions import Reason
from flowgen_operator.names import Body, owns
from flowgen_operator.troubles import Trouble

_LONGEST_FAILURE = 2000


@dataclass
class Seen:
    # Those of Ready, unless something keeps the Flow from running.
    reason: Reason
    message: str
    runs: Body
    # `replicas` and `readyReplicas`, as in the status of a Deployment.
    counts: Body
    troubles: list[Trouble]
    successes: list[PodReport]
    refusal: str | None = None  # why a Job has no pod
    looks_again_in: float | None = None


def is_stopped(flow: Body) -> bool:
    return bool(flow["spec"].get("suspend")) or flow["spec"].get("replicas") == 0


def note(job: Body, annotation: str) -> str | None:
    text: str | None = job["metadata"].get("annotations", {}).get(annotation)
    return text


def ending(job: Body) -> Body | None:
    """The condition with which it ended."""
    conditions = job.get("status", {}).get("conditions", [])
    return next((one for one in conditions if one["type"] in ("Complete", "Failed") and one["status"] == "True"), None)


def pods_of(job: Body, all_pods: list[Body]) -> list[Body]:
    return [pod for pod in all_pods if owns(job, pod)]


def has_exited(pod: Body) -> bool:
    """A pod's phase follows a moment later."""
    return pods.has_ended(pod) or _exit_of(pod) is not None


def is_completed(flow: Body, plan: JobPlan, jobs: list[Body]) -> bool:
    return _remembered(flow).get("completed") == plan.work or any(
        note(job, WORK_ANNOTATION) == plan.work and _has_succeeded(job) for job in jobs
    )


def summarize(flow: Body, plan: JobPlan, jobs: list[Body], all_pods: list[Body], now: datetime) -> Seen:
    before = _remembered(flow)
    last = _last_run(before.get("last"), jobs, all_pods)
    succeeded = max((_ended_at(job) for job in jobs if _has_succeeded(job)), default=None)
    success = datetime.fromisoformat(succeeded).timestamp() if succeeded else None
    failure = f"The run '{last['job']}' failed. {last['failure']}" if last and last.get("failure") else None
    active = [job["metadata"]["name"] for job in jobs if not ending(job)]
    runs: Body = {"last": last}
    if plan.schedule:
        runs |= {"cronJob": cron_job_name(flow), "schedule": f"{plan.schedule} ({plan.time_zone})"}
        if not is_stopped(flow):
            known = before.get("dueTime") if before.get("schedule") == runs["schedule"] else None
            runs["dueTime"] = _due_time(Cron(plan.schedule, plan.time_zone), known, success, now)
        reason, message = Reason.SCHEDULED, f"The CronJob '{runs['cronJob']}' runs at {runs['schedule']}."
    elif is_completed(flow, plan, jobs):
        runs["completed"] = plan.work
        reason, message = Reason.COMPLETED, "All counted runs are done."
    else:
        reason, message = Reason.RUN_FAILED, f"{failure} To try again, edit the Flow or delete that Job."
    if active:
        reason, message = Reason.RUNNING, f"The Job '{active[0]}' is running."
    if is_stopped(flow):
        reason, message = Reason.SCALED_TO_ZERO, "spec.replicas is 0."
    live = [pod for pod in all_pods if pods.is_live(pod)]
    return Seen(
        reason,
        message,
        runs,
        counts={"replicas": len(live), "readyReplicas": sum(map(pods.is_ready, live))},
        troubles=[Trouble(Reason.RUN_FAILED.value, failure)] if failure and not is_stopped(flow) else [],
        successes=[PodReport(problems=[], last_success=int(success), scheduled=True)] if success else [],
    )


def _due_time(cron: Cron, known: str | None, success: float | None, now: datetime) -> str | None:
    """Only a success moves it on, so it falls behind whether runs fail, hang or never start."""
    if known and (success is None or success < datetime.fromisoformat(known).timestamp()):
        return known
    due = cron.next_after(success if known and success else now.timestamp())
    return None if due is None else f"{datetime.fromtimestamp(due, UTC):%FT%TZ}"


def _last_run(known: Body | None, jobs: list[Body], all_pods: list[Body]) -> Body | None:
    job = max(filter(ending, jobs), key=lambda job: (_ended_at(job), job["metadata"]["name"]), default=None)
    if job is None:
        return known
    run = {"job": job["metadata"]["name"], "finishedAt": _ended_at(job)}
    pod = max(pods_of(job, all_pods), key=pods.seniority, default=None)
    ended = _exit_of(pod) if pod else None
    if known:
        was, now = ((item["finishedAt"], item["job"]) for item in (known, run))
        # The cause goes with the pod.
        if was > now or (was == now and not ended):
            return known
    if _has_succeeded(job):
        return run
    cause = pods.crash(pod, "worker", ended).message if pod and ended else (ending(job) or {}).get("message")
    return run | {"failure": (cause or "Kubernetes gives no cause.")[:_LONGEST_FAILURE]}


def _exit_of(pod: Body) -> Body | None:
    worker: Body = next((item for item in pods.containers(pod) if item["name"] == "worker"), {})
    ended: Body | None = worker.get("state", {}).get("terminated")
    return ended


def _has_succeeded(job: Body) -> bool:
    return (ending(job) or {}).get("type") == "Complete"


def _ended_at(job: Body) -> str:
    return str((ending(job) or {})["lastTransitionTime"])


def _remembered(flow: Body) -> Body:
    remembered: Body = flow.get("status", {}).get("runs", {})
    return remembered
