"""Which image, defaults and store one Flow runs on: those of its record, until it is its turn for the present ones."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from flowgen.flows.resource import STORE_ANNOTATION
from flowgen_operator import autoscaling, kept_stores, pods, stores
from flowgen_operator.api import Api
from flowgen_operator.builders import records
from flowgen_operator.builders.deployments import merge_worker
from flowgen_operator.builders.records import DefaultsRecord, Turn
from flowgen_operator.builders.revisions import MANIFEST_FILE, Revision, identity_of
from flowgen_operator.checks import Verdict
from flowgen_operator.children import ensure
from flowgen_operator.conditions import HEALTHY, REJECTIONS, Blocked, Reason
from flowgen_operator.defaults import Defaults
from flowgen_operator.events import Event, post
from flowgen_operator.names import Body, digest, key_of, owns
from flowgen_operator.rollout import Rollout
from flowgen_operator.status import Observed, readiness, rolled_out, stuck_condition

# Checks the Flow's spec under these app defaults.
Check = Callable[[Body], Awaitable[Verdict]]
_NEWS = "the operator's present worker image and defaults"


class Upgrade:
    """For one reconcile of one Flow: `choose` before its objects are built, and `judge` once its pods were seen."""

    def __init__(self, api: Api, rollout: Rollout, flow: Body, observed: Observed) -> None:
        self._api = api
        self._rollout = rollout
        self._flow = flow
        self._observed = observed
        self._key = key_of(flow)
        self._present = rollout.defaults_for(self._key.namespace)
        self._own_cache = stores.placing(flow["spec"].get("config", {}).get("cache", {}))
        self._record = DefaultsRecord(defaults=self._present, own_cache=self._own_cache)
        self._live: Body | None = None
        self._keeps_store = False
        self._obstacle: str | None = None
        self._events: list[Event] = []

    @property
    def defaults(self) -> Defaults:
        return self._record.defaults

    @property
    def moves_to_config_maps(self) -> bool:
        next_cache = stores.cache_of(self._present, self._own_cache)
        return self._keeps_store and stores.place_of(next_cache)["type"] == "configmap"

    async def choose(self, live: Body | None, config_maps: Mapping[str, Body], check: Check) -> None:
        """`live` is the record's ConfigMap, and `config_maps` are those of the revisions."""
        await self._rollout.load()
        self._live = live or await self._api.get("ConfigMap", self._key._replace(name=records.record_name(self._flow)))
        stored = records.stored_record(self._live) if self._live and owns(self._flow, self._live) else None
        target = self._observed.target
        self._record = stored or (self._derived(target, config_maps) if target else self._record)
        if not stored:
            await self._inherit()
        verdict = await _valid(check, self.defaults)
        # Of a spec that fails its checks and has no record, nothing is known.
        keeps_state = verdict.keeps_state if verdict else bool(target and not stored)
        self._update(
            keeps_state=self._record.keeps_state or keeps_state,
            annotation_is_spent=self._record.annotation_is_spent and self._is_annotated(),
        )
        unchanged = self._record
        await self._move_if_told(check)
        self._keeps_store = self._would_lose_state() and self._may_have_run()
        wanted = stores.with_store_of(self._present, self.defaults) if self._keeps_store else self._present
        if not stored and not target:
            self._update(defaults=wanted)  # a new Flow waits for no turn
        elif wanted != self.defaults:
            self._take_or_wait(wanted)
        try:
            # First, so that an operator that dies now does not give this turn away, or undo a move.
            await self._save()
        except Blocked:
            self._record, self._events = unchanged, []
            raise
        await self._post()

    async def judge(self, config_maps: Mapping[str, Body], state_names: Collection[str], job_pods: list[Body]) -> None:
        """Ends the Flow's turn or halts the rollout, and says so in `observed`."""
        reason, _ = readiness(self._flow, self._observed)
        turn, deployment = self._record.turn, self._observed.deployment
        runs = bool(deployment and deployment["spec"]["replicas"] and rolled_out(deployment))
        if self._observed.jobs or reason == Reason.STATE_IN_USE:
            # A Job may have no pod for long, and a quarrel over an identity says nothing about the defaults.
            turn = None
        elif turn and runs and reason in HEALTHY:
            turn = None
            self._events.append(Event("Normal", "Upgraded", f"Its workers are ready on {_NEWS}."))
        elif turn and reason not in HEALTHY and (not turn.was_ready or self._is_about_new_pods()):
            if turn.was_ready and not turn.failure:
                message = f"It failed on {_NEWS} with {reason.value}, so no other Flow takes them."
                self._events.append(Event("Warning", "RolloutHalted", message))
            turn = Turn(was_ready=True, failure=reason.value) if turn.was_ready else None
        elif turn and not self._has_pods() and (not turn.failure or self._is_stopped()):
            turn = None
        self._update(turn=turn)
        await self._note_store(state_names)
        with suppress(Blocked):  # `choose` has reported it
            await self._save()
        started = [pod for pod in job_pods if pods.is_ready(pod) or pod["status"].get("phase") == "Succeeded"]
        images = {container["image"] for pod in started for container in pod["spec"]["containers"]}
        proves = (runs or self._present.worker["image"] in images) and not self._obstacle and self._runs_present_image()
        self._rollout.note(self._key, turn, waits=bool(self._obstacle), proves=proves)
        self._describe_upgrade()
        if target := self._observed.target:
            self._describe_stores(target, _config_of(target, config_maps).get("cache", {}))
        await self._post()

    def store_events(self, before: Body, after: Body) -> Iterator[Event]:
        """For a change of the status."""
        if "nextStore" in after and after["nextStore"] != before.get("nextStore"):
            yield Event("Warning", "StoreKept", after["warnings"][0])
        if self._record.keeps_state and "store" in before and "store" in after:
            yield from _store_change(before["store"]["cache"], after["store"]["cache"])

    async def _inherit(self) -> None:
        """From a Flow of the same identity that was deleted."""
        identity = self._flow["spec"].get("stateId", str(self._key))
        if (kept := await kept_stores.recall(self._api, self._flow, identity)) is None:
            return
        if not self._observed.target:
            self._record = kept
            self._update(defaults=stores.with_store_of(self._present, kept.defaults))
        self._update(is_inherited=True)

    async def _note_store(self, state_names: Collection[str]) -> None:
        target, record = self._observed.target, self._record
        if not target or self._observed.blocked or not self._has_run():
            return
        identity, kept = identity_of(self._flow, target), kept_stores.worth_keeping(self._flow, record)
        is_missing = kept is not None and kept_stores.name_for(identity) not in state_names
        if (noted := digest([identity, kept and kept.model_dump()])) == record.noted and not is_missing:
            return
        try:
            earlier = await kept_stores.keep(self._api, self._flow, identity, kept)
        except Blocked as blocked:
            warning = f"Its store cannot be noted for a later Flow of its identity. {blocked}"
            self._observed.warnings = [*self._observed.warnings, warning]
            return
        self._update(noted=noted)
        # `store_events` tells of a move that the status shows.
        shown = self._flow.get("status", {}).get("store", {}).get("cache")
        if earlier and earlier.keeps_state and _place_of(earlier) != shown:
            self._events += _store_change(_place_of(earlier), _place_of(record))

    def _derived(self, target: Revision, config_maps: Mapping[str, Body]) -> DefaultsRecord:
        """For a Flow that an earlier release deployed, or whose record was deleted."""
        deployment, worker = self._observed.deployment, self._present.worker
        app = records.derive_app_defaults(_config_of(target, config_maps), self._flow["spec"].get("config", {}))
        if deployment:
            worker = records.derive_worker_defaults(self._flow, target, deployment, worker)
        return DefaultsRecord(defaults=Defaults(worker=worker, app=app), own_cache=self._own_cache)

    async def _move_if_told(self, check: Check) -> None:
        """At once and out of turn: a suspended Flow whose state was copied must not resume on its old store."""
        is_allowed = self._is_annotated() and not self._record.annotation_is_spent and self._would_lose_state()
        is_edited = self._own_cache != self._record.own_cache
        if not is_allowed and not is_edited:
            return
        # An edit that leaves the state where it is, is no consent to a move of the operator's.
        places = [stores.cache_of(self.defaults, own) for own in (self._record.own_cache, self._own_cache)]
        stays = not is_allowed and stores.place_of(places[0]) == stores.place_of(places[1])
        moved = self.defaults if stays else stores.with_store_of(self.defaults, self._present)
        # While the spec is invalid the last good revision runs, and needs its login.
        if await _valid(check, moved):
            spent = self._record.annotation_is_spent or is_allowed
            self._update(defaults=moved, own_cache=self._own_cache, annotation_is_spent=spent)

    def _take_or_wait(self, wanted: Defaults) -> None:
        own, turn = self._flow["spec"].get("worker", {}), self._record.turn
        if (merge_worker(wanted.worker, own), wanted.app) == (
            merge_worker(self.defaults.worker, own),
            self.defaults.app,
        ):
            self._update(defaults=wanted)  # its own settings hide the change
            return
        # A Job whose pods fail may be waiting for just this correction, and no other pod may ever come.
        has_pods = self._has_pods() or self._last_reason() not in (*HEALTHY, *REJECTIONS)
        if turn:
            # It goes first, since the newer defaults may be the correction of those that it failed on.
            turn = Turn(was_ready=turn.was_ready)
        else:
            was_ready = self._was_ready()
            self._obstacle = self._rollout.ask(self._key, has_pods=has_pods, was_ready=was_ready)
            if self._obstacle:
                return
            turn = Turn(was_ready=was_ready) if has_pods else None
        self._update(defaults=wanted, turn=turn)
        self._events.append(
            Event("Normal", "Upgrading", f"Taking {_NEWS}: {merge_worker(wanted.worker, own)['image']}.")
        )

    def _would_lose_state(self) -> bool:
        before = _place_of(self._record)
        after = stores.place_of(stores.cache_of(self._present, self._record.own_cache))
        moves = self._record.keeps_state and before["type"] != "memory" and before != after
        return moves or stores.moves_tasks(self._flow["spec"], self.defaults, self._present)

    def _may_have_run(self) -> bool:
        """One that has failed from its start, perhaps for a wrong address of the store, has nothing to lose."""
        status = self._flow.get("status", {})
        return self._has_run() or "nextStore" in status or self._last_reason() in HEALTHY

    def _has_run(self) -> bool:
        """A Job counts from its start."""
        deployment, status = self._observed.deployment, self._flow.get("status", {})
        if self._record.is_inherited or not deployment or deployment.get("status", {}).get("readyReplicas"):
            return True
        return any(status.get(sign) for sign in ("revision", "readyReplicas", "lastSuccessTime"))

    def _was_ready(self) -> bool:
        is_being_edited = self._last_reason() == Reason.PROGRESSING and self._observed.running is not None
        return self._last_reason() in (Reason.AVAILABLE, Reason.SCALED_TO_ZERO) or is_being_edited

    def _last_reason(self) -> str:
        conditions = self._flow.get("status", {}).get("conditions", [])
        return next((item["reason"] for item in conditions if item["type"] == "Ready"), Reason.PROGRESSING)

    def _is_about_new_pods(self) -> bool:
        """Until the Deployment has acted on new defaults, a failing pod is one of the defaults before them."""
        if self._observed.blocked:
            return True
        deployment = self._observed.deployment or {}
        status = deployment.get("status", {})
        is_current = status.get("observedGeneration") == deployment.get("metadata", {}).get("generation")
        return is_current and bool(status.get("updatedReplicas") or stuck_condition(deployment))

    def _has_pods(self) -> bool:
        deployment = self._observed.deployment
        is_resting = autoscaling.is_resting(autoscaling.state_of(self._flow))
        return bool(deployment and deployment["spec"]["replicas"]) and not (is_resting or self._is_stopped())

    def _is_stopped(self) -> bool:
        spec = self._flow["spec"]
        return bool(spec.get("suspend")) or not (spec.get("replicas", 1) or spec.get("autoscaling"))

    def _is_annotated(self) -> bool:
        return bool(self._flow["metadata"].get("annotations", {}).get(STORE_ANNOTATION) == "current")

    def _runs_present_image(self) -> bool:
        target, image = self._observed.target, self._present.worker["image"]
        return not self._observed.blocked and target is not None and target.record.worker.get("image", image) == image

    def _update(self, **changes: object) -> None:
        self._record = self._record.model_copy(update=changes)

    async def _save(self) -> None:
        if not self._live and not self._observed.target:
            return  # nothing has run yet
        if records.stored_record(self._live) != self._record or not owns(self._flow, self._live or {}):
            wanted = records.build_record(self._flow, self._record)
            self._live = await ensure(self._api, self._flow, wanted, self._live)

    async def _post(self) -> None:
        while self._events:
            await post(self._api, self._flow, self._events.pop(0), datetime.now(UTC))

    def _describe_upgrade(self) -> None:
        if self._obstacle:
            phase, message = "Waiting", f"It does not run {_NEWS} yet. {self._obstacle}"
        elif self._record.turn is None:
            return
        elif failure := self._record.turn.failure:
            phase = "Failed"
            message = (
                f"It failed on {_NEWS} with {failure}, which halts their rollout. "
                "Correct them, or mend or suspend this Flow."
            )
        else:
            phase, message = "Upgrading", f"Its workers are being replaced, to run {_NEWS}."
        self._observed.upgrade = {"phase": phase, "message": message}

    def _describe_stores(self, target: Revision, cache: Body) -> None:
        def described(cache: Body, defaults: Defaults) -> Body:
            return stores.store_status(cache, merge_worker(defaults.worker, own), target.record.credentials)

        observed, own = self._observed, target.record.worker
        observed.store = described(cache, self.defaults)
        if not self._keeps_store:
            return
        observed.next_store = described(stores.cache_of(self._present, self._own_cache), self._present)
        here, there = (stores.describe(store["cache"]) for store in (observed.store, observed.next_store))
        observed.warnings = [self._advice(here, there), *observed.warnings]

    def _advice(self, here: str, there: str) -> str:
        annotate = f"set the annotation {STORE_ANNOTATION}: current"
        if self._record.annotation_is_spent:
            annotate = (
                f"remove the annotation {STORE_ANNOTATION}, which allowed an earlier move, and set it to current again"
            )
        if here == there:
            return (
                "Its tasks keep their NATS server and login, since the operator's present ones would not find their "
                f"streams and consumers. To change over all the same, {annotate}."
            )
        return (
            f"The Flow keeps its state in {here}, though the operator's store is now {there}. To move it: suspend the "
            f"Flow, run `kubectl flowgen state copy {self._key.name}`, {annotate}, and resume it."
        )


def _place_of(record: DefaultsRecord) -> Body:
    return stores.place_of(stores.cache_of(record.defaults, record.own_cache))


def _store_change(before: Body, after: Body) -> Iterator[Event]:
    if (old := stores.describe(before)) != (new := stores.describe(after)):
        yield Event("Warning", "StoreChanged", f"It now keeps its state in {new}. What was not copied stays in {old}.")


async def _valid(check: Check, defaults: Defaults) -> Verdict | None:
    """Why a spec fails is reported when its revision is built."""
    with suppress(Blocked):
        verdict = await check(defaults.app)
        return verdict if verdict.needs else None
    return None


def _config_of(revision: Revision, config_maps: Mapping[str, Body]) -> Body:
    return dict(json.loads(config_maps[revision.config_map]["data"][MANIFEST_FILE])["spec"]["config"])
