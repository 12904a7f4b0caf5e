"""The benchmark must refuse a contender that gains its speed by acking early."""

import sys

import pytest

from benchmarks.ack_check import AcksEarly, check_acks
from benchmarks.measuring import Contender, module
from benchmarks.pipes import JetStream

ACKS_WITHOUT_WAITING = """
import asyncio, os, nats, orjson
from benchmarks.order import transform

async def main():
    client = await nats.connect(os.environ["BENCH_URL"])
    async for message in (await client.jetstream().subscribe(os.environ["BENCH_INPUT"])).messages:
        if result := transform(orjson.loads(message.data)):
            await client.publish(os.environ["BENCH_OUTPUT"], orjson.dumps(result))
        await message.ack()

asyncio.run(main())
"""


async def test_a_contender_that_acks_without_a_confirmation_is_named(nats_server, tmp_path):
    contenders = [
        Contender("Careful", module("nats_loop")),
        Contender("Hasty", [sys.executable, "-c", ACKS_WITHOUT_WAITING]),
    ]

    with pytest.raises(AcksEarly, match=r"^Hasty acks before its sink has confirmed"):
        await check_acks(contenders, lambda: JetStream(nats_server), tmp_path, seconds=60)


async def test_a_contender_that_waits_for_its_sink_passes(nats_server, tmp_path):
    pipe = JetStream(nats_server)

    await check_acks([Contender("Careful", module("nats_loop"))], lambda: pipe, tmp_path, seconds=0.5)

    assert pipe.sent == 200
