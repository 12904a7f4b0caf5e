"""`flowgen run --state`, with real processes."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests.support.servers import Process, wait_for
from tools.processes import run

FLOWGEN = [sys.executable, "-m", "flowgen"]
WAITS = "waiting for it to end"


class Api(BaseHTTPRequestHandler):
    """Gives the orders from `since` on, and takes those that the flow delivers."""

    def do_GET(self):
        since = int(parse_qs(urlsplit(self.path).query)["since"][0])
        self.server.asked.append((self.headers["Worker"], since))
        self.answer([{"id": n} for n in range(max(since, 1), self.server.newest + 1)])

    def do_POST(self):
        orders = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.hangs:
            self.server.is_hanging = True
            self.rfile.read()  # until the worker has gone
            return
        self.server.delivered += [order["id"] for order in orders]
        self.answer({})

    def answer(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        vars(server).update(asked=[], delivered=[], newest=3, hangs=False, is_hanging=False)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        pull = {"name": "orders", "endpoint": url, "headers": {"Worker": "{{env.WORKER}}"}}
        tasks = [
            {"generate": {"name": "tick", "interval": "50ms"}},
            {"http_request": pull | {"incremental": {"field": "id", "param": "since", "initial": 0}}},
            {"http_request": {"name": "send", "endpoint": url, "method": "POST", "payload": {"from_event": True}}},
        ]
        (tmp_path / "pull.yaml").write_text(yaml.safe_dump({"flow": {"tasks": tasks}}))
        yield server
        server.shutdown()


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(name, *options):
            command = [*FLOWGEN, "run", "pull.yaml", *options]
            return stack.enter_context(Process(command, tmp_path / f"{name}.log", cwd=tmp_path, env={"WORKER": name}))

        yield start


def state(folder, verb, *arguments):
    command = [*FLOWGEN, "state", verb, "pull.yaml", "--state=state.db", *arguments]
    return run(*command, cwd=folder, env=os.environ | {"WORKER": ""})


def workers(api):
    return {worker for worker, _ in api.asked}


def test_a_killed_pull_resumes_with_no_wait_and_no_loss_and_can_be_moved_back(api, start, tmp_path):
    first = start("first", "--state", "state.db")
    wait_for(lambda: ("first", 3) in api.asked, "the first orders")
    api.hangs, api.newest = True, 6
    wait_for(lambda: api.is_hanging, "a delivery that is under way")
    first.kill()

    api.hangs = False
    second = start("second", "--state", "state.db")
    wait_for(lambda: ("second", 6) in api.asked, "the rest", timeout=14)
    assert api.delivered == [1, 2, 3, 4, 5, 6]
    assert min(since for worker, since in api.asked if worker == "second") == 3
    assert "Standing by" not in second.output() and "--state" not in second.output()
    second.kill()

    assert json.loads(state(tmp_path, "get", "incremental.orders"))["value"] == 6
    state(tmp_path, "set", "incremental.orders", "5")
    start("third", "--state", "state.db")
    wait_for(lambda: api.delivered[6:] == [5, 6], "the orders from 5 on")


def test_two_processes_on_one_file_do_not_both_lead(api, start, tmp_path):
    (tmp_path / "link.db").symlink_to("state.db")
    pair = {"a": start("a", "--state", "state.db"), "b": start("b", "--state", "link.db")}
    [standby] = wait_for(lambda: [name for name in pair if WAITS in pair[name].output()], "one to wait")
    [leader] = pair.keys() - {standby}
    pulls = len(api.asked)
    wait_for(lambda: len(api.asked) > pulls + 10, "more pulls")
    assert workers(api) == {leader}

    pair[leader].kill()
    wait_for(lambda: standby in workers(api), "the other to take over", timeout=10)
    assert api.delivered == [1, 2, 3]


def test_a_position_in_memory_earns_a_hint(api, start):
    start("laptop").wait_for_output("Add --state state.db")


@pytest.mark.long
def test_a_suspended_leader_is_not_replaced_and_goes_on_when_it_wakes(api, start):
    first = start("first", "--state", "state.db")
    wait_for(lambda: api.delivered, "the first orders")
    start("second", "--state", "state.db").wait_for_output(WAITS)
    first.freeze()
    time.sleep(18)  # longer than a lease lasts
    api.newest = 4
    first.thaw()

    wait_for(lambda: 4 in api.delivered, "the leader to go on")
    assert (workers(api), api.delivered) == ({"first"}, [1, 2, 3, 4])


@pytest.mark.long
def test_a_reload_keeps_the_file_and_leads_at_once(api, start, tmp_path):
    (tmp_path / "resources").mkdir()
    (tmp_path / "local.env").write_text("APP_CACHE__TYPE=memory\n")
    worker = start("watching", "--watch", "--env-file=local.env", "--state", "resources/state.db")
    wait_for(lambda: len(api.asked) > 30, "some pulls")
    with (tmp_path / "pull.yaml").open("a") as flow:
        flow.write("# edited\n")
    worker.wait_until(lambda: worker.output().count("Flow started") == 2, "the reload")
    api.newest = 4

    wait_for(lambda: 4 in api.delivered, "the next order", timeout=10)
    assert api.delivered == [1, 2, 3, 4]
    assert worker.output().count("Reloading") == 1 and "Standing by" not in worker.output()


@pytest.mark.long
def test_the_processes_of_a_python_task_do_not_keep_the_lock(api, start, tmp_path):
    flow = yaml.safe_load((tmp_path / "pull.yaml").read_text())
    code = "def process(event):\n    return event.data\n"
    flow["flow"]["tasks"].insert(2, {"python": {"name": "same", "run_in": "process", "code": code}})
    (tmp_path / "pull.yaml").write_text(yaml.safe_dump(flow))
    first = start("first", "--state", "state.db")
    first.wait_until(lambda: api.delivered, "the first orders")
    first.freeze()  # so that its children outlive it
    first.send_signal(signal.SIGKILL)

    second = start("second", "--state", "state.db")
    wait_for(lambda: "second" in workers(api), "the restart to lead", timeout=14)
    assert "Standing by" not in second.output()
