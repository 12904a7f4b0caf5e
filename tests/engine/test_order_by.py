import asyncio
import collections
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from flowgen.errors import PermanentError, TransientError
from tests.support.flows import eventually, example, load, running

FEED, SINK = {"feed": {"name": "in"}}, {"probe": {"name": "sink", "max_in_flight": 1}}


def keyed(name="work", **fields):
    retry = {"max_attempts": "unlimited", "initial_backoff": "1us", "max_backoff": "1ms"}
    return {"probe": {"name": name, "order_by": "{{event.data.key}}", "retry": retry, **fields}}


class Unsteady:
    """Makes a probe answer at once, late, with two events, or with an error that is retried."""

    def __init__(self, probe, chance):
        self.probe, self.chance, self.busy, self.most, self.clashes = probe, chance, set(), 0, 0
        probe.behave = self.behave

    def behave(self, event):
        return self.finish(event) if self.chance.random() < 0.3 else self.later(event)

    async def later(self, event):
        key = event.data["key"]
        self.clashes += key in self.busy
        self.busy.add(key)
        self.most = max(self.most, len(self.busy))
        for _ in range(self.chance.randrange(12)):
            await asyncio.sleep(0)
        self.busy.discard(key)
        return self.finish(event)

    def finish(self, event):
        if self.chance.random() < 0.2:
            raise TransientError("busy")
        if self.chance.random() < 0.2:
            return iter([self.probe.forward(event), self.probe.forward(event)])
        return self.probe.forward(event)


async def shuffled(seed, **fields):
    """Whether each key's events came out in order."""
    chance = random.Random(seed)
    slots = {f"work{index}": chance.choice([2, 5, 64]) for index in range(chance.randint(1, 3))}
    keys = chance.choice([1, 3, 20])
    sent = [{"key": chance.randrange(keys), "n": n} for n in range(80)]
    async with running([FEED, *(keyed(name, max_in_flight=n, **fields) for name, n in slots.items()), SINK]) as flow:
        works = {name: Unsteady(flow[name], chance) for name in slots}
        Unsteady(flow["sink"], chance).finish = flow["sink"].forward
        assert not any(delivery.failure for delivery in await asyncio.gather(*map(flow["in"].send, sent)))
        arrived = flow["sink"].data
    assert {data["n"] for data in arrived} == set(range(80))
    assert all(work.most <= slots[name] for name, work in works.items())
    lanes = collections.defaultdict(list)
    for data in arrived:
        lanes[data["key"]].append(data["n"])
    return all(lane == sorted(lane) for lane in lanes.values()) and not any(work.clashes for work in works.values())


@pytest.mark.parametrize("first", range(0, 200, 50))
async def test_equal_keys_keep_their_order_under_random_delays_and_retries(first, logs):
    assert [seed for seed in range(first, first + 50) if not await shuffled(seed)] == []


async def test_without_it_the_same_runs_lose_their_order(logs):
    assert not any([await shuffled(seed, order_by=None) for seed in range(5)])


async def test_other_keys_run_beside_a_stalled_one_within_max_in_flight():
    async with running([FEED, keyed(max_in_flight=4), SINK]) as flow:
        gate = flow["work"].stall()
        sent = [flow["in"].send({"key": key}) for key in "aabcd"]
        await eventually(lambda: len(flow["work"].events) >= 3)
        assert [data["key"] for data in flow["work"].data] == ["a", "b", "c"]
        gate.set()
        assert not any(delivery.failure for delivery in await asyncio.gather(*sent))


async def test_a_missing_key_or_a_failure_fails_one_event_and_frees_its_lane():
    def refuse_the_first(event):
        if event.data["n"] == 1:
            raise PermanentError("refused")
        return flow["work"].forward(event)

    async with running([FEED, keyed(), SINK]) as flow:
        flow["work"].behave = refuse_the_first
        sent = [{"n": 0}, {"n": 1, "key": "a"}, {"n": 2, "key": "a"}]
        keyless, refused, last = await asyncio.gather(*map(flow["in"].send, sent))
    assert "order_by" in keyless.failure.message
    assert (refused.failure.message, last.failure) == ("refused", None)


async def test_a_long_line_for_one_key_needs_no_deep_stack():
    async with running([FEED, keyed(max_in_flight=5000), SINK]) as flow:
        gate = flow["work"].stall()
        sent = [flow["in"].send({"key": "a", "n": n}) for n in range(3000)]
        flow["work"].behave = flow["work"].forward
        gate.set()
        await asyncio.gather(*sent)
        assert [data["n"] for data in flow["sink"].data] == list(range(3000))


async def test_the_example(monkeypatch):
    accepted, others_done = [], asyncio.Event()

    async def put(request):
        update = await request.json()
        if update == {"account": "ada", "plan": "trial"}:
            await others_done.wait()
        accepted.append(tuple(update.values()))
        others_done.set()
        return web.json_response({})

    app = web.Application()
    app.router.add_put("/accounts/{name}", put)
    async with TestServer(app) as crm:
        monkeypatch.setenv("CRM_URL", str(crm.make_url("")).rstrip("/"))
        async with running(example("http/ordered_updates.yaml"), ready=False) as flow:
            assert await flow.finished
    assert accepted == [("luc", "trial"), ("ada", "trial"), ("ada", "paid")]


def test_lint_warns_that_ack_timeout_can_break_the_order():
    source = {"nats_jetstream_subscriber": {"name": "in", "subject": "a", "ack_timeout": "1s"}}
    [warning] = load([source, {"probe": {"name": "sink", "order_by": "{{event.id}}"}}]).checked.problems
    assert "ack_timeout of 'in'" in warning.message
