"""POST → transform → response, under wrk, which compares every answer with one that was checked first."""

import json
import urllib.request
from pathlib import Path

from benchmarks import order
from benchmarks.measuring import OURS, PACED_SECONDS, Contender, Running, compare, flowgen, module
from tools.processes import free_port, run
from tools.programs import Debian, find

CONNECTIONS = 64


def http(folder, options):
    wrk = find("wrk", Debian("wrk"))
    endpoint = {"name": "orders", "endpoint": "/orders", "method": "POST", "response": "result"}
    tasks = [{"http_endpoint": endpoint}, {"script": {"name": "price", "code": order.RHAI}}]
    contenders = [
        Contender(OURS, flowgen(folder, "http", tasks, http_server={"port": "{{env.BENCH_PORT}}"})),
        Contender("Bare aiohttp handler", module("aiohttp_handler")),
    ]

    orders = [order.order(number) for number in range(10)]

    def measure(contender):
        port, figures, counts = free_port(), {}, {}
        url = f"http://127.0.0.1:{port}/orders"

        def answer(body):
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with urllib.request.urlopen(request) as response:
                return response.read()

        def load(seconds, pause_ms=0):
            script = Path(__file__).with_name("wrk.lua")
            arguments = (pause_ms, *(text.decode() for pair in zip(orders, expected, strict=True) for text in pair))
            printed = run(wrk, "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script, url, "--", *arguments)
            counts.update(json.loads(printed.splitlines()[-1]))
            if counts["wrong"]:
                raise AssertionError(f"{contender.name} gave {counts['wrong']} wrong answers")

        with Running(contender.command, folder, {"BENCH_PORT": str(port)}, ready=lambda: answer(orders[0])) as process:
            expected = [answer(body) for body in orders]
            # Whatever answers a cancelled order, it must not be a result.
            order.check([text for text in expected if b'"total"' in text], len(orders))
            load(1)
            with process.timed(figures, lambda: counts["requests"]):
                load(max(options.scaled(4), 1))
            # wrk cannot hold a rate. Each connection pauses after an answer, so slow answers lower the load.
            load(PACED_SECONDS, pause_ms=1000 * CONNECTIONS / options.rate)
            return figures | {
                "p99_ms": counts["p99_us"] / 1000,
                "load_taken": counts["requests"] / counts["seconds"] / options.rate,
                "peak_mb": process.peak_megabytes(),
            }

    return compare("http_endpoint → script → response", options.chosen(contenders), measure, options.runs)
