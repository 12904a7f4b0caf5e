"""Runs flows for tests: in this process, or as a `flowgen run` child.

Flows that run in this process may also use two task types that exist only here, written against the same contract as
any other task. `feed` is a source that the test drives, and `probe` is a processor whose behaviour the test supplies.
"""

import asyncio
import contextlib
import inspect
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from flowgen.api import Processor, ProcessorConfig, Replies, Source, SourceConfig
from flowgen.events.payloads import Json, Payload
from flowgen.flows import catalogue
from flowgen.flows.app_config import AppConfig, merged
from flowgen.flows.checking import check_flow
from flowgen.flows.documents import parse_documents
from flowgen.flows.loading import LoadedFlow
from flowgen.runtime.worker import Worker
from flowgen.store.resources import DirectoryResources

REPOSITORY = Path(__file__).parents[2]
FREE_PORTS = {listener: {"port": 0} for listener in ("http_server", "mcp_server", "ai_gateway")}
FLOWGEN = [sys.executable, "-m", "flowgen"]


async def eventually(condition, timeout=20.0, what=None):
    """Waits until `condition()`, which may be async, is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"timed out waiting for {what or inspect.getsource(condition).strip()}"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)


class FeedConfig(SourceConfig):
    pass


class Feed(Source):
    inlet = None

    async def run(self, inlet):
        self.inlet = inlet
        await asyncio.Future()

    def send(self, data, replies=False, **fields):
        """Submits JSON data or a Payload. Returns a future of the settled Delivery; `.delivery` has it at once."""
        settled = asyncio.get_running_loop().create_future()
        payload = data if isinstance(data, Payload) else Json(data)
        future = _Settling(settled)
        future.delivery = self.inlet.submit(
            payload, settled.set_result, replies=Replies() if replies else None, **fields
        )
        return future


class _Settling:
    def __init__(self, future):
        self.done = future.done
        self._future = future

    def __await__(self):
        return self._future.__await__()


class ProbeConfig(ProcessorConfig):
    waits_on_service = True


class Probe(Processor):
    """Records each attempt in `events`, then calls `behave(event)`. By default it passes the data on."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.events = []
        self.behave = self.forward

    @property
    def data(self):
        return [event.data for event in self.events]

    def forward(self, event):
        return self.output(event, event.payload)

    def process(self, event):
        self.events.append(event)
        return self.behave(event)

    def stall(self):
        """Holds every event until the returned asyncio.Event is set."""
        gate = asyncio.Event()

        async def wait(event):
            await gate.wait()
            return self.forward(event)

        self.behave = wait
        return gate


class _TestTaskType(catalogue.TaskType):
    def config_class(self):
        return {"feed": FeedConfig, "probe": ProbeConfig}[self.name]

    def task_class(self):
        return {"feed": Feed, "probe": Probe}[self.name]


def as_flow(flow):
    """The value of `flow`, from YAML text or Python values that give a whole file, a flow or just its tasks."""
    if isinstance(flow, str):
        flow = parse_documents(textwrap.dedent(flow).encode())[0].value
    return {"tasks": flow} if isinstance(flow, list) else flow.get("flow", flow)


def load(flow, config=None, resources=None, identity="test"):
    app = AppConfig.model_validate(merged({**FREE_PORTS, "shutdown_timeout": "5s"}, config or {}))
    catalogue.TASK_TYPES.update({name: _TestTaskType(name, "") for name in ("feed", "probe")})
    try:
        checked = check_flow(as_flow(flow), app, DirectoryResources(resources).read if resources else None, os.environ)
    finally:
        del catalogue.TASK_TYPES["feed"], catalogue.TASK_TYPES["probe"]
    assert checked.ok, [problem.message for problem in checked.problems]
    return LoadedFlow(Path(f"{identity}.yaml"), identity, identity, checked, app)


class Running:
    """A flow in this process. `flow["name"]` is the task of that name in the first parallel instance."""

    def __init__(self, worker, identity):
        self.worker = worker
        self.identity = identity
        self.finished = asyncio.create_task(worker.run())  # its result: whether everything was acked

    @property
    def runner(self):
        return self.worker.runners[self.identity]

    def __getitem__(self, name):
        return next(task for task in self.runner.graphs[0].tasks if task.name == name)

    def stats(self, name):
        return next(step.stats for step in self.runner.steps if step.config.name == name)

    def url(self, path="", listener="http_server"):
        return f"http://127.0.0.1:{self.worker.listeners.port(listener)}{path}"

    async def stop(self):
        self.worker.stop()
        return await self.finished


@contextlib.asynccontextmanager
async def running(flow, config=None, resources=None, credentials=None, identity="test", backend=None, ready=True):
    """Runs a flow on a real worker, and stops it at the end. Read its logs with the `logs` fixture."""
    loaded = load(flow, config, resources, identity)
    worker = Worker(loaded.app, [loaded], resources, credentials)
    if backend is not None:
        worker.backend = backend
    started = Running(worker, identity)
    try:
        if ready:
            await eventually(lambda: started.finished.done() or not worker.obstacles(), what="the flow to start")
            if started.finished.done():
                started.finished.result()
            assert not worker.obstacles(), worker.obstacles()
        yield started
    finally:
        await started.stop()


@contextlib.asynccontextmanager
async def through(*tasks, **options):
    """Runs tasks between a feed and a probe. Gives an async function from data to the events that come out.

    It raises `Failed` if the message fails. Its `flow` is the running flow.
    """
    retry = {"retry": {"max_attempts": 1, "initial_backoff": "10ms", "max_backoff": "50ms"}}
    named = [
        {kind: {"name": f"t{index}", **retry, **fields}}
        for index, task in enumerate(tasks)
        for kind, fields in task.items()
    ]
    async with running([{"feed": {"name": "in"}}, *named, {"probe": {"name": "sink", **retry}}], **options) as flow:

        async def send(data=None, **fields):
            before = len(flow["sink"].events)
            if failure := (await flow["in"].send({} if data is None else data, **fields)).failure:
                raise Failed(failure)
            return flow["sink"].events[before:]

        send.flow = flow
        yield send


class Failed(Exception):
    def __init__(self, failure):
        super().__init__(failure.message)
        self.permanent = failure.permanent


def example(name, **changes):
    """The flow of a file in examples/, with the fields of some tasks replaced: `example("a/b.yaml", sink={...})`."""
    flow = as_flow((REPOSITORY / "examples" / name).read_text())
    tasks = {fields["name"]: fields for task in flow["tasks"] for fields in task.values()}
    for task, fields in changes.items():
        tasks[task].update(fields)
    return flow


def flowgen(*arguments, **options):
    """Runs the command line to its end."""
    return subprocess.run([*FLOWGEN, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)


class WorkerProcess:
    """`flowgen run` as a child, with health on a free port. Use it with `with`; `start()` again after an exit."""

    def __init__(self, folder, flow, config=None, arguments=(), env=None, name="flow"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / f"{name}.yaml"
        self.file.write_text(yaml.safe_dump({"flow": as_flow(flow)}, sort_keys=False))
        config_file = self.folder / f"{name}.config.yaml"
        config_file.write_text(yaml.safe_dump(merged({"health": {"port": 0}}, config or {})))
        self._command = [*FLOWGEN, "run", str(self.file), "--config", str(config_file), *map(str, arguments)]
        self._env = {**os.environ, "LOG_FORMAT": "json", **(env or {})}
        self._starts = 0
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, kind, error, trace):
        self.kill()
        if error is not None:
            print(f"--- the end of {self.log_file}\n{self.log_file.read_text()[-4000:]}")

    def start(self):
        self._starts += 1
        self.log_file = self.file.with_suffix(f".{self._starts}.log")
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env, cwd=self.folder)
        return self

    def logs(self, message=None):
        """The JSON log lines since the last start; with `message`, those whose message contains it."""
        lines = self.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if message is None or message in entry["message"]]

    async def ready(self, timeout=30):
        def started():
            assert self.process.poll() is None, self.log_file.read_text()
            return self.logs("Flow started")

        await eventually(started, timeout)
        return self

    def get(self, path):
        """The body of a health route. Raises urllib's HTTPError on 503."""
        with urllib.request.urlopen(self.logs("Serving health")[0]["url"] + path, timeout=10) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels, or None if there are none."""
        samples = [
            sample for family in text_string_to_metric_families(self.get("/metrics")) for sample in family.samples
        ]
        values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
        return sum(values) if values else None

    async def exited(self, timeout=30):
        await eventually(lambda: self.process.poll() is not None, timeout)
        return self.process.returncode

    async def terminate(self, timeout=30):
        self.process.send_signal(signal.SIGTERM)
        return await self.exited(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()
