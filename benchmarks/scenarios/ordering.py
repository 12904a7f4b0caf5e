"""Updates of 100 accounts to an HTTP sink that takes 10 ms, and checks each account's order."""

import asyncio
import collections
import random
import time

import uvloop
from aiohttp import web

from benchmarks.measuring import Contender, compare, flowgen
from tools.processes import free_port

KEYS, SINK_SECONDS = 100, 0.01
_BY_KEY = {"order_by": "{{event.data.key}}"}


def keys(folder, options):
    port, pick, count = free_port(), random.Random(0), options.scaled(10_000)
    shuffled, in_turn = [pick.randrange(KEYS) for _ in range(count)], [n % KEYS for n in range(count)]
    cases = {
        "max_in_flight: 1": (shuffled[: count // 20], {"max_in_flight": 1}),
        "order_by, keys in turn": (in_turn, _BY_KEY),
        "order_by, random keys": (shuffled, _BY_KEY),
        "order_by, random keys, 256 slots": (shuffled, _BY_KEY | {"max_in_flight": 256}),
    }
    contenders = [
        Contender(name, flowgen(folder, f"flow{index}", _tasks(port, *case)))
        for index, (name, case) in enumerate(cases.items())
    ]

    def measure(contender):
        return uvloop.run(_measure(contender, port, cases[contender.name][0]))

    report = compare("100 keys on a 10 ms sink", contenders, measure, options.runs)
    for row in report.rows.values():
        row["speed_up"] = row["per_second"] / report.rows["max_in_flight: 1"]["per_second"]
    return report


def _tasks(port, accounts, fields):
    post = {"endpoint": f"http://127.0.0.1:{port}/", "method": "POST", "payload": {"from_event": True}}
    return [
        {"generate": {"name": "once", "count": 1, "payload": [{"key": key, "n": n} for n, key in enumerate(accounts)]}},
        {"iterate": {"name": "each"}},
        {"http_request": {"name": "sink", **post, **fields}},
    ]


async def _measure(contender, port, accounts):
    """From the sink's first request to its last answer."""
    lanes, busy, times = collections.defaultdict(list), set(), []

    async def take(request):
        update = await request.json()
        times.append(time.perf_counter())
        if update["key"] in busy:
            return web.Response(status=409, text="two updates of one account at once")
        busy.add(update["key"])
        await asyncio.sleep(SINK_SECONDS)
        busy.remove(update["key"])
        lanes[update["key"]].append(update["n"])
        times.append(time.perf_counter())
        return web.json_response({})

    runner = web.ServerRunner(web.Server(take, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    worker = await asyncio.create_subprocess_exec(*contender.command, stderr=asyncio.subprocess.PIPE)
    _, log = await worker.communicate()
    await runner.cleanup()
    wanted = {key: [n for n, account in enumerate(accounts) if account == key] for key in set(accounts)}
    if worker.returncode or lanes != wanted:
        raise AssertionError(f"{contender.name} lost or reordered an update:\n{log.decode()[-2000:]}")
    return {"per_second": len(accounts) / (times[-1] - times[0])}
