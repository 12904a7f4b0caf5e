"""`kubectl flowgen view` and `tap`: they choose a pod, and reach its health listener from loopback."""

import contextlib
import http.client
import json
import re
import subprocess
import tempfile
import threading
import urllib.request
import webbrowser
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

from flowgen.cli.tap import tap as tap_worker
from flowgen.errors import PermanentError
from flowgen.kubectl.client import Body, Kubectl, explained
from flowgen.kubectl.flow import ClusterFlow, is_ready, is_running, worker_of

_SECONDS_TO_ANSWER = 5.0


class _Forward(NamedTuple):
    url: str
    wait: Callable[[], int]


def view(flow: ClusterFlow, pod_name: str | None, port: int, browser: bool) -> NoReturn:
    pods = _running(flow, pod_name)
    # The page of a worker that is not ready says why.
    pod = _leader(flow.kubectl, list(filter(is_ready, pods)) or pods)
    name = pod["metadata"]["name"]
    with _forwarded(flow.kubectl, pod, port) as forward:
        print(f"The live view of {name} is at {forward.url}/ until you press Ctrl-C.", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[f"{forward.url}/"], daemon=True).start()
        forward.wait()
    raise PermanentError(f"lost the connection to the pod {name}; run the command again")


def tap(flow: ClusterFlow, task: str, pod_name: str | None, count: int | None) -> int:
    pods = list(filter(is_ready, _running(flow, pod_name)))
    if not pods:
        raise _no_ready_pod(flow)
    with _forwarded(flow.kubectl, _leader(flow.kubectl, pods)) as forward:
        return tap_worker(forward.url, task, None, count)


def _running(flow: ClusterFlow, pod_name: str | None) -> list[Body]:
    pods = {pod["metadata"]["name"]: pod for pod in flow.pods() if is_running(pod)}
    if not pods:
        raise _no_ready_pod(flow)
    if pod_name and pod_name not in pods:
        raise PermanentError(f"{pod_name!r} is not a running pod of the Flow; those are {', '.join(pods)}")
    return [pods[pod_name]] if pod_name else list(pods.values())


def _no_ready_pod(flow: ClusterFlow) -> PermanentError:
    return PermanentError(f"the Flow '{flow.name}' has no ready pod. {flow.readiness()}")


def _leader(kubectl: Kubectl, pods: list[Body]) -> Body:
    """The first pod that does not stand by, since that one runs every task."""
    for pod in pods if len(pods) > 1 else ():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with (
            contextlib.suppress(PermanentError, OSError, ValueError, http.client.HTTPException),
            _forwarded(kubectl, pod) as forward,
            opener.open(f"{forward.url}/ui/state", timeout=_SECONDS_TO_ANSWER) as answer,
        ):
            if all(flow.get("phase") != "standby" for flow in json.load(answer)["flows"]):
                return pod
    return pods[0]


@contextlib.contextmanager
def _forwarded(kubectl: Kubectl, pod: Body, port: int = 0) -> Iterator[_Forward]:
    ports = {item.get("name"): item["containerPort"] for item in worker_of(pod["spec"]).get("ports", [])}
    if "health" not in ports:
        raise PermanentError(f"the pod {pod['metadata']['name']} has no port named 'health'")
    arguments = ("port-forward", "--address=127.0.0.1", f"pod/{pod['metadata']['name']}")
    with tempfile.TemporaryFile() as errors:
        process = kubectl.start(*arguments, f"{port or ''}:{ports['health']}", stdout=subprocess.PIPE, stderr=errors)
        try:
            assert process.stdout is not None
            found = re.match(rb"Forwarding from (127\.0\.0\.1:\d+)", process.stdout.readline())
            if found is None:
                process.wait()
                errors.seek(0)
                raise explained(errors.read().decode(errors="replace"))
            # kubectl prints a line for each connection, and would stall on a full pipe.
            threading.Thread(target=deque, args=[process.stdout, 0], daemon=True).start()
            yield _Forward(f"http://{found[1].decode()}", process.wait)
        finally:
            process.kill()
            process.wait()
