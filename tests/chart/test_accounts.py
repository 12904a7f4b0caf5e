"""The chart's configuration and migration for `nats.accounts`, run by real servers."""

import json
import os
import re
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import nats
import nats.js.errors
import pytest

from tests.chart.support import render, rendered
from tests.support.nats import NatsServer
from tests.support.nats_cluster import NATS
from tests.support.servers import Debian, free_port, require
from tools.processes import CommandFailed, run

PASSWORD = "a1b2-not-for-logs"
SHARED, SHOP, DEFAULT_NAMESPACE = "flowgen-nats", "flowgen-nats-shop", "flowgen-nats-default"


@cache
def release(*accounts, keep=False):
    objects = rendered({"nats.enabled": True, "nats.accounts": accounts, "nats.keepDefaultAccount": keep})
    pod = objects["StatefulSet", "flowgen-nats"]["spec"]["template"]["spec"]
    return objects["ConfigMap", "flowgen-nats"]["data"]["nats.conf"], pod


class NatsPod:
    """Does the kubelet's part, with one folder for both volumes. A login's user is the name of its Secret."""

    def __init__(self, folder, program):
        self.server = NatsServer(folder, program=program)
        self.folder = folder
        self.monitor = f"127.0.0.1:{free_port()}"
        self.store = folder / "jetstream"
        self.path = f"{Path(program).parent}:{os.environ['PATH']}"

    def initialize(self, config, pod, user=None):
        for source in pod["volumes"][0]["projected"]["sources"][1:]:
            file = self.folder / source["secret"]["items"][0]["path"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps({"user": user or source["secret"]["name"], "password": PASSWORD}) + "\n")
        (self.folder / "nats.conf").write_text(config)
        self.server.config = re.sub("store_dir:.*", "", config).replace("http_port: 8222", f"http: {self.monitor}")
        for container in pod.get("initContainers", []):
            command = [word.replace("$$", "$") for word in container["command"]]
            paths = [re.sub("^(/etc/nats|/data)", str(self.folder), path) for path in container["args"]]
            assert PASSWORD not in run(*command, *paths, env={"PATH": self.path})

    def start(self, *accounts, keep=False):
        self.server.stop()
        config, pod = release(*accounts, keep=keep)
        self.initialize(config, pod)
        self.server.start()
        if accounts or keep:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                with urlopen(f"http://{self.monitor}{pod['containers'][0][probe]['httpGet']['path']}") as answer:
                    assert answer.status == 200

    @asynccontextmanager
    async def login(self, user):
        async with await nats.connect(self.server.url, user=user, password=PASSWORD, allow_reconnect=False) as client:
            yield client.jetstream()


@pytest.fixture(params=["2.9", pytest.param("2.15", marks=pytest.mark.long)])
def pod(request, tmp_path):
    pod = NatsPod(tmp_path, require("nats-server", Debian("nats-server") if request.param == "2.9" else NATS))
    yield pod
    pod.server.kill()


async def fill(pod, user):
    async with pod.login(user) as js:
        await js.add_stream(name="orders", subjects=["orders"])
        for number in range(5):
            await js.publish("orders", f"{user} {number}".encode())
        for message in await (await js.pull_subscribe("orders", "reader")).fetch(2):
            await message.ack_sync()
        await (await js.create_key_value(bucket="state")).put(f"of-{user}", b"cursor")


async def assert_filled(pod, user):
    async with pod.login(user) as js:
        assert (await js.get_msg("orders", 5)).data == f"{user} 4".encode()
        reader = await js.consumer_info("orders", "reader")
        assert (reader.ack_floor.stream_seq, reader.num_pending) == (2, 3)
        bucket = await js.key_value("state")
        assert await bucket.keys() == [f"of-{user}"]
        assert (await bucket.get(f"of-{user}")).value == b"cursor"


async def test_data_outlasts_each_change_of_the_list_and_no_account_sees_anothers(pod):
    pod.start()
    await fill(pod, SHARED)

    pod.start("shop", "default", "123")
    await assert_filled(pod, SHARED)
    await fill(pod, SHOP)
    async with pod.login(DEFAULT_NAMESPACE) as js:
        assert await js.streams_info() == []
        with pytest.raises(nats.js.errors.BucketNotFoundError):
            await js.key_value("state")
        with pytest.raises(nats.js.errors.NoStreamResponseError):
            await js.publish(f"$KV.state.of-{SHOP}", b"overwritten")
    assert PASSWORD not in pod.server.log.read_text()

    pod.start(keep=True)
    await assert_filled(pod, SHARED)
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await assert_filled(pod, SHOP)

    # As after a rollback to a release without accounts.
    pod.start()
    async with pod.login(SHARED) as js:
        assert await js.streams_info() == []
        await js.add_stream(name="orders", subjects=["orders"])

    pod.start("shop")
    await assert_filled(pod, SHARED)
    await assert_filled(pod, SHOP)
    assert (pod.store / "$G/streams/orders").is_dir()


async def test_the_migration_can_be_repeated_before_the_server_starts(pod):
    pod.start()
    await fill(pod, SHARED)
    pod.server.stop()
    pod.initialize(*release("shop"))

    pod.start("shop")

    await assert_filled(pod, SHARED)
    assert [folder.name for folder in pod.store.iterdir()] == ["default"]


async def test_nothing_moves_if_the_server_could_not_start_afterwards(pod):
    pod.start()
    await fill(pod, SHARED)
    pod.server.stop()

    with pytest.raises(CommandFailed, match="Duplicate user") as refusal:
        pod.initialize(*release("shop"), user="same")

    assert PASSWORD not in str(refusal.value)
    pod.start()
    await assert_filled(pod, SHARED)


async def test_a_new_server_can_begin_with_accounts(pod):
    pod.start("shop")
    await fill(pod, SHARED)

    pod.start("shop")

    await assert_filled(pod, SHARED)


def test_accounts_need_the_charts_server():
    with pytest.raises(CommandFailed, match=r"nats\.accounts needs nats\.enabled"):
        render({"nats.accounts": ["shop"], "cache.url": "nats://nats:4222"})
