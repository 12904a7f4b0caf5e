"""One process: its flows, and the store, listeners and metrics that they share."""

import asyncio
import collections
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from flowgen.api import FlowContext
from flowgen.api.context import Problem, Shared
from flowgen.api.retry import reconnect_wait
from flowgen.clients.credentials import Credentials
from flowgen.engine.graph import Step
from flowgen.errors import describe, is_transient, missing_extra, traceback_fields
from flowgen.flows.app_config import AppConfig
from flowgen.flows.loading import LoadedFlow, Loader
from flowgen.flows.resource import STATUS_VARIABLE
from flowgen.observability.failed_events import keep_failed_events
from flowgen.observability.notices import Notice
from flowgen.observability.watched_flow import WatchedFlow, keep_looking
from flowgen.runtime.flow_runner import FlowRunner
from flowgen.runtime.reporting import reporting
from flowgen.runtime.waiting import all_of, first_of
from flowgen.store.backends import make_backend
from flowgen.store.interface import Backend, FlowState, StateWithheld
from flowgen.store.memory import MemoryBackend
from flowgen.store.resources import BundledResources, DirectoryResources, NoResources, Resources

if TYPE_CHECKING:
    from flowgen.observability.tracing import Tracer
    from flowgen.runtime.stored_flows import StoredFlows
    from flowgen.serving.health import HealthListener
    from flowgen.serving.listeners import Listeners
    from flowgen.store.nats_files import NatsFiles

# Events pass from task to task by nested calls, a few frames each, down the graph and back up.
_STACK_FRAMES = 5000
_SECONDS_TO_CLOSE = 2.0


class Worker:
    def __init__(
        self,
        app: AppConfig,
        flows: Sequence[LoadedFlow],
        resources: Path | None = None,
        credentials: Path | None = None,
        new_loader: Callable[[], Loader] | None = None,
    ) -> None:
        """`new_loader` checks the flows of `flows.cache`; without it, only `flows` run."""
        self.app = app
        self.runners: dict[str, FlowRunner] = {}
        self.watched: dict[str, WatchedFlow] = {}
        self.shared = Shared()
        self.health: HealthListener | None = None
        self.is_served_by_owner = False  # its owner has a health listener, which outlives it
        self.outlasts_failures = False  # it stays up though a flow cannot start, for the live view to say why
        self.restarts_flows = True  # when one of their tasks dies
        self.listeners: Listeners | None = None
        self._flows = flows
        self._resources: Resources = DirectoryResources(resources) if resources else NoResources()
        self._credentials = Credentials(credentials or Path(app.credentials.path or "."))
        self.backend = self._backend()
        self._stored_resources = self._stored_files("resources")
        self._stored_flows = self._follow_stored_flows(new_loader)
        self._was_ready = False
        self._all_started = True
        self._all_acked = True
        self._stopping = asyncio.Event()
        self._log = structlog.get_logger()

    def stop(self) -> None:
        self._stopping.set()

    def obstacles(self) -> list[str]:
        """Why the worker is not ready; empty when it is."""
        if self._stopping.is_set():
            return ["stopping"]
        found = []
        flows = list(self._flows)
        # Stored flows count only at first, or one edit would take every other flow's routes out of service.
        if self._stored_flows and not self._was_ready:
            flows += self._stored_flows.running()
            if self._stored_flows.obstacle:
                found.append(f"stored flows: {self._stored_flows.obstacle}")
        for flow in flows:
            runner, watched = self.runners.get(flow.identity), self.watched.get(flow.identity)
            if cause := watched and (watched.start_error or watched.store_problem):
                found.append(f"{flow.name}: {cause}")
            elif not (watched and watched.finished) and not (runner and runner.ready):
                problems = runner.context.problems.values() if runner else ()
                found += [f"{flow.name}/{task}: {message}" for task, _, message in problems] or [
                    f"{flow.name}: starting"
                ]
        self._was_ready |= not found
        return found

    def problems(self) -> list[Problem]:
        """What is wrong, whether or not the worker is ready."""
        found = [problem for runner in self.runners.values() for problem in runner.context.problems.values()]
        for flow in self.watched.values():
            if flow.start_error is not None:
                found.append(Problem("", "CannotStart", f"The flow cannot start: {flow.start_error}"))
            if flow.store_problem is not None:
                found.append(Problem("", flow.store_reason, f"The flow {flow.store_problem}"))
        return found

    def notices(self) -> list[Notice]:
        return self._stored_flows.notices() if self._stored_flows else []

    async def run(self) -> bool:
        """Runs until every flow has finished, or until `stop`. Returns whether everything was acked."""
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _STACK_FRAMES))
        try:
            await self._start_health()
            async with reporting(self.problems, self.obstacles, self.watched.values):
                await first_of(self._run_flows(), self._relay_stop(), keep_looking(self.watched.values))
        finally:
            await first_of(self._close(), asyncio.sleep(_SECONDS_TO_CLOSE))
        return self._all_started and self._all_acked and all(runner.all_acked for runner in self.runners.values())

    async def _run_flows(self) -> None:
        # Names label metrics, so two flows that share one are told apart by their identities.
        names = collections.Counter(flow.name for flow in self._flows)
        work = [self._run_flow(flow, flow.name if names[flow.name] == 1 else flow.identity) for flow in self._flows]
        await all_of([*work, self._stored_flows.run(self._stopping)] if self._stored_flows else work)
        if self.app.stay_up and (self._all_started or self.outlasts_failures):
            await self._stopping.wait()

    async def _run_flow(self, flow: LoadedFlow, name: str) -> None:
        watched = self.watched[flow.identity] = WatchedFlow(name)
        try:
            await self._run_until(flow, watched, asyncio.Event())
            watched.finished = True
        except Exception as error:
            watched.start_error, self._all_started = describe(error), False
            self._log.error("The flow cannot start", flow=name, error=describe(error), **traceback_fields(error))

    async def _run_stored_flow(self, flow: LoadedFlow, name: str, replaced: asyncio.Event) -> None:
        """It stays watched when it has finished or cannot start, until it is replaced or deleted."""
        taken = any(other.name == name for identity, other in self.watched.items() if identity != flow.identity)
        watched = self.watched[flow.identity] = WatchedFlow(flow.identity if taken else name)
        try:
            await self._run_until(flow, watched, replaced)
            watched.finished = True
        except Exception as error:
            watched.start_error = describe(error)
            raise
        finally:
            if runner := self.runners.pop(flow.identity, None):
                self._all_acked &= runner.all_acked or not self._stopping.is_set()

    def _forget_stored_flow(self, identity: str) -> None:
        if all(flow.identity != identity for flow in self._flows):
            self.watched.pop(identity, None)

    async def _run_until(self, flow: LoadedFlow, watched: WatchedFlow, replaced: asyncio.Event) -> None:
        opened: list[FlowState] = []

        async def open_store() -> None:
            opened.append(await self._open_store(flow, watched))

        await first_of(open_store(), self._stopping.wait(), replaced.wait())
        if not opened or self._stopping.is_set() or replaced.is_set():
            return
        runner = watched.running = self.runners[flow.identity] = self._runner(flow, watched.name, opened[0])
        runner.may_restart = self.restarts_flows

        async def stop_when_replaced() -> None:
            await replaced.wait()
            runner.stop()

        relay = asyncio.create_task(stop_when_replaced())
        try:
            await runner.run()
        finally:
            relay.cancel()
            await runner.context.per_flow.close()

    async def _open_store(self, flow: LoadedFlow, watched: WatchedFlow) -> FlowState:
        """Tries for ever: to go on in memory would repeat work, and let every replica lead."""
        failures = itertools.count(1)
        try:
            while True:
                try:
                    if self._stored_resources:
                        await self._stored_resources.bucket.open()
                    return await self._guarded(flow, await self.backend.open(flow.identity))
                except Exception as error:
                    if not is_transient(error):
                        raise
                    watched.store_reason, problem = "StoreUnavailable", f"cannot open the store: {describe(error)}"
                    if isinstance(error, StateWithheld):
                        watched.store_reason, problem = error.reason, error.why
                    if watched.store_problem != problem:
                        watched.store_problem = problem
                        self._log.warning("Waiting for the store", flow=watched.name, error=describe(error))
                await asyncio.sleep(reconnect_wait(next(failures)))
        finally:
            watched.store_problem = None

    async def _guarded(self, flow: LoadedFlow, state: FlowState) -> FlowState:
        status, settings = os.environ.get(STATUS_VARIABLE), self.app.cache
        if not (status and flow.incarnation) or isinstance(self.backend, MemoryBackend):
            return state
        from flowgen.runtime.state_guard import StateGuard

        return await StateGuard(state, settings, flow.incarnation, status).admit(flow.checked)

    def _backend(self) -> Backend:
        """The operator gives all Flows one store, but cannot see whether a namespace has the Secret with its login."""
        cache = self.app.cache
        is_managed = STATUS_VARIABLE in os.environ and not self.app.flows.stored
        if is_managed and cache.credentials_path and not self._credentials.resolve(cache.credentials_path).exists():
            from flowgen.flows.statefulness import keeps_state

            if cache.type == "nats" and not any(keeps_state(flow.checked) for flow in self._flows):
                message = "The store's login is missing; the flow keeps no state, so it runs without the store"
                structlog.get_logger().warning(message, path=cache.credentials_path)
                return MemoryBackend()
        return make_backend(cache, self._credentials)

    def _stored_files(self, section: str) -> "NatsFiles | None":
        if (settings := getattr(self.app, section).stored) is None:
            return None
        from flowgen.store.nats_files import NatsFiles

        return self.shared.get(
            NatsFiles, lambda: NatsFiles(section, settings, self.app.cache, self._credentials), section
        )

    def _follow_stored_flows(self, new_loader: Callable[[], Loader] | None) -> "StoredFlows | None":
        if new_loader is None or (files := self._stored_files("flows")) is None:
            return None
        from flowgen.runtime.stored_flows import StoredFlows

        return StoredFlows(
            files, self._stored_resources, new_loader, self._flows, self._run_stored_flow, self._forget_stored_flow
        )

    def _runner(self, flow: LoadedFlow, name: str, state: FlowState) -> FlowRunner:
        checked = flow.checked
        assert checked.settings is not None
        steps = [Step(task.type.label, task.type.task_class(), task.config, task.parents) for task in checked.tasks]
        if self.health is not None or self.is_served_by_owner:
            keep_failed_events(steps)
        if any(source.listener for source in checked.sources()):
            from flowgen.serving.listeners import Listeners

            self.listeners = self.shared.get(
                Listeners, lambda: Listeners(self.app.host, self.app.servers(), self._credentials)
            )
        resources = DirectoryResources(flow.resources) if flow.resources else self._resources
        if self._stored_resources:
            from flowgen.store.nats_files import NatsResources

            resources = NatsResources(self._stored_resources, resources, self.app.flows.allows_python)
        if flow.bundled_resources:
            resources = BundledResources(flow.bundled_resources, resources)
        context = FlowContext(
            name, flow.identity, state, resources, self._credentials, self.shared, incarnation=flow.incarnation
        )
        context.labels, context.tracer = checked.settings.labels, self._tracer()
        return FlowRunner(steps, context, checked.settings, flow.app.shutdown_timeout)

    def _tracer(self) -> "Tracer | None":
        if (settings := self.app.telemetry) is None or not settings.sends_traces:
            return None
        try:
            from flowgen.observability.tracing import Tracer

            return self.shared.get(Tracer, lambda: Tracer(settings))
        except ImportError as error:
            raise missing_extra("telemetry", "telemetry", error) from None

    async def _relay_stop(self) -> None:
        await self._stopping.wait()
        self._log.info("Stopping")
        if self.listeners is not None:
            # A Service goes on sending requests for a moment after the pod is told to stop.
            self.listeners.announce_shutdown()
            await asyncio.sleep(self.app.shutdown_delay)
        for runner in self.runners.values():
            runner.stop()
        await asyncio.Future()

    async def _start_health(self) -> None:
        if self.is_served_by_owner or self.app.health is None or not self.app.health.enabled:
            return
        from flowgen.serving.health import HealthListener

        self.health = HealthListener.with_metrics(self.obstacles, self.watched.values, self.notices)
        await self.health.start(self.app.host, self.app.health.port)

    async def _close(self) -> None:
        await self.shared.close()
        await self.backend.close()
        if self.health is not None:
            await self.health.close()
