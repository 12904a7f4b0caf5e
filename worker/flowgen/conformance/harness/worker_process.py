"""Runs a flow in a child process, which a test can signal and kill."""

import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from prometheus_client.parser import text_string_to_metric_families

from flowgen.conformance.harness.in_process import as_flow
from flowgen.conformance.harness.watching import eventually
from flowgen.flows.app_config import merged

FLOWGEN = [sys.executable, "-m", "flowgen"]


class WorkerProcess:
    """`flowgen run` as a child, with health on a free port. Use it with `with`; `start()` again after an exit."""

    process: subprocess.Popen[bytes]
    log_file: Path

    def __init__(
        self,
        folder: Path | str,
        flow: Any,
        config: Mapping[str, Any] | None = None,
        arguments: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
        name: str = "flow",
        program: Sequence[str] = (*FLOWGEN, "run"),
    ) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / f"{name}.yaml"
        self.file.write_text(yaml.safe_dump({"flow": as_flow(flow)}, sort_keys=False))
        config_file = self.folder / f"{name}.config.yaml"
        config_file.write_text(yaml.safe_dump(merged({"health": {"port": 0}}, config or {})))
        self._command = [*program, str(self.file), "--config", str(config_file), *map(str, arguments)]
        self._env = {**os.environ, "LOG_FORMAT": "json", **(env or {})}
        self._starts = 0

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.kill()
        if error is not None:
            print(f"--- the end of {self.log_file}\n{self.log_file.read_text()[-4000:]}")

    def start(self) -> Self:
        self._starts += 1
        self.log_file = self.file.with_suffix(f".{self._starts}.log")
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env, cwd=self.folder)
        return self

    def logs(self, message: str | None = None) -> list[dict[str, Any]]:
        """The JSON log lines since the last start; with `message`, those whose message contains it."""
        lines = self.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if message is None or message in entry["message"]]

    async def ready(self, timeout: float = 30) -> Self:
        def started() -> object:
            assert self.process.poll() is None, self.log_file.read_text()
            return self.logs("Flow started")

        await eventually(started, timeout)
        return self

    def get(self, path: str) -> str:
        """The body of a health route. Raises urllib's HTTPError on 503."""
        with urllib.request.urlopen(self.logs("Serving health")[0]["url"] + path, timeout=10) as response:
            body: bytes = response.read()
        return body.decode()

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the samples that have these labels, or None if there are none."""
        samples = [
            sample for family in text_string_to_metric_families(self.get("/metrics")) for sample in family.samples
        ]
        values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
        return sum(values) if values else None

    async def exited(self, timeout: float = 30) -> int:
        await eventually(lambda: self.process.poll() is not None, timeout)
        return self.process.returncode

    async def terminate(self, timeout: float = 30) -> int:
        self.process.terminate()
        return await self.exited(timeout)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
