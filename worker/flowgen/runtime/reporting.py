"""Tells the operator of a pod's lasting problems, through that pod's entry in the Flow's status ConfigMap."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING

import structlog

from flowgen.api.context import Problem
from flowgen.errors import FlowgenError, describe
from flowgen.flows.resource import MOST_PROBLEMS, STATUS_VARIABLE, PodReport, ReportedProblem

if TYPE_CHECKING:
    from flowgen.clients.kubernetes import Kubernetes

_SECONDS_BETWEEN_LOOKS = 0.5
# A report marks the Flow as failing, which one refused connection must not. A source takes 5 s to count as recovered.
_SECONDS_UNTIL_LASTING = 6.0
# Each write makes the operator reconcile, so a problem whose wording keeps changing must not write at every look.
_SECONDS_BETWEEN_WRITES = 2.0
_SECONDS_FOR_LAST_WRITE = 2.0
_LONGEST_MESSAGE = 500


@contextlib.asynccontextmanager
async def reporting(problems: Callable[[], Iterable[Problem]], obstacles: Callable[[], object]) -> AsyncIterator[None]:
    """Reports while the block runs, and once more at its end. It does nothing in a worker that no operator started."""
    if not (os.environ.get(STATUS_VARIABLE) and os.environ.get("POD_NAME")):
        yield
        return
    reporter = _Reporter(os.environ[STATUS_VARIABLE], os.environ["POD_NAME"])
    watching = asyncio.create_task(reporter.watch(problems, obstacles))
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.wait([watching])
        if last := list(problems()):
            # Why a flow cannot start is known only as the worker exits.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reporter.tell(last), _SECONDS_FOR_LAST_WRITE)
        await reporter.close()


class _Reporter:
    def __init__(self, config_map: str, pod: str) -> None:
        self._config_map = config_map
        self._pod = pod
        self._api: Kubernetes | None = None
        # None: unknown, since an earlier container of this pod may have left a report.
        self._told: list[Problem] | None = None
        self._failing = False

    async def watch(self, problems: Callable[[], Iterable[Problem]], obstacles: Callable[[], object]) -> None:
        since: dict[tuple[str, str], float] = {}
        while True:
            found, now = list(problems()), time.monotonic()
            since = {(task, reason): since.get((task, reason), now) for task, reason, _ in found}
            lasting = [item for item in found if now - since[item.task, item.reason] >= _SECONDS_UNTIL_LASTING]
            # Only a ready worker withdraws a report, or each restart of a crash loop would.
            tried = (lasting or not obstacles()) and await self.tell(lasting)
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES if tried and lasting else _SECONDS_BETWEEN_LOOKS)
            if self._failing:
                await asyncio.sleep(_SECONDS_BETWEEN_WRITES)

    async def tell(self, problems: list[Problem]) -> bool:
        """Returns whether there was anything new to write."""
        problems = sorted(set(problems))[:MOST_PROBLEMS]
        if problems == self._told:
            return False
        # Imported late, so that a worker outside a cluster does not load aiohttp for it.
        from flowgen.clients.kubernetes import Kubernetes

        self._told = None
        try:
            self._api = self._api or Kubernetes()
            await self._api.config_map(self._config_map).update({self._pod: _spelt(problems)})
        except FlowgenError as error:
            if not self._failing:
                structlog.get_logger().warning("Cannot report to the Flow's status", error=describe(error))
            self._failing = True
        else:
            self._told, self._failing = problems, False
        return True

    async def close(self) -> None:
        if self._api is not None:
            await self._api.close()


def _spelt(problems: list[Problem]) -> str | None:
    reported = [
        ReportedProblem(task=task, reason=reason, message=message[:_LONGEST_MESSAGE].encode(errors="replace").decode())
        for task, reason, message in problems
    ]
    return PodReport(problems=reported).model_dump_json() if reported else None
