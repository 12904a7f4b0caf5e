"""`http_request` with `pagination`, `records` or `incremental`: a call and an event for each page."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flowgen.clients.http import Answer
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.events.templates import Template
from flowgen.tasks.http.boundaries import Boundaries, StagedRun, Trail
from flowgen.tasks.http.incremental import MAX_BOUNDARY_RECORDS, Boundary, Sieve
from flowgen.tasks.http.outgoing import Request
from flowgen.tasks.http.pagination import Pager
from flowgen.tasks.http.paging_config import WHOLE_BODY, Incremental
from flowgen.tasks.http.records import MISSING, digest, find, records_in, suggestion

if TYPE_CHECKING:
    from flowgen.tasks.http.request import HttpRequest

# A larger page takes more than a few milliseconds to go through.
_MAX_INLINE_BYTES = 256 * 2**10


@dataclass
class _Run:
    """How far one event has got. A retry goes on from here."""

    request: Request | None  # for the next page
    trail: Trail | None
    has_begun: bool = False
    pager: Pager | None = None
    sieve: Sieve | None = None
    earlier: StagedRun | None = None
    rewinds: int = 0  # the trail's, when the run began
    pages: int = 0
    counted_pages: int = 0  # towards max_pages
    is_whole: bool = True  # no record below the greatest one was left unfetched


class Puller:
    def __init__(self, task: "HttpRequest") -> None:
        self._task = task
        self._context = task.context
        config = self._config = task.config
        self._emits_records = config.result_shape() == "rows"
        needs_records = self._emits_records or (config.pagination is not None and config.pagination.counts)
        self._records_path = config.records or (WHOLE_BODY if needs_records else None)
        scope = config.incremental and config.incremental.scope
        self._scope = Template(scope, "incremental.scope") if scope else None
        self._has_doubted_from = False

    async def pages(self, event: Event) -> AsyncIterator[Event]:
        run = self._context.progress(event, lambda: self._new_run(event))
        pages_before = run.pages
        has_turn = not (run.trail and run.trail.turn.locked())  # the engine's is stale after a wait for another run
        try:
            async with run.trail.turn if run.trail else contextlib.nullcontext():
                if not run.has_begun:
                    await self._begin(run, event)
                while run.request is not None:
                    if run.pages > pages_before or not has_turn:
                        await self._context.wait_for_turn()
                    if output := await self._fetch(run, run.request, event):
                        yield output
                self._stage(run, event)
        except (TransientError, PermanentError) as error:
            labelled = self._task.labelled(error, f", page {run.pages + 1}" if run.pager else "")
            if isinstance(labelled, TransientError):
                labelled.after_progress = run.pages > pages_before
            raise labelled from None

    def _new_run(self, event: Event) -> _Run:
        request, incremental = self._task.render(event), self._config.incremental
        if incremental is None:
            return _Run(request, None)
        flow = self._context.flow
        boundaries = flow.per_flow.get(Boundaries, lambda: Boundaries(flow.state.cache))
        return _Run(request, boundaries.trail(self._key(incremental, request, event)))

    def _key(self, incremental: Incremental, request: Request, event: Event) -> str:
        if self._scope is not None:
            identity: Any = self._scope.text(event)
        else:
            request = request.with_parameter(incremental.param, None, incremental.send_in)
            if pagination := self._config.pagination:
                for name in filter(None, (pagination.param, pagination.size_param)):
                    request = request.with_parameter(name, None, pagination.send_in)
            identity = [str(request.url.with_password(None)), request.payload and request.payload.view()]
        return f"{self._config.position_key_prefix()}.{digest([incremental.field, identity]).hex()}"

    async def _begin(self, run: _Run, event: Event) -> None:
        assert run.request is not None
        incremental = self._config.incremental
        if incremental is not None and run.trail is not None:
            run.earlier = run.trail.latest()
            start = run.earlier.boundary if run.earlier else await run.trail.stored()
            run.rewinds = run.trail.rewinds
            if start is None and incremental.initial not in (None, ""):
                start = Boundary.at(incremental.initial)
            for staged in run.trail.unstored:
                # This may be that run's own redelivery, whose ack would stand for both.
                if staged.writer.may_have_come_again:
                    self._context.depend_on(event, staged.writer)
            run.sieve = Sieve(incremental, start)
            run.request = run.request.with_parameter(incremental.param, start and start.value, incremental.send_in)
        if self._config.pagination is not None:
            run.pager = Pager(self._config.pagination, run.request)
            run.request = run.pager.request
        run.has_begun = True

    async def _fetch(self, run: _Run, request: Request, event: Event) -> Event | None:
        answer = await self._task.call(request)
        if answer.status >= 300 or not answer.body.strip():
            payload = self._take_bodiless(run, answer)
        elif len(answer.body) > _MAX_INLINE_BYTES:
            payload = await asyncio.to_thread(self._take, run, answer)
        else:
            payload = self._take(run, answer)
        run.pages += 1
        if payload is None and self._emits_records and self._config.into:
            payload = Json([])  # adds no record, and brings meta.response
        return None if payload is None else self._task.result(event, answer, payload)

    def _take_bodiless(self, run: _Run, answer: Answer) -> Payload | None:
        """An answer that is empty, or that only `accept_status` lets through, has no records."""
        pagination = self._config.pagination
        if answer.status < 300 and run.pager is not None:
            run.pager.advance_past_empty(answer)
            run.request = run.pager.request
        else:
            run.request = None
            # Only where pages are counted is a refusal a usual way to say that there are no more.
            run.is_whole = answer.status < 300 or bool(pagination and pagination.counts and answer.status in (404, 416))
        is_result = not self._emits_records and not run.pages and answer.status >= 300
        return self._task.read(answer) if is_result else None

    def _take(self, run: _Run, answer: Answer) -> Payload | None:
        config, page = self._config, self._task.read(answer)
        body = page.view() if config.reads_page() else None
        if isinstance(body, str):
            raise PermanentError("the answer is not a JSON object or array")
        path = self._records_path
        records = None if path is None else records_in(body, path, config.allow_missing_records)
        new = run.sieve.new_among(records) if run.sieve and records else records
        run.request = None
        if run.pager is not None and config.pagination is not None:
            run.pager.advance(answer, body, records)
            # Pages of repeats do not count, or a run might never get past the records at its boundary.
            run.counted_pages += bool(new or not records)
            if run.pager.request is None and not run.pages:
                self._doubt_from(config.pagination.from_, body)
            if run.counted_pages != config.pagination.max_pages:
                run.request = run.pager.request
            elif run.pager.request is not None:
                run.is_whole = False
                self._task.log.info("Stopped at max_pages, with more pages to come", pages=run.counted_pages)
        if new == []:
            return None
        # As text, since a page may wait in a buffer, and its values are many times as large.
        return Json(text=Json(new).json()) if self._emits_records else page

    def _doubt_from(self, path: str | None, body: Any) -> None:
        """A misspelt `from` looks like an API with one page."""
        if path and not self._has_doubted_from and find(body, path) is MISSING and (hint := suggestion(body, path)):
            self._has_doubted_from = True
            self._task.log.warning("The first page is taken for the last", cause=f"it has no '{path}'.{hint}")

    def _stage(self, run: _Run, event: Event) -> None:
        sieve, incremental = run.sieve, self._config.incremental
        if sieve is None or run.trail is None or incremental is None:
            return
        reached = sieve.reached
        if reached is None or reached is sieve.start or not (run.is_whole or incremental.ascending):
            return
        if len(reached.seen) >= MAX_BOUNDARY_RECORDS:
            self._task.log.warning(
                "Too many records share the greatest value, so the next run may emit some again",
                remembered=MAX_BOUNDARY_RECORDS,
            )
        writer = self._context.outcome_of(event)
        self._context.stage(event, StagedRun(run.trail, run.rewinds, reached, run.earlier, writer, self._task.name))
