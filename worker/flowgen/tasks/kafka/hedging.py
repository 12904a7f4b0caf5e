"""Asks several brokers the same thing, so that one that hangs costs a moment and not a whole timeout."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

Broker = TypeVar("Broker")
Answer = TypeVar("Answer")

_SECONDS_OF_HEAD_START = 0.5


async def first_answer(
    brokers: Iterable[Broker], ask: Callable[[Broker], Coroutine[Any, Any, Answer | None]]
) -> Answer | None:
    """Asks the next broker as soon as one gives None or is slow. None if they all give that."""
    unasked = list(brokers)
    asking: set[asyncio.Task[Answer | None]] = set()
    try:
        while unasked or asking:
            if unasked:
                asking.add(asyncio.create_task(ask(unasked.pop())))
            ended, asking = await asyncio.wait(
                asking, timeout=_SECONDS_OF_HEAD_START if unasked else None, return_when=asyncio.FIRST_COMPLETED
            )
            for task in ended:
                if (answer := task.result()) is not None:
                    return answer
        return None
    finally:
        for task in asking:
            task.cancel()
