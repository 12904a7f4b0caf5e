"""Keeps a Flow's worker from a store that has lost the Flow's state, or that holds another Flow's.

The store gets a mark with the Flow's uid. What must be known even when the store is empty is in annotations of the
Flow's status ConfigMap. Only a worker that the operator started imports this.
"""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncGenerator
from typing import Any

import orjson
import structlog

from flowgen.clients.kubernetes import Kubernetes
from flowgen.errors import FlowgenError, TransientError, describe, is_transient
from flowgen.flows.checking import CheckedFlow
from flowgen.flows.resource import HAD_STATE_ANNOTATION, RIVALS_ANNOTATION
from flowgen.flows.statefulness import keeps_state
from flowgen.store.config import CacheSettings
from flowgen.store.interface import Change, Entry, FlowState, StateWithheld, Store
from flowgen.store.marks import MARK, mark_of, uid_in

_SECONDS_TO_ANSWER = 3.0
_SECONDS_BETWEEN_TRIES = 30.0
# An API server that is restarting answers again by then. One that a network policy hides never does.
SECONDS_TO_WAIT_FOR_THE_API = 30.0


class StateGuard:
    def __init__(self, state: FlowState, settings: CacheSettings, uid: str, status: str) -> None:
        self._state = state
        self._uid = uid
        self._status = status
        self._place = _digest(settings)
        self._is_shared = settings.type == "nats"
        self._is_remembered = False
        self._next_try = 0.0
        self._began = time.monotonic()

    async def admit(self, flow: CheckedFlow) -> FlowState:
        """The stores for the flow to use. Raises `StateWithheld` while it must wait."""
        state = self._state
        # In this order: the operator names a rival before any worker of that rival can leave its mark.
        mark = await state.leases.get(MARK)
        try:
            metadata = await self._metadata()
        except FlowgenError as error:
            if not self._is_shared:
                raise
            return await self._admit_unchecked(flow, mark, error)
        notes = metadata.get("annotations", {})
        self._is_remembered = notes.get(HAD_STATE_ANNOTATION) == self._place
        if rival := orjson.loads(notes.get(RIVALS_ANNOTATION, "{}")).get(uid_in(mark)):
            raise StateWithheld(
                "StateInUse",
                f"waits because the Flow '{rival}' already keeps its state under the same identity in this store. "
                "Delete that Flow, or give this one another stateId.",
            )
        has_cursors = await self._has_cursors()
        if self._is_remembered and not (mark or has_cursors or await state.cache.list()):
            raise self._lost(metadata)
        needs_a_mark = (self._is_shared or self._is_remembered) and uid_in(mark) != self._uid
        if needs_a_mark and not await state.leases.compare_and_set(MARK, mark_of(self._uid), mark and mark.revision):
            return await self.admit(flow)
        if has_cursors:
            await self.remember()
        return FlowState(_Noted(state.cache, self), _NotedCursors(state.cursors, self), state.leases)

    async def remember(self) -> None:
        """Notes that the Flow has state here. A failure does not fail the write that this follows."""
        if self._is_remembered or time.monotonic() < self._next_try:
            return
        self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
        try:
            await self._state.leases.compare_and_set(MARK, mark_of(self._uid), None)
            await self._metadata({"annotations": {HAD_STATE_ANNOTATION: self._place}})
            self._is_remembered, self._next_try = True, 0.0
        except FlowgenError as error:
            structlog.get_logger().warning("Cannot note that the Flow has state; will try again", error=describe(error))

    async def explain_missing_cursor(self) -> None:
        """Raises if the store was emptied while the worker ran."""
        if not self._is_remembered or await self._state.leases.get(MARK) or await self._has_cursors():
            return
        metadata = await self._metadata()
        if metadata.get("annotations", {}).get(HAD_STATE_ANNOTATION) == self._place:
            raise self._lost(metadata)
        self._is_remembered = False

    async def _admit_unchecked(self, flow: CheckedFlow, mark: Entry | None, error: FlowgenError) -> FlowState:
        """State in NATS needs no Kubernetes API, which may be down, or closed to the pod for good."""
        log = structlog.get_logger().bind(error=describe(error))
        if mark and uid_in(mark) != self._uid:
            raise TransientError(
                "it has another Flow's mark, and only the Kubernetes API can tell whether that Flow is gone: "
                + describe(error)
            )
        # An empty store is a new Flow's, or one that has lost its state.
        is_in_doubt = (
            not mark and keeps_state(flow) and not (await self._has_cursors() or await self._state.cache.list())
        )
        if is_in_doubt and is_transient(error) and time.monotonic() - self._began < SECONDS_TO_WAIT_FOR_THE_API:
            log.info("Waiting for the Kubernetes API, to check the empty store for lost state")
            await asyncio.sleep(SECONDS_TO_WAIT_FOR_THE_API / 10)
            return await self.admit(flow)
        log.warning("Starting without the check for lost state")
        return self._state

    async def _has_cursors(self) -> bool:
        return any(map(_is_state, await self._state.cursors.list()))

    async def _metadata(self, changes: dict[str, Any] | None = None) -> dict[str, Any]:
        async with contextlib.AsyncExitStack() as stack:
            api = Kubernetes()
            stack.push_async_callback(api.close)
            patch = {"metadata": changes} if changes else None
            return dict((await api.request(self._status, _SECONDS_TO_ANSWER, whole=False, patch=patch))["metadata"])

    def _lost(self, status: dict[str, Any]) -> StateWithheld:
        return StateWithheld(
            "StateLost",
            "waits because its store is empty, though it had state there. Restore the store, or to start afresh run: "
            f"kubectl annotate -n {status['namespace']} configmap {self._status} {HAD_STATE_ANNOTATION}-",
        )


class _Noted(Store):
    """Tells the guard of writes."""

    def __init__(self, store: Store, guard: StateGuard) -> None:
        self._store = store
        self._guard = guard

    async def get(self, key: str) -> Entry | None:
        return await self._store.get(key)

    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        await self._store.put(key, value, ttl)
        await self._written(key)

    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        if (written := await self._store.compare_and_set(key, value, revision, ttl)) is not None:
            await self._written(key)
        return written

    async def delete(self, key: str) -> None:
        await self._store.delete(key)

    async def list(self, prefix: str = "") -> list[str]:
        return await self._store.list(prefix)

    def watch(self, prefix: str = "") -> AsyncGenerator[Change, None]:
        return self._store.watch(prefix)

    async def _written(self, key: str) -> None:
        await self._guard.remember()


class _NotedCursors(_Noted):
    def __init__(self, store: Store, guard: StateGuard) -> None:
        super().__init__(store, guard)
        self._refused: set[str] = set()

    async def get(self, key: str) -> Entry | None:
        entry = await super().get(key)
        # A source whose write was just refused still knows its position, and is about to store it again.
        if entry is None and _is_state(key) and key not in self._refused:
            await self._guard.explain_missing_cursor()
        self._refused.discard(key)
        return entry

    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        if (written := await super().compare_and_set(key, value, revision, ttl)) is None:
            self._refused.add(key)
        return written

    async def _written(self, key: str) -> None:
        if _is_state(key):
            await super()._written(key)


def _is_state(cursor_key: str) -> bool:
    """Notes about crashes lie among the cursors, and any flow can do without them."""
    return not cursor_key.startswith(".")


def _digest(settings: CacheSettings) -> str:
    """Of where the state is. A Flow that is pointed at another store expects nothing of it."""
    place: list[object] = [settings.type]
    if settings.type == "nats":
        from flowgen.clients.nats import without_secrets

        servers = sorted(without_secrets(settings.url).split(","))
        place += [
            servers,
            settings.credentials_path,
            settings.domain,
            settings.runtime.db_name,
            settings.system.db_name,
        ]
    return hashlib.sha256(orjson.dumps(place)).hexdigest()[:12]
