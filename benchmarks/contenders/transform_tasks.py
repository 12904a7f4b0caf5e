"""Times the order transform as one task of a flow in this process. Arguments: `rhai` or a `run_in`, and a count."""

import asyncio
import gc
import inspect
import json
import sys
import time

import psutil
import structlog
import uvloop

from benchmarks import order
from flowgen.api import Json
from flowgen.conformance.harness.in_process import running

CODE = f"{inspect.getsource(order.transform)}\n\ndef process(event):\n    return transform(event.data)\n"


def cpu_seconds():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


async def main(form, count):
    task = {"python": {"name": "price", "code": CODE, "run_in": form}}
    if form == "rhai":
        task = {"script": {"name": "price", "code": order.RHAI}}
    orders, outputs = [order.order(number) for number in range(count)], []
    async with running([{"feed": {"name": "in"}}, task, {"probe": {"name": "out"}}]) as flow:
        inlet, sink = flow["in"].inlet, flow["out"]
        sink.behave = lambda event: outputs.append(sink.events.pop().payload.json())

        async def work_off(texts):
            outputs.clear()
            settled = []
            for text in texts:
                if not inlet.room:
                    await inlet.wait_for_room()
                inlet.submit(Json(text=text), lambda delivery: settled.append(None))
            while len(settled) < len(texts):
                await asyncio.sleep(0.001)

        await work_off(orders[:5000])  # long enough for every process to start
        began, cpu = time.perf_counter(), cpu_seconds()
        await work_off(orders)
        figures = {"per_cpu_second": count / (cpu_seconds() - cpu), "per_second": count / (time.perf_counter() - began)}
    order.check(outputs, count)
    print(json.dumps(figures))


structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
gc.set_threshold(20_000)  # as `flowgen run` does
uvloop.run(main(sys.argv[1], int(sys.argv[2])))
