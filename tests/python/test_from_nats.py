"""`flows.cache.allow_python`."""

import contextlib
import os

import pytest
import yaml

from flowgen.flows.loading import Loader
from flowgen.runtime.worker import Worker
from tests.runtime.test_stored_flows import bucket_on
from tests.support.flows import Running, eventually
from tests.support.nats import nats_server

__all__ = ["nats_server"]

SOURCE = {"generate": {"name": "in", "count": 1}}
CODE = "def process(event): return 1"
FROM_RESOURCE = {"flow": {"tasks": [SOURCE, {"python": {"name": "py", "code": {"resource": "a.py"}}}]}}


def loader_in(folder, url="nats://127.0.0.1:1", **flows_cache):
    (folder / "resources").mkdir(exist_ok=True)
    config = {
        "cache": {"type": "nats", "url": url},
        "flows": {"cache": flows_cache},
        "resources": {"path": str(folder / "resources"), "cache": {}},
    }
    (folder / "app.yaml").write_text(yaml.safe_dump(config))
    (folder / "flow.yaml").write_text(yaml.safe_dump(FROM_RESOURCE))
    return Loader(folder / "app.yaml", env=os.environ)


@pytest.mark.parametrize("in_dead_letter", [False, True])
@pytest.mark.parametrize(
    "task", [{"python": {"code": CODE}}, {"python": {"function": "os:system"}}, {"plugin": {"type": "acme_sink"}}]
)
def test_a_stored_flow_with_python_or_a_plugin_is_refused(task, in_dead_letter, tmp_path):
    [(kind, fields)] = task.items()
    tasks = [{kind: {"name": "mine", **fields}}]
    flow = {"tasks": [SOURCE], "dead_letter": {"tasks": tasks}} if in_dead_letter else {"tasks": [SOURCE, *tasks]}
    text = yaml.safe_dump({"flow": flow}).encode()

    loader = loader_in(tmp_path)
    assert loader.load_stored("flows.a", "a", text, {})[0] is None
    [refusal] = loader.diagnostics
    assert f"this {kind} task comes from NATS" in refusal.message and "flows.cache.allow_python" in refusal.message

    (loader := loader_in(tmp_path, allow_python=True)).load_stored("flows.a", "a", text, {})
    assert "allow_python" not in str(loader.diagnostics)


def test_a_flow_file_may_take_its_code_from_the_folder_but_not_from_nats(tmp_path):
    (loader := loader_in(tmp_path)).load([tmp_path / "flow.yaml"])
    assert not loader.flows and "flows.cache.allow_python" in str(loader.diagnostics)
    (tmp_path / "resources/a.py").write_text(CODE)
    (loader := loader_in(tmp_path)).load([tmp_path / "flow.yaml"])
    assert loader.flows and not loader.diagnostics


@contextlib.asynccontextmanager
async def started(loader):
    running = Running(Worker(loader.app, loader.flows, loader.resources, None, loader.fresh), "flow")
    try:
        yield running
    finally:
        await running.stop()


async def test_code_in_nats_cannot_take_the_place_of_a_file_that_has_gone(tmp_path, nats_server):
    loader = loader_in(tmp_path, nats_server.url, enabled=False)
    (tmp_path / "resources/a.py").write_text(CODE)
    loader.load([tmp_path / "flow.yaml"])
    (tmp_path / "resources/a.py").unlink()
    async with bucket_on(nats_server) as bucket:
        await bucket.put("resources.a.py", CODE.encode())
        async with started(loader) as running:
            assert await running.finished is False
            [flow] = running.worker.watched.values()
            assert "flows.cache.allow_python" in flow.start_error


async def test_once_allowed_a_stored_flow_runs_stored_code_and_follows_its_edits(tmp_path, nats_server, logs):
    async with bucket_on(nats_server) as bucket:
        ticking = {"generate": {"name": "in", "interval": "50ms"}}
        flow = {"flow": {"tasks": [ticking, FROM_RESOURCE["flow"]["tasks"][1]]}}
        await bucket.put("flows.a", yaml.safe_dump(flow).encode())
        async with started(loader_in(tmp_path, nats_server.url, allow_python=True)):
            for word in ("one", "two"):
                await bucket.put("resources.a.py", f"def process(event, ctx): ctx.log.info({word!r})".encode())
                await eventually(lambda word=word: any(line["event"] == word for line in logs))
