"""Keeps the Job or CronJob of a Flow in place, and hands over between those and a Deployment.

A new form is created stopped, then the old one is deleted, and the new one starts once the old pods have ended. So a
form that the API server refuses replaces nothing, and two never run at once.
"""

import asyncio
from collections.abc import Iterable
from datetime import datetime

from flowgen_operator import pods, runs
from flowgen_operator.api import Api
from flowgen_operator.builders import jobs as builders
from flowgen_operator.builders.jobs import FORM_LABEL, TEMPLATE_ANNOTATION
from flowgen_operator.builders.revisions import JobPlan, Revision
from flowgen_operator.builders.state import USER_ANNOTATION
from flowgen_operator.children import ensure, explaining_refusal
from flowgen_operator.names import REVISION_LABEL, Body, Key, key_of, owns, selector_text
from flowgen_operator.state import State

_SECONDS_TO_CREATE_A_POD = 5.0


class Jobs:
    """For one reconcile of one Flow."""

    def __init__(self, api: Api, flow: Body, state: State) -> None:
        self.is_handing_over = False
        self._api = api
        self._flow = flow
        self._state = state
        self._namespace = key_of(flow).namespace
        self._is_concerned = False
        self._cron_job: Body | None = None
        self._pod_template: Body | None = None
        self._jobs: list[Body] = []  # the oldest first

    async def read(self, revisions: Iterable[Revision]) -> None:
        """A revision outlasts its Jobs and their pods, so a Flow that never had one costs no request."""
        flow = self._flow
        self._is_concerned = flow["spec"].get("runAs") == "Job" or any(item.record.needs.job for item in revisions)
        if not self._is_concerned:
            return
        self._cron_job, self._pod_template, jobs = await asyncio.gather(
            self._api.get("CronJob", Key(self._namespace, builders.cron_job_name(flow))),
            self._api.get("ConfigMap", Key(self._namespace, builders.pod_template_name(flow))),
            self._api.find_cached("Job", self._namespace, selector_text(flow)),
        )
        own = [job for job in jobs if runs.note(job, USER_ANNOTATION) == flow["metadata"]["uid"]]
        self._jobs = sorted((job for job in own if "deletionTimestamp" not in job["metadata"]), key=pods.seniority)

    def deployed(self) -> str | None:
        """The revision that was last put into effect."""
        if cron_job := self._own_cron_job():
            return _revision_of(cron_job["spec"]["jobTemplate"])
        return _revision_of(self._jobs[-1]) if self._jobs else None

    def revisions_in_use(self) -> list[str | None]:
        return [_revision_of(job) for job in self._jobs if not runs.ending(job)]

    async def deploy(self, revision: Revision, plan: JobPlan, pod: Body, deployment: Body | None) -> None:
        """`pod` is the template that a Deployment would have, and `deployment` the Flow's own, if it has one."""
        self._is_concerned = True
        template = builders.build_job_template(self._flow, revision, plan, pod)
        if plan.schedule:
            await self._schedule(plan, template, replaces=deployment is not None)
        else:
            await self._count(plan, template, replaces=deployment is not None)
        if deployment:
            await self._api.delete("Deployment", deployment)

    async def hold_back(self, deployment: Body) -> Body:
        """The wanted Deployment, with no pods for as long as a Job may have one."""
        self.is_handing_over = self._is_concerned and bool(
            self._own_cron_job() or self._jobs or any(map(_form_of, await self._unended_pods()))
        )
        return deployment | {"spec": deployment["spec"] | {"replicas": 0}} if self.is_handing_over else deployment

    async def remove(self, but: Iterable[Body] = ()) -> None:
        if (cron_job := self._own_cron_job()) and cron_job not in but:
            await self._api.delete("CronJob", cron_job)
            self._cron_job = None
        if (template := self._pod_template) and owns(self._flow, template) and template not in but:
            await self._api.delete("ConfigMap", template)
            self._pod_template = None
        for job in [job for job in self._jobs if job not in but]:
            await self._api.delete("Job", job)
            self._jobs.remove(job)

    async def observe(self, plan: JobPlan, now: datetime) -> runs.Seen:
        all_pods = await self._state.list_pods()
        seen = runs.summarize(self._flow, plan, self._jobs, all_pods, now)
        for job in self._jobs:
            if runs.ending(job) or job["spec"].get("suspend") or runs.pods_of(job, all_pods):
                continue
            # That its pod is refused, as over a quota, shows only in Events, which are not watched.
            seen.looks_again_in = _SECONDS_TO_CREATE_A_POD
            age = (now - datetime.fromisoformat(job["metadata"]["creationTimestamp"])).total_seconds()
            if age >= _SECONDS_TO_CREATE_A_POD:
                about = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
                for event in await self._api.find("Event", self._namespace, fieldSelector=about):
                    seen.refusal = f"The Job '{job['metadata']['name']}' has no pod. {event.get('message', '')}"
        return seen

    async def _schedule(self, plan: JobPlan, template: Body, replaces: bool) -> None:
        forms = {_form_of(item) for item in (*self._jobs, *await self._unended_pods())}
        self.is_handing_over = replaces or bool(forms - {"CronJob"})
        suspend = self.is_handing_over or runs.is_stopped(self._flow)
        wanted = builders.build_cron_job(self._flow, plan, template, suspend)
        self._cron_job = await ensure(self._api, self._flow, wanted, self._cron_job)
        kept = [job for job in self._jobs if _form_of(job) == "CronJob" and not await self._is_in_vain(job, template)]
        await self.remove(but=[self._cron_job, *kept])
        await self._suspend(suspend)

    async def _count(self, plan: JobPlan, template: Body, replaces: bool) -> None:
        counting = [job for job in self._jobs if _form_of(job) == "Job"]
        if runs.is_completed(self._flow, plan, counting):
            wanted = builders.build_pod_template(self._flow, template)
            self._pod_template = await ensure(self._api, self._flow, wanted, self._pod_template)
            await self.remove(but=[self._pod_template, *(job for job in counting if runs.ending(job))])
            return
        job = None
        for item in counting:
            # A new image alone does not interrupt a backfill, but it gives one that failed another try.
            is_same_flow = _revision_of(item) == _revision_of(template)
            goes_on = is_same_flow and not runs.ending(item) and not await self._is_in_vain(item, template)
            if goes_on or _is_current(item, template):
                job = item
        unended = await self._unended_pods()
        has_other_pods = len(unended) > len(runs.pods_of(job, unended) if job else [])
        has_other_jobs = bool(self._own_cron_job()) or any(item is not job for item in self._jobs)
        self.is_handing_over = replaces or has_other_pods or has_other_jobs
        suspend = self.is_handing_over or runs.is_stopped(self._flow)
        if job is None:
            wanted = builders.build_job(self._flow, template, suspend)
            with explaining_refusal(wanted):
                job = await self._api.create(wanted)
            self._jobs.append(job)
        await self.remove(but=[job])
        await self._suspend(suspend)

    async def _is_in_vain(self, job: Body, template: Body) -> bool:
        """Whether it is outdated and has not got going, so that it would keep the correction from ever running."""
        if runs.ending(job) or _is_current(job, template):
            return False
        pod = max(runs.pods_of(job, await self._state.list_pods()), key=pods.seniority, default=None)
        if pod is None or pod["status"].get("phase") == "Pending":
            return True
        if pods.is_ready(pod) or not pods.is_live(pod):
            return False
        report = (await self._state.reports()).get(pod["metadata"]["name"])
        return bool(report and report.problems)

    async def _suspend(self, suspend: bool) -> None:
        for index, job in enumerate(self._jobs):
            if not runs.ending(job) and job["spec"].get("suspend", False) != suspend:
                self._jobs[index] = await self._api.merge("Job", key_of(job), {"spec": {"suspend": suspend}})

    async def _unended_pods(self) -> list[Body]:
        return [pod for pod in await self._state.list_pods() if not pods.has_ended(pod)]

    def _own_cron_job(self) -> Body | None:
        return self._cron_job if self._cron_job and owns(self._flow, self._cron_job) else None


def _is_current(job: Body, template: Body) -> bool:
    return runs.note(job, TEMPLATE_ANNOTATION) == runs.note(template, TEMPLATE_ANNOTATION)


def _form_of(job_or_pod: Body) -> str | None:
    form: str | None = job_or_pod["metadata"]["labels"].get(FORM_LABEL)
    return form


def _revision_of(job: Body) -> str | None:
    revision: str | None = job["metadata"]["labels"].get(REVISION_LABEL)
    return revision
