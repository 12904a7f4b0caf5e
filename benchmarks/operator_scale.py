"""Many Flows against a control plane with no node: the operator's time, memory and writes.

Run it with `python -m benchmarks.operator_scale`.
"""

import argparse
import json
import os
import re
import ssl
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import urllib3
import yaml

from flowgen.flows.crd import crd
from tools.control_plane import ControlPlane
from tools.processes import Process, free_port, wait_for

_MANIFESTS = Path(__file__).parents[1] / "deploy/operator.yaml"
_FLOWS = "/apis/flowgen.io/v1alpha1/namespaces/default/flows"
# Each Flow has a Service, and the usual range has 254 addresses.
_SERVICE_RANGE = "10.96.0.0/16"
# All that the operator may write, but for its Lease.
_KINDS = (
    *("flows", "deployments", "services", "configmaps", "events"),
    *("serviceaccounts", "roles", "rolebindings", "poddisruptionbudgets"),
)
_READS, _WRITES = ("GET", "LIST"), ("APPLY", "PATCH", "POST", "PUT", "DELETE")
_SCRIPT = """let total = 0;
for line in event.data.lines { total += line.price * line.count; }
#{id: event.data.id, total: total, shop: NUMBER}"""


class Cluster:
    def __init__(self, plane: ControlPlane) -> None:
        tls = ssl.create_default_context(cafile=plane.ca_certificate)
        tls.load_cert_chain(plane.directory / "admin.crt", plane.directory / "admin.key")
        self._url = plane.url
        self._http = urllib3.PoolManager(maxsize=4, ssl_context=tls)

    def request(self, method: str, path: str, body: object = None) -> str:
        response = self._http.request(method, self._url + path, json=body)
        if response.status >= 300:
            raise RuntimeError(response.data.decode())
        return response.data.decode()

    def reconciled(self) -> int:
        """Flows whose objects are all in place. With no node, `Progressing` is as far as they get."""
        flows = json.loads(self.request("GET", f"{_FLOWS}?resourceVersion=0"))["items"]
        return sum("address" in flow.get("status", {}) for flow in flows)

    def requests(self, verbs: tuple[str, ...], kinds: tuple[str, ...] = _KINDS) -> Counter[str]:
        """By the API server's own count, whoever made them."""
        pattern = r'^apiserver_request_total\{.*,resource="(\w+)".*verb="(\w+)".*\} (\d+)$'
        counts: Counter[str] = Counter()
        for kind, verb, count in re.findall(pattern, self.request("GET", "/metrics"), re.MULTILINE):
            if kind in kinds and verb in verbs:
                counts[f"{verb} {kind}"] += int(count)
        return counts

    def reconciles(self) -> int:
        # Each reads its Flow, and nobody else here reads a single one.
        return self.requests(("GET",), ("flows",)).total()

    def wait_until_still(self) -> None:
        """The controller manager is rate-limited, and is still making pods long after the operator is done."""
        before = None
        while before != (before := self.requests(_WRITES, (*_KINDS, "pods", "replicasets"))):
            time.sleep(4)


def flow(number: int) -> dict[str, Any]:
    tasks = [
        {"http_endpoint": {"name": "hook", "endpoint": "/orders", "method": "POST"}},
        {"script": {"name": "shape", "code": _SCRIPT.replace("NUMBER", str(number))}},
        {"log": {"name": "show"}},
    ]
    head = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": {"name": f"orders-{number}"}}
    return head | {"spec": {"flow": {"tasks": tasks}}}


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextmanager
def sampling_memory(operator: psutil.Process) -> Iterator[list[int]]:
    """Resident bytes of the operator and its check child together. Pages that they share count twice."""
    samples: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(process.memory_info().rss for process in (operator, *operator.children())))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def start_operator(plane: ControlPlane, resync: int) -> Process:
    plane.clients.apply(crd())
    plane.clients.within("flowgen-system").apply(*filter(None, yaml.safe_load_all(_MANIFESTS.read_text())))
    plane.clients.wait_until_established("crd/flows.flowgen.io")
    kubeconfig = plane.kubeconfig_for("flowgen-system", "flowgen-operator")
    flags = ["--worker-image=flowgen-worker:dev", f"--health-port={free_port()}", f"--resync={resync}s"]
    command = [Path(sys.executable).with_name("flowgen-operator"), *flags]
    env = {"KUBECONFIG": str(kubeconfig), "KUBERNETES_SERVICE_HOST": ""}
    return Process(command, plane.directory / "operator.log", env=env)


def measure(plane: ControlPlane, operator: psutil.Process, count: int) -> float:
    """Returns the CPU time until every Flow was in place."""
    cluster, api_server = Cluster(plane), psutil.Process(plane.processes["kube-apiserver"].pid)
    load, patience = os.getloadavg()[0], max(600, 3 * count)
    cpu_before = cpu_seconds([operator])

    def cpu_so_far() -> float:
        return cpu_seconds([operator, *operator.children()]) - cpu_before

    with sampling_memory(operator) as memory:
        began = time.monotonic()
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: cluster.request("POST", _FLOWS, flow(number)), range(count)))
        # Each look lists every Flow, which must not take the cores from what is measured.
        wait_for(lambda: cluster.reconciled() == count, "every Flow to be reconciled", patience, max(1, count / 200))
        seconds, cpu, passes = time.monotonic() - began, cpu_so_far(), cluster.reconciles()

        cluster.wait_until_still()
        written, seen = cluster.requests(_WRITES), cluster.reconciles()
        own_before, server_before = cpu_so_far(), cpu_seconds([api_server])
        wait_for(lambda: cluster.reconciles() >= seen + count, "a resync of every Flow", patience, 3)
        writes, resynced = cluster.requests(_WRITES) - written, cluster.reconciles() - seen
        own, server = cpu_so_far() - own_before, cpu_seconds([api_server]) - server_before
    megabytes = max(memory) / 1e6
    print(f"{count} Flows on {os.cpu_count()} cores, with a load of {load:.1f} at the start\n")
    print("| Measure | Result |\n|---|---|")
    print(f"| From creating the first Flow until each has its objects and status | {seconds:.1f} s |")
    print(f"| The operator's CPU time for that | {cpu:.1f} s in {passes} reconciles |")
    print(f"| Peak resident memory, with the check process | {megabytes:.0f} MB |")
    print(f"| Writes in {resynced} reconciles of unchanged Flows, but for the Lease | {dict(writes) or 0} |")
    print(f"| CPU time while those ran | {own:.1f} s in the operator, {server:.1f} s in the API server |\n", flush=True)
    return cpu


def run(count: int, resync: int) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), service_range=_SERVICE_RANGE) as plane,
        start_operator(plane, resync) as operator,
    ):
        operator.wait_for_output("Watching Flows")
        return measure(plane, psutil.Process(operator.pid), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", type=int, nargs="+", default=[200], help="each count gets a new control plane")
    parser.add_argument("--resync", type=int, default=60, help="the operator's --resync, in seconds")
    options = parser.parse_args()
    (fewest, least), *others = [(count, run(count, options.resync)) for count in sorted(options.flows)]
    for count, cpu in others:
        print(f"{count} Flows took {cpu / least:.1f} times the CPU time of {fewest}.")


if __name__ == "__main__":
    main()
