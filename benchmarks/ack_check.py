"""Checks that contenders ack an order only after their sink has confirmed its result. Acking sooner is cheaper."""

import asyncio
import time
from contextlib import AsyncExitStack

from benchmarks.measuring import Running
from benchmarks.pipes import until

# The first order after a multiple of ten is not cancelled, so no ack may pass it without a result.
ORDERS = 100
# Kafka's clients commit on a timer of 5 s by default.
SECONDS = 6.5


class AcksEarly(Exception):
    pass


async def check_acks(contenders, new_pipe, folder, seconds=SECONDS):
    """Each contender handles some orders, and gets more once its output is blocked. They share one wait."""
    async with AsyncExitStack() as stack:
        pipes, processes = {}, {}
        for index, contender in enumerate(contenders):
            pipe = pipes[contender.name] = await stack.enter_async_context(new_pipe())
            (own_folder := folder / f"ack-check-{index}").mkdir()
            processes[contender.name] = stack.enter_context(Running(contender.command, own_folder, pipe.env))
            await pipe.send(ORDERS)
        for name, pipe in pipes.items():
            await until(pipe.is_settled, processes[name])
        for pipe in pipes.values():
            await pipe.block_output()
            await pipe.send(ORDERS)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(0.25)
            for name, pipe in pipes.items():
                if (acked := await pipe.acked()) > ORDERS:
                    raise AcksEarly(
                        f"{name} acks before its sink has confirmed: its output took no result after the first "
                        f"{ORDERS} orders, yet it has acked or committed {acked}."
                    )
