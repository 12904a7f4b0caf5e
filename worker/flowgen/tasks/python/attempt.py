"""One call of a user's function, as the task sees it from the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from flowgen.api import CacheSession, Event, PermanentError, TaskContext, TransientError
from flowgen.errors import FlowgenError, describe, is_transient
from flowgen.tasks.python.arguments import Output
from flowgen.tasks.python.function import Ending

_RACE = (
    "another event changed a cache key that this call had read; "
    "if that is common, set order_by to that key, or use put_if_absent() or increment()"
)


class Attempt:
    """The task calls `begin`, then `next` until that gives an `Ending`, then `finish`, and in any case `close`.

    Meanwhile the runner calls `start_clock`, and `answer` for each request of the function. `close` cancels the
    runner's call and refuses further requests, so a function that runs on changes nothing of the flow's.
    """

    def __init__(self, context: TaskContext, event: Event, timeout: float | None) -> None:
        self.event = event
        self.emitted = 0
        self.is_queued = False  # behind other calls, which is no fault of its event
        self._context = context
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._results: asyncio.Queue[Output | Ending] = asyncio.Queue()
        self._room: asyncio.Future[None] | None = None
        self._clock: asyncio.TimerHandle | None = None
        self._cache: CacheSession | None = None
        self._is_closed = False

    def begin(self, call: Callable[["Attempt"], Awaitable[Ending]]) -> None:
        self._running = self._loop.create_task(self._run(call))

    async def next(self) -> Output | Ending:
        """Lets a generator go on to its next value, and waits for that."""
        if self._room is not None and not self._room.done():
            self._room.set_result(None)
        return await self._results.get()

    async def finish(self, ending: Ending) -> None:
        if ending.error is not None:
            raise ending.error
        if (cache := self._cache) is not None:
            await cache.wait_for_turn()
            if not cache.stage(self.event, emitted=bool(self.emitted or ending.output)):
                raise TransientError(_RACE)

    def close(self) -> None:
        self._is_closed = True
        self._stop_clock()
        self._running.cancel()
        if self._room is not None and not self._room.done():
            self._room.set_result(None)
        if self._cache is not None:
            self._cache.__exit__()

    def start_clock(self) -> None:
        if self._timeout is not None:
            self._clock = self._loop.call_later(self._timeout, self._time_out)

    async def answer(self, request: str, *arguments: Any) -> Any:
        self._check_open()
        try:
            match request:
                case "emit":
                    return await self._emit(*arguments)
                case "resource":
                    return await self._context.flow.resources.get(*arguments)
                case "put" | "delete":
                    return getattr(self._session(), request)(*arguments)
            answer = await getattr(self._session(), request)(*arguments)
        except Exception as error:
            raise _reworded(error) from None
        if request == "increment" and answer is None:
            raise PermanentError("increment needs a key that holds an integer, and a sum that fits in 64 bits")
        return answer

    async def _run(self, call: Callable[["Attempt"], Awaitable[Ending]]) -> None:
        try:
            ending = await call(self)
        except Exception as error:
            ending = Ending(error=_reworded(error))
        self._stop_clock()
        self._results.put_nowait(ending)

    async def _emit(self, output: Output) -> None:
        """The time that the next task takes is not the function's."""
        self._stop_clock()
        self._room = self._loop.create_future()
        self._results.put_nowait(output)
        await self._room
        self._check_open()
        self.start_clock()

    def _session(self) -> CacheSession:
        if self._cache is None:
            self._cache = CacheSession(self._context).__enter__()
        return self._cache

    def _time_out(self) -> None:
        error: FlowgenError = PermanentError(f"the function gave no result within its timeout of {self._timeout:g}s")
        if self.is_queued:
            error = TransientError(
                "the async function could not be called, since an earlier call blocks its event loop"
            )
        self._results.put_nowait(Ending(error=error))

    def _stop_clock(self) -> None:
        if self._clock is not None:
            self._clock.cancel()

    def _check_open(self) -> None:
        if self._is_closed:
            raise TransientError("this call has ended, so its ctx can no longer be used")


def _reworded(error: Exception) -> FlowgenError:
    """A store's outage must stay transient on its way through the user's code, where an OSError is permanent."""
    return (TransientError if is_transient(error) else PermanentError)(describe(error))
