"""Only a stream's owner can make it lose messages."""

import asyncio
import contextlib
import json

import nats
import pytest

from flowgen.tasks.nats.config import Stream
from flowgen.tasks.nats.stream_settings import changes_to, is_for_the_owner
from tests.support.flows import eventually, running
from tests.support.nats import NatsServer

FEED = {"feed": {"name": "feed"}}
BUCKET = "flowgen_stream_owners"


def declaring(url, subject="orders.a", **settings):
    stream = {"name": "ORDERS", "create_or_update": True, "subjects": [subject]} | settings
    return [FEED, {"nats_jetstream_publisher": {"name": "publish", "url": url, "subject": subject, "stream": stream}}]


async def start(url, identity, subject="orders.a", **settings):
    """Runs the flow until it has published one message."""
    async with running(declaring(url, subject, **settings), identity=identity) as flow:
        assert (await flow["feed"].send(1)).failure is None


async def owner(js, stream="ORDERS"):
    with contextlib.suppress(nats.js.errors.NotFoundError):
        return json.loads((await (await js.key_value(BUCKET)).get(stream)).value)["owner"]


async def settings(js):
    return (await js.stream_info("ORDERS")).config


def warnings(logs):
    return [line["event"] for line in logs if line["log_level"] == "warning" and "ORDERS" in line["event"]]


async def test_another_flow_adds_subjects_and_runs_on_but_removes_no_message(broker, logs):
    await start(broker.url, "shop/orders", max_messages=1000)
    await broker.publish(range(200), "orders.a")

    await start(broker.url, "audit/copy", "orders.b", max_messages=100, max_age="1s", description="audited")

    found = await settings(broker.js)
    assert (found.max_msgs, found.max_age, found.duplicate_window) == (1000, 0, 120)
    assert (found.subjects, found.description) == (["orders.a", "orders.b"], "audited")
    assert await broker.count("ORDERS") == 202
    [warning] = warnings(logs)
    assert "belongs to the flow 'shop/orders'" in warning
    assert "left out: max_age, max_messages." in warning
    await start(broker.url, "shop/orders", max_messages=10)
    assert await broker.count("ORDERS") == 10


async def test_a_subscriber_is_held_to_the_same_and_warns_once_across_reconnects(broker, logs):
    await start(broker.url, "shop/orders")
    stream = {"name": "ORDERS", "create_or_update": True, "retention": "interest", "max_bytes": 1}
    tasks = [broker.subscriber(subject="orders.a", stream=stream), {"probe": {"name": "sink"}}]

    async with running(tasks, identity="audit/copy") as flow:
        await eventually(lambda: flow.stats("source").acked == 1)
        await broker.stop()
        await broker.start()
        await broker.publish([2], "orders.a")
        await eventually(lambda: flow.stats("source").acked >= 2)

    assert await broker.count("ORDERS") == 2
    assert len(warnings(logs)) == 1


@pytest.mark.parametrize(
    ("change", "is_harmful"),
    [
        ({"max_messages": 9}, True),
        ({"max_messages": 11}, False),
        ({"max_messages": -1}, False),
        ({"max_bytes": 10**12}, True),
        ({"max_messages_per_subject": 1}, True),
        ({"max_message_size": 1}, True),
        ({"retention": "interest"}, True),
        ({"discard": "old"}, True),
        ({"duplicate_window": "1h"}, True),
        ({"allow_rollup": True}, True),
        ({"replicas": 1}, True),
        ({"replicas": 5}, False),
    ],
)
def test_which_changes_are_the_owners(change, is_harmful):
    current = {"name": "S", "max_msgs": 10, "max_bytes": -1, "retention": "limits", "discard": "new", "num_replicas": 3}
    [(name, value)] = changes_to(current, Stream(name="S", **change)).items()
    assert is_for_the_owner(name, value, current) == is_harmful


async def test_take_over_moves_the_ownership(broker, logs):
    await start(broker.url, "old", max_messages=1000)
    await start(broker.url, "new", max_messages=100, take_over=True)
    await start(broker.url, "old", max_messages=10)

    assert (await owner(broker.js), (await settings(broker.js)).max_msgs) == ("new", 100)
    assert "belongs to the flow 'new'" in warnings(logs)[0]


async def test_a_stream_with_no_record_is_adopted_only_by_a_flow_whose_limits_match(broker, logs):
    await broker.js.add_stream(name="ORDERS", subjects=["orders.a"], max_msgs=1000, max_age=3600)

    await start(broker.url, "reader")
    await start(broker.url, "audit/copy", max_messages=1)
    assert (await owner(broker.js), await broker.count("ORDERS")) == (None, 2)
    assert "has no recorded owner" in warnings(logs)[0]

    await start(broker.url, "shop/orders", max_messages=1000, max_age="1h")
    await start(broker.url, "shop/orders", max_messages=1)
    assert (await owner(broker.js), await broker.count("ORDERS")) == ("shop/orders", 1)


async def test_the_stream_of_a_bucket_is_never_adopted(broker):
    await broker.js.create_key_value(bucket="prices")

    await start(broker.url, "thief", name="KV_prices", max_messages_per_subject=1)

    assert await owner(broker.js, "KV_prices") is None


async def test_of_two_flows_that_start_at_once_one_is_the_owner_and_its_settings_hold(broker):
    stated = {"a": {"max_messages": 100, "retention": "limits"}, "b": {"max_bytes": 9999, "retention": "workqueue"}}
    for _ in range(4):
        await asyncio.gather(*(start(broker.url, name, f"orders.{name}", **own) for name, own in stated.items()))

        found = await settings(broker.js)
        expected = {"a": (100, -1, "limits"), "b": (-1, 9999, "workqueue")}[await owner(broker.js)]
        assert (found.max_msgs, found.max_bytes, found.retention) == expected
        assert sorted(found.subjects) == ["orders.a", "orders.b"]
        await broker.js.delete_stream("ORDERS")
        await broker.js.delete_key_value(BUCKET)


@pytest.mark.parametrize("exists", [True, False])
async def test_flows_that_add_subjects_at_once_keep_them_all(broker, exists):
    if exists:
        await broker.js.add_stream(name="ORDERS", subjects=["orders.a"])

    await asyncio.gather(*(start(broker.url, name, f"orders.{name}") for name in "abcd"))

    assert sorted((await settings(broker.js)).subjects) == [f"orders.{name}" for name in "abcd"]


async def test_a_stream_that_is_gone_comes_back_with_its_owners_settings_until_the_record_is_deleted(broker):
    await start(broker.url, "shop/orders", max_messages=1000)
    await broker.js.delete_stream("ORDERS")

    await start(broker.url, "audit/copy", "orders.b", max_messages=1)

    found = await settings(broker.js)
    assert (found.max_msgs, found.subjects) == (1000, ["orders.a", "orders.b"])
    await broker.js.delete_stream("ORDERS")
    await (await broker.js.key_value(BUCKET)).delete("ORDERS")
    await start(broker.url, "audit/copy", max_messages=1)
    assert (await owner(broker.js), (await settings(broker.js)).max_msgs) == ("audit/copy", 1)


async def test_a_flow_that_cannot_create_the_stream_does_not_hold_its_name(broker):
    async with running(declaring(broker.url, "in.a"), identity="overlapping", ready=False) as flow:
        await eventually(lambda: "cannot create the stream" in str(flow.worker.obstacles()))

    await start(broker.url, "shop/orders")

    assert await owner(broker.js) == "shop/orders"


@pytest.mark.parametrize(
    "rights",
    [
        f'users: [{{user: a, password: b, permissions: {{publish: {{deny: ["$KV.{BUCKET}.>"]}}}}}}], jetstream: on',
        f'users: [{{user: a, password: b, permissions: {{publish: {{deny: ["$JS.API.STREAM.*.KV_{BUCKET}"]}}}}}}]'
        ", jetstream: on",
        "users: [{user: a, password: b}], jetstream: {max_streams: 1}",
    ],
    ids=["may not write", "may not read", "has no stream to spare"],
)
async def test_a_login_that_cannot_use_the_bucket_runs_on_and_removes_messages_only_when_told(tmp_path, logs, rights):
    with NatsServer(tmp_path, f"accounts: {{team: {{{rights}}}}}") as server:
        url = server.url.replace("//", "//a:b@")
        client = await nats.connect(url)
        js = client.jetstream()

        await start(url, "shop/orders", max_messages=1000)
        assert BUCKET in warnings(logs)[0]
        assert "no answer in time" not in warnings(logs)[0]
        await start(url, "shop/orders", "orders.b", max_messages=1)
        assert "left out: max_messages" in warnings(logs)[-1]
        assert (await js.stream_info("ORDERS")).state.messages == 2
        await start(url, "shop/orders", max_messages=1, take_over=True)
        assert (await js.stream_info("ORDERS")).state.messages == 1
        await client.close()
