"""`flowgen run --once`, as a real process."""

import time

import pytest
import yaml

from flowgen.cli.once import scheduled_time
from flowgen.flows.loading import Loader
from tests.support.flows import WorkerProcess, eventually, flowgen
from tests.support.nats import nats_server  # noqa: F401
from tests.support.receiver import Receiver

YEARLY = {"generate": {"name": "tick", "cron": "0 0 1 1 *", "payload": {"n": 1}}}
SHOW = {"log": {"name": "show"}}


def write(path, *tasks):
    path.write_text(yaml.safe_dump({"flow": {"tasks": list(tasks)}}))
    return path


def once(folder, tasks, config=None, job=""):
    config = {"stay_up": True, "health": {"enabled": False}} | (config or {})
    return WorkerProcess(folder, tasks, config, ["--once"], {"FLOWGEN_JOB": job})


def test_each_schedule_runs_once_at_once_and_buffers_are_emptied(tmp_path):
    write(tmp_path / "a.yaml", YEARLY, {"buffer": {"name": "batch", "size": 9, "timeout": "1h"}}, SHOW)
    write(tmp_path / "b.yaml", {"generate": {"name": "tick", "interval": "1h", "count": 5}}, SHOW)
    write(tmp_path / "c.yaml", {"generate": {"name": "tick", "count": 3}}, SHOW)

    result = flowgen("run", tmp_path, "--once")

    assert result.returncode == 0, result.stderr
    assert [result.stderr.count(f'"flow":"{name}","task":"show"') for name in "abc"] == [1, 1, 3]


async def test_a_scheduled_time_is_run_however_late_and_until_it_has_succeeded(tmp_path, nats_server):  # noqa: F811
    minute = int(time.time()) // 60 - 600
    store = {"cache": {"type": "nats", "url": nats_server.url}}
    tick = {"generate": YEARLY["generate"] | {"ack_timeout": "2s"}}
    async with Receiver() as receiver:

        async def run():
            with once(tmp_path, [tick, receiver.task()], store, f"sync-{minute}") as worker:
                if not receiver.open.is_set():
                    await eventually(lambda: "Gave up on its run" in worker.log_file.read_text())
                    receiver.open.set()
                return await worker.exited()

        receiver.open.clear()
        assert await run() == 1
        assert await run() == 0
        made = len(receiver.bodies)
        assert await run() == 0

    assert len(receiver.bodies) == made
    assert receiver.bodies[-1]["system_info"]["last_run_time"] == minute * 60


async def test_a_job_that_is_stopped_before_its_count_is_done_does_not_pass_for_complete(tmp_path):
    tasks = [{"generate": {"name": "tick", "interval": "50ms", "count": 10_000}}, SHOW]
    with once(tmp_path, tasks, job="backfill") as worker:
        await eventually(lambda: len(worker.logs("Event")) > 1, timeout=30)
        assert await worker.terminate() == 143


def test_a_source_that_never_ends_is_refused(tmp_path):
    hook = {"http_endpoint": {"name": "hook", "endpoint": "/", "method": "POST"}}
    result = flowgen("run", write(tmp_path / "flow.yaml", hook, SHOW), "--once")
    assert result.returncode == 1
    assert "the task 'hook' is a source that never ends" in result.stderr


@pytest.mark.parametrize(
    ("job", "seconds"),
    [("sync-29978580", 1798714800), ("sync-20261231", None), ("sync-99999999", None), ("by-hand", None), ("", None)],
)
def test_only_a_cron_jobs_own_names_give_a_scheduled_time(job, seconds):
    assert scheduled_time(job, 1798714988) == seconds


def test_lint_says_why_a_flow_cannot_be_a_job(tmp_path):
    tasks = [{"generate": {"name": "tick", "cron": "0 0 L * *"}}, SHOW]
    spec = {"runAs": "Job", "flow": {"tasks": tasks}}
    manifest = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": {"name": "sync"}, "spec": spec}
    (tmp_path / "sync.yaml").write_text(yaml.safe_dump(manifest))
    loader = Loader()

    loader.load([tmp_path])

    [found] = loader.diagnostics
    assert "a CronJob cannot express L, W or #" in found.message
    assert "0 0 L" in (tmp_path / "sync.yaml").read_text().splitlines()[found.line - 1]
