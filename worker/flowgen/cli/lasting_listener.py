"""The health listener of `flowgen run`. It outlives each worker, so that the live view stays through reloads."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from flowgen.errors import PermanentError
from flowgen.flows.app_config import AppConfig
from flowgen.observability.notices import Notice
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.runtime.worker import Worker

if TYPE_CHECKING:
    from flowgen.serving.health import HealthListener


class LastingListener:
    def __init__(self, worker: Callable[[], Worker | None]) -> None:
        self.notices: list[Notice] = []
        self._worker = worker
        self._listener: HealthListener | None = None
        self._address: tuple[str, int] | None = None  # as configured, so its port may be 0

    @property
    def port(self) -> int | None:
        return None if self._listener is None else self._listener.port

    async def follow(self, app: AppConfig) -> None:
        """Moves only if the config names another address. If it cannot listen there, it stays and raises."""
        address = (app.host, app.health.port) if app.health and app.health.enabled else None
        if address == self._address:
            return
        before = self._address and self._listener and (self._address[0], self._listener.port)
        if self._listener is not None:  # first, since the new address may overlap with it
            await self._listener.close()
            self._listener = None
        try:
            self._listener = await self._open(*address) if address else None
        except PermanentError:
            self._listener = await self._open(*before) if before else None
            raise
        self._address = address

    async def _open(self, host: str, port: int) -> "HealthListener":
        from flowgen.serving.health import HealthListener

        listener = HealthListener.with_metrics(self._obstacles, self._flows, self._all_notices)
        await listener.start(host, port)
        return listener

    def _obstacles(self) -> list[str]:
        return worker.obstacles() if (worker := self._worker()) else ["no flows are loaded"]

    def _flows(self) -> Iterable[WatchedFlow]:
        return worker.watched.values() if (worker := self._worker()) else ()

    def _all_notices(self) -> list[Notice]:
        return [*self.notices, *(worker.notices() if (worker := self._worker()) else ())]
