"""Runs a flow's elected sources while this worker holds the flow's lease."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from flowgen.api import FlowContext, Source, SourceConfig
from flowgen.api.context import Problem
from flowgen.api.retry import reconnect_wait
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.delivery.inlet import SourceInlet
from flowgen.errors import describe, is_transient
from flowgen.runtime import sources
from flowgen.runtime.waiting import all_of, cancel_all, first_of
from flowgen.store.leases import Lease, holder_name

_NO_STORE = ("", "StoreUnreachable")
_SECONDS_TO_STEP_DOWN = 5.0

Pull = Callable[[Source[Any], SourceInlet], Coroutine[Any, Any, None]]


def is_elected(config: SourceConfig, required: bool | None) -> bool:
    if isinstance(config, DeadLetterConfig):
        return False
    return config.listener is None and (config.runs_once if required is None else required)


class Election:
    def __init__(self, flow: FlowContext) -> None:
        self._flow = flow
        self._lease = Lease(flow.state.leases, holder_name())
        self._keeping: asyncio.Task[None] | None = None
        self._waiting_for: str | None = None
        self._log = structlog.get_logger().bind(flow=flow.name)

    @property
    def leading(self) -> bool:
        return self._keeping is not None and not self._keeping.done()

    @property
    def leader(self) -> str | None:
        """The worker for which this one stands by."""
        return self._waiting_for

    async def lead(self, elected: list[tuple[Source[Any], SourceInlet]], pull: Pull) -> None:
        """Returns when the sources have finished. Cancelling it stops them, but keeps the lease while they drain."""
        while True:
            for _, inlet in elected:
                inlet.set_exhausted(True)  # a buffer must not wait for a standby's source
            await self._acquire()
            keeping = self._keeping = asyncio.create_task(self._lease.keep())
            for _, inlet in elected:
                inlet.cursors.epoch = self._lease.epoch
            await first_of(all_of(pull(*pair) for pair in elected), asyncio.wait([keeping]))
            if not keeping.done():
                return
            keeping.result()
            self._log.warning("Lost the lease, so its sources stand by")
            for _, inlet in elected:
                inlet.withdraw_all()
            finishing = all_of(sources.finish(*pair) for pair in elected)
            await first_of(finishing, asyncio.sleep(_SECONDS_TO_STEP_DOWN))

    async def resign(self) -> None:
        """Lets a standby take over at once. Call it after the cursors are written."""
        try:
            if self._keeping is not None and not self._keeping.done():
                await cancel_all([self._keeping])
                await self._lease.release()
        finally:
            self._lease.unlock()

    async def _acquire(self) -> None:
        for failures in itertools.count(1):
            try:
                await self._lease.acquire(self._stand_by)
                break
            except Exception as error:
                if not is_transient(error):
                    raise
                if _NO_STORE not in self._flow.problems:
                    self._log.warning("Cannot reach the lease", error=describe(error))
                self._flow.problems[_NO_STORE] = Problem(*_NO_STORE, f"cannot reach the lease: {describe(error)}")
                await asyncio.sleep(min(reconnect_wait(failures), 2.0))
        self._flow.problems.pop(_NO_STORE, None)
        # Winning at once is the ordinary case, on a laptop above all, and no news.
        (self._log.info if self._waiting_for else self._log.debug)("Became the leader", epoch=self._lease.epoch)
        self._waiting_for = None

    def _stand_by(self, leader: str) -> None:
        self._flow.problems.pop(_NO_STORE, None)
        if leader != self._waiting_for:
            self._waiting_for = leader
            why = ". Another process runs this flow with the same state file; waiting for it to end"
            self._log.info("Standing by" + why * self._lease.has_lock, leader=leader)
