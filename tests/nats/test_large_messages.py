import json

import pytest

from tests.nats.broker import Broker
from tests.support.flows import eventually, running
from tests.support.large_messages import BUFFER, COUNT, SCRIPT, SPLIT, message, peak_megabytes
from tests.support.nats import NatsServer

SINK = {"probe": {"name": "sink"}}


@pytest.mark.parametrize("middle", [[BUFFER], [BUFFER, SPLIT, SCRIPT]], ids=["buffer", "buffer, iterate, script"])
async def test_a_backlog_of_them_drains_in_bounded_memory_with_no_disconnect(broker, tmp_path, middle, record_property):
    for number in range(COUNT):
        await broker.js.publish("in.a", message(number))
    peak = await peak_megabytes(tmp_path / "worker", broker.subscriber(), middle)
    record_property("peak_mb", peak)
    print(f"peak: {peak:.0f} MB")
    assert peak < 400 and "Slow Consumer" not in broker.server.log.read_text()


async def test_large_messages_that_follow_small_ones_do_not_flood_the_worker(broker):
    await broker.publish(range(50))
    async with running([broker.subscriber(), SINK]) as flow:
        await eventually(lambda: flow.stats("source").acked == 50)
        inlet, most = flow["source"]._inlet, 0
        gate = flow["sink"].stall()
        for number in range(120):
            await broker.js.publish("in.a", message(number))
            most = max(most, inlet.bytes)
        await eventually(lambda: inlet.full)
        assert max(most, inlet.bytes) < 90 * 2**20
        gate.set()
        await eventually(lambda: flow.stats("source").acked == 170)


async def test_a_message_that_is_larger_than_a_pull_gets_through_in_its_turn(tmp_path):
    with NatsServer(tmp_path, "max_payload: 16MB") as server:
        broker = Broker(server)
        await broker.connect()
        await broker.js.add_stream(name="IN", subjects=["in.>"])
        await broker.publish(range(300))
        await broker.js.publish("in.a", json.dumps({"n": 300, "text": "x" * 9_000_000}).encode())
        await broker.publish(range(301, 600))
        async with running([broker.subscriber(), SINK]) as flow:
            await eventually(lambda: flow.stats("source").acked == 600)
            assert [data["n"] for data in flow["sink"].data] == list(range(600))
        await broker.client.close()
