"""A worker whose sink kills it on one message, as the kernel does when a message takes too much memory."""

import contextlib
import json

from tests.support.flows import WorkerProcess, eventually
from tests.support.receiver import Receiver


class Killer(Receiver):
    worker = deadly = None

    async def _take(self, request):
        body = await request.json()
        if self.deadly in [item["n"] for item in body.get("batch", [body])]:
            self.worker.kill()
        return await super()._take(request)


class CrashLoop:
    """`letters` is the folder of the dead_letter chain, and `logs` has the lines of every start."""

    def __init__(self, worker, sink, letters):
        self.worker, self.sink, self.letters = worker, sink, letters
        self.kills = 0
        self.logs = []

    async def run_until(self, condition):
        """Starts the worker again after each kill, as Kubernetes would."""
        while True:
            await eventually(lambda: self.worker.process.poll() is not None or condition(), 90)
            self.logs += self.worker.logs()
            if self.worker.process.poll() is None:
                return
            self.kills += 1
            assert self.kills < 8
            self.worker.start()

    def saved(self):
        return [json.loads(file.read_text()) for file in self.letters.glob("*.json")]


@contextlib.asynccontextmanager
async def crash_loop(folder, source, store_url, deadly=None):
    async with Killer() as sink:
        save = {"name": "save", "operation": "write", "path": f"file://{folder}/letters", "format": "json"}
        flow = {
            "tasks": [source, {"buffer": {"name": "batch", "size": 20, "timeout": "100ms"}}, sink.task()],
            "dead_letter": {"after": 2, "tasks": [{"object_store": save}]},
        }
        config = {"cache": {"type": "nats", "url": store_url}, "shutdown_timeout": "1s"}
        with WorkerProcess(folder / "worker", flow, config) as worker:
            sink.worker, sink.deadly = worker, deadly
            yield CrashLoop(worker, sink, folder / "letters")
