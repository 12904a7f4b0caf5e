import asyncio
import random

import pytest

from flowgen.api import RedeliveringConfig
from flowgen.delivery.cursors import Cursors, Deposed
from flowgen.delivery.watermark import StreamWatermark
from flowgen.errors import PermanentError, TransientError
from flowgen.events.payloads import Json
from tests.support.flows import eventually, running


def flow_with(window, *middle):
    sink = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}
    return [{"feed": {"name": "feed", "max_in_flight": window}}, *middle, sink]


def track(flow, **fields):
    positions = []
    config = RedeliveringConfig.model_validate({"name": "feed", "backoff": ["1ms"], **fields})
    return StreamWatermark(flow["feed"].inlet, config, "partition 0", positions.append), positions


async def read(watermark, count):
    for offset in range(count):
        await watermark.wait_for_room()
        watermark.submit(offset, Json(offset))
    await watermark.wait_until_done()


def refusing(flow, refused):
    def behave(event):
        if event.data in refused:
            raise PermanentError("refused")

    flow["sink"].behave = behave


async def test_a_failing_message_holds_the_position_pauses_the_stream_and_is_named():
    async with running(flow_with(5)) as flow:
        refused = {1}
        refusing(flow, refused)
        watermark, positions = track(flow)
        reading = asyncio.create_task(read(watermark, 20))
        await eventually(lambda: flow["sink"].data.count(1) > 3)
        assert (positions, max(flow["sink"].data)) == ([0], 5)
        [problem] = flow.runner.context.problems.values()
        assert "message 1 of partition 0" in problem.message and "refused" in problem.message
        refused.clear()
        await reading
        assert (positions[-1], flow.runner.context.problems) == (19, {})


async def test_with_a_window_of_one_nothing_overtakes_and_max_deliver_skips_with_a_record(logs):
    async with running(flow_with(1)) as flow:
        refusing(flow, {1})
        watermark, positions = track(flow, max_deliver=3)
        await read(watermark, 3)
        assert (flow["sink"].data, positions, flow.stats("feed").dropped) == ([0, 1, 1, 1, 2], [0, 1, 2], 1)
    assert any("Gave up on message 1" in entry["event"] for entry in logs)


async def test_failing_with_a_batch_does_not_count_toward_max_deliver():
    buffer = {"buffer": {"name": "batch", "size": 4, "timeout": "50ms"}}
    async with running(flow_with(4, buffer)) as flow:

        def down_at_first(event):
            if len(flow["sink"].events) == 1:
                raise TransientError("down")

        flow["sink"].behave = down_at_first
        watermark, positions = track(flow, max_deliver=1)
        await read(watermark, 4)
        assert (positions[-1], flow.stats("feed").dropped) == (3, 0)


async def test_a_keepalive_moves_the_position_but_never_past_an_unacked_message():
    async with running(flow_with(10)) as flow:
        gate = flow["sink"].stall()
        watermark, positions = track(flow)
        watermark.pass_over(1)
        watermark.submit(2, Json(2))
        for position in range(3, 100):
            watermark.pass_over(position)
        assert (positions, len(watermark)) == ([1], 2)
        gate.set()
        await watermark.wait_until_done()
        assert positions == [1, 99]


async def test_a_closed_watermark_ignores_late_acks():
    async with running(flow_with(10)) as flow:
        gate = flow["sink"].stall()
        watermark, positions = track(flow)
        watermark.submit(1, Json(1))
        watermark.close()
        gate.set()
        await watermark.wait_until_done()
        assert positions == []


@pytest.mark.parametrize("seed", range(5))
async def test_the_position_never_passes_a_message_that_was_not_stored(seed, logs):
    chance, stored, ahead = random.Random(seed), set(), []
    async with running(flow_with(chance.choice([3, 50]))) as flow:

        async def flaky(event):
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
            if chance.random() < 0.2:
                raise TransientError("again")
            stored.add(event.data)

        flow["sink"].behave = flaky
        config = RedeliveringConfig(name="feed", backoff=["1ms"])
        watermark = StreamWatermark(
            flow["feed"].inlet, config, "p", lambda last: ahead.append(set(range(last + 1)) - stored)
        )
        await read(watermark, 200)
    assert len(stored) == 200 and ahead and not any(ahead)


async def test_a_new_leaders_epoch_stops_the_old_ones_writes():
    async with running(flow_with(1)) as flow:
        old, new, later = (Cursors(flow["feed"].context) for _ in range(3))
        old.epoch, new.epoch = 1, 2
        stale = await old.open()
        stale.move(10)
        await stale.flush()
        assert (await new.open()).position == 10
        stale.move(99)
        with pytest.raises(Deposed):
            await stale.flush()
        assert (await later.open()).position == 10
