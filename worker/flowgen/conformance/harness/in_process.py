"""Runs a flow on a real worker in this process. The flow may also use `feed`, `probe` and the test's own types."""

import asyncio
import contextlib
import os
import textwrap
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowgen.api.stats import TaskStats
from flowgen.conformance.harness.probes import Feed, FeedConfig, Probe, ProbeConfig
from flowgen.conformance.harness.watching import eventually
from flowgen.flows.app_config import AppConfig, merged
from flowgen.flows.catalogue import TASK_TYPES, StandIn, TaskType
from flowgen.flows.checking import check_flow
from flowgen.flows.documents import parse_documents
from flowgen.flows.loading import LoadedFlow
from flowgen.runtime.flow_runner import FlowRunner
from flowgen.runtime.worker import Worker
from flowgen.store.interface import Backend
from flowgen.store.resources import DirectoryResources

FREE_PORTS = {listener: {"port": 0} for listener in ("http_server", "mcp_server", "ai_gateway")}
_PROBES = (
    StandIn("feed", "", implemented_by=Feed, model=FeedConfig),
    StandIn("probe", "", implemented_by=Probe, model=ProbeConfig),
)


def as_flow(flow: Any) -> Any:
    """The value of `flow`, from YAML text or Python values that give a whole file, a flow or just its tasks."""
    if isinstance(flow, str):
        flow = parse_documents(textwrap.dedent(flow).encode())[0].value
    return {"tasks": flow} if isinstance(flow, list) else flow.get("flow", flow)


def load(
    flow: Any,
    config: Mapping[str, Any] | None = None,
    resources: Path | None = None,
    identity: str = "test",
    types: Sequence[TaskType] = (),
) -> LoadedFlow:
    """`types` are known to this flow beside the built-in ones."""
    app = AppConfig.model_validate(merged({**FREE_PORTS, "shutdown_timeout": "5s"}, config or {}))
    known = dict(TASK_TYPES)
    TASK_TYPES.update({kind.name: kind for kind in (*_PROBES, *types)})
    try:
        checked = check_flow(as_flow(flow), app, DirectoryResources(resources).read if resources else None, os.environ)
    finally:
        TASK_TYPES.clear()
        TASK_TYPES.update(known)
    assert checked.ok, [problem.message for problem in checked.problems]
    return LoadedFlow(Path(f"{identity}.yaml"), identity, identity, checked, app)


class Running:
    """A flow in this process. `flow["name"]` is the task of that name in the first parallel instance."""

    def __init__(self, worker: Worker, identity: str) -> None:
        self.worker = worker
        self.identity = identity
        self.finished = asyncio.create_task(worker.run())  # its result: whether everything was acked

    @property
    def runner(self) -> FlowRunner:
        return self.worker.runners[self.identity]

    def __getitem__(self, name: str) -> Any:
        return next(task for task in self.runner.graphs[0].tasks if task.name == name)

    def stats(self, name: str) -> TaskStats:
        return next(step.stats for step in self.runner.steps if step.config.name == name)

    def url(self, path: str = "", listener: str = "http_server") -> str:
        assert self.worker.listeners is not None, "no task of the flow serves"
        return f"http://127.0.0.1:{self.worker.listeners.port(listener)}{path}"

    async def ready(self, timeout: float = 20.0) -> None:
        await eventually(lambda: self.finished.done() or not self.worker.obstacles(), timeout, "the flow to start")
        if self.finished.done():
            self.finished.result()
        assert not self.worker.obstacles(), self.worker.obstacles()

    async def stop(self) -> bool:
        self.worker.stop()
        return await self.finished


@contextlib.asynccontextmanager
async def running(
    flow: Any,
    config: Mapping[str, Any] | None = None,
    resources: Path | None = None,
    credentials: Path | None = None,
    identity: str = "test",
    backend: Backend | None = None,
    ready: bool = True,
    types: Sequence[TaskType] = (),
) -> AsyncIterator[Running]:
    """Stops the flow at the end."""
    loaded = load(flow, config, resources, identity, types)
    worker = Worker(loaded.app, [loaded], resources, credentials)
    if backend is not None:
        worker.backend = backend
    started = Running(worker, identity)
    try:
        if ready:
            await started.ready()
        yield started
    finally:
        await started.stop()
