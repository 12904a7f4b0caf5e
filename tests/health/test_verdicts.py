"""Real flows, with health's clock moved on by the test."""

import asyncio
import time

import aiohttp
import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.store.leases import Lease
from tests.health.support import after, metric, refuse, watched
from tests.support.flows import eventually, load, running

FEED = {"feed": {"name": "in"}}
SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}
PATIENT = {
    "probe": {"name": "sink", "retry": {"max_attempts": "unlimited", "initial_backoff": "1ms", "max_backoff": "5ms"}}
}
ENDPOINT = {"http_endpoint": {"name": "source", "endpoint": "/in", "method": "POST"}}
CHECK = 'if event.data.n == 1 { throw "bad input" } event.data'
BAD = PermanentError("bad input")


async def each_second(flow, seconds, values):
    """The verdicts of a time in which the values are sent in every second."""
    verdicts = set()
    for _ in range(seconds):
        await asyncio.gather(*map(flow["in"].send, values))
        verdicts.add(after(flow, 1))
    return verdicts


async def test_an_idle_flow_and_an_hourly_schedule_stay_healthy():
    async with (
        running([FEED, SINK]) as idle,
        running([{"generate": {"name": "tick", "interval": "1h"}}, SINK]) as hourly,
    ):
        assert after(idle, 4000) is None and after(hourly, 4000) is None
        due = await eventually(lambda: metric(hourly, "flowgen_schedule_due_timestamp_seconds"))
        assert due == pytest.approx(time.time() + 3600, abs=60)


async def test_a_failing_flow_stays_so_while_idle_until_a_success(logs):
    async with running([FEED, SINK]) as flow:
        flow["sink"].behave = refuse(BAD, lambda event: event.data)
        await asyncio.gather(*map(flow["in"].send, [1, 1]))
        assert after(flow, 5) is None
        assert after(flow, 3000) == ("Failing", "sink")
        await flow["in"].send(0)
        assert after(flow, 1) is None
    said = [(entry["event"], entry.get("error")) for entry in logs if "healthy" in entry["event"]]
    assert said == [("The flow is not healthy", "Messages fail: bad input"), ("The flow is healthy again", None)]


@pytest.mark.parametrize(("failing", "verdict"), [(10, None), (80, None), (99, ("Failing", "sink"))])
async def test_only_almost_no_success_is_failing(failing, verdict):
    async with running([FEED, SINK]) as flow:
        flow["sink"].behave = refuse(BAD, lambda event: event.data < failing)
        await each_second(flow, 15, range(100))
        assert await each_second(flow, 20, range(100)) == {verdict}


async def test_a_few_bad_callers_leave_an_endpoint_healthy_though_nobody_else_calls():
    async with running([ENDPOINT, SINK]) as flow, aiohttp.ClientSession() as session:
        flow["sink"].behave = refuse(BAD)
        for _ in range(5):
            assert (await session.post(flow.url("/in"), json={})).status == 500
        for _ in range(50):
            assert (
                await session.post(flow.url("/in"), data="{", headers={"Content-Type": "application/json"})
            ).status == 400
        assert after(flow, 100) is None
        for _ in range(5):
            await session.post(flow.url("/in"), json={})
        assert after(flow, 1) == ("Failing", "sink")


async def test_a_sink_that_fails_behind_a_filter_is_not_hidden_by_what_is_filtered():
    keep = {"script": {"name": "keep", "code": "if event.data == 0 { event.data }"}}
    async with running([FEED, keep, PATIENT]) as flow:
        flow["sink"].behave = refuse(TransientError("503"))
        stuck = flow["in"].send(0)
        await eventually(lambda: flow.stats("sink").retries > 2)
        await each_second(flow, 12, range(1, 100))
        assert await each_second(flow, 100, [1]) == {("Failing", "sink")}
        flow["sink"].behave = flow["sink"].forward
        await stuck
        assert after(flow, 11) is None


async def test_failures_that_a_handler_takes_are_no_trouble():
    handler = {"script": {"name": "handle", "handles_failed": True, "code": "event.data"}}
    async with running([FEED, SINK, handler]) as flow:
        flow["sink"].behave = refuse(TransientError("503"))
        assert await each_second(flow, 30, range(5)) == {None}
        assert (flow.stats("sink").failed, flow.stats("in").acked) == (150, 150)


@pytest.mark.parametrize("settings", [{"dead_letter": {"after": 3, "tasks": [{"log": {"name": "save"}}]}}, {}])
async def test_one_message_that_is_given_up_is_no_trouble_but_most_are(broker, settings):
    source = broker.subscriber(backoff=["1ms"], **({} if settings else {"max_deliver": 3}))
    async with running({"tasks": [source, SINK], **settings}) as flow:
        flow["sink"].behave = refuse(BAD, lambda event: event.data["n"])
        stats = flow.stats("source")

        async def send(*numbers):
            ended = stats.acked + stats.dropped
            await broker.publish(numbers)
            await eventually(lambda: stats.acked + stats.dropped == ended + len(numbers))

        await send(1)
        assert after(flow, 100) is None
        for _ in range(15):
            await send(0, 0, 0, 1)
            assert after(flow, 1) is None
        for _ in range(25):
            await send(0, 1, 1, 1)
            after(flow, 1)
        assert after(flow, 0) == ("DeadLettering", "sink")
        await send(1)
        assert after(flow, 1) and after(flow, 100) == ("DeadLettering", "sink")
        await send(0)
        assert after(flow, 1) is None


async def test_a_buffer_explains_a_wait_up_to_its_timeout():
    buffer = {"buffer": {"name": "batch", "size": 100, "timeout": "10m"}}
    async with running([FEED, buffer, SINK]) as flow:
        flow["in"].send(1)
        assert after(flow, 610) is None
        assert after(flow, 20) == ("Stalled", "batch")


async def test_a_stall_names_the_task_that_is_stuck_and_ends_with_a_success():
    first = {"script": {"name": "first", "code": "event.data"}}
    async with running([FEED, first, {"probe": {"name": "sink", "max_in_flight": 1}}]) as flow:
        gate = flow["sink"].stall()
        sent = [flow["in"].send(number) for number in range(10)]
        await eventually(lambda: flow["sink"].events)
        assert after(flow, 310) is None
        assert after(flow, 20) == ("Stalled", "sink")
        gate.set()
        await asyncio.gather(*sent)
        assert after(flow, 1) is None


async def test_one_long_message_that_keeps_moving_is_no_stall():
    async with running([FEED, {"probe": {"name": "read"}}, SINK]) as flow:
        parts = asyncio.Queue()

        async def read(event):
            while await parts.get():
                yield flow["read"].forward(event)

        flow["read"].behave = read
        sent = flow["in"].send(1)
        for count in range(1, 6):
            parts.put_nowait(True)
            await eventually(lambda count=count: len(flow["sink"].events) == count)
            assert after(flow, 250) is None
        parts.put_nowait(False)
        await sent


async def test_messages_that_the_broker_holds_back_are_a_stall(broker):
    log = {"log": {"name": "show"}}
    await broker.js.add_consumer(
        "IN", durable_name="reader", ack_policy="explicit", filter_subject="in.>", max_ack_pending=1
    )
    await broker.publish(range(5))
    (taken,) = await (await broker.js.pull_subscribe_bind("reader", "IN")).fetch(1)
    async with running([broker.subscriber(max_ack_pending=1, ack_wait="1h"), log]) as flow:
        await eventually(lambda: flow["source"].is_starved)
        assert after(flow, 25) == ("Stalled", "source")
        await taken.ack()
        await eventually(lambda: after(flow, 1) is None and flow.stats("source").acked == 4)


async def test_a_flow_that_keeps_restarting_is_failing():
    async with running([FEED, SINK]) as flow:
        for count in range(1, 4):
            assert after(flow, 1) is None
            flow["in"].inlet.crash(RuntimeError("a bug"))
            await eventually(lambda count=count: flow.runner.restarts == count and flow.runner.ready)
        assert after(flow, 1) == ("Failing", "") and "a bug" in watched(flow).health.verdict.message
        await eventually(lambda: after(flow, 1) is None)


async def test_a_flow_whose_store_is_out_of_reach_cannot_connect(nats_server):
    nats_server.stop()
    async with running([FEED, SINK], {"cache": {"type": "nats", "url": nats_server.url}}, ready=False) as flow:
        await eventually(lambda: flow.worker.watched and watched(flow).store_problem)
        assert after(flow, 8) == ("CannotConnect", "") and metric(flow, "flowgen_flow_healthy") == 0
        await asyncio.to_thread(nats_server.start)
        await flow.ready()
        assert after(flow, 1) is None


async def test_one_bad_message_does_not_make_a_quiet_flow_flap(broker):
    async with running([broker.subscriber(backoff=["20ms"]), {"script": {"name": "check", "code": CHECK}}]) as flow:
        stats = flow.stats("source")

        async def verdicts_while_it_fails():
            verdicts = set()
            for _ in range(15):
                await eventually(lambda before=stats.nacked: stats.nacked > before)
                verdicts.add(after(flow, 1))
            return verdicts

        await broker.publish([1])
        await eventually(lambda: stats.nacked)
        await broker.publish([0])
        await eventually(lambda: stats.acked and flow["source"].backlog() == 1)
        after(flow, 11)
        assert await verdicts_while_it_fails() == {None}
        await broker.publish([1])
        assert ("Failing", "check") in await verdicts_while_it_fails()


async def test_a_slow_flow_whose_messages_mostly_become_letters_says_so(broker):
    letters = {"after": 1, "tasks": [{"log": {"name": "save"}}]}
    async with running({"tasks": [broker.subscriber(), SINK], "dead_letter": letters}) as flow:
        flow["sink"].behave = refuse(BAD, lambda event: event.data["n"] % 4)
        verdicts = []
        for number in range(40):
            await broker.publish([number])
            await eventually(lambda number=number: flow.stats("source").acked > number)
            verdicts.append(after(flow, 1))
        assert set(verdicts[30:]) == {("DeadLettering", "sink")}


@pytest.mark.parametrize("code", ["event.data", "if event.data == 0 { event.data }"])
async def test_a_stuck_sink_is_not_hidden_by_messages_that_move_above_it(code):
    async with running([FEED, {"script": {"name": "first", "code": code}}, SINK]) as flow:
        gate = flow["sink"].stall()
        sent = []
        for number in range(32):
            assert after(flow, 0) is None
            sent.append(flow["in"].send(number))
            await eventually(lambda: sum(flow.stats("first").durations) == len(sent) and flow["sink"].events)
            after(flow, 10)
        assert after(flow, 1) == ("Stalled", "sink")
        gate.set()
        await asyncio.gather(*sent)
        assert after(flow, 1) is None


def test_a_transfer_to_an_object_store_may_take_minutes():
    write = {"object_store": {"name": "write", "operation": "write", "path": "file:///tmp/out"}}
    assert load([FEED, write]).checked.tasks[1].config.longest_attempt() == 300


async def test_a_replica_recovers_once_another_has_delivered_what_failed_there(broker):
    async with running([broker.subscriber(backoff=["1h"]), SINK]) as flow:
        flow["sink"].behave = refuse(TransientError("503"))
        watcher = await broker.client.subscribe("$JS.ACK.>")
        await broker.publish(range(3))
        await eventually(lambda: flow.stats("source").nacked == 3 and flow["source"].backlog() == 3)
        assert after(flow, 100) == ("Failing", "sink")
        for _ in range(3):
            await broker.client.publish((await watcher.next_msg(30)).subject, b"")
        await eventually(lambda: after(flow, 1) is None)
        assert flow.stats("source").acked == 0


async def test_a_leader_that_has_stepped_down_does_not_keep_its_verdict():
    async with running([{"generate": {"name": "tick", "interval": "50ms"}}, SINK]) as flow:
        flow["sink"].behave = refuse(TransientError("503"))
        await eventually(lambda: after(flow, 1) == ("Failing", "sink"))
        rival = Lease(flow.runner.context.state.leases, "rival", duration=0)
        await rival.acquire(lambda holder: None)
        await eventually(lambda: flow.runner.leader)
        await eventually(lambda: after(flow, 1) is None)
        assert after(flow, 100) is None


async def test_a_source_with_a_schedule_of_its_own_kind_is_judged_like_any_other():
    async with running([FEED, SINK]) as flow:
        flow["in"].schedule = "hourly"
        flow["sink"].behave = refuse(BAD)
        await asyncio.gather(*map(flow["in"].send, [1, 1]))
        assert after(flow, 11) == ("Failing", "sink") and metric(flow, "flowgen_flow_healthy") == 0


async def test_a_fault_in_judging_a_flow_is_logged_once_and_stops_nothing(logs):
    class Unreadable:
        def __bool__(self):
            raise RuntimeError("a bug")

    async with running([FEED, SINK]) as flow:
        flow["in"].is_starved = Unreadable()
        assert after(flow, 5) is None
        assert (await flow["in"].send(1)).failure is None
    assert [entry["error"] for entry in logs if "Cannot judge" in entry["event"]] == ["RuntimeError: a bug"]
