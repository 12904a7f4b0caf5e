import asyncio
import contextlib
import json
import random

import pytest
from aiohttp import web
from yarl import URL

from flowgen.errors import PermanentError
from flowgen.tasks.http import incremental
from tests.support.flows import eventually, running
from tests.support.memory_broker import Broker, reading

ONCE = {"max_attempts": 1}


class Shop:
    """An API that gives the records at or after `since`, two in a page, and a flow that pulls them."""

    def __init__(self, rig):
        self.rig, self.records, self.asked, self.broken_at = rig, [], [], None
        self.gates = {}  # by record id: a future that holds it at the sink, and whose result is whether it arrives
        self.arrived = []

    def add(self, **values):
        self.records += [{"id": id, "at": at} for id, at in values.items()]

    def answer(self, received):
        query = {**URL(received.target, encoded=True).query, **json.loads(received.body or "{}")}
        since, offset = query.get("since"), int(query.get("offset", 0))
        if offset == self.broken_at:
            return web.Response(status=410)
        if not offset:
            self.asked.append(since)
        found = [r for r in self.records if not str(since).isdigit() or int(r["at"]) >= int(since)]
        return web.json_response({"data": found[offset : offset + 2], "next": offset + 2 < len(found) and offset + 2})

    @contextlib.asynccontextmanager
    async def flow(self, *between, path="/", incremental=None, pagination=None, **fields):
        server = await self.rig.receiver(self.answer)
        call = {
            "name": "pull",
            "endpoint": server.url + path,
            "records": "data",
            "pagination": {"type": "cursor", "from": "next", "param": "offset", **(pagination or {})},
            "incremental": {"field": "at", "param": "since", **(incremental or {})},
        }
        sink = {"probe": {"name": "sink", "retry": ONCE, "max_in_flight": 1000}}
        async with running([{"feed": {"name": "in"}}, {"http_request": call | fields}, *between, sink]) as flow:
            self.running, flow["sink"].behave = flow, self.take
            self.cache = flow["pull"].context.flow.state.cache
            yield flow

    async def take(self, event):
        pages = event.data["batch"] if isinstance(event.data, dict) else [event.data]
        ids = [record["id"] for page in pages for record in page]
        for id in ids:
            if id in self.gates and not await asyncio.shield(self.gates[id]):
                raise PermanentError("refused")
        self.arrived += ids

    def send(self, data=None, **fields):
        return self.running["in"].send(data or {}, **fields)

    async def run(self, data=None):
        """The ids that one run delivers, or its error."""
        before = len(self.arrived)
        failure = (await self.send(data)).failure
        return failure.message if failure else "".join(self.arrived[before:])

    async def hold(self, id, at, **fields):
        """Starts a run whose one new record waits at the sink."""
        self.add(**{id: at})
        self.gates[id] = asyncio.Future()
        ended = self.running.stats("pull").filtered + sum(self.running.stats("pull").durations)
        sent = self.send(**fields)
        await eventually(
            lambda: self.running.stats("pull").filtered + sum(self.running.stats("pull").durations) > ended
        )
        return sent

    async def stored(self):
        return [json.loads((await self.cache.get(key)).value)["value"] for key in await self.cache.list()]


@pytest.fixture
def shop(rig):
    return Shop(rig)


async def test_records_at_the_boundary_are_neither_lost_nor_repeated(shop):
    async with shop.flow(incremental={"initial": 5}):
        shop.add(z=4, a=9, b=10, c=10, d=10)
        assert await shop.run() == "abcd"
        shop.records = [dict(reversed(record.items())) for record in shop.records]
        assert await shop.run() == ""
        shop.add(e=10)
        assert await shop.run() == "e"
        shop.add(f=11, g=10)
        assert [await shop.run(), await shop.run()] == ["fg", ""]
    assert shop.asked == ["5", "10", "10", "10", "11"]


async def test_a_record_on_both_sides_of_a_page_edge_is_emitted_once(shop):
    async with shop.flow():
        shop.add(a=1, b=2)
        shop.add(b=2, c=2)
        assert await shop.run() == "abc"


@pytest.mark.parametrize(
    ("greater", "lesser"),
    [
        ("10.5", "9"),
        (2**63 + 1, 2**63),
        ("2026-01-01T10:00:00Z", "2026-01-01T11:00:00+02:00"),
        ("2026-01-01T10:00:00.5Z", "2026-01-01T10:00:00Z"),
        ("2026-01-01T10:00:00.000000002Z", "2026-01-01T10:00:00.000000001Z"),
        ("2026-01-01 00:00:01", "2026-01-01"),
        ("01JB", "01JA"),
        ("65a0", "6599"),
    ],
)
async def test_values_compare_by_value(shop, greater, lesser):
    async with shop.flow():
        shop.add(a=greater, b=lesser)
        assert [await shop.run(), await shop.run()] == ["ab", ""]
    assert shop.asked == [None, str(greater)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"id": "c"}, "page 2: incremental.field: record 1 has no 'at'"),
        ({"id": "c", "at": None}, "has no 'at'"),
        ({"id": "c", "at": "soon"}, "text cannot be compared with a number"),
        ({"id": "c", "at": "12/31/2026"}, "does not begin with its year"),
        ({"id": "c", "at": "Thu, 31 Dec 2026 10:00:00 GMT"}, "does not begin with its year"),
        ({"id": "c", "at": "Thu Dec 31 10:00:00 +0000 2026"}, "does not begin with its year"),
        ({"id": "c", "at": [1]}, "an array is not a number"),
    ],
)
async def test_a_record_without_a_usable_value_fails_its_page(shop, record, cause):
    async with shop.flow():
        shop.add(a=1, b=2)
        shop.records.append(record)
        assert cause in await shop.run()
        assert await shop.stored() == []


@pytest.mark.parametrize("accepted", [[], [410]])
async def test_a_run_that_misses_a_page_stores_nothing(shop, accepted):
    async with shop.flow(accept_status=accepted):
        shop.add(a=3, b=2, c=1)
        shop.broken_at = 2
        await shop.run()
        shop.broken_at = None
        assert await shop.run() == "abc"


@pytest.mark.parametrize(
    "fields",
    [
        {"path": "/{{event.data.tenant}}"},
        {"method": "POST", "payload": {"from_event": True}, "incremental": {"send_in": "body"}},
        {"path": "/?r={{event.timestamp}}", "incremental": {"scope": "{{event.data.tenant}}"}},
    ],
)
async def test_tenants_do_not_share_a_value(shop, fields):
    async with shop.flow(**fields):
        shop.add(a=1)
        assert [await shop.run({"tenant": tenant}) for tenant in "xyxy"] == ["a", "a", "", ""]
        assert await shop.stored() == [1, 1]


async def test_id_field_ignores_content_that_changes(shop):
    async with shop.flow(incremental={"id_field": "id"}):
        shop.add(a=1)
        await shop.run()
        shop.records[0]["link"] = "signed anew"
        assert await shop.run() == ""


async def test_max_pages_goes_on_where_it_stopped_even_among_equal_values(shop):
    async with shop.flow(incremental={"ascending": True}, pagination={"max_pages": 1}):
        shop.add(a=1, b=1, c=1, d=1, e=1, f=2)
        assert [await shop.run() for _ in range(4)] == ["ab", "cd", "ef", ""]
        shop.records.insert(0, {"id": "g", "at": 9})
        assert "not sorted by 'at'" in await shop.run()


async def test_more_equal_values_than_are_remembered_repeat_but_are_not_lost(shop, monkeypatch):
    monkeypatch.setattr(incremental, "MAX_BOUNDARY_RECORDS", 2)
    async with shop.flow():
        shop.add(a=1, b=1, c=1)
        assert [await shop.run(), await shop.run()] == ["abc", "c"]


async def test_a_person_can_set_the_stored_value(shop):
    async with shop.flow():
        shop.add(a=1, b=2, c=3)
        await shop.run()
        [key] = await shop.cache.list("incremental.pull.")
        await shop.cache.put(key, b"2")
        assert [await shop.run(), await shop.run()] == ["bc", ""]
        await shop.cache.put(key, b"{")
        assert "the stored value cannot be read" in await shop.run()


async def test_runs_at_the_same_time_take_turns(shop):
    async with shop.flow():
        shop.add(a=1, b=2, c=3)
        await asyncio.gather(*(shop.send() for _ in range(5)))
        assert shop.arrived == ["a", "b", "c"]


async def test_a_run_starts_from_one_that_rests_in_a_buffer(shop):
    async with shop.flow({"buffer": {"name": "batch", "size": 2, "timeout": "1h"}}):
        first = await shop.hold("a", 1)
        shop.gates.clear()
        assert await shop.stored() == []
        shop.add(b=2)
        assert await shop.run() == "ab"
        await first
        assert (shop.asked, await shop.stored()) == ([None, "1"], [2])


@pytest.mark.parametrize("arrives", [True, False])
async def test_later_runs_are_stored_only_if_the_first_is_acked(shop, arrives):
    async with shop.flow():
        first = await shop.hold("a", 1)
        for id, at in (("b", 2), ("c", 3)):
            shop.add(**{id: at})
            assert await shop.run() == id
        assert await shop.stored() == []
        shop.gates.pop("a").set_result(arrives)
        await first
        assert await shop.stored() == ([3] if arrives else [])
        assert await shop.run() == ("" if arrives else "abc")


async def test_a_delivery_after_ack_timeout_fails_with_the_one_that_it_repeats(shop):
    async with shop.flow():
        assert (await (await shop.hold("a", 1, timeout=0.3))).failure.timed_out
        again = shop.send()
        await eventually(lambda: len(shop.asked) == 2)
        shop.gates.pop("a").set_result(False)
        # Either it has brought the record itself, or it must not count as a success.
        assert (await again).failure or shop.arrived == ["a"]
        await shop.run()
        assert (shop.arrived, await shop.stored()) == (["a"], [1])


async def test_a_run_that_becomes_a_dead_letter_stores_nothing(shop, rig):
    server = await rig.receiver(shop.answer)
    call = {"endpoint": server.url, "records": "data", "incremental": {"field": "at", "param": "since"}}
    tasks = {"http_request": {"name": "pull", **call}}, {"probe": {"name": "sink", "retry": ONCE}}
    broker, dead_letter = Broker(), {"after": 2, "tasks": [{"probe": {"name": "dead"}}]}
    async with reading(broker, *tasks, source={"backoff": ["1ms"]}, dead_letter=dead_letter) as flow:
        flow["sink"].behave = shop.take
        shop.gates["a"] = asyncio.Future()
        shop.gates["a"].set_result(False)
        shop.add(a=1)
        for _ in range(3):
            broker.publish({})
            await eventually(broker.is_done)
            shop.gates.clear()
        assert len(flow["dead"].events) == 1
    assert (shop.asked, shop.arrived) == ([None, None, None, "1"], ["a"])


@pytest.mark.parametrize("seed", range(5))
async def test_the_stored_value_never_passes_a_record_that_has_not_arrived(shop, seed):
    chance = random.Random(seed)
    async with shop.flow():
        runs = []
        for number in range(1, 16):
            runs.append(await shop.hold(f"r{number}", number))
            while shop.gates and chance.random() < 0.45:
                shop.gates.pop(chance.choice(list(shop.gates))).set_result(chance.random() < 0.7)
                await asyncio.sleep(0.002)
            for stored in await shop.stored():
                assert {f"r{n}" for n in range(1, stored + 1)} <= set(shop.arrived)
        while shop.gates:
            shop.gates.popitem()[1].set_result(True)
        await asyncio.gather(*runs)
        await shop.run()
        assert (len(set(shop.arrived)), await shop.stored()) == (15, [15])


@pytest.mark.parametrize(("edit", "again"), [(b"2", "bcde"), (None, "abcde")])
async def test_a_value_that_is_moved_back_during_runs_stays_there(shop, edit, again):
    async with shop.flow():
        shop.add(a=1, b=2, c=3)
        assert await shop.run() == "abc"
        [key] = await shop.cache.list()
        runs = [await shop.hold("d", 4), await shop.hold("e", 5)]

        await (shop.cache.put(key, edit) if edit else shop.cache.delete(key))
        for id, run in zip("de", runs, strict=True):
            shop.gates[id].set_result(True)
            assert (await run).failure is None

        assert [await shop.run(), await shop.run(), await shop.stored()] == [again, "", [5]]
