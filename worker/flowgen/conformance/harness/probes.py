"""Two task types that exist only in tests, written against the same contract as any other task.

`feed` is a source that the test drives, and `probe` is a processor whose behaviour the test supplies.
"""

import asyncio
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from flowgen.api import (
    Delivery,
    Event,
    Inlet,
    Json,
    Payload,
    Processor,
    ProcessorConfig,
    Replies,
    Result,
    Source,
    SourceConfig,
    TaskContext,
)


@dataclass(eq=False)
class Sent:
    """A message that was fed. Awaiting it gives its delivery once that has settled."""

    delivery: Delivery
    _settled: asyncio.Future[Delivery]

    def done(self) -> bool:
        return self._settled.done()

    def __await__(self) -> Generator[Any, None, Delivery]:
        return self._settled.__await__()


class FeedConfig(SourceConfig):
    pass


class Feed(Source[FeedConfig]):
    inlet: Inlet | None = None

    async def run(self, inlet: Inlet) -> None:
        self.inlet = inlet
        await asyncio.Future()

    def send(self, data: object, replies: bool = False, **fields: Any) -> Sent:
        """Submits JSON data or a Payload."""
        assert self.inlet is not None, "the flow has not started"
        settled: asyncio.Future[Delivery] = asyncio.get_running_loop().create_future()
        payload = data if isinstance(data, Payload) else Json(data)
        delivery = self.inlet.submit(payload, settled.set_result, replies=Replies() if replies else None, **fields)
        return Sent(delivery, settled)


class ProbeConfig(ProcessorConfig):
    waits_on_service = True


class Probe(Processor[ProbeConfig]):
    """Records each attempt in `events`, then calls `behave(event)`. By default it passes the data on."""

    def __init__(self, config: ProbeConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self.events: list[Event] = []
        self.behave: Callable[[Event], Result] = self.forward

    @property
    def data(self) -> list[Any]:
        return [event.data for event in self.events]

    def forward(self, event: Event) -> Event:
        return self.output(event, event.payload)

    def process(self, event: Event) -> Result:
        self.events.append(event)
        return self.behave(event)

    def stall(self) -> asyncio.Event:
        """Holds every event until the returned asyncio.Event is set."""
        gate = asyncio.Event()

        async def wait(event: Event) -> Event:
            await gate.wait()
            return self.forward(event)

        self.behave = wait
        return gate
