"""A program like `flowgen run` for one flow, which knows one more task type and keeps its state in a file."""

import argparse
import asyncio
import functools
import importlib
import importlib.util
import inspect
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import uvloop
import yaml

from flowgen.conformance.harness.file_store import FileBackend
from flowgen.conformance.harness.in_process import load
from flowgen.flows.catalogue import StandIn, TaskType
from flowgen.runtime.logs import set_up_logs
from flowgen.runtime.worker import Worker


def program(kind: TaskType) -> list[str]:
    """The command for a `WorkerProcess`. The child imports the type's classes from where this process found them."""
    where = {
        "path": [str(Path(folder).absolute()) for folder in sys.path],
        "name": kind.name,
        "task": _place_of(kind.task_class()),
        "model": _place_of(kind.config_class()),
    }
    return [sys.executable, "-c", f"from {__name__} import main; main()", json.dumps(where)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("type", type=json.loads)
    for name in ("flow", "--config", "--resources", "--credentials"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    set_up_logs()
    sys.path[:] = given.type["path"]
    task, model = _class_at(*given.type["task"]), _class_at(*given.type["model"])
    kind = StandIn(given.type["name"], "", implemented_by=task, model=model)
    flow = load(given.flow.read_text(), yaml.safe_load(given.config.read_text()), given.resources, types=[kind])

    async def serve() -> NoReturn:
        worker = Worker(flow.app, [flow], given.resources, given.credentials)
        worker.backend = FileBackend(given.flow.with_suffix(".state"))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, worker.stop)
        os._exit(0 if await worker.run() else 1)

    uvloop.run(serve())


def _place_of(kind: type) -> tuple[str, str, str]:
    if "<locals>" in kind.__qualname__:
        raise TypeError(f"define {kind.__name__} outside any function, so that a child worker can import it")
    return kind.__module__, str(Path(inspect.getfile(kind)).absolute()), kind.__qualname__


def _class_at(module: str, file: str, name: str) -> Any:
    try:
        found = sys.modules.get(module) or importlib.import_module(module)
    except ModuleNotFoundError:  # pytest can load a test file that is not on the path
        spec = importlib.util.spec_from_file_location(module, file)
        assert spec is not None and spec.loader is not None
        found = sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(found)
    return functools.reduce(getattr, name.split("."), found)
