"""`flowgen graph`, and `flowgen run --ui --watch`."""

import socket

import aiohttp

from tests.live_view.viewing import address_of, get
from tests.support.flows import REPOSITORY, WorkerProcess, eventually, flowgen
from tests.support.servers import free_port

ONCE = {"generate": {"name": "once", "count": 1}}


def test_graph_prints_mermaid():
    assert flowgen("graph", REPOSITORY / "examples/kafka/dead_letters.yaml").stdout.splitlines() == [
        "flowchart TD",
        '  t0(["orders<br>kafka_subscribe"])',
        '  t1["total<br>script"]',
        '  t2["totals<br>kafka_produce"]',
        '  t3(["dead_letter<br>dead_letter"])',
        '  t4["save<br>object_store"]',
        "  t0 --> t1",
        "  t1 --> t2",
        "  t0 -.-> t3",
        "  t3 --> t4",
    ]


def test_each_flow_of_a_folder_is_a_subgraph_whose_name_stays_text(tmp_path):
    for name in ("plain", 'odd"]'):
        (tmp_path / f"{name}.yaml").write_text((REPOSITORY / "examples/core/schedule.yaml").read_text())
    titles = [line.strip() for line in flowgen("graph", tmp_path).stdout.splitlines() if "subgraph" in line]
    assert titles == ['subgraph f0["odd#34;#93;"]', 'subgraph f1["plain"]']


async def test_ui_opens_a_browser_on_a_page_that_outlasts_the_flow(tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o755)
    tasks = [ONCE, {"script": {"name": "say", "code": 'print("done")'}}]
    with WorkerProcess(tmp_path, tasks, arguments=["--ui"], env={"BROWSER": str(browser)}) as worker:
        await eventually(lambda: opened.exists() and worker.logs("Flow stopped") + worker.logs("Flow finished"))
        assert opened.read_text().strip() == worker.logs("Serving health")[0]["url"] + "/"
        assert '"say"' in worker.get("/ui/state")
        assert await worker.terminate() == 0


async def test_watch_reloads_good_edits_of_flows_and_resources(tmp_path):
    (script := tmp_path / "resources/say.rhai").parent.mkdir()
    script.write_text('print("first")')
    tasks = [
        {"generate": {"name": "tick", "interval": "20ms"}},
        {"script": {"name": "say", "code": {"resource": "say.rhai"}}},
    ]
    with WorkerProcess(tmp_path, tasks, arguments=["--watch", "--resources", script.parent]) as worker:
        await eventually(lambda: worker.logs("first"))
        script.write_text("print(")
        await eventually(lambda: worker.logs("nothing is reloaded"))
        so_far = len(worker.logs("first"))
        await eventually(lambda: len(worker.logs("first")) > so_far)
        script.write_text('print("second")')
        await eventually(lambda: worker.logs("second"))
        worker.file.write_text(worker.file.read_text().replace("name: say", "name: tell"))
        await eventually(lambda: worker.logs("second")[-1]["task"] == "tell")
        assert await worker.terminate() == 0


async def test_ui_stays_up_to_say_why_a_flow_cannot_start(tmp_path):
    door = {"name": "door", "endpoint": "/", "method": "GET", "credentials_path": "missing.json"}
    tasks, config = [{"http_endpoint": door}, {"log": {"name": "say"}}], {"http_server": {"port": 0}}
    with WorkerProcess(tmp_path, tasks, config, arguments=["--ui"], env={"BROWSER": "true"}) as worker:
        await eventually(lambda: worker.logs("cannot start") and 'healthy{flow="flow"} 0' in worker.get("/metrics"))
        assert "missing.json" in worker.get("/ui/state")
        assert await worker.terminate() == 1


async def test_watch_moves_the_listener_only_to_a_port_that_it_can_have(tmp_path):
    with WorkerProcess(tmp_path, [ONCE, {"log": {"name": "say"}}], arguments=["--watch"]) as worker:
        await worker.ready()
        config = tmp_path / "flow.config.yaml"
        with socket.create_server(("127.0.0.1", 0)) as taken:
            config.write_text(f"health: {{port: {taken.getsockname()[1]}}}")
            await eventually(lambda: worker.logs("The worker cannot start"))
            assert "cannot listen on" in worker.get("/ui/state")
        config.write_text(f"health: {{port: {(port := free_port())}}}\n")
        await eventually(lambda: len(worker.logs("Flow started")) == 2)
        assert (await get(f"http://127.0.0.1:{port}/ui/state"))["notices"] == []


async def test_readyz_masks_its_reasons(tmp_path):
    door = {"name": "door", "endpoint": "/", "method": "GET", "credentials_path": "missing-opensesame.json"}
    tasks, config = [{"http_endpoint": door}, {"log": {"name": "say"}}], {"http_server": {"port": 0}}
    env = {"BROWSER": "true", "CRM_TOKEN": "opensesame"}
    with WorkerProcess(tmp_path, tasks, config, arguments=["--ui"], env=env) as worker:
        url = f"{await address_of(worker)}/readyz"
        await eventually(lambda: worker.logs("cannot start"))
        async with aiohttp.request("GET", url) as local:
            assert (local.status, "missing-***.json" in await local.text()) == (503, True)


async def test_a_good_edit_ends_the_banner_while_the_old_version_still_drains(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        call = {"name": "call", "endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}/"}
        with WorkerProcess(tmp_path, [ONCE, {"http_request": call}], arguments=["--watch"]) as worker:
            await worker.ready()
            url, good = f"{await address_of(worker)}/ui/state", worker.file.read_text()
            worker.file.write_text("flow: [")
            await eventually(lambda: worker.logs("nothing is reloaded"))
            assert (await get(url))["notices"]
            worker.file.write_text(good)
            await eventually(lambda: worker.logs("Reloading"))
            state = await get(url)
            assert (state["notices"], state["flows"][0]["phase"]) == ([], "stopping")
