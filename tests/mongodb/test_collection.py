from decimal import Decimal

import pytest
from bson import Decimal128, ObjectId, encode
from bson.raw_bson import RawBSONDocument

from flowgen.events.payloads import Json
from tests.support.flows import eventually

OID = "507f1f77bcf86cd799439011"
NO_DRIVER_RETRY = {"options": {"retryWrites": "false"}}


async def error_of(flow, data):
    failure = (await flow["in"].send(data)).failure
    assert failure is None or failure.permanent, failure
    return failure and failure.message


async def test_a_read_renders_its_filter_for_each_event(shop):
    shop.db.orders.insert_many([{"_id": n, "owner": ObjectId(OID), "total": n} for n in (3, 1, 2)])
    query = {"owner": {"$oid": "{{event.data.owner}}"}, "total": {"$gt": "{{event.data.least}}"}}
    async with shop.doing("read", filter=query) as flow:
        for least in (1, 3):
            assert not await error_of(flow, {"owner": OID, "least": least})
        assert flow["sink"].data == [*({"_id": n, "owner": {"$oid": OID}, "total": n} for n in (2, 3)), {"matched": 0}]
        assert [(event.subject, event.id) for event in flow["sink"].events[:2]] == [("document", None)] * 2
        assert "24 hexadecimal digits" in await error_of(flow, {"owner": "x", "least": 1})


async def test_bytes_of_a_string_that_are_not_utf_8_are_spelt_out(shop):
    for number, letter in enumerate((b"\xe9", b"\xe8")):
        shop.db.orders.insert_one(RawBSONDocument(encode({"_id": number, "name": "caf?"}).replace(b"?", letter)))
    async with shop.doing("read") as flow:
        assert not await error_of(flow, {})
        assert [data["name"] for data in flow["sink"].data] == ["caf\\xe9", "caf\\xe8"]


async def test_a_read_with_into_always_gives_a_list(shop):
    shop.db.orders.insert_many([{"_id": 1, "n": 1}, {"_id": 2, "n": 2}, {"_id": 3, "n": 2}])
    async with shop.doing("read", filter={"n": "{{event.data.n}}"}, into="orders") as flow:
        for n in range(3):
            assert not await error_of(flow, {"n": n})
        assert [[order["_id"] for order in data["orders"]] for data in flow["sink"].data] == [[], [1], [2, 3]]


async def test_a_read_waits_for_the_next_task_and_a_retry_goes_on_where_it_broke(shop):
    ids = [*range(700), *(f"{n:04}" for n in range(700))]
    shop.db.orders.insert_many([{"_id": id} for id in ids])
    async with shop.doing("read") as flow:
        gate = flow["sink"].stall()
        sent = flow["in"].send({})
        await eventually(lambda: len(flow["sink"].events) == 64)
        with shop.server.failing("getMore", {"times": 1}, errorCode=43):
            assert flow.stats("mongo").emitted < 70
            gate.set()
            assert (await sent).failure is None
        assert flow.stats("mongo").retries == 1
        assert [data["_id"] for data in flow["sink"].data] == ids


@pytest.mark.parametrize(
    ("query", "value", "outcome"),
    [
        ({"name": "{{event.data}}"}, {"$ne": ""}, "query operator '$ne'"),
        ({"name": "{{event.data}}"}, {"$regularExpression": {"pattern": ".*", "options": ""}}, "a pattern"),
        ({"name": "{{event.data}}"}, None, "is null"),
        ({"$or": "{{event.data}}"}, [{"$where": "true"}], "query operator '$where'"),
        ("{{event.data}}", {"name": {"$gt": ""}}, "query operator '$gt'"),
        ("{{event.data}}", "text", "must render to an object"),
        ("{{event.data}}", {"name": "ada"}, [1]),
        ({"name": {"$in": "{{event.data}}"}}, ["ada", "x"], [1]),
        ({"name": {"$eq": "{{event.data}}"}}, None, [4]),
        ({"name": {"$regex": "^{{event.data}}"}}, "a.", [2]),
        ({"name": {"$regex": "{{event.data}}"}}, ".", [2]),
        ({"name": {"$regularExpression": {"pattern": "^{{event.data}}", "options": "i"}}}, "A.", [2]),
        ({"$expr": {"$eq": ["$name", "{{event.data}}"]}}, "$name", [3]),
    ],
)
async def test_event_data_in_a_filter_stays_data(shop, query, value, outcome):
    shop.db.orders.insert_many([{"_id": n, "name": name} for n, name in enumerate(["ada", "a.b", "$name", None], 1)])
    async with shop.doing("read", filter=query) as flow:
        error = await error_of(flow, value)
        if isinstance(outcome, str):
            assert outcome in error and not flow["sink"].data
        else:
            assert [data["_id"] for data in flow["sink"].data] == outcome


async def test_a_flow_can_opt_in_to_operators(shop):
    shop.db.orders.insert_one({"_id": 1, "count": 5})
    async with shop.doing("upsert", filter={"count": "{{event.meta.match}}"}, allow_operators=True) as flow:
        await flow["in"].send({"$inc": {"count": 2}}, meta={"match": {"$gt": 1}})
        assert flow["sink"].data == [{"_id": 1, "count": 7}]
        assert "mixes" in await error_of(flow, {"$inc": {"count": 1}, "a": 1})


async def test_a_write_takes_one_document_an_array_or_a_batch(shop):
    async with shop.doing("write") as flow:
        for data in ({"n": 1, "_id": {"$oid": OID}}, [{"_id": "a"}, {"_id": 0}], [], {"_id": None, "batch": [1]}):
            assert not await error_of(flow, data)
        one, many, none, generated = flow["sink"].data
        assert (one, many) == ({"insertedId": {"$oid": OID}}, {"insertedIds": ["a", 0], "insertedCount": 2})
        assert none["insertedCount"] == 0 and flow["sink"].events[0].subject == f"{shop.name}.orders"
        assert shop.db.orders.find_one(ObjectId(generated["insertedId"]["$oid"]))["batch"] == [1]
        assert "item 2 of the data is a number" in await error_of(flow, [{}, 5])
        assert "cannot take this document" in await error_of(flow, {"nul\0": 1})
        assert await error_of(flow, {"text": "x" * 17_000_000})
        assert shop.db.orders.count_documents({}) == 4


@pytest.mark.parametrize("data", [{"n": 1}, [{"n": 1}, {"n": 2}, {"_id": 3}]])
async def test_a_write_that_was_stored_but_not_confirmed_is_not_inserted_twice(shop, data):
    shop.server.write_login(shop.folder, **NO_DRIVER_RETRY)
    unconfirmed = {"code": 64, "errmsg": "waiting for replication timed out"}
    async with shop.doing("write") as flow:
        with shop.server.failing("insert", {"times": 2}, writeConcernError=unconfirmed):
            assert not await error_of(flow, data)
        assert flow.stats("mongo").retries == 2
    assert shop.db.orders.count_documents({}) == len(data)


async def test_the_same_document_again_is_a_success_and_a_different_one_is_not(shop):
    async with shop.doing("write") as flow:
        for _ in range(2):
            assert not await error_of(flow, {"n": 1, "_id": 7, "at": {"$date": 5}})
        assert "duplicate key" in await error_of(flow, {"_id": 7, "n": 2})
        for _ in range(2):
            await flow["in"].send({"n": 3}, id="one source id")
        assert shop.db.orders.count_documents({"n": 3}) == 2


async def test_a_refused_document_fails_alone_and_its_batch_is_stored_once(shop):
    shop.db.orders.create_index("n", unique=True)
    shop.db.orders.insert_one({"n": 2})
    async with shop.doing("write", {"buffer": {"name": "batch", "size": 6}}) as flow:
        sent = [flow["in"].send({"n": n}) for n in range(6)]
        assert [n for n, delivery in enumerate(sent) if (await delivery).failure] == [2]
    assert sorted(document["n"] for document in shop.db.orders.find()) == list(range(6))


async def test_an_upsert_changes_the_document_of_each_event_or_row(shop):
    async with shop.doing("upsert", filter={"sku": "{{event.data.sku}}"}) as flow:
        assert not await error_of(flow, {"_id": 1, "sku": "a", "stock": 1, "colour": "red"})
        assert not await error_of(flow, [{"_id": 2, "sku": "b"}, {"_id": 9, "sku": "a", "stock": 2}])
        assert flow["sink"].data[1:] == [{"_id": 2, "sku": "b"}, {"_id": 1, "sku": "a", "stock": 2, "colour": "red"}]
        assert {event.id for event in flow["sink"].events} == {None}
        assert "update operator '$unset'" in await error_of(flow, {"$unset": {"colour": 1}, "sku": "a"})
        assert "update operator 'tags.$[]'" in await error_of(flow, {"tags.$[]": 1, "sku": "a"})
        assert "no fields" in await error_of(flow, {})
        assert "has no event.data.sku" in await error_of(flow, [{"sku": "c"}, {"stock": 1}])
        assert shop.db.orders.count_documents({}) == 2


async def test_a_retried_upsert_of_many_repeats_no_row(shop):
    shop.server.write_login(shop.folder, **NO_DRIVER_RETRY)
    async with shop.doing("upsert", filter={"_id": "{{event.data._id}}"}) as flow:
        gate = flow["sink"].stall()
        sent = flow["in"].send([{"_id": n} for n in range(80)])
        await eventually(lambda: len(flow["sink"].events) == 64)
        with shop.server.failing("findAndModify", {"times": 1}, closeConnection=True):
            gate.set()
            assert (await sent).failure is None
        assert flow.stats("mongo").retries == 1 and flow["sink"].data == [{"_id": n} for n in range(80)]


async def test_long_numbers_are_exact_through_a_script_a_template_and_the_server(shop):
    digits = "12345678901234567890.0123456789"
    text = f'{{"id": {2**53 + 1}, "amount": {digits}}}'.encode()
    script = {"script": {"name": "copy", "code": "#{ id: event.data.id, amount: event.data.amount }"}}
    shop.db.orders.insert_one({"id": 2**53})
    query = {"id": "{{event.data.id}}", "amount": "{{event.data.amount}}"}
    async with shop.doing("upsert", script, filter=query, json_form="plain") as flow:
        assert not await error_of(flow, Json.parse(text))
        assert flow["sink"].data[0].items() >= {"id": 2**53 + 1, "amount": Decimal(digits)}.items()
    assert shop.db.orders.find_one({"id": 2**53 + 1})["amount"] == Decimal128(digits)
