import asyncio
import datetime
import time
import zoneinfo

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.store.memory import MemoryBackend
from flowgen.tasks.core.cron import Cron
from flowgen.tasks.core.run_numbers import RunNumbers
from flowgen.tasks.core.schedules import Calendar, Interval
from tests.support.flows import eventually, running


def flow_with(*middle, **fields):
    return [
        {"generate": {"name": "tick", **fields}},
        *middle,
        {"probe": {"name": "sink", "retry": {"max_attempts": 1}}},
    ]


async def test_count_alone_runs_at_once_and_finishes():
    async with running(flow_with(count=3, payload={"a": "{{kept}}"})) as flow:
        assert await flow.finished
        assert [data["a"] for data in flow["sink"].data] == ["{{kept}}"] * 3
        assert ["next_run_time" in data["system_info"] for data in flow["sink"].data] == [True, True, False]
        assert abs(flow["sink"].data[0]["system_info"]["last_run_time"] - time.time()) < 60
        assert len({event.meta["correlation_id"] for event in flow["sink"].events}) == 3


async def test_generate_fills_a_buffer_and_the_rest_is_flushed_at_the_end():
    async with running(flow_with({"buffer": {"name": "batch", "size": 1000, "timeout": "1h"}}, count=2500)) as flow:
        assert await flow.finished
        sizes = [(data["batch_size"], data["flush_reason"]) for data in flow["sink"].data]
        assert sizes == [(1000, "size"), (1000, "size"), (500, "shutdown")]


async def test_runs_never_overlap():
    async with running(flow_with(interval="30ms")) as flow:
        busy, most = 0, 0

        async def slower_than_the_interval(event):
            nonlocal busy, most
            busy += 1
            most = max(most, busy)
            await asyncio.sleep(0.05)
            busy -= 1

        flow["sink"].behave = slower_than_the_interval
        await eventually(lambda: len(flow["sink"].events) >= 5)
        assert most == 1


def script(code):
    return {"script": {"name": "work", "code": code}}


async def test_a_failed_run_does_not_count():
    fails_once = script('if ctx.cache.increment("runs") == 1 { throw "first"; } event.data')
    async with running(flow_with(fails_once, count=2, retry={"initial_backoff": "1ms"})) as flow:
        assert await flow.finished
        assert (flow.stats("tick").nacked, len(flow["sink"].events)) == (1, 2)


@pytest.mark.parametrize(
    ("fields", "runs"),
    [({}, 1), ({"retry": {"max_attempts": 3, "initial_backoff": "1ms"}}, 3), ({"interval": "1ms"}, 10)],
)
async def test_a_counted_source_finishes_by_failing_for_good(fields, runs):
    async with running(flow_with(script('throw "no"'), count=5, **fields)) as flow:
        assert not await flow.finished
        assert flow.stats("tick").nacked == runs


async def test_a_failed_batch_is_made_up_for():
    buffer = {"buffer": {"name": "batch", "size": 4, "timeout": "1h"}}
    async with running(flow_with(buffer, count=6, interval="10ms")) as flow:
        errors, stored = [TransientError("down"), PermanentError("bad")], []

        def store(event):
            if errors:
                raise errors.pop(0)
            stored.extend(event.data["batch"])

        flow["sink"].behave = store
        assert await flow.finished
        assert len(stored) == 6


@pytest.mark.parametrize(("allow_rerun", "second_time"), [(False, 0), (True, 2)])
async def test_the_count_is_kept_in_the_store(allow_rerun, second_time):
    backend, runs = MemoryBackend(), []
    for _ in range(2):
        async with running(flow_with(count=2, allow_rerun=allow_rerun), backend=backend) as flow:
            await flow.finished
            runs.append(len(flow["sink"].events))
    assert runs == [2, second_time]


async def test_cron_fires_each_second_once_across_a_restart():
    backend, times = MemoryBackend(), []
    for _ in range(2):
        async with running(flow_with(cron="* * * * * *"), backend=backend) as flow:
            await eventually(lambda: flow["sink"].events)
        times += [data["system_info"]["last_run_time"] for data in flow["sink"].data]
    assert times == list(range(times[0], times[0] + len(times)))


def test_an_overdue_interval_runs_once_at_once():
    assert Interval(60).first(last=1000, now=1010) == 1060
    assert Interval(60).first(last=1000, now=5000) == 5000
    assert Interval(60).after(last=5000, now=5001) == 5060


def test_an_early_wake_up_does_not_repeat_a_cron_time():
    assert Calendar(Cron("* * * * *"), catch_up=60).after(last=600, now=599.99) == 660


def test_only_recent_cron_times_that_no_worker_saw_are_caught_up():
    schedule = Calendar(Cron("* * * * *"), catch_up=150)
    assert [schedule.first(60, now=1210), schedule.after(1080, 1211), schedule.after(1140, 1212)] == [1080, 1140, 1200]
    assert schedule.after(1200, now=1213) == 1260
    assert schedule.after(1260, now=1390) == 1440, "times that pass during a long run are skipped"
    assert Calendar(Cron("* * * * *"), catch_up=0).first(60, now=1210) == 1260


def upcoming(expression, start, count, zone="UTC"):
    cron, times = Cron(expression, zone), []
    moment = datetime.datetime.fromisoformat(start).replace(tzinfo=zoneinfo.ZoneInfo(zone)).timestamp()
    while len(times) < count and (moment := cron.next_after(moment)) is not None:
        times.append(datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(zone)).strftime("%Y-%m-%d %H:%M:%S"))
    return times


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@daily", ["2027-01-02 00:00:00", "2027-01-03 00:00:00"]),
        ("*/20 * * * * ?", ["2027-01-01 00:00:20", "2027-01-01 00:00:40"]),
        ("0 9 * * mon-fri", ["2027-01-01 09:00:00", "2027-01-04 09:00:00"]),
        ("0 0 L * *", ["2027-01-31 00:00:00", "2027-02-28 00:00:00"]),
        ("0 0 * * 5#2", ["2027-01-08 00:00:00", "2027-02-12 00:00:00"]),
        ("0 8 1W 5,8 *", ["2027-05-03 08:00:00", "2027-08-02 08:00:00"]),
        ("0 0 12 1 1 * 2029", ["2029-01-01 12:00:00"]),
    ],
)
def test_cron_expressions(expression, expected):
    assert upcoming(expression, "2027-01-01T00:00", 2) == expected


def test_a_time_that_daylight_saving_skips_or_repeats_runs_once():
    assert upcoming("30 2 * * *", "2027-03-27T12:00", 2, "Europe/Berlin") == [
        "2027-03-28 03:00:00",
        "2027-03-29 02:30:00",
    ]
    assert upcoming("30 2 * * *", "2027-10-30T12:00", 2, "Europe/Berlin") == [
        "2027-10-31 02:30:00",
        "2027-11-01 02:30:00",
    ]


async def test_a_run_that_passes_ack_timeout_keeps_its_retries_since_it_does_not_come_again():
    source = {"name": "source", "interval": "20ms", "count": 1, "ack_timeout": "10ms", "retry": {"max_attempts": 1}}
    async with running(
        [{"generate": source}, {"probe": {"name": "sink", "retry": {"initial_backoff": "100ms"}}}]
    ) as flow:

        def down_at_first(event):
            if len(flow["sink"].events) == 1:
                raise ConnectionError

        flow["sink"].behave = down_at_first
        await flow.finished
        assert (flow.stats("source").nacked, flow.stats("sink").filtered) == (1, 1)


def run_numbers(flow):
    return [event.meta["run_number"] for event in flow["sink"].events]


async def test_a_failed_run_keeps_its_number_even_if_later_runs_have_succeeded():
    store, buffer = MemoryBackend(), {"buffer": {"name": "pairs", "size": 2, "timeout": "1h"}}
    keep = {"script": {"name": "number", "code": "event.meta.run_number"}}
    each = {"iterate": {"name": "each", "iterate_key": "batch"}}
    picky = {"script": {"name": "picky", "code": 'if event.data == 2 { throw "not yet" } event.data'}}

    async with running(flow_with(keep, buffer, each, picky, count=6), backend=store) as flow:
        assert not await flow.finished
        first = set(flow["sink"].data)
    async with running(flow_with(count=6), backend=store) as flow:
        assert await flow.finished
        assert 2 in run_numbers(flow)
        assert first | set(run_numbers(flow)) == {1, 2, 3, 4, 5, 6}


def test_run_numbers_are_done_only_up_to_the_first_that_has_not_succeeded():
    numbers = RunNumbers(done=4)
    assert [numbers.take() for _ in range(3)] == [5, 6, 7]
    numbers.succeeded(7)
    numbers.failed(5)
    numbers.succeeded(6)
    assert (numbers.done, numbers.take(), numbers.take()) == (4, 5, 8)
    numbers.succeeded(5)
    assert numbers.done == 7
