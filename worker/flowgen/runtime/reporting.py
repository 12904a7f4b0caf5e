"""Tells the operator of a pod's health and lasting problems, through its entry in the Flow's status ConfigMap."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING

import structlog

from flowgen.api.context import Problem
from flowgen.errors import FlowgenError, describe
from flowgen.flows.resource import STATUS_VARIABLE, PodReport
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.runtime.pod_report import PodReports

if TYPE_CHECKING:
    from flowgen.clients.kubernetes import Kubernetes

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_WRITES = 2.0
_SECONDS_FOR_LAST_WRITE = 2.0


@contextlib.asynccontextmanager
async def reporting(
    problems: Callable[[], Iterable[Problem]],
    obstacles: Callable[[], object],
    flows: Callable[[], Iterable[WatchedFlow]] = list,
) -> AsyncIterator[None]:
    """Reports while the block runs, and once more at its end. It does nothing in a worker that no operator started."""
    if not (os.environ.get(STATUS_VARIABLE) and os.environ.get("POD_NAME")):
        yield
        return
    reporter, reports = _Reporter(os.environ[STATUS_VARIABLE], os.environ["POD_NAME"]), PodReports()

    async def watch() -> None:
        while True:
            report = reports.current(time.monotonic(), problems(), list(flows()))
            # Only a ready worker withdraws a report, or each restart of a crash loop would.
            tried = (report.problems or report.unhealthy or not obstacles()) and await reporter.tell(report)
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES if tried else _SECONDS_BETWEEN_LOOKS)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.wait([watching])
        # Why a flow cannot start is known only as the worker exits.
        if (last := reports.current(time.monotonic(), problems(), list(flows()), at_exit=True)).problems:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reporter.tell(last), _SECONDS_FOR_LAST_WRITE)
        await reporter.close()


class _Reporter:
    def __init__(self, config_map: str, pod: str) -> None:
        self._config_map = config_map
        self._pod = pod
        self._api: Kubernetes | None = None
        # None: unknown, since an earlier container of this pod may have left a report.
        self._told: PodReport | None = None
        self._failing = False

    async def tell(self, report: PodReport) -> bool:
        """Returns whether there was anything new to write."""
        if report == self._told:
            return False
        # Imported late, so that a worker outside a cluster does not load aiohttp for it.
        from flowgen.clients.kubernetes import Kubernetes

        self._told = None
        text = None if report == PodReport(problems=[]) else report.model_dump_json()
        try:
            self._api = self._api or Kubernetes()
            await self._api.config_map(self._config_map).update({self._pod: text})
        except FlowgenError as error:
            if not self._failing:
                structlog.get_logger().warning("Cannot report to the Flow's status", error=describe(error))
            self._failing = True
        else:
            self._told, self._failing = report, False
        return True

    async def close(self) -> None:
        if self._api is not None:
            await self._api.close()
