"""What puts Flows into the queue: kopf's watches, and a periodic resync that does not depend on them.

Only kopf's event handlers are used. Its other kinds write annotations and finalizers to the objects they watch.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import kopf
import structlog

from flowgen.flows.resource import GROUP, KIND, RESOURCES_ROLE, ROLE_LABEL, STORE_ANNOTATION, VERSION
from flowgen_operator.api import Api, ApiError
from flowgen_operator.names import FLOW_LABEL, REVISION_ROLE, STATUS_ROLE, Body, Key, key_of
from flowgen_operator.work_queue import WorkQueue

_CHILDREN = {
    ("apps", "v1", "deployments"): FLOW_LABEL,
    ("batch", "v1", "jobs"): FLOW_LABEL,
    ("batch", "v1", "cronjobs"): FLOW_LABEL,
    ("", "v1", "services"): FLOW_LABEL,
    ("", "v1", "pods"): FLOW_LABEL,
    ("policy", "v1", "poddisruptionbudgets"): FLOW_LABEL,
    ("", "v1", "serviceaccounts"): FLOW_LABEL,
    ("rbac.authorization.k8s.io", "v1", "roles"): FLOW_LABEL,
    ("rbac.authorization.k8s.io", "v1", "rolebindings"): FLOW_LABEL,
    # Not the stores, which change with every lease renewal and cursor.
    ("", "v1", "configmaps"): f"{ROLE_LABEL} in ({RESOURCES_ROLE},{REVISION_ROLE},{STATUS_ROLE})",
}
# kopf reconnects a silent watch after 70 s, so at the default interval it gets that chance first.
_RESYNCS_UNTIL_DEAF = 3


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf copies the object of every event in order to diff it, which only its other kinds of handler need."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watcher:
    def __init__(
        self,
        api: Api,
        namespaces: Sequence[str],
        queue: WorkQueue,
        flows_that_read: Callable[[Key], Iterable[Key]],
        known_flows: Callable[[], Iterable[Key]],
    ) -> None:
        """With no `namespaces`, the whole cluster is watched."""
        self._api = api
        self._namespaces = namespaces
        self._queue = queue
        self._logins = 0
        self._flows_that_read = flows_that_read
        self._known_flows = known_flows
        # By uid: the latest generation that the watch reported, and for how many resyncs it has been behind.
        self._reported: dict[str, int] = {}
        self._behind: dict[str, int] = {}
        # By uid too. An annotation is no part of a generation.
        self._store_annotations: dict[str, str] = {}

    @property
    def deaf(self) -> bool:
        """Whether the watch has stopped reporting changes that listing shows."""
        return any(resyncs >= _RESYNCS_UNTIL_DEAF for resyncs in self._behind.values())

    async def watch(self) -> None:
        """Returns when kopf has stopped, as it does on SIGTERM."""
        # kopf looks for its resources only once, and would never notice a CRD that comes later.
        while await self._list_flows() is None:
            await asyncio.sleep(2)
        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.persistence.diffbase_storage = _NoDiffs()
        # Scanning needs cluster-wide rights to namespaces and CRDs.
        settings.scanning.disabled = True
        settings.watching.connect_timeout = 30
        settings.watching.chunk_size = 100
        kopf.on.login(registry=registry)(self._log_in)
        kopf.on.event(GROUP, VERSION, "flows", registry=registry)(self._on_flow)
        for (group, version, plural), selector in _CHILDREN.items():
            settings.watching.label_selectors[group, version, plural] = selector
            kopf.on.event(group, version, plural, id=plural, registry=registry)(self._on_child)
        structlog.get_logger().info("Watching Flows", namespaces=",".join(self._namespaces) or "all")
        await kopf.operator(
            registry=registry,
            settings=settings,
            # Left to itself, kopf looks the user up, and fails in a pod whose user has no name.
            identity="flowgen-operator",  # type: ignore[arg-type]
            standalone=True,
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )

    async def resync(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            if (flows := await self._list_flows()) is None:
                continue
            generations = {flow["metadata"]["uid"]: flow["metadata"]["generation"] for flow in flows}
            self._behind = {
                uid: self._behind.get(uid, 0) + 1
                for uid, generation in generations.items()
                if self._reported.get(uid, 0) < generation
            }
            # A watch that was broken has missed deletions, and those Flows would stay in the metrics.
            for key in (*map(key_of, flows), *self._known_flows()):
                self._queue.add(key, routine=True)

    async def _log_in(self, **arguments: Any) -> kopf.ConnectionInfo:
        if self._logins:
            structlog.get_logger().warning("The API server refused the login of a watch; will try again")
            await asyncio.sleep(2)
        self._logins += 1
        login = await asyncio.to_thread(kopf.login_via_client, **arguments)
        assert login is not None
        # kopf never tries a refused login again, though the fault may have been the server's. This makes it a new one.
        return dataclasses.replace(login, priority=self._logins)

    async def _list_flows(self) -> list[Body] | None:
        try:
            return [flow for namespace in self._namespaces or [""] for flow in await self._api.find(KIND, namespace)]
        except ApiError as error:
            cause = "the Flow CRD is not installed" if error.status == 404 else str(error)
            structlog.get_logger().warning("Cannot list Flows", cause=cause)
            return None

    async def _on_flow(self, event: Any, **_: Any) -> None:
        flow = event["object"]
        uid, generation = flow["metadata"]["uid"], flow["metadata"]["generation"]
        self._behind.pop(uid, None)
        annotation = flow["metadata"].get("annotations", {}).get(STORE_ANNOTATION)
        annotation_changed = self._store_annotations.pop(uid, None) != annotation
        if annotation is not None and event["type"] != "DELETED":
            self._store_annotations[uid] = annotation
        if event["type"] == "DELETED":
            self._reported.pop(uid, None)
        elif event["type"] == "MODIFIED" and self._reported.get(uid) == generation and not annotation_changed:
            # Only the status or the metadata changed, most likely by our own write.
            return
        else:
            self._reported[uid] = generation
        self._queue.add(key_of(flow), urgent=generation != flow.get("status", {}).get("observedGeneration"))

    async def _on_child(self, event: Any, **_: Any) -> None:
        self._api.note(event["object"])
        key = key_of(event["object"])
        labels = event["object"]["metadata"].get("labels", {})
        if FLOW_LABEL in labels:
            self._queue.add(Key(key.namespace, labels[FLOW_LABEL]))
        if ROLE_LABEL in labels:
            for flow in self._flows_that_read(key):
                self._queue.add(flow)
