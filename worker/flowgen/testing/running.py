"""Runs one test, and records what happens in it."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from flowgen import _rhai
from flowgen.api import Delivery, RedeliveringConfig, Replies
from flowgen.delivery.dead_letter_format import Message
from flowgen.delivery.inlet import SourceInlet
from flowgen.engine.nodes import Node, Outlet
from flowgen.engine.preloading import Sender
from flowgen.engine.processing import ProcessorNode
from flowgen.events import json_codec
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Json
from flowgen.flows.checking import CheckedTask
from flowgen.runtime.injection import injecting
from flowgen.store.memory import MemoryBackend
from flowgen.testing import stand_ins
from flowgen.testing.model import Case, Fed
from flowgen.testing.suites import LoadedSuite


@dataclass
class Ending:
    """Of one fed message. `failure` stays if it was dead-lettered, and so acked after all."""

    acked: bool = False
    failure: Failure | None = None
    replies: Replies = field(default_factory=Replies)


@dataclass
class Record:
    endings: list[Ending] = field(default_factory=list)
    received: defaultdict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    emitted: defaultdict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    cache: dict[str, str | None] = field(default_factory=dict)


async def run(case: Case, sources: list[CheckedTask], loaded: LoadedSuite) -> Record:
    """`sources` has the source of each of the test's events."""
    record, backend = Record(), MemoryBackend()
    cache = (await backend.open(loaded.flow.identity)).cache
    for key, value in case.cache.items():
        await cache.put(key, value.encode() if isinstance(value, str) else json_codec.dumps(value))
    _rhai.set_clock(None if case.micros is None else case.micros // 10**6)
    flow = stand_ins.flow_for(case, loaded.flow)
    async with asyncio.timeout(case.timeout), injecting(flow, loaded.resources, backend=backend) as injection:
        for outlet in reversed(injection.graph.outlets.values()):
            _watch(outlet, record, case.micros)
        for fed, source in zip(case.events, sources, strict=True):
            inlet = injection.inlet(source.config.name)
            await inlet.wait_for_room()
            record.endings.append(ending := Ending())
            message = Message(Json(_data(fed, source, case)), fed.subject, fed.id, _meta(fed, source), None)
            if inlet.dead_letters is not None and isinstance(source.config, RedeliveringConfig):
                _Broker(inlet, message, ending).deliver()
            else:
                _deliver_once(inlet, message, ending)
    for key in case.expect_cache:
        record.cache[key] = entry.value.decode() if (entry := await cache.get(key)) else None
    return record


def _deliver_once(inlet: SourceInlet, message: Message, ending: Ending) -> None:
    def settled(delivery: Delivery) -> None:
        ending.acked, ending.failure = delivery.failure is None, delivery.failure

    inlet.submit(message.payload, settled, None, message.subject, message.id, message.meta, replies=ending.replies)


class _Broker:
    """Brings one message again, at once, for as long as that takes it nearer to the dead_letter chain."""

    def __init__(self, inlet: SourceInlet, message: Message, ending: Ending) -> None:
        self._queue = inlet.open_queue(self)
        self._message = message
        self._ending = ending
        self._failure_count = 0

    def deliver(self) -> None:
        if not (record := self._queue.counts.get(self)) or record.verdict is None:
            self._ending.failure = None
        self._ending.replies = Replies()
        self._queue.submit(self, *self._message, replies=self._ending.replies)

    def ack(self, key: object) -> None:
        self._ending.acked = True

    def retry(self, key: object, delay: float) -> None:
        record = self._queue.counts.get(self)
        if record is None:
            return
        self._ending.failure = record.verdict.failure if record.verdict else record.failure
        if record.failure_count > self._failure_count:
            self._failure_count = record.failure_count
            self.deliver()

    drop = ack


def _data(fed: Fed, source: CheckedTask, case: Case) -> Any:
    if "data" in fed.model_fields_set or source.type.name != "generate":
        return fed.data
    payload, now = getattr(source.config, "payload", {}), (case.micros or time.time_ns() // 1000) // 10**6
    return {**payload, "system_info": {"last_run_time": now}} if isinstance(payload, dict) else payload


def _meta(fed: Fed, source: CheckedTask) -> dict[str, Any]:
    usual = ("headers", "params", "query") if source.type.name == "http_endpoint" else ()
    counted = {"run_number": 1} if source.type.name == "generate" and getattr(source.config, "count", None) else {}
    return {name: {} for name in usual} | counted | fed.meta


def _watch(outlet: Outlet, record: Record, clock: int | None) -> None:
    """Its children must be watched first."""
    is_direct = len(outlet.children) == 1 and outlet.children[0].when is None
    name, send = outlet.context.name, outlet.children[0].receive if is_direct else outlet.send

    def sending(event: Event, sender: Sender) -> bool:
        event.timestamp = clock or event.timestamp
        if event.failure is None:
            record.emitted[name].append(event)
        return send(event, sender)

    outlet.send = sending
    if isinstance(outlet, Node):
        # `log` is given failed events too, but only to print them.
        start, task = outlet.start, outlet.task if isinstance(outlet, ProcessorNode) else None
        handles, takes = task is not None and task.config.runs_code, outlet.takes

        def starting(event: Event) -> None:
            if event.failure is None or (handles and takes(event.failure)):
                record.received[name].append(event)
            start(event)

        outlet.start, outlet.receive = starting, outlet.offer  # type: ignore[method-assign]
