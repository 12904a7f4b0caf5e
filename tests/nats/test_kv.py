import pytest

from tests.support.flows import running


@pytest.fixture
def kv(broker):
    async def call(operation, data=None, **fields):
        """The task's output, or the message of its permanent failure."""
        task = {"name": "kv", "url": broker.url, "bucket": "shop", "operation": operation} | fields
        async with running([{"feed": {"name": "feed"}}, {"kv_store": task}, {"probe": {"name": "sink"}}]) as flow:
            if failure := (await flow["feed"].send(data)).failure:
                assert failure.permanent
                return failure.message
            return flow["sink"].data[0]

    return call


def entries(**values):
    return {"entries": [{"key": key, "value": value} for key, value in values.items()]}


async def test_put_get_and_delete_agree_with_another_client(broker, kv):
    assert await kv("put", {"id": 5, "content": "tea"}, key="item.{{event.data.id}}") == {
        "key": "item.5",
        "revision": 1,
    }
    assert (await (await broker.js.key_value("shop")).get("item.5")).value == b"tea"
    assert await kv("get", key="item.5") == {"key": "item.5", "content": "tea", "found": True}
    assert await kv("delete", key="item.5") == {"key": "item.5"}
    assert await kv("get", key="item.5") == {"key": "item.5", "content": None, "found": False}


async def test_list_takes_a_plain_text_prefix(broker, kv):
    bucket = await broker.js.create_key_value(bucket="shop")
    for key, value in {"a.b1": b"1", "a.b2.c": b"\xff", "a.b3": b"3", "a.c": b"", "b": b""}.items():
        await bucket.put(key, value)
    await bucket.delete("a.b3")
    listing = await kv("list", key_prefix="a.b", include_values=True)
    values = {"values": {"a.b1": "1"}, "values_base64": {"a.b2.c": "/w=="}}
    assert listing == {"keys": ["a.b1", "a.b2.c"], "count": 2, "prefix": "a.b"} | values
    assert await kv("list") == {"keys": ["a.b1", "a.b2.c", "a.c", "b"], "count": 4, "prefix": ""}


async def test_a_value_that_is_not_text_is_read_and_written_in_base64(broker, kv):
    bucket = await broker.js.create_key_value(bucket="shop")
    await bucket.put("a", b"caf\xe9")
    found = await kv("get", key="a")
    assert found == {"key": "a", "content": None, "content_base64": "Y2Fm6Q==", "found": True}
    await kv("put", found, key="copy")
    await kv("put", {"entries": [{"key": "b", "value_base64": "Y2Fm6Q=="}]}, key_prefix="p.")
    assert [(await bucket.get(key)).value for key in ("copy", "p.b")] == [b"caf\xe9"] * 2
    for bad in ("é", "a b", 5):
        assert await kv("put", {"content_base64": bad}, key="a") == "event.data.content_base64 is not base64"


async def test_entries_are_synced_and_pruned(kv):
    await kv("put", {"content": "stays"}, key="px")
    await kv("put", entries(a="1", b={"n": 2**53 + 1}, c="3"), key_prefix="p/")
    result = await kv("put", entries(b={"n": 2**53 + 1}, c="4"), key_prefix="p/", prune=True)
    assert result == {"put": ["p/c"], "deleted": ["p/a"], "unchanged": 1}
    assert (await kv("get", key="p/b"))["content"] == '{"n":9007199254740993}'
    assert "allow_empty" in await kv("put", entries(), key_prefix="p/", prune=True)
    await kv("put", entries(), key_prefix="p/", prune=True, allow_empty=True)
    assert (await kv("list"))["keys"] == ["px"]


async def test_bad_input_writes_nothing(kv):
    assert "'p.b c' cannot be a key" in await kv("put", entries(**{"a": 1, "b c": 2}), key_prefix="p.")
    assert "larger than" in await kv("put", entries(a=1, b="x" * 2**20), key_prefix="p.")
    assert "entries[0]" in await kv("put", {"entries": [5]}, key_prefix="p.")
    assert "event.data.content" in await kv("put", {"value": "x"}, key="a")
    assert "cannot be a key" in await kv("get", ">", key="{{event.data}}")
    assert "must end in" in await kv("put", entries(a=1) | {"p": ""}, key_prefix="{{event.data.p}}", prune=True)
    assert (await kv("list"))["count"] == 0


async def test_flows_may_be_stored_beside_leases_and_cursors_but_not_over_them(kv):
    system = {"bucket": "flowgen_system"}
    assert (await kv("put", entries(orders="flow: {}"), key_prefix="flows.", prune=True, **system))["put"]
    for key in ("_flowgen.leases.orders.leader", "_flowgen.cursors.orders.tick", "lease.orders"):
        assert "Flowgen's own" in await kv("put", {"content": "x"}, key=key, **system)
    assert "Flowgen's own" in await kv("delete", key="_flowgen.leases.a", bucket="renamed_system")
    assert "Flowgen's own" in await kv("put", entries(), key_prefix="_flowgen.", prune=True, allow_empty=True, **system)


async def test_ttl_is_refused_where_the_server_would_ignore_it(broker, kv):
    await broker.js.create_key_value(bucket="shop")
    with pytest.raises(AssertionError, match=r"task 'kv': ttl needs NATS 2\.11"):
        await kv("put", {"content": "x"}, key="a", ttl="1m")
