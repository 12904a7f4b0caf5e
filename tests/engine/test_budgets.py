"""Budgets in bytes, for sources and buffers."""

import math

import pytest

from flowgen.api.container import default_byte_budget
from flowgen.tasks.core.config import BufferConfig
from tests.support.flows import eventually, running
from tests.support.memory_broker import Broker, reading

MIB = 2**20
SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}
KILOBYTE = "x" * 998  # as JSON, with its quotes


def buffer(**fields):
    return {"buffer": {"name": "batch", "size": 1000, "timeout": "1h", **fields}}


@pytest.mark.parametrize("mode", ["queue", "stream"])
async def test_a_source_stops_at_its_bytes_and_one_message_always_fits(mode):
    broker = Broker()
    async with reading(broker, SINK, source={"mode": mode, "max_bytes": "5KB"}) as flow:
        gate = flow["sink"].stall()
        broker.publish(*[KILOBYTE] * 20, KILOBYTE * 50, KILOBYTE)
        await eventually(lambda: flow["source"].inlet.full)
        assert flow.stats("source").received == 5
        gate.set()
        await eventually(broker.is_done)


async def test_failed_messages_that_a_stream_holds_for_redelivery_count_too():
    broker = Broker()
    async with reading(broker, SINK, source={"mode": "stream", "max_bytes": 5000}) as flow:

        def down(event):
            raise ConnectionError

        flow["sink"].behave = down
        broker.publish(*[KILOBYTE] * 20)
        await eventually(lambda: len(flow["sink"].events) > 30)
        assert len({event.id for event in flow["sink"].events}) == 5
        flow["sink"].behave = flow["sink"].forward
        await eventually(broker.is_done)
        assert flow["source"].inlet.bytes == 0


async def test_a_buffer_flushes_before_it_would_pass_its_bytes():
    async with running([{"feed": {"name": "feed"}}, buffer(max_bytes=3500), SINK]) as flow:
        for data in [*[KILOBYTE] * 7, KILOBYTE * 9, 1]:
            flow["feed"].send(data)
        assert [(data["batch_size"], data["flush_reason"]) for data in flow["sink"].data] == [
            (size, "source_full") for size in (3, 3, 1, 1)
        ]


async def test_a_batch_that_flushes_on_completion_is_never_split():
    tasks = [{"feed": {"name": "feed", "max_bytes": 2000}}, {"iterate": {"name": "split"}}]
    async with running([*tasks, buffer(flush_on_completion=True), SINK]) as flow:
        await flow["feed"].send([KILOBYTE] * 10)
        assert [(data["batch_size"], data["flush_reason"]) for data in flow["sink"].data] == [(10, "completion")]


async def test_a_message_with_very_many_keys_is_held_back_by_a_stalled_sink():
    tasks = [{"feed": {"name": "feed"}}, {"iterate": {"name": "split"}}]
    async with running([*tasks, buffer(size=10, partition_key="{{event.data}}"), {"probe": {"name": "sink"}}]) as flow:
        gate = flow["sink"].stall()
        sent = flow["feed"].send(list(range(40_000)))
        node = flow.runner.graphs[0].outlets[2]
        await eventually(lambda: node.waiting, 60)
        assert node.holding < 33_000 and flow["sink"].data[0]["batch"] == [0]
        flow["sink"].behave = lambda event: None
        gate.set()
        flow["feed"].inlet.set_exhausted(True)
        assert (await sent).failure is None and len(flow["sink"].events) == 40_000


@pytest.mark.parametrize(
    ("of_source", "of_buffer", "expected"),
    [
        (None, None, (1, 0.5)),
        ("unlimited", None, (math.inf, math.inf)),
        (None, "unlimited", (math.inf, math.inf)),
        (None, 4, (8, 4)),
        (4, None, (4, 2)),
        (0.25, 4, (0.25, 4)),
    ],
)
async def test_setting_one_budget_moves_the_default_of_the_other(of_source, of_buffer, expected):
    def in_bytes(times):
        return times if times in (None, "unlimited") else int(times * default_byte_budget())

    tasks = [{"feed": {"name": "feed", "max_bytes": in_bytes(of_source)}}, buffer(max_bytes=in_bytes(of_buffer))]
    async with running(tasks) as flow:
        outlets = flow.runner.graphs[0].outlets.values()
        assert tuple(outlet.max_bytes / default_byte_budget() for outlet in outlets) == expected


@pytest.mark.parametrize(
    ("file", "limit", "expected"),
    [
        ("memory.max", "max", 64),
        ("memory.max", 256 * MIB, 32),
        ("memory.max", 8192 * MIB, 64),
        ("memory/memory.limit_in_bytes", 128 * MIB, 16),
        ("other", 1, 64),
    ],
)
def test_the_default_suits_the_containers_limit(tmp_path, file, limit, expected):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(f"{limit}\n")
    assert default_byte_budget(tmp_path) == expected * MIB


@pytest.mark.parametrize(
    ("written", "meant"), [(1000, 1000), ("1000", 1000), ("64Mi", 64 * MIB), ("1.5 MiB", 1.5 * MIB), ("10MB", 10**7)]
)
def test_sizes_are_read_as_people_write_them(written, meant):
    assert BufferConfig(name="b", size=1, max_bytes=written).max_bytes == meant


@pytest.mark.parametrize("written", [0, -1, "lots", "10 bits", "10Mbit", True, [1]])
def test_what_is_no_size_is_refused(written):
    with pytest.raises(ValueError, match="such as 64MiB"):
        BufferConfig(name="b", size=1, max_bytes=written)
