"""Runs a flow with its sources replaced by ones that this process feeds, for `flowgen test` and `flowgen replay`."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from flowgen.api import Inlet, Source, SourceConfig, Task, TaskConfig
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.delivery.inlet import SourceInlet
from flowgen.engine.graph import Graph
from flowgen.errors import PermanentError
from flowgen.flows.catalogue import StandIn
from flowgen.flows.checking import CheckedTask
from flowgen.flows.loading import LoadedFlow
from flowgen.runtime.worker import Worker
from flowgen.store.interface import Backend


class Injected(Source[SourceConfig]):
    """It has finished once `done` is set."""

    inlet: SourceInlet | None = None

    async def start(self) -> None:
        self.done = asyncio.Event()

    async def run(self, inlet: Inlet) -> None:
        assert isinstance(inlet, SourceInlet)
        self.inlet = inlet
        await self.done.wait()


def replaced(task: CheckedTask, implementation: type[Task[Any]], config: TaskConfig) -> CheckedTask:
    kind = StandIn(task.type.label, "", implemented_by=implementation, model=type(config))
    return dataclasses.replace(task, type=kind, config=config)


def with_injected_sources(flow: LoadedFlow, tasks: list[CheckedTask]) -> LoadedFlow:
    """Only the flow's own state is kept: it listens on no port, takes no lease, and runs in one copy."""
    assert flow.checked.settings is not None
    tasks = list(tasks)
    for index, task in enumerate(tasks):
        if isinstance(config := task.config, SourceConfig) and not isinstance(config, DeadLetterConfig):
            window = (
                1 if config.keeps_order() and config.listener is None and not config.runs_once else config.max_in_flight
            )
            max_bytes = config.max_bytes if isinstance(config.max_bytes, float) else None
            plain = SourceConfig(
                name=config.name, max_in_flight=window if isinstance(window, int) else None, max_bytes=max_bytes
            )
            tasks[index] = replaced(task, Injected, plain)
    settings = flow.checked.settings.model_copy(update={"require_leader_election": False, "parallel_instances": 1})
    app = flow.app.model_copy(update={"health": None, "stay_up": False})
    return dataclasses.replace(flow, checked=dataclasses.replace(flow.checked, tasks=tasks, settings=settings), app=app)


@dataclasses.dataclass
class Injection:
    graph: Graph[SourceInlet]
    sources: dict[str, Injected]

    def inlet(self, name: str) -> SourceInlet:
        inlet = self.sources[name].inlet
        assert inlet is not None
        return inlet


@contextlib.asynccontextmanager
async def injecting(
    flow: LoadedFlow, resources: Path | None, credentials: Path | None = None, backend: Backend | None = None
) -> AsyncIterator[Injection]:
    """The end of the block waits until all that was submitted has settled."""
    worker = Worker(flow.app, [flow], resources, credentials)
    worker.backend = backend or worker.backend
    running = asyncio.create_task(worker.run())
    try:
        while not running.done() and not ((runner := worker.runners.get(flow.identity)) and runner.ready):
            await asyncio.sleep(0.002)
        if running.done():
            running.result()
            raise PermanentError(" ".join(problem.message for problem in worker.problems()) or "the flow cannot start")
        (graph,) = worker.runners[flow.identity].graphs
        sources = {source.name: source for source, _ in graph.sources if isinstance(source, Injected)}
        yield Injection(graph, sources)
        for source in sources.values():
            source.done.set()
        await asyncio.shield(running)
    finally:
        worker.stop()
        await running
