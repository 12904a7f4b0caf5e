"""Threads for users' code, and for anything else that may never return."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

Answer = TypeVar("Answer")

MAX_THREADS = 128


class Threads:
    """Starts threads as they are needed. Unlike the standard executor's, they never hold up the process's exit."""

    def __init__(self, name: str, most: int = MAX_THREADS) -> None:
        self._name = name
        self._most = most
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._started = 0
        self._busy = 0

    @property
    def busy(self) -> int:
        """The jobs that have not returned, also those that nobody awaits any more."""
        return self._busy

    async def run(self, work: Callable[[], Answer]) -> Answer:
        """Cancelling it does not stop work that has begun."""
        done: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if self._started <= self._busy < self._most:
            self._start_one()
        self._busy += 1
        self._jobs.put((work, done))
        return await done

    def close(self) -> None:
        """Each thread ends once its work has returned."""
        """Each thread ends once the work is done. It does not wait for that."""
        for _ in range(self._started):
            self._jobs.put(None)
        self._started = 0

    def _start_one(self) -> None:
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except (RuntimeError, MemoryError):
            # The job can wait for a thread that exists.
            if not self._started:
                raise
        else:
            self._started += 1

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # an idle thread must not keep an event alive

    def _do(self, work: Callable[[], Any], done: asyncio.Future[Any]) -> None:
        result, error = None, None
        try:
            result = None if done.cancelled() else work()
        except BaseException as raised:
            error = raised
        with contextlib.suppress(RuntimeError):  # the loop has closed
            done.get_loop().call_soon_threadsafe(self._finish, done, result, error)

    def _finish(self, done: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
        self._busy -= 1
        if done.cancelled():
            return
        if error is None:
            done.set_result(result)
        else:
            done.set_exception(error)
