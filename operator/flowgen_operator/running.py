"""Puts the operator together: answer probes, wait for the Lease, then watch and reconcile until told to stop."""

import asyncio
import os
import signal
import socket
from collections.abc import Coroutine
from typing import Any

import prometheus_client
from aiohttp import web

from flowgen.errors import PermanentError
from flowgen.serving.connections import Site
from flowgen_operator.api import Api
from flowgen_operator.checker import Checker
from flowgen_operator.claims import Claims
from flowgen_operator.lease import Lease
from flowgen_operator.metrics import Metrics
from flowgen_operator.names import MANAGER, Key
from flowgen_operator.options import Options
from flowgen_operator.reconciler import Reconciler
from flowgen_operator.rollout import Rollout
from flowgen_operator.watching import Watcher
from flowgen_operator.work_queue import WorkQueue

_RECONCILES_AT_ONCE = 4
_LONGEST_RECONCILE = 600


async def run(options: Options) -> None:
    api = Api()
    checker = Checker(options.check_timeout, options.check_memory)
    queue, metrics = WorkQueue(), Metrics()
    claims = Claims(api, options.namespaces)
    reconciler = Reconciler(api, checker, Rollout(api, options, queue.add), metrics, queue.add_later, claims)
    watcher = Watcher(api, options.namespaces, queue, reconciler.flows_that_read, reconciler.known_flows)
    # A restarted container has the same name and process id, and so resumes without waiting.
    identity = f"{socket.gethostname()}_{os.getpid()}"
    lease = Lease(api, Key(options.lease_namespace, MANAGER), identity, options.lease_seconds)

    async def lead() -> None:
        await lease.acquire()
        metrics.is_leader = True
        await _until_one_ends(
            lease.hold(),
            queue.run(reconciler.reconcile, _RECONCILES_AT_ONCE),
            watcher.resync(options.resync),
            watcher.watch(),
        )

    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    probes = await _serve_probes(options, queue, watcher, metrics)
    try:
        await _until_one_ends(lead(), stopping.wait())
    finally:
        await checker.close()
        await lease.release()
        await api.close()
        await probes.cleanup()


async def _until_one_ends(*jobs: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def _serve_probes(options: Options, queue: WorkQueue, watcher: Watcher, metrics: Metrics) -> web.AppRunner:
    async def live(_: web.Request) -> web.Response:
        if watcher.deaf:
            return web.Response(status=503, text="the watch on Flows has stopped reporting changes\n")
        if queue.longest_running() > _LONGEST_RECONCILE:
            return web.Response(status=503, text="a reconcile is stuck\n")
        return web.Response(text="ok\n")

    registry = prometheus_client.CollectorRegistry()
    registry.register(metrics)
    prometheus_client.ProcessCollector(registry=registry)

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(registry), headers=headers)

    app = web.Application()
    # A standby is ready too: an upgrade would otherwise wait for the pod that it is meant to replace.
    app.add_routes([web.get("/livez", live), web.get("/readyz", live), web.get("/metrics", scrape)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await Site(runner, options.health_host, options.health_port).start()
    except OSError as error:
        raise PermanentError(f"cannot listen on port {options.health_port}: {error.strerror}") from None
    return runner
