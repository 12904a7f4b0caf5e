"""A real nats-server with JetStream, on loopback. NATS_SERVER names a binary to use instead of Debian's."""

import os
import signal
import subprocess

import pytest

from tests.support.servers import Debian, free_port, require, wait_for


class NatsServer:
    """`config` is added to the server's config file, and is read again at each start. A `with` block runs it."""

    def __init__(self, folder, config="", program=None, name="test"):
        self.folder = folder
        self.config = config
        self.name = name
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.log = folder / "nats.log"
        self.process = None
        self._program = program or os.environ.get("NATS_SERVER") or require("nats-server", Debian("nats-server"))

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [self._program, "-js", "-a", "127.0.0.1", "-p", self.port, "-sd", self.folder, "-c", self._write()]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        wait_for(self._is_ready, "nats-server to start")
        return self

    def stop(self):
        self._end(signal.SIGINT)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        """On the same port and data."""
        self.stop()
        self.start()

    def reload(self):
        """Makes the running server take up a changed `config`."""
        self._write()
        self.process.send_signal(signal.SIGHUP)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _write(self):
        path = self.folder / "nats.conf"
        path.write_text(f"server_name: {self.name}\n{self.config}\n")
        return path

    def _is_ready(self):
        assert self.process.poll() is None, f"nats-server exited:\n{self.log.read_text()}"
        return "Server is ready" in self.log.read_text()

    def _end(self, how):
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(30)
            self.process = None


@pytest.fixture
def nats_server(tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        yield server
