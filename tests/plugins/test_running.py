"""Plugins in a worker, and in each command."""

import asyncio
import json
import os

import pytest
import yaml

from flowgen.api import PermanentError
from flowgen.runtime.pod_report import PodReports
from flowgen.runtime.worker import Worker
from tests.plugins.support import SHOW, TICK, plugin
from tests.support.flows import Failed, Running, WorkerProcess, eventually, flowgen, load, running, through

pytestmark = pytest.mark.usefixtures("install")


def write(file, *tasks, **flow):
    file.parent.mkdir(exist_ok=True)
    file.write_text(yaml.safe_dump({"flow": {"tasks": list(tasks), **flow}}))
    return file


def lines_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


async def test_a_processor_has_the_common_fields():
    common = {"when": "event.data.n > 0", "into": "stored", "rate_limit": "500/s", "max_in_flight": 3}
    retry = {"max_attempts": 3, "initial_backoff": "1ms"}
    task = plugin("sink", {"table": "t{{event.data.n}}", "failures": 2}, depends_on=["in"], retry=retry, **common)
    async with through(task) as send:
        [event] = await send({"n": 1})
        assert (event.data, event.task_type) == ({"n": 1, "stored": {"table": "t1"}}, "sink")
        await send({"n": 0})
        stats, sink = send.flow.stats("it"), send.flow["it"]
        assert (stats.retries, stats.skipped, sink.attempts, sink.config.slots()) == (2, 1, 3, 3)
        assert sink.context.pace.is_in_use


async def test_a_source_gives_up_after_max_deliver_and_delivers_again_after_ack_timeout(example_plugin, tmp_path):
    (tmp_path / "in").write_text('"bad"\n"slow"\n')
    source = plugin("jsonl_tail", {"path": str(tmp_path / "in")}, max_deliver=2, backoff=["1ms"], ack_timeout="200ms")
    gate = asyncio.Event()

    async def behave(event):
        if event.data == "bad":
            raise PermanentError("refused")
        await gate.wait()

    (tmp_path / "in").rename(tmp_path / "later")
    async with running([source, {"probe": {"name": "sink"}}]) as flow:
        flow["sink"].behave = behave
        (tmp_path / "later").rename(tmp_path / "in")
        await eventually(lambda: flow.stats("it").dropped and flow.stats("it").nacked >= 3)
        gate.set()
        assert flow["sink"].data.count("bad") == 2
        await eventually(lambda: flow["sink"].data.count("slow") == 2)


def test_dead_letters_are_saved_by_a_plugin_and_replayed_through_one(example_plugin, tmp_path):
    (tmp_path / "in").write_text("1\n0\n2")

    def flow(code):
        source = plugin("jsonl_tail", {"path": "in", "follow": False}, backoff=["1ms"])
        sink = plugin("jsonl_append", {"path": "out"}, name="out")
        letters = {"after": 2, "tasks": [plugin("jsonl_append", {"path": "letters.jsonl"}, name="save")]}
        script = {"script": {"name": "divide", "code": code}}
        return write(tmp_path / "flow.yaml", source, script, sink, dead_letter=letters)

    ran = flowgen("run", flow("10 / event.data"), cwd=tmp_path)
    assert sorted(lines_in(tmp_path / "out")) == [5, 10], ran.stderr
    assert [(letter["data"], letter["deliveries"]) for letter in lines_in(tmp_path / "letters.jsonl")] == [(0, 2)]
    replayed = flowgen("replay", flow("event.data"), "letters.jsonl", cwd=tmp_path)
    assert "1 delivered, 0 failed" in replayed.stdout, replayed.stderr
    assert sorted(lines_in(tmp_path / "out")) == [0, 5, 10]


def test_flows_with_bad_plugins_do_not_keep_another_from_running(install, tmp_path):
    install("quits", "import sys; sys.exit(0)", quits="quits:Task")
    for name in ("quits", "absent", "unreadable", "once"):
        write(tmp_path / f"flows/{name}.yaml", plugin(name), SHOW)
    (tmp_path / "app.yaml").write_text("flows: {path: flows}")
    result = flowgen("--config", "app.yaml", cwd=tmp_path)
    logs = [json.loads(line) for line in result.stderr.splitlines()]
    assert [(line["flow"], line["data"]) for line in logs if "data" in line] == [("once", 1)]
    assert result.returncode == 1
    for said in ("it called sys.exit(0)", "there is no plugin 'absent'", "the account is closed"):
        assert said in result.stderr


@pytest.mark.parametrize(
    "method", ["def __init__", "async def start", "async def run", "async def finish", "async def close"]
)
async def test_a_plugin_that_calls_sys_exit_later_does_not_end_the_worker(install, logs, method):
    install(
        "quits", f"from acme import Once\nclass Task(Once):\n  {method}(*_): raise SystemExit(7)", quits="quits:Task"
    )
    other = load([{"feed": {"name": "in"}}, {"probe": {"name": "sink"}}], identity="other")
    flow = Running(Worker(other.app, [load([plugin("quits"), SHOW]), other]), "other")
    await eventually(lambda: any("SystemExit: 7" in line.get("error", "") for line in logs))
    await eventually(lambda: flow.runner.ready)
    assert (await flow["in"].send(1)).failure is None and flow["sink"].data == [1]
    await flow.stop()


UNWRAPPED = """
    from acme import Once, Processor, ProcessorConfig

    class Step(Processor[ProcessorConfig]):
        def process(self, event):
            return self.output(event, {"n": 1})

    class Feed(Once):
        async def run(self, inlet):
            inlet.submit({"n": 1}, lambda delivery: None)
"""


async def test_data_that_a_plugin_did_not_wrap_is_an_error_of_that_task(install, logs):
    install("bare", UNWRAPPED, step="bare:Step", bare_feed="bare:Feed")
    cause = "the task gave dict as an event's data"
    async with through(plugin("step")) as send:
        with pytest.raises(Failed, match=cause):
            await send(1)
    flow = Running(Worker((loaded := load([plugin("bare_feed", name="feed"), SHOW])).app, [loaded]), "test")
    await eventually(lambda: any(f"task 'feed' died: {cause}" in line.get("error", "") for line in logs))
    await flow.stop()


LEAKY = {
    "api_key": "hush-by-name",
    "address": "db://app:hush%2Fin-url@db/shop",
    "login": "{{env.DB_PASSWORD}}",
    "pool": {"pin": "{{env.PIN}}"},
}
SECRETS = {"DB_PASSWORD": "hush\\by'variable\"", "PIN": "hush-by-type"}


async def test_secrets_that_a_plugin_quotes_reach_neither_the_logs_nor_the_live_view(tmp_path):
    with WorkerProcess(tmp_path, [TICK, plugin("leaky", LEAKY)], {"stay_up": True}, env=SECRETS) as worker:
        await eventually(lambda: worker.logs("Task failed"))
        [flow] = json.loads(view := worker.get("/ui/state"))["flows"]
        assert [task["type"] for task in flow["tasks"]] == ["generate", "leaky"]
        assert worker.metric("flowgen_task_events_received_total", task_type="leaky")
        for text in (worker.log_file.read_text(), view):
            assert "db://app:***@db/shop" in text and "hush" not in text


async def test_they_reach_neither_the_event_nor_the_status(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    async with through(plugin("leaky", LEAKY)) as send:
        with pytest.raises(Failed) as failed:
            await send()
        [problem] = PodReports().current(0, send.flow.worker.problems(), [], at_exit=True).problems
    for text in (str(failed.value), problem.message):
        assert "api_key=" in text and "hush" not in text


def test_a_refused_secret_is_not_shown(tmp_path):
    file = write(tmp_path / "flow.yaml", TICK, plugin("leaky", {"api_key": "{{env.K}}"}))
    result = flowgen("run", file, env=os.environ | {"K": "old-hush"})
    assert result.returncode == 1 and "config of task 'it': api_key: *** has expired" in result.stderr


def test_flow_tests_feed_a_source_stub_a_sink_and_run_what_stays_inside(tmp_path):
    pure = plugin("pure", {"factor": "{{env.FACTOR}}"}, name="times")
    write(tmp_path / "flow.yaml", plugin("unreadable"), pure, plugin("sink", {"table": "t{{event.data}}"}, name="out"))
    expect = {"out": {"received": [6], "fields": [{"table": "t6"}]}}
    case = {"name": "it triples", "events": [{"data": 2}], "expect": expect}
    (tmp_path / "flow.test.yaml").write_text(json.dumps({"env": {"FACTOR": "3"}, "tests": [case]}))
    result = flowgen("test", tmp_path / "flow.yaml")
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


def test_the_graph_names_each_plugin_and_draws_a_source_as_one(tmp_path):
    file = write(tmp_path / "flow.yaml", plugin("once"), plugin("sink", {"table": "t"}, name="out"))
    assert flowgen("graph", file).stdout.split("\n  ")[1:] == ['t0(["it<br>once"])', 't1["out<br>sink"]', "t0 --> t1\n"]


def test_a_manifest_keeps_the_config_and_brings_what_it_needs(tmp_path):
    config = {"table": "{{env.TABLE}}", "header": {"resource": "head.txt"}, "credentials_path": "acme/login.json"}
    file = write(tmp_path / "flow.yaml", TICK, task := plugin("sink", config, max_in_flight=2))
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/head.txt").write_text("id")
    result = flowgen("manifest", file)
    resources, flow = yaml.safe_load_all(result.stdout)
    assert (resources["data"], flow["spec"]["credentials"]) == ({"head.txt": "id"}, [{"secret": "acme"}])
    assert flow["spec"]["flow"]["tasks"][1] == task and "envFrom: TABLE" in result.stderr


async def test_watch_takes_up_a_new_config_and_a_plugin_that_was_installed_meanwhile(install, tmp_path):
    def shown():
        return [line["data"] for line in worker.logs() if "data" in line]

    with WorkerProcess(tmp_path, [TICK, plugin("sink", {"table": "a"}), SHOW], arguments=["--watch"]) as worker:
        await eventually(shown)
        write(worker.file, plugin("late"), SHOW)
        await eventually(lambda: worker.logs("nothing is reloaded"))
        install("late", "from acme import Once", late="late:Once")
        write(worker.file, plugin("late", name="in"), plugin("sink", {"table": "b"}), SHOW)
        await eventually(lambda: len(shown()) == 2)
        assert shown() == [{"table": "a"}, {"table": "b"}]
