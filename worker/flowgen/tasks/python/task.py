"""The `python` task."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Iterator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn

from flowgen.api import (
    Arrow,
    Event,
    Json,
    Outputs,
    PermanentError,
    Processor,
    RecordData,
    Result,
    Run,
    RunResults,
    TaskContext,
)
from flowgen.tasks.python.arguments import Context, EventCopy, Output, output_of, record_of
from flowgen.tasks.python.attempt import Attempt
from flowgen.tasks.python.config import PythonConfig
from flowgen.tasks.python.function import Code, Ending, refuse_coroutine
from flowgen.tasks.python.in_worker import InWorker
from flowgen.tasks.python.parsing import NEEDS_TO_WAIT

if TYPE_CHECKING:
    from flowgen.tasks.python.processes import Processes


class Python(Processor[PythonConfig]):
    def __init__(self, config: PythonConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self.takes_failed = bool(config.handles_failed)
        self.skips_transient_failures = config.handles_failed == "permanent"
        self._runner: InWorker | Processes | None = None
        # True if the task calls the function itself, and so never waits.
        self.takes_runs = False

    async def start(self) -> None:
        await self.close()  # what an earlier start left
        config, code = self.config, await self._code()
        if config.run_in == "process":
            from flowgen.tasks.python.processes import Processes

            self._runner = Processes(code, self._write_log)
            await self._runner.start()
        else:
            runner = self._runner = InWorker(code, self._write_log, config.slots(), config.run_in == "loop")
            await runner.start()
            self._function, self._printer = runner.function, runner.printer
            self._run = runner.printer.context.copy().run
            self.takes_runs = config.run_in == "loop" and not runner.function.is_async

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            await runner.close()

    def process(self, event: Event) -> Result:
        if not self.takes_runs:
            return self._attempt(event)
        function, own = self._function, EventCopy(event.payload, event)
        try:
            result = self._call(own)
            if type(result) is dict:  # the usual case, in fewer calls
                output: Output | None = output_of(own, result)
            elif isinstance(result, Iterator):
                return self._each(function.outputs(own, result), event)
            else:
                output = function.output(own, result)
        except BaseException as error:
            failure = function.failure(error)
        else:
            return output and self._event(output, event)
        raise failure

    def process_run(self, run: Run, seconds: float) -> RunResults:
        results: list[RecordData | None] = []
        stop_at, preview = perf_counter() + seconds, run.preview
        for index, data in enumerate(run.data):
            own = EventCopy(Json(text=data) if isinstance(data, bytes) else data, partial(preview, index))
            try:
                result = self._call(own)
                if type(result) is not dict:
                    if isinstance(result, Iterator):
                        return RunResults(results, partial(self._each, self._function.outputs(own, result)))
                    refuse_coroutine(result)
                record = None if result is None else record_of(own, result)
            except BaseException as error:
                return RunResults(results, partial(self._fail, error))
            if isinstance(record, tuple):
                return RunResults(results, partial(self._event, record))
            results.append(record)
            if perf_counter() > stop_at:
                break
        return RunResults(results)

    def _call(self, own: EventCopy) -> Any:
        function = self._function
        try:
            if function.takes_context:
                return self._run(function.process, own, Context(own, _refuse, function.log, function.state))
            return self._run(function.process, own)
        finally:
            if self._printer.unfinished:
                self._printer.end_line()

    def _event(self, output: Output, event: Event) -> Event:
        return self.output(event, output[0] or event.payload, output[1], output[2], output[3])

    def _fail(self, error: BaseException, event: Event) -> NoReturn:
        raise self._function.failure(error)

    def _each(self, outputs: Iterator[Output], event: Event) -> Iterator[Event]:
        run, number = self._printer.context.copy().run, 0
        while True:
            try:
                output = run(next, outputs, None)
            except BaseException as error:
                failure = self._function.failure(error)
                break
            finally:
                self._printer.end_line()
            if output is None:
                return
            yield self._one_of_many(event, output, number)
            number += 1
        raise failure

    async def _attempt(self, event: Event) -> Outputs:
        assert self._runner is not None
        attempt = Attempt(self.context, event, self.config.timeout)
        attempt.begin(self._runner.call)
        with contextlib.ExitStack() as unless_it_streams:
            unless_it_streams.callback(attempt.close)
            first = await attempt.next()
            if isinstance(first, Ending):
                await attempt.finish(first)
                if first.output is None:
                    return iter(()) if first.streamed else None
                return self._event(first.output, event)
            unless_it_streams.pop_all()
        stream = self._stream(attempt, first)
        # A generator that the engine drops unstarted never reaches its `finally`.
        weakref.finalize(stream, _close_soon, asyncio.get_running_loop(), attempt).atexit = False
        return stream

    async def _stream(self, attempt: Attempt, result: Output | Ending) -> AsyncIterator[Event]:
        try:
            while not isinstance(result, Ending):
                yield self._one_of_many(attempt.event, result, attempt.emitted)
                attempt.emitted += 1
                result = await attempt.next()
            await attempt.finish(result)
        finally:
            attempt.close()

    def _one_of_many(self, event: Event, output: Output, number: int) -> Event:
        payload, subject, id, meta = output
        payload = payload or event.payload
        if self.config.into is not None and type(payload) is not Arrow:
            payload = Json(text=b"[%b]" % payload.json())  # `into` joins arrays, and each value is to be one item
        return self.output(event, payload, subject, f"{id}-{number}" if id and id == event.id else id, meta)

    async def _code(self) -> Code:
        config, flow = self.config, self.context.flow
        params = config.params | {name: await self.context.text_of(it) for name, it in config.params_from.items()}
        if config.function is not None:
            return Code(None, config.function, params)
        text = await flow.resources.python_code(config.resource) if config.resource else str(config.code)
        return Code(text.removeprefix("\ufeff"), config.resource or f"{flow.name}/{self.name}", params)

    def _write_log(self, level: str, text: str, fields: dict[str, Any]) -> None:
        getattr(self.log, level)(text, **fields)


def _refuse(request: str, *arguments: Any) -> NoReturn:
    raise PermanentError(NEEDS_TO_WAIT.format(name="resource" if request == "resource" else "cache"))


def _close_soon(loop: asyncio.AbstractEventLoop, attempt: Attempt) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(attempt.close)
