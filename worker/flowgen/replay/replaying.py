"""Gives each letter one delivery through the flow as it is now."""

import asyncio
import functools
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from flowgen.api import FOLDED, UNDECODED, Delivery, Source
from flowgen.delivery import dead_letter_format
from flowgen.delivery.dead_letter_format import Letter, Message
from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.flows.loading import LoadedFlow
from flowgen.replay.stores import Saved
from flowgen.runtime.injection import Injection, injecting, with_injected_sources


class Replay:
    """`tell` is given a line for each letter that was not delivered."""

    def __init__(self, flow: LoadedFlow, from_flow: str | None, tell: Callable[[str], None]) -> None:
        self.delivered = self.failed = 0
        self.of_other_flows: Counter[str] = Counter()
        self._flow = flow
        self._from_flow = short_name(from_flow or flow.name)
        self._tell = tell
        self._marking: set[asyncio.Task[None]] = set()
        self._sources: dict[str, Source[Any]] = {}  # the real ones, which only decode

    async def run(self, saved: AsyncIterator[Saved], resources: Path | None, credentials: Path | None) -> None:
        # A letter that fails again stays where it is, so it needs no second one.
        flow = with_injected_sources(self._flow, self._flow.checked.main_tasks())
        try:
            async with injecting(flow, resources, credentials) as injection:
                async for item in saved:
                    await self._feed(item, injection)
        finally:
            await asyncio.gather(*self._marking, *(source.close() for source in self._sources.values()))

    async def _feed(self, item: Saved, injection: Injection) -> None:
        try:
            read = [dead_letter_format.read(value) for value in item.letters()]
        except PermanentError as error:
            self._fail(item, str(error))
            return
        undone = [len(read)]
        for letter, message in read:
            if short_name(letter.flow) != self._from_flow:
                self.of_other_flows[letter.flow] += 1
            elif letter.source not in injection.sources:
                self._fail(item, f"the flow has no source '{letter.source}'")
            else:
                if letter.meta.get(UNDECODED) is True:
                    try:
                        message = await self._decoded(letter, message, injection)
                    except FlowgenError as error:
                        self._fail(item, f"failed again in '{letter.source}': {error}")
                        continue
                inlet = injection.inlet(letter.source)
                if letter.meta.get(FOLDED) is True and inlet.unfolder is None:
                    source: Any = self._source(letter, injection)
                    if not hasattr(source, "unfold"):
                        self._fail(item, f"the source '{letter.source}' cannot read what the letter names")
                        continue
                    while inlet.unfinished:  # earlier letters must have left the way that is about to change
                        inlet.set_paused(True)
                        await inlet.wait_for_change()
                    inlet.set_paused(False)
                    inlet.unfold_with(source.unfold)
                await inlet.wait_for_room()
                settled = functools.partial(self._settled, item, undone)
                inlet.submit(
                    message.payload, settled, None, message.subject, message.id, message.meta, message.timestamp
                )

    def _source(self, letter: Letter, injection: Injection) -> Source[Any]:
        if letter.source not in self._sources:
            (task,) = (task for task in self._flow.checked.main_tasks() if task.config.name == letter.source)
            source = task.type.task_class()(task.config, injection.sources[letter.source].context)
            assert isinstance(source, Source)
            self._sources[letter.source] = source
        return self._sources[letter.source]

    async def _decoded(self, letter: Letter, message: Message, injection: Injection) -> Message:
        meta = {key: value for key, value in letter.meta.items() if key != UNDECODED}
        payload, meta = await self._source(letter, injection).decode_again(message.payload, meta)
        return message._replace(payload=payload, meta=meta)

    def _settled(self, item: Saved, undone: list[int], delivery: Delivery) -> None:
        if delivery.failure is not None:
            self._fail(item, f"failed again in '{delivery.failure.task}': {delivery.failure.message}")
            return
        self.delivered += 1
        undone[0] -= 1
        if not undone[0] and item.mark_done:
            marking = asyncio.create_task(self._mark_done(item))
            self._marking.add(marking)
            marking.add_done_callback(self._marking.discard)

    async def _mark_done(self, item: Saved) -> None:
        assert item.mark_done is not None
        try:
            await item.mark_done()
        except Exception as error:  # nats-py has several for a lost connection
            self._tell(f"{item.place}: delivered, but may come again in the next replay: {describe(error)}")

    def _fail(self, item: Saved, cause: str) -> None:
        self.failed += 1
        self._tell(f"{item.place}: {cause}")


def short_name(flow: str) -> str:
    """The same for shop/My_Orders.yaml and the Flow that `flowgen manifest` makes of it."""
    return re.sub(r"[^a-z0-9]+", "-", flow.rpartition("/")[2].lower()).strip("-")
