"""Keeps two Flows of different namespaces from using one identity on one NATS server.

The operator reads no Secret, so it can tell that two Flows reach the same account only when they use no login, or the
same one of the chart's server. Then the later Flow gets no pod. Otherwise it tells the workers of each Flow about the
others, and they settle it in the store itself (`flowgen.runtime.state_guard`).
"""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence

from flowgen.flows.resource import GROUP, KIND, RIVALS_ANNOTATION, ROLE_LABEL
from flowgen.store.configmap_format import IDENTITY_ANNOTATION
from flowgen_operator.api import Api
from flowgen_operator.builders.revisions import MANIFEST_FILE, Revision
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.inputs import Inputs
from flowgen_operator.names import (
    FLOW_LABEL,
    REVISION_ROLE,
    STATUS_ROLE,
    Body,
    Key,
    digest,
    key_of,
    owns,
    selector_text,
)
from flowgen_operator.runs import is_stopped

# On a status object: digests of the places on which its Flow holds the identity.
_PLACES_ANNOTATION = f"{GROUP}/places"
_CHART_SERVER = "flowgen-nats."


class Claims:
    def __init__(self, api: Api, namespaces: Sequence[str]) -> None:
        self.inputs = Inputs()  # the status objects of each Flow's rivals
        self._api = api
        self._namespaces = namespaces
        self._deciding = asyncio.Lock()

    async def claim(
        self,
        flow: Body,
        status: Body,
        revision: Revision,
        in_use: Iterable[Revision | None],
        config_maps: Mapping[str, Body],
    ) -> None:
        """`status` is the Flow's status object for the revision. Places that no revision `in_use` has are given up."""
        cache = _cache_of(config_maps[revision.config_map])
        wanted, held = places_of(cache), _held(status)
        if held is None and not _is_nats(cache):
            return
        others = (config_maps[other.config_map] for other in in_use if other)
        kept = (held or set()) & {place for other in others for place in places_of(_cache_of(other))}
        if held == kept | wanted and not _rivals(status):
            return
        async with self._deciding:
            rivals = await self._find_rivals(status)
            self.inputs.note(key_of(flow), [key_of(theirs) for _, theirs in rivals])
            holder = None
            for rival, theirs in rivals:
                # Before this Flow has a pod, so that no worker of theirs takes its claim for that of a deleted Flow.
                await self._annotate(theirs, RIVALS_ANNOTATION, _rivals(theirs) | _named([flow]))
                if (wanted - (held or set())) & await self._places_held_by(rival, theirs, flow):
                    holder = rival
            await self._annotate(status, RIVALS_ANNOTATION, _named(rival for rival, _ in rivals))
            await self._annotate(status, _PLACES_ANNOTATION, sorted(kept if holder else kept | wanted))
        if holder:
            raise Blocked(
                Reason.STATE_IN_USE,
                f"The Flow '{key_of(holder)}' already keeps its state under the identity "
                f"'{_notes(status)[IDENTITY_ANNOTATION]}' on the same NATS server. "
                "Delete that Flow, or give this one another stateId.",
            )

    async def _find_rivals(self, status: Body) -> list[tuple[Body, Body]]:
        """The Flows of other namespaces that have this identity, each with its status object."""
        own, rivals = key_of(status), []
        labelled, named = f"{ROLE_LABEL}={STATUS_ROLE},{FLOW_LABEL}", f"metadata.name={own.name}"
        for namespace in self._namespaces or [""]:
            for theirs in await self._api.find("ConfigMap", namespace, labelled, fieldSelector=named):
                key = Key(key_of(theirs).namespace, theirs["metadata"]["labels"][FLOW_LABEL])
                rival = await self._api.get(KIND, key) if key.namespace != own.namespace else None
                if rival and owns(rival, theirs) and "deletionTimestamp" not in rival["metadata"]:
                    rivals.append((rival, theirs))
        return rivals

    async def _places_held_by(self, rival: Body, theirs: Body, flow: Body) -> set[str]:
        if (held := _held(theirs)) is not None:
            return held
        # It has yet to be reconciled, as after an upgrade from a release with no claims.
        if precedence(flow) < precedence(rival):
            return set()
        selector = f"{selector_text(rival)},{ROLE_LABEL}={REVISION_ROLE}"
        found = await self._api.find("ConfigMap", key_of(rival).namespace, selector)
        return {place for item in found for place in places_of(_cache_of(item))}

    async def _annotate(self, status: Body, name: str, value: object) -> None:
        if _notes(status).get(name, "{}") != (text := json.dumps(value, sort_keys=True)):
            changes = {"uid": status["metadata"]["uid"], "annotations": {name: text}}
            status |= await self._api.merge("ConfigMap", key_of(status), {"metadata": changes})


def places_of(cache: Body) -> set[str]:
    """Two `cache` sections that share one of these are sure to reach the same state. None holds a secret."""
    if not _is_nats(cache) or "{{" in json.dumps(cache):
        return set()
    places, login = set(), cache.get("credentials_path")
    buckets = [
        cache.get("system", {}).get("db_name", "flowgen_system"),
        cache.get("runtime", {}).get("db_name", "flowgen_cache"),
    ]
    for server in cache.get("url", "").split(","):
        user, _, address = server.strip().split("://")[-1].rstrip("/").rpartition("@")
        host, _, port = address.lower().partition(":")
        # A name without a dot is a Service of the pod's own namespace.
        if "." in host and (not login or (host.startswith(_CHART_SERVER) and "/flowgen-nats" in login)):
            host = host.removesuffix(".cluster.local").removesuffix(".svc")
            account = [user.partition(":")[0], login, cache.get("domain")]
            places |= {digest([host, port or "4222", account, bucket]) for bucket in buckets}
    return places


def _is_nats(cache: Body) -> bool:
    return bool(cache.get("enabled", True)) and cache.get("type") == "nats"


def _cache_of(revision: Body) -> Body:
    """Empty for a copy of resources."""
    try:
        return dict(json.loads(revision["data"][MANIFEST_FILE])["spec"]["config"]["cache"])
    except (ValueError, KeyError, TypeError):
        return {}


def _notes(status: Body) -> dict[str, str]:
    return dict(status["metadata"].get("annotations", {}))


def _held(status: Body) -> set[str] | None:
    text = _notes(status).get(_PLACES_ANNOTATION)
    return None if text is None else set(json.loads(text))


def _rivals(status: Body) -> dict[str, str]:
    return dict(json.loads(_notes(status).get(RIVALS_ANNOTATION, "{}")))


def _named(flows: Iterable[Body]) -> dict[str, str]:
    return {flow["metadata"]["uid"]: str(key_of(flow)) for flow in flows}


def precedence(flow: Body) -> tuple[bool, str, Key]:
    """The older Flow goes first, unless it was stopped, as when it has made way for its successor."""
    return is_stopped(flow), flow["metadata"]["creationTimestamp"], key_of(flow)
