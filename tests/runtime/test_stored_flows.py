import asyncio
import contextlib
import os
import urllib.error
import urllib.request

import nats
import pytest
import yaml

from flowgen.flows.loading import Loader
from flowgen.runtime.worker import Worker
from tests.script.harness import answer, tasks
from tests.support.flows import FLOWGEN, WorkerProcess, eventually, flowgen, running


def api(code, path="/it", **endpoint):
    source = {"name": "in", "endpoint": path, "method": "GET", **endpoint}
    return yaml.safe_dump({"flow": {"tasks": [{"http_endpoint": source}, {"script": {"name": "s", "code": code}}]}})


def config_for(server):
    stored = {"cache": {"enabled": True}}
    return {"cache": {"type": "nats", "url": server.url}, "flows": stored, "resources": stored}


@contextlib.asynccontextmanager
async def bucket_on(server):
    client = await nats.connect(server.url, reconnect_time_wait=0.05, max_reconnect_attempts=-1)
    try:
        yield await client.jetstream().create_key_value(bucket="flowgen_system", history=64)
    finally:
        await client.close()


class Site:
    """A worker that follows the bucket, and the user who writes to it."""

    def __init__(self, folder, server, bucket):
        self.folder, self.server, self.bucket = folder, server, bucket
        self.worker = None

    def start(self, *files):
        (self.folder / "app.yaml").write_text(yaml.safe_dump(config_for(self.server) | {"http_server": {"port": 0}}))
        loader = Loader(self.folder / "app.yaml", env=os.environ)
        loader.load(files)
        assert not loader.diagnostics
        self.worker = Worker(loader.app, loader.flows, None, self.folder, loader.fresh)
        self.finished = asyncio.create_task(self.worker.run())

    async def put(self, key, text):
        await self.bucket.put(key, text.encode())

    async def get(self, path="/it"):
        def fetch(port):
            try:
                with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
                    return yaml.safe_load(response.read())
            except urllib.error.HTTPError as error:
                return error.code

        port = self.worker.listeners and self.worker.listeners.port("http_server")
        return await asyncio.to_thread(fetch, port) if port else None

    async def answers(self, wanted, path="/it"):
        async def it_does():
            return await self.get(path) == wanted

        await eventually(it_does, what=f"{path} to answer {wanted}")


@pytest.fixture
async def site(tmp_path, nats_server):
    async with bucket_on(nats_server) as bucket:
        site = Site(tmp_path, nats_server, bucket)
        yield site
        site.worker.stop()
        assert await site.finished


def said(logs, text):
    return [entry for entry in logs if text in f"{entry['event']} {entry.get('error')}"]


async def test_a_flow_is_added_edited_and_deleted_and_keeps_its_state(site):
    site.start()
    await eventually(lambda: not site.worker.obstacles())
    await site.put("flows.shop/api", api('["one", ctx.cache.increment("n")]'))
    await site.answers(["one", 1])
    await site.put("flows.shop/api", "\ufeff" + api('["two", ctx.cache.get("n") != ()]').replace("\n", "\r\n"))
    await site.answers(["two", True])
    await site.bucket.delete("flows.shop/api")
    await site.answers(503)
    await eventually(lambda: not site.worker.runners)
    await site.put("flows.shop/api", api('"three"'))
    await site.answers("three")
    await site.bucket.purge("flows.shop/api")
    await site.answers(503)


async def test_a_bad_edit_leaves_the_last_good_version(site, logs):
    await site.put("flows.api", api('"good"'))
    await site.put("flows.broken", "flow: 1")
    site.start()
    await site.answers("good")
    edits = ["flow: [", "", api("let = ;"), api("1").replace("script:", "scrpit:"), api({"resource": "missing.rhai"})]
    for count, edit in enumerate(edits, 1):
        await site.put("flows.api", edit)
        await eventually(lambda count=count: len(said(logs, "the last good version goes on")) == count)
        assert await site.get() == "good"
    assert said(logs, "scrpit")[0]["file"].startswith("flows.api:")
    assert len(said(logs, "Flow started")) == 1
    assert not site.worker.obstacles()


async def test_a_version_that_cannot_start_gives_way_to_the_one_before(site, logs):
    await site.put("flows.api", api('"good"'))
    site.start()
    await site.answers("good")
    await site.put("flows.api", api('"locked"', credentials_path="missing.json"))
    await eventually(lambda: said(logs, "Going back"))
    await site.answers("good")
    ((title, errors),) = site.worker.notices()
    assert ("The last good version goes on" in title, "missing.json" in errors[0]) == (True, True)


async def test_a_flow_that_does_not_run_stays_in_view_until_it_is_deleted(site, logs):
    def phases():
        return {flow.name: flow.phase().name for flow in site.worker.watched.values()}

    await site.put("flows.locked", api('"locked"', credentials_path="missing.json"))
    await site.put("flows.once", "flow: {tasks: [generate: {name: once, count: 1}, log: {name: say}]}")
    await site.put("flows.broken", "flow: 1")
    site.start()
    await eventually(lambda: phases() == {"locked": "failed", "once": "finished"})
    assert [notice.title for notice in site.worker.notices()] == [
        "The stored flow broken was refused. It is not running."
    ]
    assert not site.worker.obstacles()
    for name in ("locked", "once", "broken"):
        await site.bucket.delete(f"flows.{name}")
    await eventually(lambda: not phases() and not site.worker.notices())


async def test_the_old_version_drains_before_the_new_one_starts(site, logs):
    waits = 'ctx.cache.increment("began"); while ctx.resource.get("go") == () {} "old"'
    await site.put("flows.api", api(waits))
    site.start()
    await eventually(lambda: said(logs, "Flow started"))
    request = asyncio.create_task(site.get())
    cache = site.worker.runners["api"].context.state.cache
    await eventually(lambda: cache.get("began"))
    await site.put("flows.api", api('"new"'))
    await eventually(lambda: not site.worker.runners["api"].ready)
    assert len(said(logs, "Flow started")) == 1
    await site.put("resources.go", "yes")
    assert await request == "old"
    await site.answers("new")


async def test_a_file_wins_a_clash(site, logs):
    (site.folder / "api.yaml").write_text(api('"file"'))
    await site.put("flows.api", api('"same identity"', "/other"))
    await site.put("flows.rival", api('"same route"'))
    await site.put("flows.first", api('"first"', "/shared"))
    await site.put("flows.second", api('"second"', "/shared"))
    site.start(site.folder / "api.yaml")
    await site.answers("first", "/shared")
    await eventually(lambda: len(said(logs, "already belongs to")) == 3)
    assert [await site.get(), await site.get("/other")] == ["file", 404]
    await site.bucket.delete("flows.first")
    await site.answers("second", "/shared")


async def test_a_flow_follows_the_resource_that_it_loads(site, logs):
    await site.put("flows.api", api({"resource": "scripts/a.rhai"}))
    site.start()
    await eventually(lambda: said(logs, "there is no resource 'scripts/a.rhai'"))
    for version in ("one", "two"):
        await site.put("resources.scripts/a.rhai", f'"{version}"')
        await site.answers(version)


async def test_changes_made_during_an_outage_are_caught_up(site):
    await site.put("flows.edited", api('"old"'))
    await site.put("flows.deleted", api('"old"', "/deleted"))
    site.start()
    await site.answers("old")
    await site.answers("old", "/deleted")
    # On another port, the server takes writes that the worker cannot see.
    site.server.stop()
    with type(site.server)(site.server.folder) as elsewhere:
        async with bucket_on(elsewhere) as bucket:
            await bucket.put("flows.edited", api('"new"').encode())
            await bucket.delete("flows.deleted")
        assert await site.get() == "old"
        elsewhere.stop()
    site.server.start()
    await site.answers("new")
    await site.answers(503, "/deleted")


async def test_resources_come_from_the_folder_and_then_from_nats(tmp_path, nats_server):
    (tmp_path / "both.txt").write_text("file")
    async with bucket_on(nats_server) as bucket:
        await bucket.put("resources.both.txt", b"stored")
        await bucket.put("resources.sql/a.sql", b"\xef\xbb\xbfone\r\ntwo")
        async with running(tasks("[ctx.resource.get(event.data)]"), config_for(nats_server), tmp_path) as flow:
            assert [await answer(flow, key) for key in ("both.txt", "sql/a.sql")] == [["file"], ["one\ntwo"]]
            for key in ("missing", ">", "*.txt", "", "a b", "../x", "k" * 5000):
                assert await answer(flow, key) == [None]


async def test_the_command_stays_up_with_no_flows_and_waits_for_nats(tmp_path, nats_server):
    nats_server.stop()
    worker = WorkerProcess(tmp_path, [], config_for(nats_server))
    worker._command = [*FLOWGEN, "--config", str(tmp_path / "flow.config.yaml")]
    with worker:
        await eventually(lambda: worker.logs("Cannot read the stored flows yet"))
        with pytest.raises(urllib.error.HTTPError) as unready:
            worker.get("/readyz")
        assert "connection refused" in unready.value.read().decode()
        nats_server.start()
        await eventually(lambda: worker.logs("Watching for stored flows"))
        worker.get("/readyz")
        client = await nats.connect(nats_server.url)
        bucket = await client.jetstream().key_value("flowgen_system")
        await bucket.put("flows.tick", b"flow: {tasks: [generate: {name: tick, interval: 1h}, log: {name: out}]}")
        await client.close()
        await worker.ready()
        assert await worker.terminate() == 0


def test_lint_says_which_resources_it_could_not_check(tmp_path):
    (tmp_path / "app.yaml").write_text("resources: {cache: {enabled: true}}")
    (tmp_path / "api.yaml").write_text(api({"resource": "a.rhai"}))
    result = flowgen("lint", tmp_path / "api.yaml", "--config", tmp_path / "app.yaml")
    assert "'a.rhai' must come from NATS" in result.stdout
    assert "0 errors, 1 warning" in result.stdout
