"""Every command of `kubectl flowgen` on real pods, by a user who has only the rights that the manual lists."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.flow_status import apply_and_wait, flow, wait_until_ready
from e2e.installation import RELEASE
from e2e.port_forward import GET
from tests.support.kubectl_plugin import plugin_path
from tools.chart import CHART
from tools.control_plane import KUBERNETES
from tools.processes import Process, run, wait_for
from tools.programs import find

pytestmark = pytest.mark.long

COUNT = {"script": {"name": "count", "code": '#{ n: ctx.cache.increment("calls"), got: event.data }'}}
SEND = {
    "http_request": {
        "name": "send",
        "endpoint": "http://shop:8000/lines",
        "method": "POST",
        "payload": {"from_event": True},
    }
}
RIGHTS = [
    ("flowgen.io", "flows", ["get"]),
    ("", "pods", ["list", "get"]),
    ("", "pods/portforward", ["create"]),
    ("", "pods/exec", ["create"]),
    ("apps", "deployments", ["list"]),
    ("batch", "cronjobs", ["list", "get"]),
    ("batch", "jobs", ["list", "create", "delete"]),
]


class User:
    def __init__(self, cluster, namespace, folder):
        rules = [{"apiGroups": [group], "resources": [kind], "verbs": verbs} for group, kind, verbs in RIGHTS]
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "user"}}
        namespace.apply(role | {"rules": rules})
        namespace.kubectl("create", "serviceaccount", "user")
        namespace.kubectl(
            "create", "rolebinding", "user", "--role=user", f"--serviceaccount={namespace.namespace}:user"
        )
        config = json.loads(namespace.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "user").strip()}
        (folder / "kubeconfig").write_text(json.dumps(config))
        # kubectl listens on the loopback of the network that it runs in.
        self.enter = [cluster.rig.enter] if cluster.rig else []
        path = plugin_path(folder, Path(find("kubectl", KUBERNETES)))
        self.command = [*self.enter, "env", f"PATH={path}", "kubectl", "flowgen"]
        self.flags = ["-n", namespace.namespace, f"--kubeconfig={folder}/kubeconfig"]
        self._folder = folder

    def __call__(self, *arguments, code=0):
        command = [*self.command, *arguments, *self.flags]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=150)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def start(self, *arguments):
        return Process([*self.command, *arguments, *self.flags], self._folder / "log", cwd=self._folder)


@pytest.fixture
def user(cluster, namespace, tmp_path):
    return User(cluster, namespace, tmp_path)


def letter(name, data):
    fields = {"version": 1, "flow": name, "source": "tick", "failed_task": "send", "error": "refused", "deliveries": 1}
    fields |= {"failed_at": "2026-01-01T00:00:00Z", "subject": "tick", "id": None, "timestamp": None, "meta": {}}
    return json.dumps(fields | {"format": "json", "data": data}) + "\n"


def suspend(namespace, name, value=True):
    namespace.kubectl("patch", "flow", name, "--type=merge", "-p", json.dumps({"spec": {"suspend": value}}))
    if value:
        namespace.kubectl("wait", "pods", "-l", f"flowgen.io/flow={name}", "--for=delete", "--timeout=60s")


def wait_until_tidy(namespace):
    wait_for(lambda: not namespace.get("jobs,pods", "-l", "flowgen.io/command-for")["items"], "its pod to go")


def test_looking_running_and_replaying(operator, namespace, shop, user, tmp_path):
    yearly = {"generate": {"name": "tick", "cron": "0 0 1 1 *", "payload": {"by": "hand"}}}
    namespace.apply(flow("yearly", [yearly, COUNT, SEND], runAs="Job"))
    tick = {"generate": {"name": "tick", "interval": "200ms"}}
    apply_and_wait(namespace, flow("ticks", [tick, COUNT]))
    [leader] = namespace.get("pods", "-l", "flowgen.io/flow=ticks")["items"]
    namespace.kubectl("scale", "flow/ticks", "--replicas=2")
    namespace.kubectl("wait", "flow/ticks", "--for=jsonpath={.status.readyReplicas}=2", "--timeout=120s")

    assert len(re.findall(r"ticks-\S+ +True +Running", user("status", "ticks"))) == 2
    assert json.loads(user("tap", "ticks", "count", "--count=1"))["data"]["n"] > 0
    assert "no such task" in user("tap", "ticks", "nothing", code=1)
    with user.start("view", "ticks", "--no-browser") as view:
        view.wait_for_output("until you press")
        pod, url = re.search(r"of (\S+) is at (http://127.0.0.1:\d+/)", view.output()).groups()
        assert pod == leader["metadata"]["name"]
        [shown] = json.loads(run(*user.enter, sys.executable, "-c", GET, f"{url}ui/state"))["flows"]
        assert shown["phase"] == "running"

    (tmp_path / "ticks.jsonl").write_text(letter("ticks", 1) * 5000 + "no letter\n")
    replayed = user("replay", "ticks", "ticks.jsonl", code=1)
    assert "ticks.jsonl:5001" in replayed
    assert "5,000 delivered, 1 failed." in replayed
    assert "Starting a pod" not in replayed

    wait_until_ready(namespace, "yearly")
    job = re.search(r"Started the Job (\S+)\.", user("run", "yearly"))[1]
    namespace.kubectl("wait", f"job/{job}", "--for=condition=Complete", "--timeout=120s")
    (tmp_path / "it's $(here).json").write_text(letter("yearly", {"by": "replay"}))
    assert "1 delivered, 0 failed." in user("replay", "yearly", "it's $(here).json")
    assert [(line["n"], line["got"]["by"]) for line in shop.received()] == [(1, "hand"), (2, "replay")]
    wait_until_tidy(namespace)


def test_a_replay_stops_with_the_plugin_and_its_pod_goes_even_after_a_kill(operator, namespace, user, tmp_path):
    hang = {"http_request": SEND["http_request"] | {"endpoint": "http://127.0.0.1:9/"}}
    hang["http_request"]["retry"] = {"max_attempts": "unlimited"}
    apply_and_wait(namespace, flow("stuck", [{"generate": {"name": "tick", "cron": "0 0 1 1 *"}}, hang], runAs="Job"))
    (tmp_path / "letter.json").write_text(letter("stuck", 1))

    with user.start("replay", "stuck", "letter.json") as replay:
        replay.wait_for_output("send")
        os.killpg(replay.pid, signal.SIGKILL)

    assert len(namespace.get("jobs,pods", "-l", "flowgen.io/command-for")["items"]) == 2
    wait_for(lambda: not namespace.get("jobs,pods", "-l", "flowgen.io/command-for")["items"], "it to go", 150, 2)


def test_state_is_seen_and_edited(operator, namespace, shop, user):
    def state(verb, name, *arguments, code=0):
        return re.sub(r"Starting a pod.*\n", "", user("state", verb, name, *arguments, code=code))

    def counters(how_many):
        wait_for(lambda: len(shop.received()) >= how_many, "the runs")
        return [line["n"] for line in shop.received()]

    yearly = {"generate": {"name": "tick", "cron": "0 0 1 1 *"}}
    namespace.apply(flow("yearly", [yearly, COUNT], runAs="Job", config={"cache": {"type": "configmap"}}))
    # The second source never ends, so the worker keeps the lease after the two runs.
    sources = [{"generate": {"name": "tick", "count": 2}}, {"generate": yearly["generate"] | {"name": "idle"}}]
    both = {"script": COUNT["script"] | {"depends_on": ["tick", "idle"]}}
    apply_and_wait(namespace, flow("twice", [*sources, both, SEND]))
    assert counters(2) == [1, 2]

    assert user("state", "list", "twice") == "calls\n"
    assert user("state", "set", "twice", "calls", "10") == ""
    assert user("state", "get", "twice", "calls") == "10\n"
    assert "suspend the Flow first" in state("delete", "twice", "tick", "--cursors", code=1)
    suspend(namespace, "twice")
    assert state("set", "twice", "tick", '{"count": 1}', "--cursors") == ""
    suspend(namespace, "twice", False)
    assert counters(3) == [1, 2, 11]

    # A store that was emptied on purpose must not pass for one that has lost its state.
    wait_until_ready(namespace, "twice")
    assert state("delete", "twice", "calls") == ""
    suspend(namespace, "twice")
    assert state("delete", "twice", "tick", "idle", "--cursors") == ""
    suspend(namespace, "twice", False)
    assert counters(5) == [1, 2, 11, 1, 2]

    text = "it's $(text)"
    assert state("set", "yearly", "note", text, "--ttl=1h") == ""
    assert state("get", "yearly", "note") == text + "\n"
    wait_until_tidy(namespace)


def test_the_documented_move_of_a_store(operator, namespace, shop, user):
    def set_store(kind):
        operator.helm("upgrade", RELEASE, CHART, "--reuse-values", f"--set=appDefaults.cache.type={kind}", "--wait")

    def wait_until(field, kind):
        namespace.kubectl(
            "wait", "flow/orders", f"--for=jsonpath={{.status.{field}.cache.type}}={kind}", "--timeout=90s"
        )

    def move_to(kind):
        namespace.kubectl("annotate", "flow", "orders", "flowgen.io/store=current")
        suspend(namespace, "orders", False)
        wait_until("store", kind)
        wait_until_ready(namespace, "orders")
        namespace.kubectl("annotate", "flow", "orders", "flowgen.io/store-")

    def count():
        """The counter that one more request is given."""
        shop.wait_until_reachable("http://orders:3000/")
        assert shop.post("http://orders:3000/", [{}]) == [200]
        return shop.received()[-1]["n"]

    backfill = {"generate": {"name": "tick", "count": 1}}
    hook = {"http_endpoint": {"name": "hook", "endpoint": "/", "method": "POST"}}
    both = {"script": COUNT["script"] | {"depends_on": ["tick", "hook"]}}
    apply_and_wait(namespace, flow("orders", [backfill, hook, both, SEND]))
    wait_for(shop.received, "the backfill")
    assert count() == 2

    try:
        set_store("configmap")
        wait_until("nextStore", "configmap")
        assert re.search(r"Next store: +configmap", user("status", "orders"))
        assert "suspend the Flow first" in user("state", "copy", "orders", code=1)
        suspend(namespace, "orders")
        assert "Cursors: 1. Cache entries: 1. Written now: 2." in user("state", "copy", "orders")
        move_to("configmap")
        # Lost state would repeat the backfill, and count from 1.
        assert count() == 3
    finally:
        set_store("nats")

    wait_until("nextStore", "nats")
    suspend(namespace, "orders")
    assert "other state of this flow: cache key 'calls'" in user("state", "copy", "orders", code=1)
    assert "Cursors: 1. Cache entries: 1." in user("state", "copy", "orders", "--overwrite")
    move_to("nats")
    assert count() == 4
    assert [line["n"] for line in shop.received()] == [1, 2, 3, 4]
    wait_until_tidy(namespace)
