"""Samples the events that a task emits. A tap catches one event and takes itself out, so between samples it is free."""

import asyncio
from collections.abc import Sequence
from typing import Any

from flowgen.engine.nodes import Outlet
from flowgen.engine.preloading import Sender
from flowgen.errors import FlowgenError
from flowgen.events import json_codec
from flowgen.events.event import EVENT_KEYS, Event
from flowgen.events.payloads import Arrow, Batch, Bytes, Payload, Text

MAX_SHOWN_BYTES = 16 * 1024
_MOST_ROWS = 20
_SECRET_HEADERS = ("auth", "cookie", "key", "secret", "signature", "token")


class _Tap:
    def __init__(self, outlet: Outlet) -> None:
        self.waiting: set[asyncio.Future[Event]] = set()
        self._outlet = outlet
        self._send = outlet.send
        outlet.send = self

    def __call__(self, event: Event, sender: Sender) -> bool:
        for sample in self.waiting:
            if not sample.done():
                sample.set_result(event)
        self.remove()
        return self._send(event, sender)

    def remove(self) -> None:
        if self._outlet.send is self:
            self._outlet.send = self._send


async def sample(outlets: Sequence[Outlet], patience: float) -> Event | None:
    """The next event of any of a task's parallel instances."""
    caught: asyncio.Future[Event] = asyncio.get_running_loop().create_future()
    taps = [outlet.send if isinstance(outlet.send, _Tap) else _Tap(outlet) for outlet in outlets]
    for tap in taps:
        tap.waiting.add(caught)
    try:
        await asyncio.wait([caught], timeout=patience)
    finally:
        for tap in taps:
            tap.waiting.discard(caught)
            if not tap.waiting:
                tap.remove()
    return caught.result() if caught.done() else None


def shown(event: Event) -> bytes:
    """One line of JSON, with the start of the data. It blocks, so call it on a thread."""
    fields = {key: getattr(event, key) for key in EVENT_KEYS if key != "data"}
    if isinstance(headers := event.meta.get("headers"), dict):
        hidden = {name: "***" for name in headers if any(word in name.lower() for word in _SECRET_HEADERS)}
        fields["meta"] = {**event.meta, "headers": headers | hidden}
    try:
        content = _start_of(event.payload)
    except FlowgenError as error:
        content = {"data": None, "unreadable": str(error)}
    return json_codec.dumps({**fields, "format": event.payload.format, **content}) + b"\n"


def _start_of(payload: Payload) -> dict[str, Any]:
    whole = payload
    if isinstance(payload, Arrow) and payload.batch.num_rows > _MOST_ROWS:
        payload = Arrow(payload.batch[:_MOST_ROWS])
    elif isinstance(payload, Batch) and (payload.is_typed or payload.is_slow_to_read()):
        payload = Batch(
            [Arrow(part.batch[:1]) if isinstance(part, Arrow) else part for part in payload.parts[:_MOST_ROWS]],
            payload.facts,
        )
    elif isinstance(payload, Bytes) and not isinstance(payload, Text) and len(payload.content) > MAX_SHOWN_BYTES:
        payload = Bytes(payload.content[: MAX_SHOWN_BYTES // 2])
    if len(text := payload.json()) > MAX_SHOWN_BYTES:
        return {"data": text[:MAX_SHOWN_BYTES].decode(errors="ignore"), "truncated": True}
    return {"data": json_codec.loads(text)} | ({} if payload is whole else {"truncated": True})
