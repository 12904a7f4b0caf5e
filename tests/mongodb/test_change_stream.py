import datetime
import json

import pytest
from bson import Int64, ObjectId

from flowgen.errors import PermanentError
from flowgen.tasks.mongodb import change_stream
from flowgen.tasks.mongodb.position import Position
from tests.support.flows import eventually
from tests.support.mongodb import MongoServer


async def cursor_of(shop):
    entry = await (await shop.backend.open("test")).cursors.get("changes")
    return entry and json.loads(entry.value)["position"]


def seen(flow):
    return [(event.meta["operation_type"], event.data) for event in flow["sink"].events]


async def until_inserted(flow, id):
    await eventually(lambda: ("insert", {"_id": id}) in seen(flow))


def problem(flow, reason):
    return next((found.message for found in flow.runner.context.problems.values() if found.reason == reason), None)


def refusing(condition):
    """A task that fails events from the first on, since a copy begins before a test could prepare the sink."""
    return {"script": {"name": "refuse", "code": f'if {condition} {{ throw "refused"; }} event'}}


def refuse_all(event):
    raise PermanentError("refused")


async def test_each_kind_of_change_has_its_data_subject_id_and_meta(shop):
    async with shop.watching() as flow:
        orders = shop.db.orders
        changes = [
            lambda: orders.insert_one({"_id": 1, "big": Int64(2**53 + 1)}),
            lambda: orders.update_one({"_id": 1}, {"$set": {"paid": True}}),
            lambda: orders.replace_one({"_id": 1}, {"new": 1}),
            lambda: orders.delete_one({"_id": 1}),
            lambda: orders.rename("old"),
        ]
        for count, change in enumerate(changes, 1):
            change()
            await eventually(lambda: len(seen(flow)) == count)  # noqa: B023 - awaited at once
        assert seen(flow) == [
            ("insert", {"_id": 1, "big": 2**53 + 1}),
            ("update", {"_id": 1, "big": 2**53 + 1, "paid": True}),
            ("replace", {"_id": 1, "new": 1}),
            ("delete", {"_id": 1}),
            ("rename", None),
        ]
        events = flow["sink"].events
        assert {event.subject for event in events} == {"orders"} and len({event.id for event in events}) == 5
        assert events[0].meta.items() >= {"database": shop.name, "document_key": {"_id": 1}}.items()
        assert events[4].meta["renamed_to"] == f"{shop.name}.old"
        assert abs(events[0].timestamp / 1e6 - datetime.datetime.now().timestamp()) < 120


async def test_the_start_is_announced_and_stored_before_any_change(shop, logs):
    shop.db.orders.insert_one({"_id": "before"})
    async with shop.watching(collection="orders"):
        stored = await eventually(lambda: cursor_of(shop))
    assert stored.pop("token")
    assert stored == {"version": 1, "database": shop.name, "collection": "orders", "reset_generation": 0, "copy": None}
    assert f"Found no cursor, so {shop.name}.orders is watched from now" in [entry["event"] for entry in logs]
    shop.db.other.insert_one({"_id": "elsewhere"})
    shop.db.orders.insert_one({"_id": "while down"})
    async with shop.watching(collection="orders") as flow:
        await until_inserted(flow, "while down")
        assert len(seen(flow)) == 1


async def test_the_token_advances_while_idle_but_not_past_a_failing_change(shop, monkeypatch):
    monkeypatch.setattr(change_stream, "_SECONDS_BETWEEN_IDLE_MOVES", 0)
    async with shop.watching(collection="quiet") as flow:
        first = await eventually(lambda: cursor_of(shop))

        async def moved():
            shop.db.busy.insert_one({})
            return (await cursor_of(shop))["token"] > first["token"]

        await eventually(moved)
        flow["sink"].behave = refuse_all
        shop.db.quiet.insert_one({"_id": 1})
        await until_inserted(flow, 1)
        change = flow["sink"].events[0].id
        shop.db.busy.insert_one({})
        await eventually(lambda: flow["changes"]._read.token > change)
    assert (await cursor_of(shop))["token"] < change
    async with shop.watching(collection="quiet") as flow:
        await until_inserted(flow, 1)


async def test_lost_history_is_reported_and_one_reset_starts_again(shop_on, tmp_path):
    with MongoServer(tmp_path, "--oplogSize", 1, "--syncdelay", 1) as server:
        shop = shop_on(server)
        fields = {"collection": "orders", "initial_copy": True}

        async def has_copied():
            return (stored := await cursor_of(shop)) and Position.load(stored).copying is None

        async with shop.watching(**fields):
            await eventually(has_copied)
        lost = await cursor_of(shop)
        shop.db.orders.insert_one({"_id": "missed"})
        oplog = server.client.local["oplog.rs"]
        newest = oplog.find_one(sort=[("$natural", -1)])["ts"]

        def rolled_over():
            shop.db.busy.insert_one({"filler": "x" * 400_000})
            server.client.admin.command("fsync")
            return oplog.find_one()["ts"] > newest

        await eventually(rolled_over, 60)
        async with shop.watching(**fields) as flow:
            assert "reset_generation: 1" in await eventually(lambda: problem(flow, "HistoryLost"))
            assert not seen(flow) and not flow.runner.restarts
        assert await cursor_of(shop) == lost
        async with shop.watching(**fields, reset_generation=1) as flow:
            await eventually(lambda: seen(flow) == [("copy", [{"_id": "missed"}])])
        for generation in (1, 0):  # the same flow again, and then rolled back
            shop.db.orders.insert_one({"_id": generation})
            async with shop.watching(**fields, reset_generation=generation) as flow:
                await until_inserted(flow, generation)
                assert len(seen(flow)) == 1


@pytest.mark.parametrize("collection", [None, "orders"])
@pytest.mark.parametrize("restart", ["never", "after the drop", "around the drop"])
async def test_a_dropped_database_loses_no_later_insert(shop, collection, restart):
    def drop():
        shop.db.orders.delete_one({"_id": 1})
        shop.server.client.drop_database(shop.name)

    changes = []
    async with shop.watching(collection=collection) as flow:
        shop.db.orders.insert_one({"_id": 1})
        await until_inserted(flow, 1)
        if restart != "around the drop":
            drop()
            await eventually(lambda: ("drop" if collection else "dropDatabase", None) in seen(flow))
        if restart == "never":
            shop.db.orders.insert_one({"_id": 2})
            await until_inserted(flow, 2)
        changes += seen(flow)
        assert not flow.runner.restarts
    if restart == "around the drop":
        drop()
    if restart != "never":
        shop.db.orders.insert_one({"_id": 2})
    shop.db.orders.insert_one({"_id": 3})
    async with shop.watching(collection=collection) as flow:
        await until_inserted(flow, 3)
        changes += seen(flow)
    drops = [("drop", None)] if collection else [("drop", None), ("dropDatabase", None)]
    inserts = [("insert", {"_id": id}) for id in (1, 2, 3)]
    assert changes == [inserts[0], ("delete", {"_id": 1}), *drops, *inserts[1:]]


async def test_a_cursor_for_another_collection_needs_a_reset(shop):
    async with shop.watching(collection="orders"):
        before = await eventually(lambda: cursor_of(shop))
    async with shop.watching(collection="refunds") as flow:
        assert f"belongs to {shop.name}.orders" in await eventually(lambda: problem(flow, "CursorMismatch"))
    assert await cursor_of(shop) == before
    async with shop.watching(collection="refunds", reset_generation=1) as flow:
        shop.db.refunds.insert_one({"_id": 1})
        await until_inserted(flow, 1)


async def test_a_copy_takes_every_real_collection_and_fills_no_buffer_in_vain(shop):
    shop.db.a.insert_many([{"_id": id} for id in range(5)])
    shop.db.b.insert_one({"_id": 9})
    shop.db.create_collection("view", viewOn="a", pipeline=[])
    buffer = {"buffer": {"name": "batch", "size": 100, "timeout": "1h"}}
    async with shop.watching(buffer, initial_copy=True, copy_batch_size=2) as flow:
        [data] = await eventually(lambda: flow["sink"].data)
        assert [[document["_id"] for document in array] for array in data["batch"]] == [[0, 1], [2, 3], [4], [9]]


async def test_an_interrupted_copy_resumes_across_id_types_and_misses_no_change(shop):
    ids = [1, 2, 3.5, 4, "a", "b", {"k": 1}, ObjectId(), True, datetime.datetime(2020, 1, 1)]
    shop.db.a.insert_one({"n": "a"})
    shop.db.b.insert_many([{"_id": id, "n": n} for n, id in enumerate(ids[1:], 1)] + [{"_id": -1, "n": 0}])
    shop.db.c.insert_one({"n": "c"})
    fields = {"initial_copy": True, "copy_batch_size": 2}
    async with shop.watching(refusing("event.data[0].n == 4"), **fields) as flow:
        stuck = await eventually(lambda: problem(flow, "MessageStuck"))
        assert "-copy-b-" in stuck
        shop.db.b.insert_one({"_id": 0, "n": "behind the copy"})
        shop.db.b.delete_one({"_id": "b"})
    assert (await cursor_of(shop))["copy"].items() >= {"done": ["a"], "collection": "b"}.items()
    async with shop.watching(**fields) as flow:
        await eventually(lambda: ("delete", {"_id": "b"}) in seen(flow))
        *copies, insert, _ = seen(flow)
        assert [document["n"] for _, array in copies for document in array] == [4, 6, 7, 8, 9, "c"]
        assert insert == ("insert", {"_id": 0, "n": "behind the copy"})
        assert flow["sink"].events[0].id not in stuck, "other documents must not pass for a duplicate"
    assert (await cursor_of(shop))["copy"] is None


async def test_a_broken_stream_repeats_nothing_that_is_still_in_the_flow(shop):
    async with shop.watching() as flow:
        gate = flow["sink"].stall()
        shop.db.orders.insert_one({"_id": 1})
        await until_inserted(flow, 1)
        with shop.server.failing("getMore", {"times": 1}, errorCode=11601):
            await eventually(lambda: problem(flow, "SourceDisconnected"))
        shop.db.orders.insert_one({"_id": 2})
        await until_inserted(flow, 2)
        gate.set()
        assert len(seen(flow)) == 2


async def test_a_server_that_is_no_replica_set_is_named(shop_on, tmp_path, logs):
    with MongoServer(tmp_path, replica_set=False) as server:
        async with shop_on(server).watching(ready=False) as flow:
            assert not await flow.finished
    assert "need a replica set" in str(logs)


async def test_an_update_of_the_largest_document_arrives(shop):
    shop.db.orders.insert_one({"_id": 1})
    async with shop.watching() as flow:
        shop.db.orders.update_one({"_id": 1}, {"$set": {"text": "x" * 16_000_000}})
        [data] = await eventually(lambda: flow["sink"].data)
        assert len(data["text"]) == 16_000_000


async def test_a_resumed_copy_does_not_scan_what_it_has_copied(shop):
    shop.db.orders.insert_many([{"_id": n} for n in range(1000)])
    async with shop.watching(refusing('event.data[0]["_id"] == 900'), initial_copy=True, copy_batch_size=100) as flow:
        await eventually(lambda: problem(flow, "MessageStuck"))
    shop.db.command("profile", 2)
    async with shop.watching(initial_copy=True) as flow:
        await eventually(lambda: flow["sink"].data)
    assert shop.db["system.profile"].find_one({"command.find": "orders"})["keysExamined"] < 110
