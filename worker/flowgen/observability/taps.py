"""Samples the events that a task emits. A tap is in the task's way only while someone looks."""

import asyncio
from collections.abc import Sequence
from random import random

from flowgen.engine.nodes import Outlet
from flowgen.engine.preloading import Sender
from flowgen.engine.unfolding import unfolder_of
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.observability.masking import Mask
from flowgen.observability.previews import MAX_SHOWN_BYTES as MAX_SHOWN_BYTES
from flowgen.observability.previews import preview

SECONDS_OF_A_SAMPLE = 0.2


class _Draw:
    """Each event that passes has the same chance of being the one that is left."""

    def __init__(self) -> None:
        self.event: Event | None = None
        self.seen = 0
        self.begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class _Tap:
    def __init__(self, outlet: Outlet) -> None:
        self.draws: set[_Draw] = set()
        self._outlet = outlet
        self._send = outlet.send
        outlet.send = self

    def __call__(self, event: Event, sender: Sender) -> bool:
        for draw in self.draws:
            draw.seen += 1
            if random() * draw.seen < 1:
                draw.event = event
                if draw.seen == 1:
                    draw.begun.set_result(None)
        return self._send(event, sender)

    def remove(self) -> None:
        if self._outlet.send is self:
            self._outlet.send = self._send


async def sample(outlets: Sequence[Outlet], patience: float) -> Event | None:
    """One of the events that a task's parallel instances emit in the moment that begins with their next one."""
    draw = _Draw()
    outlets = [unfolder_of(outlet) or outlet for outlet in outlets]
    taps = [outlet.send if isinstance(outlet.send, _Tap) else _Tap(outlet) for outlet in outlets]
    for tap in taps:
        tap.draws.add(draw)
    try:
        await asyncio.wait([draw.begun], timeout=patience)
        if draw.seen:
            await asyncio.sleep(SECONDS_OF_A_SAMPLE)
    finally:
        for tap in taps:
            tap.draws.discard(draw)
            if not tap.draws:
                tap.remove()
    return draw.event


def shown(event: Event) -> bytes:
    """One line of JSON. It blocks, so call it on a thread."""
    return json_codec.dumps(preview(event, Mask())) + b"\n"
