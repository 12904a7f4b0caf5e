"""The owner of the errors that belong to no event."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from flowgen.errors import TransientError, describe


def as_exception(error: BaseException) -> Exception:
    """Whatever a task's code raised, as an error that fails its event and leaves the worker running."""
    if isinstance(error, Exception):
        return error
    if isinstance(error, KeyboardInterrupt):
        raise error
    if isinstance(error, asyncio.CancelledError):
        return TransientError("the operation was cancelled")
    wrapped = RuntimeError(describe(error))  # such as SystemExit, or a panic in an extension
    wrapped.__cause__ = error
    return wrapped


@contextlib.contextmanager
def without_exit() -> Iterator[None]:
    """Around a task's code, since asyncio would let its `sys.exit` end every flow of the worker."""
    try:
        yield
    except SystemExit as error:
        raise as_exception(error) from error


def is_being_cancelled() -> bool:
    """Tells a real cancellation from a client library that has cancelled one of its own futures."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Supervisor:
    """Every callback and background task of a graph starts here, so that an error in one restarts the flow.

    After `stop`, callbacks that were scheduled do nothing, and background tasks are cancelled.
    """

    def __init__(self, on_crash: Callable[[Exception], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.stopped = False
        self._on_crash = on_crash
        self._tasks: set[asyncio.Task[None]] = set()

    def soon(self, callback: Callable[..., object], *arguments: Any) -> asyncio.Handle:
        return self.loop.call_soon(self.call, callback, *arguments)

    def later(self, delay: float, callback: Callable[..., object], *arguments: Any) -> asyncio.TimerHandle:
        return self.loop.call_later(delay, self.call, callback, *arguments)

    def call(self, callback: Callable[..., object], *arguments: Any) -> None:
        if not self.stopped:
            try:
                callback(*arguments)
            except BaseException as error:
                self.crash(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def crash(self, error: BaseException) -> None:
        self._on_crash(as_exception(error))

    def stop(self) -> None:
        self.stopped = True
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.crash(error)
