"""The two ends of a source under test: the stream that its author supplies, and the sink that the suite drives."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Sequence

from flowgen.api import Event
from flowgen.conformance.harness.probes import Probe
from flowgen.conformance.harness.watching import eventually
from flowgen.conformance.suite import Counterpart


class Stream(Counterpart):
    """One ordered stream: a subject, a topic with one partition, or a collection."""

    @abstractmethod
    async def publish(self, numbers: Sequence[int]) -> None:
        """Stores one message for each number, in order, whose event data is a map with that number as `n`."""

    @abstractmethod
    async def publish_large(self, numbers: Sequence[int], padding: str) -> None:
        """As `publish`, but each message also holds `padding`, once."""

    @abstractmethod
    async def publish_oddity(self) -> None:
        """Stores the strangest message that the broker allows, such as bytes that are not JSON. It has no `n`."""

    @abstractmethod
    async def stop_broker(self) -> None:
        """Returns once the source can no longer reach it."""

    @abstractmethod
    async def start_broker(self) -> None:
        """Starts it again with its data, and returns once `publish` works."""


def number_of(data: object) -> int | None:
    return data.get("n") if isinstance(data, dict) else None


def numbers_in(probe: Probe) -> list[int | None]:
    return [number_of(data) for data in probe.data]


class Sink:
    """Drives a probe. Negative numbers only show that the source is reading, so they always pass unrecorded."""

    def __init__(self, probe: Probe, patience: float) -> None:
        self.primed = False
        self.attempts: list[int | None] = []
        self.stored: list[int | None] = []
        self.refuse: dict[int | None, Exception] = {}
        self.gate = asyncio.Event()
        self.gate.set()
        self._probe = probe
        self._patience = patience
        probe.behave = self._take

    def deliveries_of(self, number: int) -> int:
        """Unlike `attempts`, it leaves out the sink's own retries."""
        return len({event.ack for event in self._probe.events if number_of(event.data) == number})

    async def until_stored(self, numbers: Iterable[int | None]) -> None:
        wanted = set(numbers)
        await eventually(lambda: wanted <= set(self.stored), self._patience, f"{len(wanted)} messages to be stored")

    async def _take(self, event: Event) -> None:
        data = event.data
        numbers = [number_of(item) for item in (data["batch"] if event.subject == "batch" else [data])]
        numbers = [number for number in numbers if number is None or number >= 0]
        self.primed = True
        self.attempts += numbers
        if numbers:
            await self.gate.wait()
        for number in numbers:
            if number in self.refuse:
                raise self.refuse[number]
        self.stored += numbers
