"""How a worker starts, how its cost grows with its job, and whether it uses a second core."""

import asyncio
import json
import re
import shutil
import time
import urllib.request
from typing import NamedTuple

import nats
import psutil

from benchmarks import order
from benchmarks.measuring import Contender, Report, Running, compare, flowgen, run_to_end
from tests.support.nats import NatsServer
from tools.processes import free_port, wait_for

SCRIPT = {"script": {"name": "price", "code": order.RHAI}}


async def _add_stream(url):
    client = await nats.connect(url)
    await client.jetstream().add_stream(name="orders", subjects=["orders", "priced"])
    await client.close()


def start(folder, options):
    port = free_port()

    def measure(contender):
        began = time.perf_counter()
        with Running(contender.command, folder) as process:
            wait_for(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz").read(), "/readyz", 30, 0.005)
            seconds = time.perf_counter() - began
            time.sleep(2)
            return {"ready_s": seconds, "idle_mb": psutil.Process(process.pid).memory_info().rss / 1e6}

    with NatsServer(folder / "nats") as server:
        asyncio.run(_add_stream(server.url))
        broker = {"url": server.url, "stream": {"name": "orders"}}
        flows = {
            "HTTP flow": [{"http_endpoint": {"name": "in", "endpoint": "/orders", "method": "POST"}}, SCRIPT],
            "NATS flow": [
                {"nats_jetstream_subscriber": {"name": "in", "subject": "orders", **broker}},
                SCRIPT,
                {"nats_jetstream_publisher": {"name": "out", "subject": "priced", **broker}},
            ],
        }
        config = {"health": {"port": port}, "http_server": {"port": 0}}
        contenders = [Contender(name, flowgen(folder, name[:4], tasks, **config)) for name, tasks in flows.items()]
        return compare("Start and idle memory", contenders, measure, options.runs)


def idle(folder, options):
    count, seconds = options.scaled(500), 20

    def measure(contender):
        with Running(contender.command, folder) as process:
            wait_for(lambda: process.output().count("Flow started") == count, "all flows to start", 120)
            time.sleep(seconds)  # an idle source asks its server less and less often
            before = process.cpu_seconds()
            time.sleep(seconds)
            return {"cores": (process.cpu_seconds() - before) / seconds, "peak_mb": process.peak_megabytes()}

    with NatsServer(folder / "nats") as server:
        asyncio.run(_add_stream(server.url))
        source = {"name": "in", "subject": "orders", "url": server.url, "stream": {"name": "orders"}}
        sink = {"name": "out", "subject": "priced", "url": server.url}
        tasks = [{"nats_jetstream_subscriber": source}, SCRIPT, {"nats_jetstream_publisher": sink}]
        program, run, file, *rest = flowgen(folder, "idle", tasks)
        (folder / "flows").mkdir()
        for number in range(count):
            shutil.copy(file, folder / "flows" / f"flow{number}.yaml")
        contender = Contender(f"{count} NATS flows", [program, run, folder / "flows", *rest])
        return compare("Idle flows in one worker", [contender], measure, options.runs)


def _script(name, code, **fields):
    return {"script": {"name": name, "code": code, **fields}}


class _Flow(NamedTuple):
    tasks: list
    results: int


def _flow(count, payload, *tasks, expect, results=None):
    """Its last tasks fail the run unless `expect`, a Rhai condition, holds for each result, and print their number."""
    source = {"generate": {"name": "source", "count": count, "payload": payload}}
    check = _script("check", f'if !({expect}) {{ throw "wrong result" }} 1')
    tally = [
        {"buffer": {"name": "tally", "size": 1000}},
        _script("count", "print(`results: ${event.data.batch_size}`)"),
    ]
    return _Flow([source, *tasks, check, *tally], results or count)


def _numbers(length):
    return _script("fill", f"let all = []; for n in 0..{length} {{ all.push(#{{ n: n }}); }} all")


def _cases(times):
    """For each dimension: its size, and a flow whose work should be in proportion to it."""
    one_order, split = json.loads(order.order(1)), {"iterate": {"name": "split"}}
    events, size, length, tasks = 60_000 * times, 100_000 * times, 30_000 * times, 12 * times
    batch = {"buffer": {"name": "batch", "size": length}}
    chain = [_script(f"t{index}", "event.data + 1") for index in range(tasks)]
    mark = _script("mark", "let data = event.data; data.seen = true; data")
    return {
        "Events": (events, _flow(events, one_order, SCRIPT, expect="event.data.lines == 2")),
        "Payload bytes": (size, _flow(1500, {"text": "x" * size}, mark, expect=f"event.data.text.len() == {size}")),
        "Array built with push": (length, _flow(4, 0, _numbers(length), expect=f"event.data.len() == {length}")),
        "Array through iterate": (
            length,
            _flow(1, 0, _numbers(length), split, expect="event.data.n >= 0", results=length),
        ),
        "Events in one buffer": (
            length,
            _flow(1, 0, _numbers(length), split, batch, expect=f"event.data.batch.len() == {length}"),
        ),
        "Tasks": (tasks, _flow(15_000, 0, *chain, expect=f"event.data == {tasks}")),
    }


def _counted(contender, folder, results):
    figures, output = run_to_end(contender, folder)
    counted = sum(map(int, re.findall(r"results: (\d+)", output)))
    if counted != results:
        raise AssertionError(f"{contender.name} gave {counted} results, not {results}")
    return figures


def _beyond_start(title, flows, folder, options):
    """Medians, less the time of a flow that does next to nothing."""
    flows = {"empty": _flow(1, 0, expect="true"), **flows}
    contenders = [
        Contender(name, flowgen(folder, f"flow{index}", flow.tasks)) for index, (name, flow) in enumerate(flows.items())
    ]
    rows = compare(
        title, contenders, lambda contender: _counted(contender, folder, flows[contender.name].results), options.runs
    ).rows
    empty = rows.pop("empty")
    return {name: {**row, **{key: row[key] - empty[key] for key in ("wall_s", "cpu_s")}} for name, row in rows.items()}


def growth(folder, options):
    title, cases = "Ten times the job", {times: _cases(times) for times in (1, 10)}
    flows = {f"{name} {times}": tasks for times in cases for name, (_, tasks) in cases[times].items()}
    rows, report = _beyond_start(title, flows, folder, options), Report(title)
    for name, (size, _) in cases[1].items():
        small, large = rows[f"{name} 1"], rows[f"{name} 10"]
        report.rows[f"{name}: {size:,} → {size * 10:,}"] = {
            "cpu_s": small["cpu_s"],
            "cpu_s_after": large["cpu_s"],
            "growth": large["cpu_s"] / small["cpu_s"],
            "peak_mb": small["peak_mb"],
            "peak_mb_after": large["peak_mb"],
        }
    return report


def cores(folder, options):
    code = "let sum = 0; for n in 0..1000000 { sum += n % 7; } sum"
    flows = {
        f"max_in_flight: {slots}": _flow(
            1,
            list(range(16)),
            {"iterate": {"name": "split"}},
            _script("heavy", code, max_in_flight=slots),
            expect="event.data == 2999997",
            results=16,
        )
        for slots in (1, 2)
    }
    rows = _beyond_start("A CPU-heavy script", flows, folder, options)
    busy = {name: {"wall_s": row["wall_s"], "cores": row["cpu_s"] / row["wall_s"]} for name, row in rows.items()}
    return Report("A CPU-heavy script", busy)
