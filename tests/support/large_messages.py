"""Messages of 1 MB behind a stalled sink and a buffer of 1,000, with default settings."""

import re
from pathlib import Path

from aiohttp import web

from tests.support.flows import WorkerProcess, eventually
from tests.support.receiver import Receiver

COUNT = 500
BUFFER = {"buffer": {"name": "batch", "size": 1000, "timeout": "2s"}}
SPLIT = {"iterate": {"name": "split", "iterate_key": "batch"}}
SCRIPT = {"script": {"name": "mark", "code": "let data = event.data; data.seen = true; data"}}


def message(number):
    return b'{"n":%d,"text":"%b"}' % (number, b"x" * 1_000_000)


class _Sink(Receiver):
    async def _take(self, request):
        self.held += 1
        await self.open.wait()
        self.counts.update(map(int, re.findall(rb'"n":(\d+)', await request.content.read())))
        return web.json_response({})


async def peak_megabytes(folder, source, middle):
    """Of a worker that has first filled up, and then delivered everything."""
    async with _Sink() as sink:
        sink.open.clear()
        with WorkerProcess(folder, [source, *middle, sink.task()]) as worker:
            await worker.ready()
            await eventually(lambda: sink.held and worker.metric("flowgen_task_in_flight", task="source") >= 60, 90)
            sink.open.set()
            await eventually(lambda: sink.has(range(COUNT)), 180)
            status = Path(f"/proc/{worker.process.pid}/status").read_text()
            assert await worker.terminate() == 0
            assert [line for line in worker.logs() if line["level"] != "info"] == []
    assert sink.duplicates() == 0
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
