"""Checks and builders, which need no cluster."""

import base64
import json
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from flowgen_operator.builders.deployments import build_deployment
from flowgen_operator.builders.revisions import build_revision
from flowgen_operator.checker import Checker
from flowgen_operator.checks import check_spec
from flowgen_operator.conditions import Blocked
from flowgen_operator.names import Key, digest
from flowgen_operator.resources import Bundle, texts_of
from tests.operator.support import HOOK, SHOW, TICK, flow, script
from tests.support.servers import Process, free_port
from tools.processes import freeze

KEY = Key("shop", "orders")


def build(body, *bundles):
    body["metadata"] |= {"namespace": "shop", "uid": "1"}
    verdict = check_spec(body["spec"], texts_of(bundles))
    assert not verdict.errors
    revision, config_maps = build_revision(body, verdict.config, verdict.needs, bundles)
    return build_deployment(body, revision, {"image": "worker:1"})["spec"]["template"], config_maps


def test_the_pod_template_is_the_same_in_every_release():
    body = flow(HOOK, script({"resource": "a.rhai"}), credentials=[{"secret": "nats"}])

    template, _ = build(body, Bundle("scripts", "", {"a.rhai": "1"}, {}))

    # Changing this restarts every worker in a cluster when its operator is upgraded. Do so only on purpose.
    assert digest(template) == "25fda31b892c", json.dumps(template, indent=1)


@pytest.mark.parametrize(
    ("tasks", "own", "config", "seconds"),
    [
        ((TICK, SHOW), None, {}, 25),
        ((HOOK, SHOW), None, {}, 30),
        ((HOOK, SHOW), None, {"shutdown_timeout": "1m", "shutdown_delay": "1500ms"}, 67),
        ((HOOK, SHOW), "2m", {"shutdown_timeout": "1m"}, 130),
    ],
)
def test_the_grace_period_outlasts_the_workers_stop(tasks, own, config, seconds):
    body = flow(*tasks, config=config)
    body["spec"]["flow"] |= {"shutdown_timeout": own} if own else {}

    assert build(body)[0]["spec"]["terminationGracePeriodSeconds"] == seconds


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"config": {"cache": {"url": "nats://nats:4222"}}}, "add 'type: nats'"),
        ({"config": {"host": "127.0.0.1"}}, "spec.config.host"),
        ({"config": {"health": {"enabled": False}}}, "probes need this listener"),
        ({"config": {"http_server": {"port": 0}}}, "http_server.port: a pod needs a fixed port"),
        ({"config": {"http_server": {"port": 8081}}}, "already the port of health"),
        ({"config": {"shutdown_timeout": "{{env.STOP}}"}}, "cannot come from a variable"),
        ({"config": {"shutdown_timeout": "soon"}}, "a duration is a number and a unit"),
        ({"worker": {"volumes": [{"name": "data"}]}}, "a volume needs exactly one kind"),
    ],
)
def test_what_cannot_work_in_a_pod_is_an_error(spec, cause):
    [error] = check_spec(flow(**spec)["spec"], {}).errors

    assert cause in error


def test_a_resource_in_utf_16_is_read_as_the_worker_reads_it():
    saved = base64.b64encode('"é"\r\n'.encode("utf-16")).decode()

    assert texts_of([Bundle("scripts", "", {}, {"a.rhai": saved})]) == {"a.rhai": '"é"\n'}


def test_a_resource_that_is_not_text_is_an_error():
    resources = texts_of([Bundle("scripts", "", {}, {"a.rhai": "/w=="})])

    [error] = check_spec(flow(HOOK, script({"resource": "a.rhai"}))["spec"], resources).errors

    assert "'a.rhai' is not UTF-8 text" in error


def test_a_real_worker_runs_a_revision_with_the_arguments_and_probes_of_its_pod(tmp_path):
    port, health = free_port(), free_port()
    hook = {"http_endpoint": {"name": "hook", "endpoint": "/greet"}}
    config = {"http_server": {"port": port}, "health": {"port": health}, "shutdown_delay": "0s"}
    config["cache"] = {"type": "memory"}
    body = flow(hook, script({"resource": "scripts/a.rhai"}), script('event.data + " 🙂\u2028"', "more"), config=config)
    template, config_maps = build(body, Bundle("scripts", "scripts/", {"a.rhai": '\ufeff"hello"\r\n'}, {}))
    [container] = template["spec"]["containers"]
    data = {item["metadata"]["name"]: item["data"] for item in config_maps}
    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        for source in filter(
            None, (part.get("configMap") for part in volume.get("projected", {}).get("sources", [volume]))
        ):
            entries = data[source["name"]]
            for item in source.get("items", [{"key": key, "path": key} for key in entries]):
                path = tmp_path / mount["mountPath"].lstrip("/") / item["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(entries[item["key"]].encode())
    arguments = [f"{tmp_path}{part}" if part.startswith("/") else part for part in container["args"]]
    ports = {item["name"]: item["containerPort"] for item in container["ports"]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(port, path):
        return opener.open(f"http://127.0.0.1:{ports[port]}{path}", timeout=10).read()

    command = [Path(sys.executable).with_name("flowgen"), *arguments]
    probe = container["readinessProbe"]["httpGet"]
    with Process(command, tmp_path / "log", ready=lambda: get(**probe), env={"APP_HOST": "127.0.0.1"}) as worker:
        assert get(**container["livenessProbe"]["httpGet"])
        assert "hello 🙂\u2028" in get("http-server", "/greet").decode()
        assert worker.stop() == 0


def checking_child():
    [child] = (child for child in psutil.Process().children() if "flowgen_operator.checks" in child.cmdline())
    return child


async def test_a_check_that_hangs_fails_its_flow_alone():
    checker = Checker(seconds=1, mebibytes=768)
    try:
        assert (await checker.check(KEY, flow()["spec"], {})).needs
        freeze(checking_child().pid)

        for _ in range(2):  # the second time from memory
            with pytest.raises(Blocked, match="took longer than 1 s"):
                await checker.check(KEY, flow(TICK, SHOW)["spec"], {})

        assert (await checker.check(Key("shop", "other"), flow(TICK, SHOW)["spec"], {})).needs
    finally:
        await checker.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
async def test_a_check_that_passes_its_memory_cap_fails_its_flow_alone():
    checker = Checker(seconds=60, mebibytes=200)
    greedy = flow(TICK, script({"resource": "big.rhai"}))["spec"]
    try:
        with pytest.raises(Blocked, match="needed more than 200 MiB"):
            await checker.check(KEY, greedy, {"big.rhai": "f(a);" * 3_000_000})

        assert (await checker.check(KEY, greedy, {"big.rhai": "1"})).needs
    finally:
        await checker.close()
