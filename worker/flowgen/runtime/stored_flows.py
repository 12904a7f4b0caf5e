"""Runs the flows that are kept in NATS, and follows every change to them and to the resources that they load."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

import structlog

from flowgen.api.retry import reconnect_wait
from flowgen.errors import TransientError, describe, traceback_fields
from flowgen.flows.loading import LoadedFlow, Loader
from flowgen.observability.notices import Notice
from flowgen.runtime.waiting import cancel_all, first_of
from flowgen.store.nats_files import NatsFiles

# Runs a flow under a name until it finishes or the event is set, and raises if it cannot start.
RunFlow = Callable[[LoadedFlow, str, asyncio.Event], Coroutine[Any, Any, None]]


@dataclass
class _Slot:
    """The successive versions of one flow."""

    wanted: LoadedFlow | None = None
    running: LoadedFlow | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Verdict:
    """What checking a flow's text gave. It holds while the text and the resources that were read stay the same."""

    text: bytes
    resources: dict[str, bytes | None]
    flow: LoadedFlow | None
    errors: list[str]  # why this version does not run
    taken_up: bool = False
    clash: str | None = None


class StoredFlows:
    def __init__(
        self,
        flows: NatsFiles,
        resources: NatsFiles | None,
        new_loader: Callable[[], Loader],
        from_files: Sequence[LoadedFlow],
        run_flow: RunFlow,
        forget: Callable[[str], None],
    ) -> None:
        """`forget` is given the identity of a flow that has been deleted and has stopped."""
        self.obstacle: str | None = "starting"  # until the bucket has been read once
        self._flows = flows
        self._resources = resources
        self._new_loader = new_loader
        self._from_files = from_files
        self._run_flow = run_flow
        self._forget = forget
        self._contents: dict[NatsFiles, dict[str, bytes]] = {}
        self._verdicts: dict[str, _Verdict] = {}
        self._slots: dict[str, _Slot] = {}
        self._keepers: set[asyncio.Task[None]] = set()
        self._outdated = asyncio.Event()
        self._log = structlog.get_logger()

    def running(self) -> list[LoadedFlow]:
        return [flow for slot in self._slots.values() if (flow := slot.running or slot.wanted)]

    def notices(self) -> list[Notice]:
        found = []
        if self.obstacle not in (None, "starting"):
            found.append(Notice("The stored flows cannot be read.", [str(self.obstacle)]))
        for identity, verdict in self._verdicts.items():
            if errors := verdict.errors or ([verdict.clash] if verdict.clash and not verdict.taken_up else []):
                outcome = "The last good version goes on." if identity in self._slots else "It is not running."
                found.append(Notice(f"The stored flow {identity} was refused. {outcome}", errors))
        return found

    async def run(self, stopping: asyncio.Event) -> None:
        """Returns once the worker has stopped the flows, which it does after `stopping`."""
        followers = (self._follow(files) for files in (self._flows, self._resources) if files)
        try:
            await first_of(*followers, self._keep_up(), stopping.wait())
            await asyncio.gather(*self._keepers)
        finally:
            await cancel_all(list(self._keepers))

    async def _follow(self, files: NatsFiles) -> None:
        for failures in itertools.count(1):
            try:
                async with contextlib.aclosing(files.follow()) as versions:
                    async for contents in versions:
                        self._contents[files] = contents
                        self._outdated.set()
            except TransientError as error:
                if self.obstacle != describe(error):
                    self.obstacle = describe(error)
                    self._log.warning("Cannot read the stored flows yet", error=self.obstacle)
            await asyncio.sleep(reconnect_wait(failures))

    async def _keep_up(self) -> None:
        while True:
            await self._outdated.wait()
            self._outdated.clear()
            if all(files in self._contents for files in (self._flows, self._resources) if files):
                await self._apply(
                    self._contents[self._flows], self._contents[self._resources] if self._resources else {}
                )
                if self.obstacle:
                    self.obstacle = None
                    self._log.info("Watching for stored flows", bucket=self._flows.bucket.name, found=len(self._slots))

    async def _apply(self, texts: dict[str, bytes], resources: dict[str, bytes]) -> None:
        for identity in self._verdicts.keys() - texts.keys():
            del self._verdicts[identity]
            if identity in self._slots:
                self._log.info("Removing a stored flow", flow=identity)
                self._want(identity, None)
            else:
                self._forget(identity)
        for identity, text in texts.items():
            known = self._verdicts.get(identity)
            if not known or known.text != text or any(resources.get(k) != v for k, v in known.resources.items()):
                self._verdicts[identity] = await asyncio.to_thread(self._check, identity, text, resources)
            verdict = self._verdicts[identity]
            if verdict.flow is None or verdict.taken_up:
                continue
            if (clash := self._clash(verdict.flow)) is None:
                verdict.taken_up = True
                self._log.info("Loading a stored flow", flow=identity)
                self._want(identity, verdict.flow)
            elif clash != verdict.clash:
                verdict.clash = clash
                self._log.error("A stored flow is not loaded", flow=identity, error=clash)

    def _check(self, identity: str, text: bytes, resources: dict[str, bytes]) -> _Verdict:
        loader = self._new_loader()
        flow, read = loader.load_stored(self._flows.prefix + identity, identity, text, resources)
        for found in loader.diagnostics:
            (self._log.warning if found.warning else self._log.error)(found.message, file=found.place, flow=identity)
        if flow is None:
            outcome = "the last good version goes on" if identity in self._slots else "it is not loaded"
            self._log.error(f"A stored flow has errors; {outcome}", flow=identity)
        errors = [f"{found.place}: {found.message}" for found in loader.diagnostics if not found.warning]
        return _Verdict(text, {key: resources.get(key) for key in read}, flow, errors)

    def _others(self, flow: LoadedFlow) -> list[LoadedFlow]:
        slots = (slot for identity, slot in self._slots.items() if identity != flow.identity)
        return [*self._from_files, *(other for slot in slots for other in (slot.running, slot.wanted) if other)]

    def _clash(self, flow: LoadedFlow) -> str | None:
        owners = {claim: other.file for other in self._others(flow) for claim in other.claims()}
        return next((f"{claim} already belongs to {owners[claim]}" for claim in flow.claims() if claim in owners), None)

    def _want(self, identity: str, flow: LoadedFlow | None) -> None:
        if identity not in self._slots:
            self._slots[identity] = _Slot()
            keeper = asyncio.create_task(self._keep(identity, self._slots[identity]))
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        self._slots[identity].wanted = flow
        self._slots[identity].changed.set()

    async def _keep(self, identity: str, slot: _Slot) -> None:
        """Runs one version after another, so that each has drained before the next starts."""
        last_good = None
        while flow := slot.wanted:
            slot.changed.clear()
            slot.running = flow
            self._outdated.set()  # the version before may have held a route that another flow waits for
            taken = any(other.name == flow.name for other in self._others(flow))
            try:
                await self._run_flow(flow, identity if taken else flow.name, slot.changed)
                last_good = flow
            except Exception as error:
                self._log.error(
                    "The flow cannot start", flow=identity, error=describe(error), **traceback_fields(error)
                )
                if not slot.changed.is_set():
                    slot.wanted, last_good = (last_good if last_good and not self._clash(last_good) else None), None
                    if slot.wanted:
                        self._log.warning("Going back to the last good version", flow=identity)
                        if (verdict := self._verdicts.get(identity)) and verdict.flow is flow:
                            verdict.errors = [f"The flow cannot start: {describe(error)}"]
                    continue
            if not slot.changed.is_set():
                break
        del self._slots[identity]
        if identity not in self._verdicts:
            self._forget(identity)
        self._outdated.set()
