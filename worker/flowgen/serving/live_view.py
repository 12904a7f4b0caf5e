"""The live view's routes on the health listener: a page, the numbers that it shows, and taps."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from importlib.resources import files

from aiohttp import web

from flowgen.clients.loopback import is_loopback
from flowgen.errors import did_you_mean
from flowgen.events import json_codec
from flowgen.observability import taps
from flowgen.observability.overview import Overview
from flowgen.observability.running_flow import RunningFlow
from flowgen.observability.watched_flow import WatchedFlow

SECONDS_BETWEEN_SAMPLES = 0.2
MAX_TAPS = 16
_FILES = {
    "/": ("index.html", "text/html"),
    "/ui/view.js": ("view.js", "text/javascript"),
    "/ui/view.css": ("view.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class LiveView:
    def __init__(self, app: web.Application, flows: Callable[[], Iterable[WatchedFlow]]) -> None:
        self._watched = flows
        self._overviews: dict[str, Overview] = {}
        self._taps = 0
        for path in _FILES:
            app.router.add_get(path, self._file)
        app.router.add_get("/ui/state", self._state)
        app.router.add_get("/ui/tap", self._tap, allow_head=False)

    def _flows(self) -> list[RunningFlow]:
        return [flow.running for flow in self._watched() if flow.running is not None]

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        text = (files(__package__) / "page" / name).read_text("utf-8")
        return web.Response(text=text, content_type=kind, headers=_HEADERS)

    async def _state(self, request: web.Request) -> web.Response:
        flows, local = {flow.context.name: flow for flow in self._flows()}, _is_local(request)
        self._overviews = {name: self._overviews.get(name) or Overview() for name in flows}
        state = {"flows": [self._overviews[name].of(flow, with_errors=local) for name, flow in flows.items()]}
        return web.Response(body=json_codec.dumps(state), content_type="application/json", headers=_HEADERS)

    async def _tap(self, request: web.Request) -> web.StreamResponse:
        if not _is_local(request):
            raise web.HTTPForbidden(text="events are shown only on loopback; use kubectl port-forward")
        task, flow_name = request.query.get("task", ""), self._flow_of(request)
        if self._taps >= MAX_TAPS:
            raise web.HTTPTooManyRequests(text=f"there are {MAX_TAPS} taps already")
        response = web.StreamResponse(headers={**_HEADERS, "Content-Type": "application/x-ndjson"})
        self._taps += 1
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while request.transport is not None and not request.transport.is_closing():
                    # Found anew each time, since a restart replaces them.
                    graphs = [
                        graph for flow in self._flows() if flow.context.name == flow_name for graph in flow.graphs
                    ]
                    outlets = [one for graph in graphs for one in graph.outlets.values() if one.context.name == task]
                    if event := await taps.sample(outlets, patience=1.0):
                        await response.write(await asyncio.to_thread(taps.shown, event))
                        del event
                        await asyncio.sleep(SECONDS_BETWEEN_SAMPLES)
        finally:
            self._taps -= 1
        return response

    def _flow_of(self, request: web.Request) -> str:
        task, wanted = request.query.get("task", ""), request.query.get("flow")
        tasks = {flow.context.name: [step.config.name for step in flow.steps] for flow in self._flows()}
        if wanted is not None and wanted not in tasks:
            raise web.HTTPNotFound(text=f"there is no such flow; the flows are {', '.join(tasks)}")
        tasks = {name: names for name, names in tasks.items() if wanted in (None, name)}
        if not (found := [name for name, names in tasks.items() if task in names]):
            names = [name for names in tasks.values() for name in names]
            hint = did_you_mean(task[:100], names) or f" The tasks are {', '.join(names)}."
            raise web.HTTPNotFound(text=f"there is no such task.{hint}")
        if len(found) > 1:
            raise web.HTTPBadRequest(
                text=f"several flows have that task, so choose one with --flow: {', '.join(found)}"
            )
        return found[0]


def _is_local(request: web.Request) -> bool:
    """A mesh's sidecar comes from another 127 address or says whom it forwards, and a web page brings its own name."""
    forwarded = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
    try:
        host = request.url.host
    except ValueError:
        return False
    return request.remote in ("127.0.0.1", "::1", "::ffff:127.0.0.1") and is_loopback(host) and not forwarded
