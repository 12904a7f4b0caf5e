"""Making the cluster match one Flow. Every step reads what is there now, and is safe to repeat."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from flowgen.flows.resource import KIND, ROLE_LABEL, PodReport
from flowgen.store.configmap_format import STATUS_PART, object_name
from flowgen_operator import autoscaling, events, pods, runs
from flowgen_operator.api import Api, ApiError
from flowgen_operator.builders.budgets import build_budget
from flowgen_operator.builders.deployments import build_deployment
from flowgen_operator.builders.records import record_name
from flowgen_operator.builders.revisions import Revision, build_revision, stored_revision, stored_revisions
from flowgen_operator.builders.services import address_of, build_service
from flowgen_operator.checker import Checker
from flowgen_operator.checks import Verdict
from flowgen_operator.children import ensure, refuse_foreign
from flowgen_operator.claims import Claims
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.figures import Figures
from flowgen_operator.inputs import Inputs
from flowgen_operator.jobs import Jobs
from flowgen_operator.leftovers import remove_rights
from flowgen_operator.metrics import Metrics
from flowgen_operator.names import (
    DEFAULTS_ROLE,
    REVISION_LABEL,
    REVISION_ROLE,
    STATUS_ROLE,
    Body,
    Key,
    key_of,
    owns,
    selector_text,
)
from flowgen_operator.resources import Bundle, read_bundles, sources_of, texts_of
from flowgen_operator.rollbacks import explain_undone_edit
from flowgen_operator.rollout import Rollout
from flowgen_operator.state import State
from flowgen_operator.status import Observed, build_status, revision_of, rolled_out
from flowgen_operator.troubles import troubles_of
from flowgen_operator.upgrade import Upgrade

# Events are not watched, so a pod that is being set up is looked at again: soon at first, then ever more seldom.
_SHORTEST_LOOK, _LONGEST_LOOK = 1.0, 30.0
_MOST_PODS_DIAGNOSED = 5


class Reconciler:
    def __init__(
        self,
        api: Api,
        checker: Checker,
        rollout: Rollout,
        metrics: Metrics,
        look_again: Callable[[Key, float], None],
        claims: Claims,
    ) -> None:
        self._claims = claims
        self._look_again = look_again
        self._metrics = metrics
        self._api = api
        self._checker = checker
        self._rollout = rollout
        self._inputs = Inputs()

    def flows_that_read(self, config_map: Key) -> list[Key]:
        return self._inputs.flows_that_read(config_map) + self._claims.inputs.flows_that_read(config_map)

    def known_flows(self) -> list[Key]:
        return self._inputs.known_flows()

    async def reconcile(self, key: Key) -> bool:
        """Returns False if the Flow should be tried again without waiting for an event."""
        try:
            settled = await self._reconcile(key)
        except Exception as error:
            lost_a_race = isinstance(error, ApiError) and error.status in (404, 409)
            self._metrics.count("conflict" if lost_a_race else "error")
            raise
        self._metrics.count("success" if settled else "blocked")
        return settled

    async def _reconcile(self, key: Key) -> bool:
        flow = await self._api.get(KIND, key)
        if flow is None or "deletionTimestamp" in flow["metadata"]:
            # Owner references remove the children, but for the workers' rights.
            self._inputs.forget(key)
            self._claims.inputs.forget(key)
            self._checker.forget(key)
            self._metrics.forget(key)
            self._rollout.note(key)
            if flow is None and not await remove_rights(self._api, key):
                self._look_again(key, _LONGEST_LOOK)
            return True
        self._metrics.show(key, flow["spec"], flow.get("status", {}))
        claim = Key(key.namespace, object_name(flow["spec"].get("stateId", str(key)), STATUS_PART))
        self._inputs.note(key, [*sources_of(flow), claim])
        this = _Pass(self._api, self._checker, self._rollout, self._metrics, flow, self._claims)
        settled = await this.run()
        if this.next_looks:
            self._look_again(key, min(this.next_looks))
        return settled


class _Pass:
    """One reconcile of one Flow."""

    def __init__(
        self, api: Api, checker: Checker, rollout: Rollout, metrics: Metrics, flow: Body, claims: Claims
    ) -> None:
        self._claims = claims
        self._metrics = metrics
        self._api = api
        self._checker = checker
        self._flow = flow
        self._key = key_of(flow)
        self.next_looks: list[float] = []
        self._observed = Observed()
        self._upgrade = Upgrade(api, rollout, flow, self._observed)
        self._record: Body | None = None
        self._bundles: list[Bundle] | None = None
        self._state = State(api, flow, self._worker_defaults)
        self._jobs = Jobs(api, flow, self._state)
        # Those whose state objects are in place.
        self._provided: list[Revision] = []
        self._config_maps: dict[str, Body] = {}
        self._deployment: Body | None = None
        self._service: Body | None = None
        self._budget: Body | None = None
        # Kept even when its Deployment is refused, or each retry would store and prune it again.
        self._latest: Revision | None = None

    @property
    def _worker_defaults(self) -> Body:
        return self._upgrade.defaults.worker

    async def run(self) -> bool:
        observed = self._observed
        await self._read_children()
        self._flow["spec"] = autoscaling.scaled_spec(self._flow, observed.deployment)
        last_good = observed.target
        try:
            await self._choose_defaults()
            await self._deploy(await self._store_revision())
        except Blocked as blocked:
            observed.blocked = blocked
        try:
            if observed.blocked and last_good:
                await self._deploy(last_good)
            if observed.target and (observed.deployment or observed.target.record.needs.job):
                await self._expose(observed.target)
                await self._protect()
        except Blocked as blocked:
            observed.blocked = observed.blocked or blocked
        await self._diagnose()
        job_pods = await self._state.list_pods() if observed.jobs else []
        await self._upgrade.judge(self._config_maps, self._state.names(), job_pods)
        await self._write_status()
        await self._prune()
        await self._state.tidy()
        return observed.blocked is None or observed.blocked.needs_an_edit

    async def _read_children(self) -> None:
        flow, observed = self._flow, self._observed
        selector = f"{selector_text(flow)},{ROLE_LABEL} in ({REVISION_ROLE},{STATUS_ROLE},{DEFAULTS_ROLE})"
        found, self._deployment, self._service, self._budget, _ = await asyncio.gather(
            self._api.find_cached("ConfigMap", self._key.namespace, selector),
            self._api.get("Deployment", self._key),
            self._api.get("Service", self._key),
            self._api.get("PodDisruptionBudget", self._key),
            self._state.read(),
        )
        reports = [item for item in found if item["metadata"]["labels"][ROLE_LABEL] == STATUS_ROLE]
        self._config_maps = {
            item["metadata"]["name"]: item for item in found if owns(flow, item) and item not in reports
        }
        self._record = self._config_maps.pop(record_name(flow), None)
        self._state.note(reports)
        if self._deployment and owns(flow, self._deployment):
            observed.deployment = self._deployment
        status = flow.get("status", {})
        await self._jobs.read(stored_revisions(flow, self._config_maps))
        deployed = revision_of(observed.deployment) if observed.deployment else self._jobs.deployed()
        observed.running = self._stored(status.get("revision"))
        # The status may lag one write behind the Deployment, which in turn may have been deleted.
        observed.target = self._stored(deployed) or self._stored(status.get("targetRevision"))

    def _stored(self, revision_id: str | None) -> Revision | None:
        return stored_revision(self._flow, revision_id, self._config_maps)

    async def _choose_defaults(self) -> None:
        try:
            await self._upgrade.choose(self._record, self._config_maps, self._check)
        finally:
            self._state.use(self._worker_defaults, self._upgrade.moves_to_config_maps)

    async def _read_bundles(self) -> list[Bundle]:
        if self._bundles is None:
            self._bundles = await read_bundles(self._api, self._flow)
        return self._bundles

    async def _check(self, app_defaults: Body) -> Verdict:
        resources = texts_of(await self._read_bundles())
        return await self._checker.check(self._key, self._flow["spec"], resources, app_defaults)

    async def _store_revision(self) -> Revision:
        bundles, verdict = await self._read_bundles(), await self._check(self._upgrade.defaults.app)
        self._observed.warnings = verdict.warnings
        if verdict.needs is None:
            raise Blocked(Reason.INVALID_FLOW, "\n".join(verdict.errors))
        if not verdict.needs.job:
            refuse_foreign(self._flow, "Deployment", self._deployment)
        if verdict.needs.ports:
            refuse_foreign(self._flow, "Service", self._service)
        revision, config_maps = build_revision(self._flow, verdict.config, verdict.needs, bundles)
        self._latest = revision
        for wanted in config_maps:
            key = key_of(wanted)
            live = self._config_maps.get(key.name) or await self._api.get("ConfigMap", key)
            self._config_maps[key.name] = await ensure(self._api, self._flow, wanted, live)
        return revision

    async def _deploy(self, revision: Revision) -> None:
        await self._state.provide(revision)
        await self._claim(revision)
        # Falling back to the last good revision grants what the attempt before it did, or the Role would flap.
        self._provided.append(revision)
        await self._state.grant([*self._provided, *filter(None, [self._observed.target])])
        wanted = build_deployment(self._flow, revision, self._worker_defaults)
        if plan := revision.record.needs.job:
            await self._jobs.deploy(revision, plan, wanted["spec"]["template"], self._observed.deployment)
            self._observed.deployment, self._observed.target, self._observed.running = None, revision, revision
            return
        wanted = await self._jobs.hold_back(wanted)
        live = self._deployment
        self._deployment = self._observed.deployment = await ensure(self._api, self._flow, wanted, live)
        await explain_undone_edit(self._api, self._flow, live, self._deployment)
        await self._jobs.remove()
        self._observed.target = revision
        if rolled_out(self._deployment) and not self._jobs.is_handing_over:
            self._observed.running = revision

    async def _claim(self, revision: Revision) -> None:
        observed, status = self._observed, self._state.status_object(revision)
        in_use = (*self._provided, observed.target, observed.running)
        try:
            await self._claims.claim(self._flow, status, revision, in_use, self._config_maps)
        except Blocked:
            # An earlier release let both Flows run.
            live = observed.deployment
            if live and live["spec"]["replicas"] and revision_of(live) == revision.id:
                stopped = await self._api.merge("Deployment", self._key, {"spec": {"replicas": 0}})
                self._deployment = observed.deployment = stopped
            raise

    async def _expose(self, target: Revision) -> None:
        wanted = build_service(self._flow, target, self._observed.running)
        if wanted:
            await ensure(self._api, self._flow, wanted, self._service)
            self._observed.address = address_of(wanted)
        elif self._service and owns(self._flow, self._service):
            await self._api.delete("Service", self._service)

    async def _protect(self) -> None:
        wanted, live = build_budget(self._flow) if self._observed.deployment else None, self._budget
        if live and not owns(self._flow, live):
            return  # it stands in for ours
        if wanted:
            await ensure(self._api, self._flow, wanted, live)
        elif live:
            await self._api.delete("PodDisruptionBudget", live)

    async def _diagnose(self) -> None:
        observed, now = self._observed, datetime.now(UTC)
        reports = await self._state.reports()
        observed.is_handing_over = self._jobs.is_handing_over
        await self._observe_jobs(now)
        # The last pods of a Flow that has been stopped are no cause for concern.
        if observed.jobs and observed.target and not runs.is_stopped(self._flow):
            target: str | None = observed.target.id
        elif observed.deployment and observed.deployment["spec"]["replicas"]:
            target = revision_of(observed.deployment)
        else:
            return
        for pod in sorted(await self._state.list_pods(), key=pods.seniority):
            name, is_live = pod["metadata"]["name"], pods.is_live(pod)
            serves = is_live and pods.is_ready(pod)
            # An older pod that serves nobody is about to go, so it says nothing about the edit that replaces it.
            if not serves and pod["metadata"]["labels"].get(REVISION_LABEL) != target:
                continue
            if "deletionTimestamp" in pod["metadata"] or (observed.jobs and runs.has_exited(pod)):
                continue
            report = reports.get(name)
            causes = await self._causes(pod, report, now) if is_live and not serves else []
            troubles = troubles_of(pod, report, causes, now)
            observed.causes += [(name, cause) for cause in causes]
            observed.troubles += troubles
            observed.reports += [report] if report else []
            observed.workers += is_live or bool(troubles)
        self._look_at([trouble.until for trouble in observed.troubles if trouble.until], now)

    async def _observe_jobs(self, now: datetime) -> None:
        observed = self._observed
        if plan := observed.target and observed.target.record.needs.job:
            seen = observed.jobs = await self._jobs.observe(plan, now)
            observed.troubles += seen.troubles
            observed.reports += seen.successes
            self.next_looks += filter(None, [seen.looks_again_in])

    async def _causes(self, pod: Body, report: PodReport | None, now: datetime) -> list[pods.Cause]:
        history = []
        if pods.waits_silently(pod):
            if len(self.next_looks) == _MOST_PODS_DIAGNOSED:
                self._observed.some_undiagnosed = True
                return []
            self.next_looks.append(min(max(pods.age(pod, now) / 5, _SHORTEST_LOOK), _LONGEST_LOOK))
            about = f"involvedObject.uid={pod['metadata']['uid']}"
            history = await self._api.find("Event", self._key.namespace, fieldSelector=about)
        return pods.causes_of(pod, history, report.problems if report else [], now)

    def _look_at(self, times: list[datetime], now: datetime) -> None:
        self.next_looks += [max((time - now).total_seconds(), _SHORTEST_LOOK) for time in times]

    async def _write_status(self) -> None:
        now = datetime.now(UTC)
        status, before = build_status(self._flow, self._observed, now), self._flow.get("status", {})
        self._look_at(Figures(status, self._observed.reports, now).held_until(), now)
        self._look_at(autoscaling.next_decisions(before, status, now), now)
        if status == before:
            return
        operations = [
            # A Flow that was edited meanwhile makes this a conflict, and is reconciled again.
            {"op": "replace", "path": "/metadata/resourceVersion", "value": self._flow["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._api.patch(KIND, self._key, operations, "status")
        self._metrics.show(self._key, self._flow["spec"], status)
        said = [(condition["reason"], condition["message"]) for condition in before.get("conditions", [])]
        for condition in status["conditions"]:
            if (condition["reason"], condition["message"]) not in said:
                structlog.get_logger().info(condition["message"], flow=str(self._key), reason=condition["reason"])
        for event in (*events.events_between(before, status), *self._upgrade.store_events(before, status)):
            await events.post(self._api, self._flow, event, now)

    async def _prune(self) -> None:
        """Deletes the ConfigMaps of revisions that no pod runs or is meant to run."""
        unused = dict(self._config_maps)

        def keep(*revisions: Revision | None) -> None:
            for revision in filter(None, revisions):
                for name in revision.config_maps():
                    unused.pop(name, None)

        keep(self._observed.target, self._observed.running, self._latest)
        keep(*map(self._stored, self._jobs.revisions_in_use()))
        if not unused:
            return
        for replica_set in await self._api.find("ReplicaSet", self._key.namespace, selector_text(self._flow)):
            if replica_set["spec"]["replicas"] or replica_set.get("status", {}).get("replicas"):
                keep(self._stored(replica_set["metadata"]["labels"].get(REVISION_LABEL)))
        # A ReplicaSet no longer counts a pod that is draining.
        for pod in await self._state.list_pods():
            if not pods.has_ended(pod):
                keep(self._stored(pod["metadata"]["labels"].get(REVISION_LABEL)))
        for config_map in unused.values():
            await self._api.delete("ConfigMap", config_map)
