"""Keeps a Flow's state objects in place, and its workers' rights to them. It never writes the data of its stores.

The status object is named after the identity and always belongs to its Flow, so it is also the claim to that identity.
"""

import asyncio
from collections.abc import Collection, Sequence

from flowgen.flows.resource import KIND, ROLE_LABEL, PodReport
from flowgen.store.configmap_format import IDENTITY_ANNOTATION, NAME_PREFIX, PARTS, STATUS_PART, object_name
from flowgen_operator.api import Api, ApiError
from flowgen_operator.builders import state as builders
from flowgen_operator.builders.deployments import account_of
from flowgen_operator.builders.revisions import Revision, identity_of
from flowgen_operator.children import ensure, explaining_refusal, refuse_foreign
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.names import (
    ACCESS_KINDS,
    REVISION_LABEL,
    STATE_ROLE,
    Body,
    Key,
    is_labelled_for,
    key_of,
    owns,
    selector_text,
)
from flowgen_operator.pods import has_ended
from flowgen_operator.reports import collect_reports


class State:
    """For one reconcile of one Flow."""

    def __init__(self, api: Api, flow: Body, worker_defaults: Body) -> None:
        self._api = api
        self._flow = flow
        self._worker_defaults = worker_defaults
        self._moves_to_config_maps = False
        self._namespace = key_of(flow).namespace
        self._config_maps: dict[str, Body] = {}
        self._access: dict[str, Body | None] = {}
        self._claimed: set[str] = set()
        self._granted: set[str] = set()
        self._pods: list[Body] | None = None

    def use(self, worker_defaults: Body, moves_to_config_maps: bool) -> None:
        """A copy of the state needs its destination before any revision uses that."""
        self._worker_defaults = worker_defaults
        self._moves_to_config_maps = moves_to_config_maps

    async def read(self) -> None:
        selector = f"{selector_text(self._flow)},{ROLE_LABEL}={STATE_ROLE}"
        key = Key(self._namespace, builders.access_name(self._flow))
        stores, access = await asyncio.gather(
            self._api.find_cached("ConfigMap", self._namespace, selector, metadata_only=True),
            asyncio.gather(*(self._api.get(kind, key) for kind in ACCESS_KINDS)),
        )
        self.note(stores)
        self._access = dict(zip(ACCESS_KINDS, access, strict=True))

    def note(self, config_maps: list[Body]) -> None:
        """The status objects come this way, since the reconciler lists them along with the revisions."""
        self._config_maps |= {item["metadata"]["name"]: item for item in config_maps}

    async def provide(self, revision: Revision) -> None:
        """Claims the revision's identity, and creates or takes up its objects."""
        identity = identity_of(self._flow, revision)
        await self._provide(identity, STATUS_PART)
        self._claimed.add(object_name(identity, STATUS_PART))
        for part in self._stores_of(revision):
            await self._provide(identity, part)

    def names(self) -> Collection[str]:
        """Of the Flow's state ConfigMaps."""
        return self._config_maps.keys()

    def status_object(self, revision: Revision) -> Body:
        """Once the revision has been provided."""
        return self._config_maps[object_name(identity_of(self._flow, revision), STATUS_PART)]

    async def grant(self, revisions: Sequence[Revision]) -> None:
        """Lets pods of these revisions, the newest first, use their objects."""
        flow = self._flow
        accounts = {account_of(flow, revision, self._worker_defaults) for revision in revisions}
        names = {
            object_name(identity_of(flow, revision), part)
            for revision in revisions
            for part in (STATUS_PART, *self._stores_of(revision))
        }
        for kind in ("Role", "RoleBinding"):
            refuse_foreign(flow, kind, self._access[kind])
        had_accounts, had_names = self._present_rights()
        if (had_accounts - accounts or had_names - names) and await self._older_pods_remain(revisions[0]):
            # A pod that is draining has its last cursors to write, and its lease to release.
            accounts, names = accounts | had_accounts, names | had_names
        wanted = [builders.build_role(flow, names), builders.build_role_binding(flow, accounts)]
        if builders.access_name(flow) in accounts:
            wanted.insert(0, builders.build_service_account(flow))
        for body in wanted:
            live = await ensure(self._api, flow, body, self._access[body["kind"]])
            self._access[body["kind"]] = await self._without_owner(body["kind"], live)
        self._granted = names

    async def reports(self) -> dict[str, PodReport]:
        reported = [item for item in self._status_objects() if item.get("data")]
        return await collect_reports(self._api, reported, await self.list_pods()) if reported else {}

    async def tidy(self) -> None:
        """Gives up identities that no pod uses, and applies `keepState` to all state that this Flow has used."""
        for item in self._status_objects():
            if self._granted and item["metadata"]["name"] not in self._granted | self._claimed:
                await self._api.delete("ConfigMap", item)
        for name, item in list(self._config_maps.items()):
            notes = item["metadata"].get("annotations", {})
            if notes.get(builders.USER_ANNOTATION) == self._flow["metadata"]["uid"]:
                for part in PARTS:
                    if name == object_name(identity := notes.get(IDENTITY_ANNOTATION, ""), part):
                        await self._take_up(item, self._wanted(identity, part))

    async def _without_owner(self, kind: str, live: Body) -> Body:
        """An apply leaves an owner that was set by hand. With it, the rights would go before the pods drain."""
        if not owns(self._flow, live):
            return live
        metadata = live["metadata"]
        others = [owner for owner in metadata["ownerReferences"] if owner["uid"] != self._flow["metadata"]["uid"]]
        changes = {"ownerReferences": others, "resourceVersion": metadata["resourceVersion"]}
        return await self._api.merge(kind, key_of(live), {"metadata": changes})

    def _stores_of(self, revision: Revision) -> tuple[str, ...]:
        return PARTS if revision.record.needs.config_map_store or self._moves_to_config_maps else ()

    def _wanted(self, identity: str, part: str) -> Body:
        role = self._access["Role"]
        rights = role if role and is_labelled_for(self._flow, role) else None
        return builders.build_state_object(self._flow, identity, part, rights)

    async def _replace(self, live: Body, wanted: Body) -> None:
        """For an object that was meant to go with a Flow that is gone."""
        await self._api.delete("ConfigMap", live)
        self._config_maps[key_of(wanted).name] = await self._api.create(wanted)

    async def _provide(self, identity: str, part: str) -> None:
        wanted = self._wanted(identity, part)
        key = key_of(wanted)
        live = self._config_maps.get(key.name)
        if live is None:
            try:
                with explaining_refusal(wanted):
                    self._config_maps[key.name] = await self._api.create(wanted)
                return
            except ApiError as error:
                if error.status != 409 or (live := await self._api.get("ConfigMap", key)) is None:
                    raise
        if live["metadata"].get("annotations", {}).get(IDENTITY_ANNOTATION) != identity:
            raise Blocked(
                Reason.NAME_TAKEN,
                f"A ConfigMap named '{key.name}' exists and is not this Flow's state. "
                "Delete it, or give the Flow another stateId.",
            )
        if _role_owners(live) and not _flow_owners(live):
            await self._replace(live, wanted)
            return
        for owner in _flow_owners(live) if not owns(self._flow, live) else ():
            other = await self._api.get(KIND, Key(self._namespace, owner["name"]))
            if other is None or other["metadata"]["uid"] != owner["uid"]:
                await self._replace(live, wanted)
                return
            if part == STATUS_PART:
                raise Blocked(
                    Reason.STATE_IN_USE,
                    f"The Flow '{owner['name']}' already keeps its state under the identity '{identity}'. "
                    "Delete that Flow, or give this one another stateId.",
                )
        with explaining_refusal(wanted):
            await self._take_up(live, wanted)

    async def _take_up(self, live: Body, wanted: Body) -> None:
        metadata, key = live["metadata"], key_of(live)
        changes = {field: metadata.get(field, {}) | wanted["metadata"][field] for field in ("labels", "annotations")}
        ours = _flow_owners(live) + _role_owners(live)
        others = [owner for owner in metadata.get("ownerReferences", []) if owner not in ours]
        changes["ownerReferences"] = others + wanted["metadata"]["ownerReferences"]
        if any((metadata.get(field) or None) != (value or None) for field, value in changes.items()):
            # A store changes all the time, so only the claim is patched on the condition that it has not.
            guard = "resourceVersion" if key.name.endswith(STATUS_PART) else "uid"
            live = await self._api.merge("ConfigMap", key, {"metadata": changes | {guard: metadata[guard]}})
        self._config_maps[key.name] = live

    def _status_objects(self) -> list[Body]:
        return [
            item for name, item in self._config_maps.items() if name.endswith(STATUS_PART) and owns(self._flow, item)
        ]

    def _present_rights(self) -> tuple[set[str], set[str]]:
        subjects = (self._access["RoleBinding"] or {}).get("subjects") or []
        rules = (self._access["Role"] or {}).get("rules") or []
        return (
            {item["name"] for item in subjects if item.get("namespace") == self._namespace},
            {name for rule in rules for name in rule.get("resourceNames", []) if name.startswith(NAME_PREFIX)},
        )

    async def _older_pods_remain(self, newest: Revision) -> bool:
        expected = (newest.id, account_of(self._flow, newest, self._worker_defaults))
        return any(
            (pod["metadata"]["labels"].get(REVISION_LABEL), pod["spec"].get("serviceAccountName")) != expected
            for pod in await self.list_pods()
            if not has_ended(pod)
        )

    async def list_pods(self) -> list[Body]:
        if self._pods is None:
            self._pods = await self._api.find_cached("Pod", self._namespace, selector_text(self._flow))
        return self._pods


def _flow_owners(body: Body) -> list[Body]:
    return [owner for owner in body["metadata"].get("ownerReferences", []) if owner["kind"] == KIND]


def _role_owners(body: Body) -> list[Body]:
    return [owner for owner in body["metadata"].get("ownerReferences", []) if owner["kind"] == "Role"]
