"""In a `flowgen run` of its own."""

import json

from tests.nats.conftest import broker, nats_server
from tests.python.harness import MODES, python
from tests.support.flows import WorkerProcess, eventually

__all__ = ["broker", "nats_server"]

ONCE = {"generate": {"name": "in", "count": 1, "payload": {"n": 1}}}


async def test_functions_that_block_hold_up_neither_livez_nor_heartbeats_nor_shutdown(broker, tmp_path):
    def blocking(name, kind, wait):
        code = f"import time\n{kind} process(event, ctx):\n    ctx.log.info('blocking')\n    {wait}"
        return python(code, name=name, depends_on=["in"])

    source = broker.subscriber(name="in", ack_wait="1s")
    tasks = [
        source,
        blocking("sleeps", "def", "time.sleep(600)"),
        blocking("spins", "def", "while True: pass"),
        blocking("forgets_to_await", "async def", "time.sleep(600)"),
        python(
            "import time\ndef process(event, ctx): time.sleep(2.5); ctx.log.info('late')",
            name="clock",
            depends_on=["in"],
        ),
    ]
    await broker.js.publish("in.a", b"{}")
    with WorkerProcess(tmp_path, tasks, {"shutdown_timeout": "300ms"}) as worker:
        await eventually(lambda: len(worker.logs("blocking")) == 3 and worker.logs("late"))
        assert worker.get("/livez")
        [consumer] = await broker.js.consumers_info("IN")
        assert (consumer.delivered.consumer_seq, consumer.num_ack_pending) == (1, 1)
        await worker.terminate(10)
        assert worker.logs("Flow stopped")


async def test_prints_become_log_lines_and_no_table_library_is_loaded(tmp_path):
    code = """
        import logging, sys
        print("loading")

        {kind} process(event, ctx):
            print("two\\nlines", 7)
            print("to stderr", file=sys.stderr)
            logging.warning("a library")
            ctx.log.warning("got %s", event.data["n"], level=set(), n=1)
            sys.stdout.write("no newline")
            assert not {{"pyarrow", "pandas", "polars", "numpy"}} & sys.modules.keys()
            return event.data
    """
    forms = {f"{mode}{len(kind)}": (kind, mode) for mode in MODES for kind in ("def", "async def")}
    tasks = [python(code.format(kind=kind), mode, name=name) for name, (kind, mode) in forms.items()]
    with WorkerProcess(tmp_path, [ONCE, *tasks]) as worker:
        assert await worker.exited() == 0
    lines = [json.loads(line) for line in worker.log_file.read_text().splitlines()]
    for name in forms:
        said = {line["message"]: line for line in lines if line.get("task") == name}
        assert said.keys() >= {"loading", "two", "lines 7", "to stderr", "no newline", "got 1"}
        assert [said["got 1"][key] for key in ("level", "level_", "n")] == ["warning", "set()", 1]
    assert sum(line["message"].endswith("a library") for line in lines) == len(forms)


async def test_secrets_in_params_reach_no_log_line_and_no_failure(tmp_path):
    code = """
        def setup(params):
            return params

        def process(event, ctx):
            print("printed", ctx.state)
            raise ValueError(ctx.state)
    """
    params = {"a": "{{env.API_TOKEN}}", "db": "postgres://me:open-sesame@db", "region": "europe"}
    tasks = [python(code, mode, name=mode, params=params, depends_on=["in"]) for mode in MODES]
    with WorkerProcess(tmp_path, [ONCE, *tasks], env={"API_TOKEN": "hunter-two"}) as worker:
        assert await worker.exited() == 1
        failures = worker.logs("Task failed")
    shown = "{'a': '***', 'db': 'postgres://me:***@db', 'region': 'europe'}"
    assert failures and all(line["error"].startswith(f"ValueError: {shown}") for line in failures)
    log = worker.log_file.read_text()
    assert f"printed {shown}" in log and "hunter-two" not in log and "open-sesame" not in log


async def test_watch_reloads_an_edited_resource_and_keeps_running_through_a_broken_one(tmp_path):
    (tmp_path / "resources").mkdir()
    (file := tmp_path / "resources/say.py").write_text("def process(event): print('first')")
    tasks = [
        {"generate": {"name": "in", "interval": "50ms"}},
        {"python": {"name": "py", "code": {"resource": "say.py"}}},
    ]
    with WorkerProcess(tmp_path, tasks, arguments=["--watch"]) as worker:
        await eventually(lambda: worker.logs("first"))
        file.write_text("def process(event:")
        await eventually(lambda: worker.logs("nothing is reloaded"))
        file.write_text("def process(event): print('second')")
        await eventually(lambda: worker.logs("second"))
