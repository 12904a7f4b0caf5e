import asyncio
import random

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from tests.health.support import refuse
from tests.support.flows import eventually, running

FEED = {"feed": {"name": "in"}}


def probe(name, parent="in", **fields):
    return {"probe": {"name": name, "depends_on": [parent], "retry": {"max_attempts": 1}, **fields}}


def handler(name, parent, **fields):
    return {"script": {"name": name, "depends_on": [parent], "code": "event.error", **fields}}


ROUTES = [
    FEED,
    probe("rest", when="otherwise"),
    probe("big", when="event.data.n > 10"),
    probe("even", when="event.data.n % 2 == 0"),
    probe("all"),
]


def numbers(flow, name):
    return [data["n"] for data in flow[name].data]


@pytest.mark.parametrize("padding", [0, 100_000])
async def test_otherwise_takes_what_no_sibling_took_and_order_is_kept(padding):
    async with running(ROUTES) as flow:
        sent = [flow["in"].send({"n": n, "pad": "x" * padding * (n == 12)}) for n in (1, 12, 2, 11, 3)]
        assert [(await each).failure for each in sent] == [None] * 5
        assert [numbers(flow, name) for name in ("big", "even", "rest")] == [[12, 11], [12, 2], [1, 3]]
        assert numbers(flow, "all") == [1, 12, 2, 11, 3] and flow.stats("big").skipped == 3


@pytest.mark.parametrize(
    ("when", "error"),
    [
        ('throw "no"', "when: no"),
        ("event.data.gone.len() > 1", "when: event.data.gone is missing"),
        ("event.data.paid", "gave null"),
        ("[true]", "gave an array"),
        ('ctx.cache.get("a") == ()', "only the event"),
    ],
)
async def test_a_test_that_throws_or_gives_no_boolean_fails_the_event_and_otherwise_does_not_take_it(when, error):
    async with running([FEED, probe("odd", when=when), probe("rest", when="otherwise")]) as flow:
        failure = (await flow["in"].send({})).failure
        assert (failure.task, failure.permanent) == ("odd", True) and error in failure.message
        assert not flow["odd"].events and not flow["rest"].events


async def test_a_failed_event_stays_failed_whatever_when_says():
    tasks = [
        FEED,
        probe("work"),
        probe("never", "work", when="false"),
        handler("only_mine", "never", when='event.error == "mine"'),
        handler("only_ours", "only_mine", when='event.error == "ours"'),
    ]
    async with running(tasks) as flow:
        for error, is_handled in (("mine", True), ("ours", True), ("other", False)):
            flow["work"].behave = refuse(PermanentError(error))
            assert ((await flow["in"].send({})).failure is None) == is_handled


async def test_a_handler_of_permanent_failures_lets_an_outage_fail_the_message():
    async with running([FEED, probe("work"), handler("save", "work", handles_failed="permanent")]) as flow:
        flow["work"].behave = refuse(PermanentError("bad"))
        assert (await flow["in"].send({})).failure is None
        flow["work"].behave = refuse(TransientError("503"))
        assert (await flow["in"].send({})).failure.message == "503"


async def test_a_buffer_with_when_flushes_on_completion_only_after_a_large_item_was_tested():
    buffer = {"name": "batch", "size": 100, "flush_on_completion": True, "when": "event.data.len() != 2"}
    async with running([FEED, {"iterate": {"name": "each"}}, {"buffer": buffer}, probe("sink", "batch")]) as flow:
        assert (await flow["in"].send(["a", "bb", "c" * 100_000, "d"])).failure is None
        assert [data["batch_size"] for data in flow["sink"].data] == [3]


@pytest.mark.parametrize("seed", range(8))
async def test_routes_under_backpressure_failures_and_a_restart_settle_each_message_once(seed):
    dice = random.Random(seed)
    tasks = [
        FEED,
        probe("first", max_in_flight=2),
        probe("a", "first", when="event.data.n % 3 == 0", max_in_flight=1, rate_limit="2000/s"),
        probe("b", "first", when='if event.data.n % 7 == 0 { throw "no" } event.data.n % 3 == 1', into="got"),
        {
            "buffer": {
                "name": "c",
                "depends_on": ["first"],
                "when": "otherwise",
                "size": 4,
                "timeout": "5ms",
                "rate_limit": "3000/s",
            }
        },
        probe("last", "c", max_in_flight=1),
    ]
    async with running(tasks) as flow:

        def dawdling(task):
            async def behave(event):
                await asyncio.sleep(dice.random() / 1000)
                return task.forward(event)

            return behave

        def send():
            for name in ("first", "a", "b", "last"):
                flow[name].behave = dawdling(flow[name])
            return [flow["in"].send({"n": n, "pad": "x" * 70_000 * (dice.random() < 0.1)}) for n in range(60)]

        sent = send()
        await sent[dice.randrange(30)]
        flow["in"].inlet.crash(RuntimeError("restart"))
        await asyncio.gather(*sent)
        await eventually(lambda: flow.runner.restarts and flow.runner.ready)
        failed = [n for n, each in enumerate(send()) if (await each).failure]
        assert failed == list(range(0, 60, 7))
        assert sorted(numbers(flow, "a")) == list(range(0, 60, 3))
        batched = sorted(item["n"] for data in flow["last"].data for item in data["batch"])
        assert batched == [n for n in range(2, 60, 3) if n % 7]
        assert all(node.free == node.slots and not node.waiting for node in flow.runner.graphs[0].nodes)


def log(name, **fields):
    return {"log": {"name": name, **fields}}


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([log("a", when="true"), log("b", when="otherwise")], "each route has depends_on"),
        ([log("a", when="event.data >")], "when: "),
        ([log("a", when="otherwize")], "Did you mean 'otherwise'"),
        ([log("a", when="{{event.data.paid}}")], "leave out the braces"),
        ([log("a", when='ctx.cache.put("a", "b")')], "only the event"),
        ([log("a", rate_limit="fast")], "such as 10/s"),
        ([log("a", rate_limit="0/s")], "above zero"),
        ([{"iterate": {"name": "a", "into": "x"}}], "remove it"),
        ([{"buffer": {"name": "a", "size": 2, "into": "x"}}], "remove it"),
    ],
)
def test_lint_refuses(tasks, message):
    checked = check_flow({"tasks": [{"generate": {"name": "in", "count": 1}}, *tasks]}, AppConfig())
    assert not checked.ok and message in checked.problems[0].message
