"""A restart fails every message that is still in the flow, and discards what they had staged."""

import pytest

from flowgen.store.memory import MemoryBackend
from tests.support.flows import eventually, running
from tests.support.memory_broker import Broker, reading

SINK = {"probe": {"name": "sink"}}
DEDUP = """
    if ctx.cache.get(`${event.data}`) != () { return (); }
    ctx.cache.put(`${event.data}`, "1");
    event.data
"""


async def restart(flow):
    before = flow["source"]
    before.inlet.crash(RuntimeError("broken"))
    await eventually(lambda: flow["source"] is not before and flow.runner.ready)


@pytest.mark.parametrize("mode", ["queue", "stream"])
@pytest.mark.parametrize("buffered", [False, True])
async def test_a_message_that_a_script_had_marked_as_seen_is_delivered_after_a_restart(mode, buffered):
    tasks = [{"script": {"name": "dedup", "code": DEDUP}}, SINK]
    if buffered:
        tasks[:0] = [{"buffer": {"name": "batch", "size": 1}}, {"iterate": {"name": "split", "iterate_key": "batch"}}]
    broker = Broker()
    async with reading(broker, *tasks, source={"mode": mode, "max_deliver": 1}) as flow:
        flow["sink"].stall()
        broker.publish(7)
        await eventually(lambda: flow["sink"].events)
        await restart(flow)
        await eventually(broker.is_done)
        assert (flow["sink"].data, flow.stats("source").nacked, flow.stats("source").dropped) == ([7], 1, 0)


async def test_a_file_that_was_to_be_deleted_is_read_again_after_a_restart(tmp_path):
    (file := tmp_path / "a.json").write_text('{"n": 1}')
    read = {"name": "read", "operation": "read", "path": f"file://{tmp_path}/*.json", "delete_after_read": True}
    broker = Broker()
    async with reading(broker, {"object_store": read}, SINK) as flow:
        flow["sink"].stall()
        broker.publish({})
        await eventually(lambda: flow["sink"].events)
        await restart(flow)
        await eventually(broker.is_done)
        assert (len(flow["sink"].events), file.exists()) == (1, False)


async def test_a_scheduled_run_that_a_stop_cuts_off_is_not_recorded_as_done():
    backend = MemoryBackend()
    cursors = (await backend.open("test")).cursors
    tasks = [{"generate": {"name": "source", "interval": "200ms"}}, SINK]
    async with running(tasks, {"shutdown_timeout": "200ms"}, backend=backend) as flow:
        flow["sink"].stall()
        before = (await eventually(lambda: cursors.get("source"))).value
        await eventually(lambda: flow["sink"].events)
        assert not await flow.stop()
    assert (await cursors.get("source")).value == before
