"""What a worker tells autoscaling, on a clock that the tests pass in."""

from flowgen.runtime.pod_report import PodReports
from tests.health.support import watched
from tests.support.flows import eventually, running

SINK = {"probe": {"name": "sink"}}


def asking(flow):
    reports = PodReports()
    return lambda seconds: reports.current(seconds, [], [watched(flow)]).work


async def test_a_trickle_is_work_though_the_backlog_is_zero_at_every_look(broker):
    async with running([broker.subscriber(name="in"), SINK]) as flow:
        work = asking(flow)
        await eventually(lambda: work(0) == "empty")
        for seconds in (50, 100, 150):
            await broker.js.publish("in.orders", b"1")
            await eventually(lambda: len(flow["sink"].events) == seconds // 50 and flow["in"].backlog() == 0)  # noqa: B023
            assert [work(seconds), work(seconds + 49)] == ["busy", "busy"]
        await eventually(lambda: work(300) == "idle")


async def test_a_message_that_rests_in_a_buffer_is_work_and_a_lost_broker_is_not_idleness(broker, nats_server):
    buffer = {"buffer": {"name": "batch", "size": 2, "timeout": "1h"}}
    await broker.js.publish("in.orders", b"1")
    async with running([broker.subscriber(name="in"), buffer, SINK]) as flow:
        work = asking(flow)
        await eventually(lambda: work(0) == "busy")
        assert work(3000) == "busy"
        await broker.js.publish("in.orders", b"2")
        await eventually(lambda: flow["sink"].events and flow["in"].backlog() == 0)
        assert [work(3001), work(3061)] == ["busy", "idle"]
        nats_server.kill()
        await eventually(lambda: work(3062) is None)


async def test_a_flow_with_another_source_is_never_idle(broker):
    tasks = [broker.subscriber(name="in"), SINK, {"feed": {"name": "other"}}, {"log": {"name": "show"}}]
    async with running(tasks) as flow:
        work = asking(flow)
        await eventually(lambda: work(0))
        assert work(3000) == "busy"
