"""The inbox on MinIO, NATS and a Kubernetes API server."""

import asyncio
import contextlib
import io
import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet

from flowgen.store.configmap import ConfigMapBackend
from flowgen.store.configmap_format import Full
from flowgen.tasks.object_store.inbox_ledger import Mark
from tests.object_store.test_inbox import csv, inbox, numbers, problems, settled
from tests.support.configmap_store import configmap_store
from tests.support.flows import REPOSITORY, WorkerProcess, eventually, example, running

# More than one page of a listing. Set it to 100000 for the full size, which takes minutes to upload.
KEPT_FILES = int(os.environ.get("FLOWGEN_TEST_KEPT_FILES", "1100"))


class Relay:
    """Passes connections on to a local server, and notes the lines that start a request."""

    def __init__(self, url):
        self.requests = []
        self._scheme, self._port = url.partition(":")[0], int(url.rpartition(":")[2])
        self._writers = set()
        self.is_down = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"{self._scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        answers, onward = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {writer, onward}
        await asyncio.gather(self._copy(reader, onward, self.requests), self._copy(answers, writer, []))

    async def _copy(self, reader, writer, noted):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while (part := await reader.read(2**16)) and not self.is_down:
                noted += re.findall(r"(?m)^(?:GET|HEAD|PUT|POST|DELETE|H?PUB) \S+", part.decode("latin-1"))
                writer.write(part)
                await writer.drain()


def orders(first, count):
    return "".join(f"{n},eu,{n}.10,2031-04-09T07:00:00Z\n" for n in range(first, first + count))


async def test_the_example_stores_each_good_row_once_through_kills_and_an_outage(folder_in, tmp_path):
    lake, header = folder_in("s3"), "number,region,total,placed\n"
    files = {f"{n:03}.csv": header + orders(n * 100, 100) for n in range(98)}
    files["corrupt.csv"] = header.encode() + b"\x89\xff\xfe\x00" * 100
    files["late.csv"] = header + orders(10_000, 20_000) + "1,eu,1.10,soon\n" + orders(30_000, 5000)
    for name, content in files.items():
        lake.put(f"inbox/{name}", content)

    def names(folder):
        return [entry.location.name for entry in lake.store.find(lake.location.child(folder), recursive=True)]

    async with Relay(lake.login["aws_endpoint"]) as relay:
        flow = example(
            "csv-inbox/inbox.yaml",
            inbox={**lake.fields, "interval": "200ms", "backoff": ["100ms"], "max_in_flight": 8},
            parquet={**lake.fields, "client_options": {"aws_endpoint": relay.url}, "retry": {"max_attempts": 1}},
        )
        arguments = ["--resources", REPOSITORY / "worker/flowgen/templates/csv-inbox/resources"]
        with WorkerProcess(tmp_path, flow, arguments=arguments, env={"LAKE_URL": lake.url}) as worker:

            async def until_written(count):
                await worker.ready(60)
                await eventually(lambda: sum(line.startswith("PUT") for line in relay.requests) >= count, 60)

            for count in (15, 40):
                await until_written(count)
                worker.kill()
                worker.start()
            await until_written(60)
            relay.is_down = True
            await eventually(lambda: worker.metric("flowgen_source_messages_total", outcome="failed"), 90)
            assert names("quarantine") == [] and names("inbox")
            relay.is_down = False
            await eventually(lambda: worker.metric("flowgen_source_backlog") == 0, 90)
            assert await worker.terminate() == 0

    found = lake.files()
    assert Counter(name.partition("/")[0] for name in found) == {
        "done": 99,
        "orders": 101,
        "quarantine": 2,
        "bad-rows": 1,
    }
    tables = (pyarrow.parquet.read_table(io.BytesIO(found[name])) for name in found if name.startswith("orders/"))
    stored = sorted(number for table in tables for number in table["number"].to_pylist())
    assert stored == [*range(9800), *range(10_000, 35_000)]
    error = json.loads(found["quarantine/corrupt.csv.error.json"])["error"]
    assert f"{lake.url}/inbox/corrupt.csv" in error and "line 2" in error
    (row,) = (json.loads(found[name]) for name in found if name.startswith("bad-rows/"))
    assert (row["file"], row["line"], row["text"]) == (f"{lake.url}/inbox/late.csv", 20_002, "1,eu,1.10,soon")


async def test_files_that_were_read_cost_a_listing_and_no_request_each(folder_in, nats_server):
    lake = folder_in("s3")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: lake.put(f"in/{n}.csv", csv([n])), range(KEPT_FILES)))
    async with Relay(lake.login["aws_endpoint"]) as store, Relay(nats_server.url) as state:
        config = {"cache": {"type": "nats", "url": state.url}}
        # To read them all first would only take time.
        async with running(inbox(lake, min_age="1h", interval="1h"), config) as flow:
            await eventually(lambda: flow["inbox"].backlog() == 0, 200)
            for version in flow["inbox"]._young:
                flow["inbox"]._ledger.note(version, Mark.READ)
        lake.put("in/new.csv", csv([-1]))
        state.requests.clear()
        async with running(inbox(lake, client_options={"aws_endpoint": store.url}), config) as flow:

            def looks():
                return sum("prefix=" in line and "continuation-token" not in line for line in store.requests)

            await eventually(lambda: looks() >= 3 and flow.stats("inbox").acked, 600)
            assert numbers(flow) == [-1]
    others = [line for line in store.requests if "new.csv" not in line]
    assert not [line for line in others if ".csv" in line.partition("?")[0]]
    assert len(others) <= looks() * (KEPT_FILES // 1000 + 1) + 2
    assert sum("cursors" in line or "MSG.GET" in line for line in state.requests) < 200


async def test_a_full_config_map_stops_the_inbox_before_it_reads(folder_in, control_plane, tmp_path):
    local, backend = folder_in("file"), ConfigMapBackend(configmap_store(control_plane, "inbox", tmp_path)[1])
    cursors = (await backend.open("inbox")).cursors
    for size in (100_000, 10_000, 5000):
        with contextlib.suppress(Full):
            for index in range(100):
                await cursors.put(f"filler.{size}.{index}", b"0" * size)
    await cursors.delete("filler.10000.0")
    local.put("in/a.csv", csv([1]))
    async with running(inbox(local), backend=backend, identity="inbox") as flow:
        await eventually(lambda: "StateFull" in problems(flow))
        assert "nats" in problems(flow)["StateFull"] and "move_to" in problems(flow)["StateFull"]
        assert (flow.stats("inbox").received, flow["inbox"].backlog(), flow["inbox"].is_starved) == (0, 1, True)
        await cursors.delete("filler.100000.0")
        await settled(flow, 1)
        assert numbers(flow) == [1] and not problems(flow)
