"""Runs flows for tests: in this process, or as a `flowgen run` child. Most of it ships with the conformance suites."""

import contextlib
import subprocess
from pathlib import Path

from flowgen.cli.init import TEMPLATES
from flowgen.conformance.harness.in_process import FREE_PORTS, Running, as_flow, load, running
from flowgen.conformance.harness.probes import Feed, FeedConfig, Probe, ProbeConfig
from flowgen.conformance.harness.watching import eventually
from flowgen.conformance.harness.worker_process import FLOWGEN, WorkerProcess

__all__ = [
    "FLOWGEN",
    "FREE_PORTS",
    "REPOSITORY",
    "Failed",
    "Feed",
    "FeedConfig",
    "Probe",
    "ProbeConfig",
    "Running",
    "WorkerProcess",
    "as_flow",
    "eventually",
    "example",
    "flowgen",
    "load",
    "running",
    "through",
]

REPOSITORY = Path(__file__).parents[2]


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
    """The flow of an example or a template, with the fields of some tasks replaced: `example("a/b.yaml", sink={})`."""
    flow = as_flow(next(filter(Path.exists, (REPOSITORY / "examples" / name, TEMPLATES / name))).read_text())
    tasks = {fields["name"]: fields for task in flow["tasks"] for fields in task.values()}
    for task, fields in changes.items():
        tasks[task].update(fields)
    return flow


def flowgen(*arguments, **options):
    """Runs the command line to its end."""
    return subprocess.run([*FLOWGEN, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)
