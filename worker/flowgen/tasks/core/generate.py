"""Emits events on a schedule, and remembers how far it has got."""

import asyncio
import contextlib
import copy
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from flowgen.api import Cursor, Delivery, Inlet, ScheduleState, Source, TaskContext
from flowgen.events.payloads import Json
from flowgen.tasks.core.config import GenerateConfig
from flowgen.tasks.core.once import Once
from flowgen.tasks.core.run_numbers import RunNumbers
from flowgen.tasks.core.schedules import schedule_of

# Sleeps run on a clock that stops with a suspended laptop and ignores corrections, so they are kept short.
_LONGEST_SLEEP = 10.0


class _Progress:
    """The runs of one term. The stored time moves past a run only once it and all before it have settled."""

    def __init__(self, cursor: Cursor, incarnation: str, last: float, count: int, state: ScheduleState) -> None:
        self.next_due: float | None = None
        self._state = state
        self.last = last
        self.count = count
        self.numbers = RunNumbers(count)
        self.open = 0
        self.failed: Delivery | None = None
        self.failures_in_a_row = 0
        self.cursor = cursor
        self._incarnation = incarnation
        self._runs: deque[Delivery] = deque()

    def started(self, run: Delivery) -> None:
        self._runs.append(run)
        if run.settled:
            self.save()

    def settled(self, run: Delivery) -> None:
        self.open -= 1
        if run.aborted:  # the next worker makes this run again
            return
        self._state.last_run_failed = run.failure is not None
        if run.failure is None:
            self._state.due = self.next_due
            self.count += 1
            self.failures_in_a_row = 0
        else:
            self.failed = run
        self.save()

    def save(self) -> None:
        while self._runs and self._runs[0].settled and not self._runs[0].aborted:
            self.last = self._runs.popleft().tag
        self.cursor.move({"last": self.last, "count": self.numbers.done, "incarnation": self._incarnation})


class Generate(Source[GenerateConfig]):
    def __init__(self, config: GenerateConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._scheduled = bool(config.interval or config.cron)
        self._recount = config.allow_rerun
        # It outlives a restart of the flow, which does not make a failed run good.
        self.schedule = self._state = context.flow.per_flow.get(ScheduleState, key=self.name)
        self._once = context.flow.per_worker.get(Once)
        self._key = (context.flow.identity, self.name)

    async def run(self, inlet: Inlet) -> None:
        progress = await self._resume(inlet)
        if self._key not in self._once.done:
            await self._follow_schedule(inlet, progress)
            return
        self._note_count(progress)
        if not self._scheduled or (self.config.count and self._once.finishes_counts):
            await self._follow_schedule(inlet, progress)
        elif not self._once.done[self._key]:
            await self._run_now(inlet, progress)
        await progress.cursor.flush()

    async def _run_now(self, inlet: Inlet, progress: _Progress) -> None:
        due = self._once.scheduled_time or time.time()
        if due == progress.last and self._once.scheduled_time:
            self.log.info("The run for this time has already been made")
            self._once.done[self._key] = True
            return

        def settled(run: Delivery) -> None:
            if run.aborted:
                return
            if run.failure is not None:
                inlet.drop(f"its run, which failed in the task '{run.failure.task}'", run.failure)
                return
            progress.last, progress.count = due, progress.count + 1
            progress.save()
            self._once.done[self._key] = True

        run = await self._submit(inlet, progress, due, schedule_of(self.config).after(due, due), settled)
        inlet.set_exhausted(True)
        while not run.settled:
            await inlet.wait_for_change()

    async def _submit(
        self,
        inlet: Inlet,
        progress: _Progress,
        due: float,
        following: float | None,
        on_settled: Callable[[Delivery], None],
    ) -> Delivery:
        await inlet.wait_for_room()
        if self._scheduled:
            progress.next_due, self._state.period = following, math.inf if following is None else following - due
        payload = Json(self._data(due, following, progress))
        progress.open += 1
        number = progress.numbers.take()

        def settled(run: Delivery) -> None:
            if run.aborted or run.failure is not None:
                progress.numbers.failed(number)
            else:
                progress.numbers.succeeded(number)
            on_settled(run)

        meta = {"run_number": number} if self.config.count else None
        return inlet.submit(payload, settled, meta=meta, tag=due, timeout=self.config.ack_timeout)

    def _note_count(self, progress: _Progress) -> None:
        if self._key in self._once.done and self.config.count and progress.count >= self.config.count:
            self._once.done[self._key] = True

    async def _follow_schedule(self, inlet: Inlet, progress: _Progress) -> None:
        count, stats = self.config.count or 0, self.context.stats
        with stats.measuring(count, "run", lambda: progress.count) if count > 1 else contextlib.nullcontext():
            await self._make_runs(inlet, progress)

    async def _make_runs(self, inlet: Inlet, progress: _Progress) -> None:
        def settled(run: Delivery) -> None:
            progress.settled(run)
            self._note_count(progress)

        schedule = schedule_of(self.config)
        due = schedule.first(progress.last, time.time())
        while due is not None and await self._wants_another(inlet, progress):
            if self._scheduled and not progress.open and not self._state.last_run_failed:
                self._state.due = due
            while (wait := due - time.time()) > 0:
                await asyncio.sleep(min(wait, _LONGEST_SLEEP))
            run = await self._submit(inlet, progress, due, copy.copy(schedule).after(due, due), settled)
            progress.started(run)
            while not (run.settled or run.at_rest):
                await inlet.wait_for_change()
            due = schedule.after(due, time.time())

    async def _resume(self, inlet: Inlet) -> _Progress:
        cursor = await inlet.cursors.open()
        stored, incarnation = cursor.position, self.context.flow.incarnation
        recount, self._recount = self._recount, False
        if stored and stored["incarnation"] == incarnation:
            progress = _Progress(cursor, incarnation, stored["last"], 0 if recount else stored["count"], self._state)
            if self.config.count and progress.count >= self.config.count:
                self.log.info("All counted runs are already done; allow_rerun would repeat them", count=progress.count)
            return progress
        progress = _Progress(cursor, incarnation, time.time(), 0, self._state)
        # A single run stores its own time, and one that fails must not start the schedule's clock.
        if self._scheduled and (self._key not in self._once.done or self.config.count):
            self.log.info("No earlier run is stored, so the schedule starts now")
            progress.save()
            await cursor.flush()
        return progress

    async def _wants_another(self, inlet: Inlet, progress: _Progress) -> bool:
        count, retry = self.config.count, self.config.retry
        if count is None:
            return True
        if progress.count + progress.open >= count:
            # The runs that rest in buffers may be the last, but one that fails has to be made up for.
            inlet.set_exhausted(True)
            while progress.open and progress.count + progress.open >= count:
                await inlet.wait_for_change()
            if progress.count >= count:
                return False
            inlet.set_exhausted(False)
        failed, progress.failed = progress.failed, None
        if failed is None or failed.failure is None:
            return True
        progress.failures_in_a_row += 1
        is_final = failed.failure.permanent and not self._scheduled and "retry" not in self.config.model_fields_set
        if is_final or not retry.allows_another(progress.failures_in_a_row):
            inlet.drop(f"its runs, with {progress.count} of {count} done", failed.failure)
            return False
        if not self._scheduled:
            await asyncio.sleep(retry.wait_after(progress.failures_in_a_row))
        return True

    def _data(self, due: float, following: float | None, progress: _Progress) -> Any:
        payload = self.config.payload
        if not isinstance(payload, dict):
            return payload
        info = {"last_run_time": int(due)}
        is_last = progress.count + progress.open + 1 == self.config.count
        if not is_last and following is not None:
            info["next_run_time"] = int(following)
        return {**payload, "system_info": info}
