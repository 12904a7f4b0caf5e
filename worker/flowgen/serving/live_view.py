"""The live view's routes on the health listener: a page, the numbers that it shows, failed events and taps."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

import orjson
from aiohttp import web

from flowgen.clients.loopback import is_loopback
from flowgen.errors import did_you_mean
from flowgen.events import json_codec
from flowgen.observability import taps
from flowgen.observability.failed_events import kept_by
from flowgen.observability.masking import Mask
from flowgen.observability.notices import Notice
from flowgen.observability.overview import ONLY_ON_LOOPBACK, Overview
from flowgen.observability.recent_samples import RecentSamples
from flowgen.observability.running_flow import RunningFlow
from flowgen.observability.watched_flow import WatchedFlow

MAX_TAPS = 16
_MOST_NOTICES = _MOST_ERRORS_OF_A_NOTICE = 20
_HEADERS_OF_PROXIES = ("x-forwarded-", "forwarded", "x-real-ip", "via")
_SCRIPTS = ("view", "dom", "status", "flow_list", "flow", "graph", "panel", "events")
_FILES = {
    "/": ("index.html", "text/html"),
    "/ui/view.css": ("view.css", "text/css"),
    **{f"/ui/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class LiveView:
    def __init__(
        self, app: web.Application, flows: Callable[[], Iterable[WatchedFlow]], notices: Callable[[], list[Notice]]
    ) -> None:
        self._watched = flows
        self._notices = notices
        self._overviews: WeakKeyDictionary[WatchedFlow, Overview] = WeakKeyDictionary()
        self._streams = 0
        self._recent: dict[tuple[str, str], RecentSamples] = {}
        for path in _FILES:
            app.router.add_get(path, self._file)
        app.router.add_get("/ui/state", self._state)
        app.router.add_get("/ui/failures", self._failures)
        app.router.add_get("/ui/samples", self._samples, allow_head=False)
        app.router.add_get("/ui/tap", self._tap, allow_head=False)
        app.on_cleanup.append(self._stop_sampling)

    def _flows(self) -> list[RunningFlow]:
        return [flow.running for flow in self._watched() if flow.running is not None]

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        text = (files(__package__) / "page" / name).read_text("utf-8")
        return web.Response(text=text, content_type=kind, headers=_HEADERS)

    async def _state(self, request: web.Request) -> web.Response:
        local = is_local(request)
        flows = [self._overviews.setdefault(flow, Overview()).of_watched(flow, local) for flow in self._watched()]
        notices = [_shown(notice, local) for notice in self._notices()[:_MOST_NOTICES]]
        return _json({"flows": flows, "notices": notices, "now": time.time()})

    async def _failures(self, request: web.Request) -> web.Response:
        flow_name, task = self._chosen_task(request)
        steps = (step for flow in self._flows() if flow.context.name == flow_name for step in flow.steps)
        kept = kept_by(next(step for step in steps if step.config.name == task))
        return _json({"failures": [orjson.Fragment(one.line) for one in reversed(kept)]})

    async def _samples(self, request: web.Request) -> web.Response:
        chosen = self._chosen_task(request)
        try:
            after = float(request.query.get("after", 0))
        except ValueError:
            raise web.HTTPBadRequest(text="`after` must be the `at` of an earlier sample") from None
        if chosen not in self._recent:
            self._check_room()
            recent = self._recent[chosen] = RecentSamples(lambda: self._next_sample(*chosen))
            recent.sampling.add_done_callback(lambda _: self._recent.pop(chosen))
        lines = self._recent[chosen].after(after)
        return _json({"samples": [{"at": at, "event": orjson.Fragment(line)} for at, line in reversed(lines)]})

    async def _tap(self, request: web.Request) -> web.StreamResponse:
        chosen = self._chosen_task(request)
        self._check_room()
        response = web.StreamResponse(headers={**_HEADERS, "Content-Type": "application/x-ndjson"})
        self._streams += 1
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while request.transport is not None and not request.transport.is_closing():
                    if line := await self._next_sample(*chosen):
                        await response.write(line)
        finally:
            self._streams -= 1
        return response

    async def _next_sample(self, flow_name: str, task: str) -> bytes | None:
        # Found anew each time, since a restart replaces them.
        graphs = [graph for flow in self._flows() if flow.context.name == flow_name for graph in flow.graphs]
        outlets = [one for graph in graphs for one in graph.outlets.values() if one.context.name == task]
        event = await taps.sample(outlets, patience=1.0)
        return None if event is None else await asyncio.to_thread(taps.shown, event)

    async def _stop_sampling(self, app: web.Application) -> None:
        for recent in self._recent.values():
            recent.sampling.cancel()

    def _check_room(self) -> None:
        if self._streams + len(self._recent) >= MAX_TAPS:
            raise web.HTTPTooManyRequests(text=f"there are {MAX_TAPS} taps already")

    def _chosen_task(self, request: web.Request) -> tuple[str, str]:
        """The flow and the task whose events are asked for."""
        if not is_local(request):
            raise web.HTTPForbidden(text="events are shown only on loopback; use kubectl flowgen view or tap")
        return self._flow_of(request), request.query.get("task", "")

    def _flow_of(self, request: web.Request) -> str:
        task, wanted = request.query.get("task", ""), request.query.get("flow")
        tasks = {flow.context.name: [step.config.name for step in flow.steps] for flow in self._flows()}
        if wanted is not None and wanted not in tasks:
            raise web.HTTPNotFound(text=f"there is no such flow; the flows are {', '.join(tasks)}")
        tasks = {name: names for name, names in tasks.items() if wanted in (None, name)}
        if not (found := [name for name, names in tasks.items() if task in names]):
            names = list(dict.fromkeys(name for names in tasks.values() for name in names))
            hint = did_you_mean(task[:100], names) or f" The tasks are {', '.join(names)}."
            raise web.HTTPNotFound(text=f"there is no such task.{hint}")
        if len(found) > 1:
            raise web.HTTPBadRequest(
                text=f"several flows have that task, so choose one with --flow: {', '.join(found)}"
            )
        return found[0]


def _json(value: Any) -> web.Response:
    return web.Response(body=json_codec.dumps(value), content_type="application/json", headers=_HEADERS)


def _shown(notice: Notice, with_errors: bool) -> dict[str, Any]:
    errors = [Mask().error(error) for error in notice.errors[:_MOST_ERRORS_OF_A_NOTICE]]
    if (more := len(notice.errors) - len(errors)) > 0:
        errors.append(f"The log has {more} more.")
    return {"title": notice.title, "errors": errors if with_errors else [ONLY_ON_LOOPBACK]}


def is_local(request: web.Request) -> bool:
    """A mesh's sidecar comes from another 127 address or says whom it forwards, and a web page brings its own name."""
    forwarded = any(name.lower().startswith(_HEADERS_OF_PROXIES) for name in request.headers)
    try:
        host = request.url.host
    except ValueError:
        return False
    return request.remote in ("127.0.0.1", "::1", "::ffff:127.0.0.1") and is_loopback(host) and not forwarded
