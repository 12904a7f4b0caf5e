"""The health listener: /livez, /readyz, /metrics and the live view."""

from collections.abc import Callable, Iterable

import prometheus_client
import structlog
from aiohttp import web

from flowgen.errors import PermanentError
from flowgen.observability.masking import Mask
from flowgen.observability.metrics import FlowMetrics
from flowgen.observability.notices import Notice
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.serving.connections import Site
from flowgen.serving.live_view import LiveView


class HealthListener:
    """`obstacles` says why the worker is not ready, and is empty when it is."""

    def __init__(
        self,
        obstacles: Callable[[], list[str]],
        registry: prometheus_client.CollectorRegistry,
        flows: Callable[[], Iterable[WatchedFlow]],
        notices: Callable[[], list[Notice]] = list,
    ) -> None:
        self.port = 0
        self._obstacles = obstacles
        self._registry = registry
        app = web.Application()
        app.router.add_get("/livez", self._live)
        app.router.add_get("/healthz", self._live)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        LiveView(app, flows, notices)
        self._runner = web.AppRunner(app, shutdown_timeout=0.5)

    @classmethod
    def with_metrics(
        cls,
        obstacles: Callable[[], list[str]],
        flows: Callable[[], Iterable[WatchedFlow]],
        notices: Callable[[], list[Notice]],
    ) -> "HealthListener":
        registry = prometheus_client.CollectorRegistry()
        registry.register(FlowMetrics(flows))
        prometheus_client.ProcessCollector(registry=registry)
        return cls(obstacles, registry, flows, notices)

    async def start(self, host: str, port: int) -> None:
        await self._runner.setup()
        try:
            await Site(self._runner, host, port).start()
        except OSError as error:
            raise PermanentError(f"cannot listen on {host}:{port} (health.port): {error.strerror}") from None
        self.port = self._runner.addresses[0][1]
        structlog.get_logger().info("Serving health and metrics", url=f"http://{host}:{self.port}")

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _live(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        if not (obstacles := self._obstacles()):
            return web.Response(text="ok\n")
        return web.Response(text="\n".join(map(Mask().text, obstacles)) + "\n", status=503)

    async def _metrics(self, request: web.Request) -> web.Response:
        body = prometheus_client.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
