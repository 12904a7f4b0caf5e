"""Waiting for one of several things, and trying a connection for ever."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from flowgen.api import TaskContext
from flowgen.api.retry import reconnect_wait
from flowgen.errors import describe, is_transient

Value = TypeVar("Value")


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Runs until one ends, cancels the others, and raises what the first raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
    for task in done:
        task.result()


async def all_of(work: Iterable[Coroutine[Any, Any, Any]]) -> None:
    """Like a task group, but it raises the first error itself."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await until_all_end(tasks)
    finally:
        await cancel_all(tasks)


async def until_all_end(tasks: list[asyncio.Task[Any]]) -> None:
    """Raises the first error. Unlike `gather`, cancelling this leaves the tasks alone."""
    if tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()


async def cancel_all(tasks: list[asyncio.Task[Any]], patience: float = 1.0) -> None:
    """Gives up on a task that is slow to end: some clients never return while their server is down."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait([asyncio.gather(*tasks, return_exceptions=True)], timeout=patience)


async def until_it_works(attempt: Callable[[], Awaitable[Value]], context: TaskContext, reason: str) -> Value:
    """Retries transient errors, and shows the last one as a problem meanwhile."""
    for failures in itertools.count(1):
        try:
            value = await attempt()
        except Exception as error:
            if not is_transient(error):
                raise
            context.report(reason, describe(error))
            await asyncio.sleep(reconnect_wait(failures))
        else:
            break
    context.recover(reason)
    return value
