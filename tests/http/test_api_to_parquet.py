"""The example that pulls an API, as a worker process with its state in NATS."""

import asyncio
import bisect
import collections
import random
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet
import pytest
from aiohttp import web
from yarl import URL

from tests.support.flows import WorkerProcess, eventually, example
from tests.support.nats import NatsServer

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
PER_SECOND = 7  # orders with one timestamp; no page size here is a multiple of it


def updated_at(number):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NEW_YEAR + number // PER_SECOND))


class OrdersApi:
    """It gives at most 200 orders in a page. With a seed, it also limits its rate and fails now and then."""

    def __init__(self, count, seed=None):
        self.count = count
        self.chance = seed and random.Random(seed)
        self.served = []
        self.statuses = collections.Counter()
        self.recent = collections.deque(maxlen=25)
        self.on_page = lambda: None

    def answer(self, received):
        response = self._refusal() if self.chance else None
        response = self._page(URL(received.target).query) if response is None else response
        self.statuses[response.status] += 1
        return response

    def _refusal(self):
        if len(self.recent) == self.recent.maxlen and time.monotonic() - self.recent[0] < 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        self.recent.append(time.monotonic())
        return web.Response(status=503) if self.chance.random() < 0.1 else None

    def _page(self, query):
        first = bisect.bisect_left(range(self.count), query["updated_since"], key=updated_at)
        first = max(first, int(query.get("after", 0)))
        numbers = range(first, min(first + min(int(query["limit"]), 200), self.count))
        self.served.append(numbers)
        self.on_page()
        data = [{"id": n, "updated_at": updated_at(n), "note": f"order {n} " * 10} for n in numbers]
        return web.json_response({"data": data, "meta": {"next": numbers.stop if numbers.stop < self.count else None}})


def worker_for(folder, server, config=None, **changes):
    orders = {"rate_limit": "1000/s", "retry": {"initial_backoff": "10ms"}}
    changes = {"tick": {"interval": "200ms"}, "orders": orders, "pages": {"size": 4, "timeout": "500ms"}, **changes}
    # Without a lease, a new worker need not wait for that of the one that was killed.
    flow = example("api-to-parquet/api_to_parquet.yaml", **changes) | {"require_leader_election": False}
    return WorkerProcess(folder / "worker", flow, config, env={"API_URL": server.url, "LAKE_URL": f"file://{folder}"})


def written(folder):
    files = (folder / "orders").glob("**/*.parquet")
    return collections.Counter(id for file in files for id in pyarrow.parquet.read_table(file)["id"].to_pylist())


async def test_kills_lose_nothing_and_the_next_run_fetches_only_what_is_new(rig, tmp_path):
    chance, api = random.Random(15), OrdersApi(10_000, seed=15)
    boundary = 10_000 - 10_000 % PER_SECOND  # the first order that has the last timestamp
    (tmp_path / "nats").mkdir()
    with NatsServer(tmp_path / "nats") as nats:
        config = {"cache": {"type": "nats", "url": nats.url}}
        with worker_for(tmp_path, await rig.receiver(api.answer), config) as worker:
            # The last kill falls after the last page, when some of the run still rests in the buffer.
            for pages in (chance.randrange(1, 25), chance.randrange(25, 50), 51):
                api.served.clear()
                api.on_page = lambda pages=pages: len(api.served) == pages and worker.kill()
                await worker.exited(60)
                worker.start()
            api.on_page = lambda: None
            api.served.clear()
            await eventually(lambda: api.served and api.served[-1].start == boundary, 60)
            assert await worker.terminate() == 0
            assert api.statuses[429]
            assert api.statuses[503]

            before = written(tmp_path)
            assert set(before) == set(range(10_000))
            assert updated_at(9_999) == updated_at(10_000)
            api.served.clear()
            api.count = 10_300
            await worker.start().ready()
            await eventually(lambda: len(written(tmp_path)) == 10_300 and len(api.served) > 5, 60)
            assert await worker.terminate() == 0
    assert written(tmp_path) - before == collections.Counter(range(10_000, 10_300))
    assert min(page.start for page in api.served) == boundary


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak from /proc")
async def test_memory_is_the_same_at_ten_times_the_pages(rig, tmp_path):
    async def peak_megabytes(count):
        folder, api = tmp_path / str(count), OrdersApi(count)
        with worker_for(folder, await rig.receiver(api.answer)) as worker:
            await eventually(lambda: len(api.served) > count // 200, 120)  # the second run has begun
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())
            assert await worker.terminate() == 0
        assert written(folder) == collections.Counter(range(count))
        return int(peak[1]) / 1024

    few, many = await asyncio.gather(peak_megabytes(20_000), peak_megabytes(200_000))
    assert many < few + 15  # the further orders are 32 MB as text
