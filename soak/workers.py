"""The flow, and the `flowgen run` processes that are its replicas."""

import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import yaml

from benchmarks import order
from tools.processes import Process, free_port

REPLICAS = 2


def write_flow(folder, broker, sink):
    """Timeouts and retries keep their defaults, so that stalls are those that a user would see."""
    post = {"name": "post", "endpoint": sink.url, "method": "POST", "payload": {"from_event": True}}
    tasks = [
        broker.source_task(name="orders"),
        {"script": {"name": "price", "code": order.RHAI}},
        # A replicated write takes long, and the default of 64 at a time could not catch up between faults.
        broker.publish_task(name="publish", max_in_flight=512),
        {"buffer": {"name": "batch", "depends_on": ["price"], "size": 500, "timeout": "1s"}},
        {"http_request": post},
    ]
    path = folder / "soak.yaml"
    path.write_text(yaml.safe_dump({"flow": {"tasks": tasks}}))
    return path


class Worker(Process):
    """`peak_megabytes` covers all of its lives."""

    def __init__(self, flow, number):
        self._port = free_port()
        self.peak_megabytes = 0
        config = flow.with_name(f"worker-{number}.yaml")
        config.write_text(yaml.safe_dump({"health": {"port": self._port}}))
        command = [Path(sys.executable).with_name("flowgen"), "run", flow, "--config", config]
        super().__init__(command, config.with_suffix(".log"))

    def is_ready(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._port}/readyz", timeout=5):
            return True

    def note_memory(self):
        self.peak_megabytes = max(self.peak_megabytes, peak_megabytes(self.pid))


def peak_megabytes(pid):
    # A process that has just exited has no such line.
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0
