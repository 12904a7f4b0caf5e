"""The CPU time of one event in a flow with an `sql` task, and the memory of DuckDB's import: `ROWS FORM QUERY`."""

import asyncio
import contextlib
import importlib
import json
import sys
import time

import psutil

from flowgen.api import Arrow, Json
from flowgen.conformance.harness.in_process import running
from flowgen.events.rows import to_arrow

CALLS = 200


async def main(rows, form, query):
    orders = [{"number": n, "customer": f"customer-{n}", "quantity": n % 9, "price": n / 4} for n in range(int(rows))]
    text, batch = json.dumps(orders if len(orders) > 1 else orders[0]).encode(), to_arrow(Json(orders))
    before = psutil.Process().memory_info().rss
    importlib.import_module("duckdb")
    imported = psutil.Process().memory_info().rss - before
    tasks = [{"feed": {"name": "in"}}, {"sql": {"name": "query", "query": query}}, {"probe": {"name": "out"}}]
    async with running(tasks) as flow:
        for calls in (10, CALLS):  # the first turn warms up
            began = time.process_time()
            for _ in range(calls):
                await flow["in"].send(Arrow(batch) if form == "arrow" else Json(text=text))
                if flow["out"].events.pop().payload.batch.num_rows != len(orders):
                    raise AssertionError("the query did not give every row")
        return {"cpu_ms": (time.process_time() - began) / CALLS * 1000, "import_mb": imported / 1e6}


with contextlib.redirect_stdout(sys.stderr):
    figures = asyncio.run(main(*sys.argv[1:]))
print(json.dumps(figures))
