"""One flow of a worker as its owner sees it, from before it starts until after it has ended."""

import asyncio
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Literal, NamedTuple

import structlog

from flowgen.errors import describe
from flowgen.observability.health import Health
from flowgen.observability.running_flow import RunningFlow

_SECONDS_BETWEEN_LOOKS = 1.0
# Time in which the whole process stood still, as on a laptop that slept, is no evidence against a flow.
_MOST_SECONDS_FOR_A_LOOK = 3.0


class Phase(NamedTuple):
    name: Literal["starting", "waiting", "running", "standby", "restarting", "stopping", "finished", "failed"]
    why: str = ""  # it may quote an error


class WatchedFlow:
    def __init__(self, name: str) -> None:
        self.name = name
        self.running: RunningFlow | None = None  # None until its store is open
        self.store_problem: str | None = None
        self.store_reason = "StoreUnavailable"  # of that problem
        self.start_error: str | None = None
        self.finished = False
        self.health = Health(name)
        self._has_faulted = False

    def phase(self) -> Phase:
        flow = self.running
        if self.start_error is not None:
            return Phase("failed", f"The flow cannot start: {self.start_error}")
        if self.store_problem is not None:
            return Phase("waiting", f"The flow {self.store_problem}")
        if flow is None:
            return Phase("starting")
        if flow.stopping:
            return Phase("stopping")
        if self.finished:
            return Phase("finished", "Its sources have nothing more to send.")
        if not flow.ready:
            problems = flow.context.problems.values()
            why = "; ".join(f"{task}: {message}" if task else message for task, _, message in problems)
            return Phase("restarting" if flow.restarts else "waiting" if why else "starting", why)
        if flow.leader is not None:
            return Phase("standby", f"{flow.leader} holds the lease, and runs the sources that must run only once.")
        return Phase("running")

    def look(self, seconds: float) -> None:
        """Brings its health up to date, `seconds` after the last look. A fault in that must not stop any flow."""
        try:
            self.health.look(seconds, self.running, self.store_problem, self.start_error)
        except Exception as error:
            if not self._has_faulted:
                log = structlog.get_logger()
                log.error("Cannot judge the flow's health", flow=self.name, error=describe(error), exc_info=error)
            self._has_faulted = True


async def keep_looking(flows: Callable[[], Iterable[WatchedFlow]]) -> None:
    looked_at = monotonic()
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        before, looked_at = looked_at, monotonic()
        for flow in flows():
            flow.look(min(looked_at - before, _MOST_SECONDS_FOR_A_LOOK))
