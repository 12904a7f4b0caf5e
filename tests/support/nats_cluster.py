"""Three nats-servers on loopback, as one JetStream cluster."""

from contextlib import ExitStack

import aiohttp

from tests.support.servers import Process, free_port, port_is_open, wait_for
from tools.go import Go
from tools.programs import find

# Debian has only 2.9. From 2.15.4 on, building the server needs Go 1.27.
NATS = Go("github.com/nats-io/nats-server/v2@v2.15.1")


class NatsCluster:
    """A `with` block runs it. Give streams `num_replicas=cluster.replicas`.

    `nodes` are processes, which a test may kill and start again. `url` lists them all, with commas.
    """

    replicas = 3

    def __init__(self, folder):
        self.folder = folder
        self._program = find("nats-server", NATS)
        self._ports, self._monitors, routes = ([free_port() for _ in range(self.replicas)] for _ in range(3))
        self._routes = [f"nats://127.0.0.1:{port}" for port in routes]
        self.urls = [f"nats://127.0.0.1:{port}" for port in self._ports]
        self.url = ",".join(self.urls)
        self.nodes = [self._node(number) for number in range(self.replicas)]

    def __enter__(self):
        with ExitStack() as started:
            for node in self.nodes:
                node.log.parent.mkdir(parents=True)
                started.enter_context(node)
            wait_for(lambda: all("metadata leader" in node.output() for node in self.nodes), "JetStream's leader")
            self._running = started.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    async def is_whole(self):
        """Whether every node answers, with its streams and consumers up to date. Another node may then go down."""
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5), raise_for_status=True) as session:
                for port in self._monitors:
                    await session.get(f"http://127.0.0.1:{port}/healthz")
        except (aiohttp.ClientError, TimeoutError):
            return False
        return True

    def _node(self, number):
        name, port = f"nats-{number}", self._ports[number]
        command = [
            *(self._program, "--name", name, "--jetstream", "--store_dir", self.folder / name / "data"),
            *("--addr", "127.0.0.1", "--port", port, "--http_port", self._monitors[number]),
            *("--cluster_name", "test", "--cluster", self._routes[number], "--routes", ",".join(self._routes)),
        ]
        return Process(command, self.folder / name / "nats.log", ready=lambda: port_is_open(port))
