"""The life of one flow: start its tasks, run its sources, restart it if a task dies, and drain it."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Iterable
from typing import Any

import structlog

from flowgen.api import FlowContext, Source, Task
from flowgen.api.context import CANNOT_CONNECT, Problem
from flowgen.api.retry import reconnect_wait
from flowgen.delivery.inlet import SourceInlet, build_graph
from flowgen.engine.graph import Graph, Step
from flowgen.engine.supervisor import without_exit
from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.flows.model import FlowSettings
from flowgen.runtime import sources
from flowgen.runtime.election import Election, is_elected
from flowgen.runtime.waiting import all_of, cancel_all, first_of, until_all_end, until_it_works

# Of the time to stop, this much is kept for the last acks and cursors, and as much again for disconnecting.
_RESERVE_SHARE = 0.1
_LONGEST_RESERVE = 2.0
_STEADY_SECONDS = 60.0
_DIED = ("", "TaskDied")


class FlowRunner:
    def __init__(self, steps: list[Step], context: FlowContext, settings: FlowSettings, shutdown_timeout: float):
        self.steps = steps
        self.context = context
        self.graphs: list[Graph[SourceInlet]] = []
        self.ready = False
        self.restarts = 0
        self.may_restart = True
        self.last_death: str | None = None
        self.all_acked = True
        self._settings = settings
        self._shutdown_timeout = settings.shutdown_timeout or shutdown_timeout
        self._election: Election | None = None
        self._stopping = asyncio.Event()
        self._log = structlog.get_logger().bind(flow=context.name)

    @property
    def leading(self) -> bool | None:
        """None when no source of the flow is elected."""
        return None if self._election is None else self._election.leading

    @property
    def leader(self) -> str | None:
        return None if self._election is None else self._election.leader

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self) -> None:
        self.ready = False
        self._stopping.set()

    async def run(self) -> None:
        """Returns once every source has finished, or after `stop`. Raises if the flow can never start."""
        deaths = 0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                await self._run_once()
                return
            except Exception as error:
                if not self.may_restart or (not self.restarts and not isinstance(error, _TaskDied)):
                    raise
                self.restarts += 1
                deaths = 1 if time.monotonic() - began > _STEADY_SECONDS else deaths + 1
                self.last_death = describe(error)
                self.context.problems[_DIED] = Problem(*_DIED, self.last_death)
                cause = error.__cause__ or error
                trace = None if isinstance(cause, FlowgenError) else cause
                self._log.error("Restarting the flow", error=describe(error), exc_info=trace)
            await first_of(self._stopping.wait(), asyncio.sleep(reconnect_wait(deaths)))

    def sources(self) -> list[tuple[Source[Any], SourceInlet]]:
        return [pair for graph in self.graphs for pair in graph.sources]

    async def _run_once(self) -> None:
        crashes: asyncio.Queue[Exception] = asyncio.Queue()
        self.graphs = [
            build_graph(self.steps, self.context, crashes.put_nowait, first=instance == 0)
            for instance in range(self._settings.parallel_instances)
        ]
        tasks = [task for graph in self.graphs for task in graph.tasks]
        pulling: list[asyncio.Task[None]] = []
        try:
            await first_of(all_of(map(_start, tasks)), self._stopping.wait())
            if self._stopping.is_set():
                return
            for graph in self.graphs:
                graph.route_failures()
            required = self._settings.require_leader_election
            elected = [pair for pair in self.sources() if is_elected(pair[0].config, required)]
            pulling = [asyncio.create_task(self._pull(*pair)) for pair in self.sources() if pair not in elected]
            if elected:
                self._election = Election(self.context)
                pulling.append(asyncio.create_task(self._election.lead(elected, self._pull)))
            await asyncio.sleep(0)  # serving sources open their routes as they begin to run
            self.ready = not self._stopping.is_set()
            self._log.info("Flow started")
            steady = asyncio.get_running_loop().call_later(5, self.context.problems.pop, _DIED, None)
            try:
                await first_of(self._until_finished(pulling), _raise_first(crashes), self._stopping.wait())
            finally:
                steady.cancel()
        finally:
            self.ready = False
            await self._wind_down(tasks, pulling)

    async def _pull(self, source: Source[Any], inlet: SourceInlet) -> None:
        try:
            await sources.pull(source, inlet)
        except Exception as error:
            raise _TaskDied(f"task '{source.name}' died: {describe(error)}") from error

    async def _until_finished(self, pulling: list[asyncio.Task[None]]) -> None:
        await until_all_end(pulling)
        await self._until_drained()

    async def _until_drained(self) -> None:
        for _, inlet in self.sources():
            await inlet.wait_until_drained()

    async def _wind_down(self, tasks: list[Task[Any]], pulling: list[asyncio.Task[None]]) -> None:
        reserve = min(self._shutdown_timeout * _RESERVE_SHARE, _LONGEST_RESERVE)
        deadline = asyncio.get_running_loop().time() + self._shutdown_timeout
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline - 2 * reserve):
                    for _, inlet in self.sources():
                        inlet.set_exhausted(True)
                    await cancel_all(pulling, patience=self._shutdown_timeout / 2)
                    await self._until_drained()
        finally:
            left = sum(inlet.unfinished for _, inlet in self.sources())
            for graph in self.graphs:
                graph.abort()
        if left:
            self._log.error("Ran out of time to drain; the rest stays unacknowledged", messages=left)
        self.all_acked = not left and not any(inlet.gave_up for _, inlet in self.sources())
        if pulling:
            await self._by(deadline - reserve, "send the last acks", (sources.finish(*pair) for pair in self.sources()))
        resigning = [self._election.resign()] if self._election else []
        await self._by(deadline, "disconnect", (*resigning, *map(_close, tasks)))
        if pulling:
            from flowgen.observability.figures import figures_of

            stats = [step.stats for step in self.steps]
            acked, failed = sum(s.acked for s in stats), sum(s.nacked for s in stats)
            self._log.info("Flow stopped", acked=acked, failed=failed, summary=figures_of(self.steps))

    async def _by(self, deadline: float, what: str, work: Iterable[Coroutine[Any, Any, None]]) -> None:
        running = [asyncio.create_task(coroutine) for coroutine in work]
        if not running:
            return
        done, late = await asyncio.wait(running, timeout=max(deadline - asyncio.get_running_loop().time(), 0.05))
        for task in late:
            task.cancel()  # and not awaited: some clients never return while their server is down
        errors = [describe(error) for task in done if not task.cancelled() and (error := task.exception())]
        if late or errors:
            self._log.warning(f"Could not {what}", error="; ".join(errors) or "out of time")


class _TaskDied(FlowgenError):
    pass


async def _start(task: Task[Any]) -> None:
    try:
        with without_exit():
            await until_it_works(task.start, task.context, CANNOT_CONNECT)
    except PermanentError as error:
        raise PermanentError(f"task '{task.name}': {error}") from None


async def _close(task: Task[Any]) -> None:
    with without_exit():
        await task.close()


async def _raise_first(crashes: asyncio.Queue[Exception]) -> None:
    error = await crashes.get()
    raise _TaskDied(f"an error that belongs to no event: {describe(error)}") from error
