"""The `script` task. A call starts inline, and moves to a thread when it needs the host or more time."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from flowgen._rhai import CompileError, Program
from flowgen.api import CacheSession, Outputs, Processor, RecordData, Result, Run, RunResults, TaskContext, Threads
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Json, Payload
from flowgen.scripting.explaining import Explainer
from flowgen.scripting.runs import run_each
from flowgen.tasks.script.config import ScriptConfig
from flowgen.tasks.script.host import Host
from flowgen.tasks.script.modules import Modules

if TYPE_CHECKING:
    from flowgen._rhai import Emitted, Outcome

MAX_INLINE_INPUT = 64 * 2**10
# After a run on a thread that took less CPU time than this, the next one tries inline again.
QUICK_RUN = 0.0005
MAX_RERUNS = 10
LINES_PER_TURN = 200
# A run's writes lie outside the interpreter, which does not count them.
_TOO_MANY_WRITES = "the script's cache writes need more memory than limits.max_memory"


class Script(Processor[ScriptConfig]):
    _program: Program

    def __init__(self, config: ScriptConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._threads = Threads(f"script {self.name}")

    async def start(self) -> None:
        code = await self.context.text_of(self.config.code)
        modules = Modules(code)
        for key in modules.keys:
            modules.add(key, await self.context.flow.resources.get(key))
        try:
            program = self._program = await self._threads.run(lambda: self.config.compile(code, modules.texts))
        except CompileError as error:
            raise PermanentError(f"the script does not compile: {error}") from None
        self._explainer = Explainer(program)
        self._needs_data = program.needs_data
        self._needs_meta = program.needs_meta
        self._needs_envelope = program.needs_envelope
        handles_failed = self.config.handles_failed
        self.takes_failed = program.reads_error if handles_failed is None else bool(handles_failed)
        self.skips_transient_failures = handles_failed == "permanent"

    async def close(self) -> None:
        if hasattr(self, "_program"):
            self._program.cancel()
        self._threads.close()

    def process(self, event: Event) -> Result:
        if not self.takes_runs:  # its last call needed a thread
            return self._process_on_thread(event)
        data = None
        payload = event.payload
        if self._needs_data and (
            (type(payload) is not Json and _is_for_a_thread(payload)) or len(data := payload.json()) > MAX_INLINE_INPUT
        ):
            return self._process_on_thread(event)
        meta = json_codec.dumps(event.meta) if self._needs_meta else None
        envelope = event if self._needs_envelope else None
        # Twice, because a short run also passes its time budget when the machine happens to suspend the process.
        outcome = self._program.run_inline(data, meta, envelope) or self._program.run_inline(data, meta, envelope)
        if outcome is None:
            self.takes_runs = False
            return self._process_on_thread(event)
        return self._finish(event, outcome, data, meta)

    def process_run(self, run: Run, seconds: float) -> RunResults:
        texts, metas, results, odd = run_each(self._program, run, seconds)
        count = len(results)
        data: Sequence[RecordData | None] = results
        if texts is not run.data:  # unchanged data keeps its form
            data = [old if new is text else new for new, text, old in zip(results, texts, run.data, strict=False)]
        if odd is None:
            return RunResults(data)
        text, meta = texts[count] if self._needs_data else None, metas[count] if metas else None
        return RunResults(data, lambda event: self._finish(event, odd, text, meta))

    def _finish(self, event: Event, outcome: "Outcome", data: bytes | None, meta: bytes | None) -> Outputs:
        emitted, changed_meta, lines, error = outcome
        if lines:
            self._log_lines(lines)
        if len(emitted) == 1 and changed_meta is None:
            text, address = emitted[0]
            if text is not None and address is None:  # the usual case, in fewer calls
                return self.output(event, Json(text=text), event.subject, event.id)
        if error is not None:
            raise PermanentError(self._explainer.explain(error, data, meta))
        return self._outputs(event, outcome)

    async def _process_on_thread(self, event: Event) -> Outputs:
        outcome = await self._run(event, holds_turn=False)
        if outcome is None:
            async with CacheSession.turn(self.context):
                reruns = 0
                while outcome is None:
                    reruns += 1
                    outcome = await self._run(event, holds_turn=True, is_last=reruns == MAX_RERUNS)
        lines = outcome[2]
        for start in range(0, len(lines), LINES_PER_TURN):
            if start:
                await asyncio.sleep(0)
            self._log_lines(lines[start : start + LINES_PER_TURN])
        return self._outputs(event, outcome)

    async def _run(self, event: Event, *, holds_turn: bool, is_last: bool = False) -> "Outcome | None":
        """Runs the script and stages its writes. None if it must run again, because what it read has changed."""
        cache = CacheSession(self.context, self.config.limits.max_memory, _TOO_MANY_WRITES)
        host = Host(cache, self.context.flow.resources)
        with cache:
            outcome = await self._threads.run(lambda: self._evaluate(event, host))
            if not holds_turn:
                await cache.wait_for_turn()
        events, _, _, error = outcome
        if error is not None or cache.stage(event, emitted=bool(events), despite_race=is_last):
            return outcome
        return None

    def _evaluate(self, event: Event, host: Host) -> "Outcome":
        began = time.thread_time()
        data = event.payload.json() if self._needs_data else None
        meta = json_codec.dumps(event.meta) if self._needs_meta else None
        outcome = self._program.run(data, meta, event if self._needs_envelope else None, host)
        self.takes_runs = not host.was_used and time.thread_time() - began <= QUICK_RUN
        if outcome[3] is not None:
            return (*outcome[:3], self._explainer.explain(outcome[3], data, meta))
        return outcome

    def _log_lines(self, lines: list[tuple[bool, str]]) -> None:
        for is_debug, text in lines:
            (self.log.debug if is_debug else self.log.info)(text)

    def _outputs(self, event: Event, outcome: "Outcome") -> Event | Iterator[Event] | None:
        emitted, changed_meta, _, error = outcome
        if error is not None:
            raise PermanentError(error)
        meta = None if changed_meta is None else json_codec.loads(changed_meta)
        if len(emitted) == 1:
            return self._event(event, emitted[0], meta)
        return (self._event(event, one, meta) for one in emitted) if emitted else None

    def _event(self, event: Event, emitted: "Emitted", meta: dict[str, Any] | None) -> Event:
        data, address = emitted
        subject, id = address or (event.subject, event.id)
        return self.output(event, event.payload if data is None else Json(text=data), subject, id, meta)


def _is_for_a_thread(payload: Payload) -> bool:
    return type(payload) is Arrow or payload.size() > MAX_INLINE_INPUT or payload.is_slow_to_read()
