"""Each test is one sentence of the backpressure contract."""

import asyncio
import random

from flowgen.api import Deferred
from flowgen.api.container import cpu_count
from flowgen.errors import TransientError
from flowgen.events.payloads import Json
from tests.support.flows import eventually, load, running


def probe(name, **fields):
    return {"probe": {"name": name, **fields}}


FEED = {"feed": {"name": "feed"}}


async def quiet():
    """Lets everything that can move do so. Nothing in these flows waits on a clock."""
    for _ in range(20):
        await asyncio.sleep(0)


def hold_each(task):
    """Makes the task hold every event until the test completes it."""
    held = []

    def hold(event):
        held.append((event, Deferred()))
        return held[-1][1]

    task.behave = hold
    return held


def with_random_delays(task, seed):
    chance = random.Random(seed)

    async def delayed(event):
        for _ in range(chance.randrange(8)):
            await asyncio.sleep(0)
        return task.forward(event)

    task.behave = delayed


async def test_a_processor_picks_up_the_next_event_only_when_one_finishes():
    async with running([FEED, probe("slow", max_in_flight=3)]) as flow:
        held = hold_each(flow["slow"])
        sent = [flow["feed"].send(number) for number in range(10)]
        await quiet()
        assert flow["slow"].data == [0, 1, 2]
        held[1][1].succeed(None)
        await quiet()
        assert flow["slow"].data == [0, 1, 2, 3]
        assert [message.done() for message in sent[:3]] == [False, True, False]
        flow["slow"].behave = flow["slow"].forward
        for index in (0, 2, 3):
            held[index][1].succeed(None)
        await asyncio.gather(*sent)


async def test_one_event_waits_between_two_tasks_all_the_way_back_to_the_source():
    tasks = [FEED, probe("a", max_in_flight=2), probe("b", max_in_flight=3), probe("sink", max_in_flight=4)]
    async with running(tasks) as flow:
        gate = flow["sink"].stall()
        sent = [flow["feed"].send(number) for number in range(100)]
        await quiet()
        assert len(flow["sink"].events) == 4
        assert len(flow["b"].events) == 4 + 1 + 3
        assert len(flow["a"].events) == 4 + 1 + 3 + 1 + 2
        gate.set()
        await asyncio.gather(*sent)
        assert flow["b"].data == list(range(100)), "inline tasks hold their slots in arrival order"


async def test_a_task_that_emits_many_is_read_only_as_fast_as_the_next_takes_them():
    async with running([FEED, probe("many"), probe("sink", max_in_flight=2)]) as flow:
        made = []

        def numbers(event):
            for number in range(1000):
                made.append(number)
                yield flow["many"].output(event, Json(number))

        async def numbers_async(event):
            for output in numbers(event):
                yield output

        for behave in (numbers, numbers_async):
            made.clear()
            flow["many"].behave = behave
            gate = flow["sink"].stall()
            message = flow["feed"].send({})
            await quiet()
            assert len(made) == 2 + 1 + 1
            gate.set()
            assert (await message).failure is None
            assert flow["sink"].data[-1000:] == list(range(1000))


def test_the_default_is_64_for_tasks_that_wait_and_the_cpu_count_for_tasks_that_compute():
    flow = load("""
        - generate: {name: source, count: 1}
        - http_request: {name: call, endpoint: "http://127.0.0.1/", method: GET}
        - script: {name: transform, code: event.data}
        - iterate: {name: split}
        - log: {name: show}
    """)
    assert [task.config.slots() for task in flow.checked.tasks[1:]] == [64, cpu_count(), cpu_count(), cpu_count()]


def test_the_cpu_count_respects_a_container_limit(tmp_path):
    for name, files in {
        "v2": {"cpu.max": "50000 100000\n"},
        "v1": {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"},
        "unlimited": {"cpu.max": "max 100000\n"},
    }.items():
        for file, text in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
    assert cpu_count(tmp_path / "v2") == cpu_count(tmp_path / "v1") == 1
    assert cpu_count(tmp_path / "unlimited") == cpu_count(tmp_path / "absent")


async def test_one_at_a_time_keeps_order_and_each_task_has_its_own_limit():
    tasks = [FEED, probe("ordered", max_in_flight=1), probe("free"), probe("sink")]
    async with running(tasks) as flow:
        with_random_delays(flow["ordered"], seed=1)
        with_random_delays(flow["free"], seed=2)
        await asyncio.gather(*[flow["feed"].send(number) for number in range(200)])
        assert flow["free"].data == list(range(200))
        assert flow["sink"].data != list(range(200))


async def test_branches_get_events_in_order_and_keep_it_where_they_merge():
    tasks = [
        FEED,
        probe("left", max_in_flight=1),
        probe("right", max_in_flight=1, depends_on=["feed"]),
        probe("merge", max_in_flight=1, depends_on=["left", "right"]),
    ]
    async with running(tasks) as flow:
        for seed, name in enumerate(("left", "right", "merge")):
            with_random_delays(flow[name], seed)
        await asyncio.gather(*[flow["feed"].send(number) for number in range(200)])
        for branch in ("left", "right"):
            assert flow[branch].data == list(range(200))
            assert [event.data for event in flow["merge"].events if event.subject == branch] == list(range(200))


async def test_a_slow_branch_holds_back_its_siblings_parent():
    tasks = [FEED, probe("slow", max_in_flight=1), probe("fast", depends_on=["feed"])]
    async with running(tasks) as flow:
        gate = flow["slow"].stall()
        sent = [flow["feed"].send(number) for number in range(50)]
        await quiet()
        assert flow["fast"].data == [0, 1, 2]
        gate.set()
        await asyncio.gather(*sent)


async def test_retrying_events_keep_their_slots_so_an_outage_stops_the_intake():
    retry = {"max_attempts": "unlimited", "initial_backoff": "1ms", "max_backoff": "2ms"}
    async with running([FEED, {"iterate": {"name": "split"}}, probe("sink", max_in_flight=3, retry=retry)]) as flow:

        def down(event):
            raise TransientError("the service is down")

        flow["sink"].behave = down
        message = flow["feed"].send(list(range(50)))
        await eventually(lambda: flow.stats("sink").retries > 30)
        assert set(flow["sink"].data) == {0, 1, 2}
        flow["sink"].behave = flow["sink"].forward
        assert (await message).failure is None
        assert set(flow["sink"].data) == set(range(50))


async def test_a_message_that_no_task_has_started_can_be_withdrawn():
    async with running([FEED, probe("sink", max_in_flight=1)]) as flow:
        gate = flow["sink"].stall()
        sent = [flow["feed"].send(number) for number in range(6)]
        withdrawn = [sent[index].delivery.withdraw() for index in (0, 1, 2, 4)]
        assert withdrawn == [False, True, True, True]
        gate.set()
        assert [(await message).withdrawn for message in sent] == [False, True, True, False, True, False]
        assert flow["sink"].data == [0, 3, 5]


async def test_a_timeout_fails_the_message_once_and_does_not_cancel_its_work():
    async with running([FEED, probe("slow", max_in_flight=1), probe("sink")]) as flow:
        gate = flow["slow"].stall()
        started, waiting = await asyncio.gather(*[flow["feed"].send(number, timeout=0.01) for number in (1, 2)])
        assert "ack_timeout" in started.failure.message
        assert (started.withdrawn, waiting.withdrawn) == (False, True)
        gate.set()
        await flow["feed"].inlet.wait_until_drained()
        assert flow["sink"].data == [1]


async def test_a_long_inline_run_lets_the_event_loop_turn():
    async with running([FEED, {"iterate": {"name": "split"}}, probe("sink")]) as flow:
        message = flow["feed"].send(list(range(100_000)))
        assert len(flow["sink"].events) < 100_000
        await message
        assert flow["sink"].data == list(range(100_000))


async def test_the_longest_chain_fills_and_drains():
    tasks = [FEED, *(probe(f"t{index}", max_in_flight=1) for index in range(127))]
    async with running(tasks) as flow:
        gate = flow["t126"].stall()
        sent = [flow["feed"].send(number) for number in range(400)]
        gate.set()
        await asyncio.gather(*sent)
        assert flow["t126"].data == list(range(400))
