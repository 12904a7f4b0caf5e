"""Workers that die are in the brokers' tests. These start from the note that such a worker leaves."""

import asyncio
import json

from flowgen.store.memory import MemoryBackend
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading

SINK = {"probe": {"name": "sink"}}
BUFFER = {"buffer": {"name": "batch", "size": 5, "timeout": "1h"}}


async def store_with_note(**fields):
    backend = MemoryBackend()
    note = {"version": 1, "host": "gone", "pid": 1, "written_at": 0, "crashes": 1, "alone": None, "counts": {}}
    await (await backend.open("test")).cursors.put(".crashes.a", json.dumps(note | fields).encode())
    return backend


def sizes(flow):
    return [data["batch_size"] for data in flow["sink"].data]


async def test_suspects_go_one_at_a_time_through_a_buffer_that_an_idle_source_shares():
    broker, shared = Broker(), {"buffer": {**BUFFER["buffer"], "depends_on": ["source", "idle"]}}
    tasks, backend = [{"feed": {"name": "idle"}}, shared, SINK], await store_with_note()
    async with reading(broker, *tasks, source={"mode": "stream"}, dead_letter={}, backend=backend) as flow:
        broker.publish(*range(10))
        await eventually(broker.is_done)
        assert sizes(flow) == [1] * 10


async def test_the_note_of_a_worker_that_lives_tells_of_no_crash():
    broker, backend = Broker(), await store_with_note(written_at=10**11, alone="message 0 of the stream")
    async with reading(
        broker, BUFFER, SINK, source={"mode": "stream"}, dead_letter={"after": 1}, backend=backend
    ) as flow:
        broker.publish(*range(10))
        await eventually(broker.is_done)
        assert (sizes(flow), flow["letters"].events) == ([5, 5], [])


async def test_a_crash_makes_a_letter_and_never_a_drop():
    broker, backend = Broker(), await store_with_note(alone="message 1 of the stream")
    source = {"mode": "stream", "max_deliver": 1}
    async with reading(broker, SINK, source=source, dead_letter={"after": 1}, backend=backend) as flow:
        broker.publish(0, 1, 2)
        await eventually(broker.is_done)
        assert (flow["sink"].data, flow["letters"].data[0]["data"], flow.stats("source").dropped) == ([0, 2], 1, 0)
    assert await (await backend.open("test")).cursors.list() == []


async def test_a_store_that_never_answers_does_not_stop_the_flow(logs):
    broker, backend = Broker(), MemoryBackend()
    (await backend.open("test")).cursors.list = lambda prefix: asyncio.Future()
    async with reading(broker, SINK, source={"mode": "stream"}, dead_letter={}, backend=backend):
        broker.publish(*range(10))
        await eventually(broker.is_done)
    assert sum("Cannot note crashes" in entry["event"] for entry in logs) == 1
