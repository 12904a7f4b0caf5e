"""Runs a user's function in the worker's own process: on a thread, or on the event loop."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from flowgen.api import Threads, TransientError
from flowgen.tasks.python.arguments import WriteLog
from flowgen.tasks.python.attempt import Attempt
from flowgen.tasks.python.function import Code, Ending, Function
from flowgen.tasks.python.printing import Printer

Result = TypeVar("Result")

# Python cannot stop a thread, so a call that has passed its timeout keeps one until it returns.
MAX_STUCK_THREADS = 32


class InWorker:
    def __init__(self, code: Code, write_log: WriteLog, slots: int, on_loop: bool) -> None:
        self.function = Function(code, write_log)
        self.printer = Printer(write_log)
        self._on_loop = on_loop
        self._most_threads = slots + MAX_STUCK_THREADS
        self._threads = Threads(f"python {code.name}", self._most_threads)
        self._loop = asyncio.get_running_loop()
        self._side_loop: _SideLoop | None = None

    async def start(self) -> None:
        function = self.function
        if error := (await self._on_thread(function.load)).error:
            raise error
        if not self._on_loop and (function.is_async or function.has_async_setup):
            self._side_loop = _SideLoop()
        setup = (
            self._on_its_loop(function.set_up_async) if function.has_async_setup else self._on_thread(function.set_up)
        )
        if error := (await setup).error:
            raise error

    async def call(self, attempt: Attempt) -> Ending:
        def send(*request: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(attempt.answer(*request), self._loop)

        async def ask(*request: Any) -> Any:
            return await asyncio.wrap_future(send(*request))

        def call_async() -> Coroutine[Any, Any, Ending]:
            attempt.is_queued = False
            return function.call_async(event, attempt.answer if self._on_loop else ask)

        function, event = self.function, attempt.event
        attempt.start_clock()
        if function.is_async:
            attempt.is_queued = True
            return await self._on_its_loop(call_async)
        if self._threads.busy >= self._most_threads:
            raise TransientError(
                f"{MAX_STUCK_THREADS} earlier calls that were given up still hold their threads; "
                "give the function's own waits a timeout, or use run_in: process, which can be stopped"
            )
        return await self._on_thread(lambda: function.call(event, lambda *request: send(*request).result()))

    async def close(self) -> None:
        self._threads.close()
        if self._side_loop is not None:
            self._side_loop.close()
        self.function.unload()

    def _on_thread(self, work: Callable[[], Result]) -> Awaitable[Result]:
        def printing() -> Result:
            try:
                return self.printer.context.copy().run(work)
            finally:
                self.printer.end_line()

        return self._threads.run(printing)

    def _on_its_loop(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Awaitable[Result]:
        async def printing() -> Result:
            try:
                return await work()
            finally:
                self.printer.end_line()

        context = self.printer.context.copy()
        if self._side_loop is None:
            return self._loop.create_task(printing(), context=context)
        return self._side_loop.run(printing(), context)


class _SideLoop:
    """An event loop on a thread of its own, so that an async function which blocks holds up only its own task."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._is_closed = False
        threading.Thread(target=self._serve, name="python async", daemon=True).start()

    def run(self, work: Coroutine[Any, Any, Result], context: contextvars.Context) -> Awaitable[Result]:
        return asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, work, self._loop))

    def close(self) -> None:
        if not self._is_closed:
            self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        self._is_closed = True
        self._loop.stop()

    def _serve(self) -> None:
        # On leaving, the runner cancels what the user's code left running.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while not self._is_closed:
                with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task that the user's code started
                    self._loop.run_forever()
