"""Reaching a worker's health listener as its owner does, through `kubectl port-forward`."""

import sys
from contextlib import contextmanager

from tests.support.servers import Process, free_port, run

# A tap never ends, so of that only the first line is read.
GET = """
import sys, urllib.request
response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], timeout=30)
sys.stdout.buffer.write(response.readline() if "ndjson" in response.headers["Content-Type"] else response.read())
"""


@contextmanager
def port_forward(cluster, namespace, name, log):
    """Gives a function from a path to the text that it answers with."""
    port = free_port()
    forward = ("--namespace", namespace.namespace, "port-forward", f"deployment/{name}", f"{port}:8081")
    # kubectl listens on the loopback of the network that it runs in.
    enter = [cluster.rig.enter] if cluster.rig else []
    with Process([*namespace.kubectl_command, *forward], log) as kubectl:
        kubectl.wait_for_output("Forwarding from 127.0.0.1")
        yield lambda path: run(*enter, sys.executable, "-c", GET, f"http://127.0.0.1:{port}{path}")
