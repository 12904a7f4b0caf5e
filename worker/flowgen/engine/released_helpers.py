"""Helpers that tasks written for earlier versions import. New tasks use `context.progress` and `context.occurrence`."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from flowgen.api.retry import Retry
from flowgen.engine.acks import Ack
from flowgen.errors import is_transient
from flowgen.events.event import Event

Progress = TypeVar("Progress")


class Attempts(Generic[Progress]):
    def __init__(self, retry: Retry, begin: Callable[[], Progress]) -> None:
        self._retry = retry
        self._begin = begin
        self._awaiting_retry: dict[Event, tuple[int, Progress]] = {}

    @contextlib.contextmanager
    def at(self, event: Event) -> Iterator[Progress]:
        earlier, progress = self._awaiting_retry.pop(event) if event in self._awaiting_retry else (0, self._begin())
        try:
            yield progress
        except Exception as error:
            if is_transient(error) and self._retry.allows_another(earlier + 1):
                self._awaiting_retry[event] = (earlier + 1, progress)
            raise


class Siblings:
    def number(self, ack: Ack, thing: Hashable) -> int:
        return ack.count((self, thing))
