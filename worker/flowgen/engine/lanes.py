"""`order_by`: events with equal keys go through a task one at a time, while others run beside them."""

from collections import deque
from collections.abc import Callable, Iterator

from flowgen.engine.supervisor import Supervisor
from flowgen.events.event import Event
from flowgen.events.templates import Template, as_text


class Lanes:
    """An event that waits for its key holds a slot, so `max_in_flight` still bounds what a task holds."""

    def __init__(self, order_by: str, supervisor: Supervisor, resume: Callable[[Event, str], None]) -> None:
        self._supervisor = supervisor
        self._key = Template(order_by, "order_by")
        self._resume = resume
        self._waiting: dict[str, deque[Event]] = {}  # for each key that is in use

    def key_of(self, event: Event) -> str:
        return as_text(self._key.value(event))

    def enter(self, key: str, event: Event) -> bool:
        """Whether the event may start now. If not, it is resumed in its turn."""
        if key in self._waiting:
            self._waiting[key].append(event)
            return False
        self._waiting[key] = deque()
        return True

    def leave(self, key: str) -> None:
        if self._waiting.get(key):
            # Not at once: a long line of events that never wait would nest as many calls.
            self._supervisor.soon(self._next, key)
        else:
            self._waiting.pop(key, None)

    def events(self) -> Iterator[Event]:
        return (event for lane in self._waiting.values() for event in lane)

    def clear(self) -> None:
        self._waiting.clear()

    def _next(self, key: str) -> None:
        if lane := self._waiting.get(key):
            self._resume(lane.popleft(), key)
