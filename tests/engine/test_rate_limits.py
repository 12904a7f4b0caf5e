import asyncio
import time

from flowgen.errors import TransientError
from tests.health.support import after
from tests.nats.conftest import broker
from tests.support.flows import eventually, running

__all__ = ["broker"]
FEED = {"feed": {"name": "in"}}


def note_times(task, times, behave=None):
    def noting(event):
        times.append(time.monotonic())
        return (behave or task.forward)(event)

    task.behave = noting


async def test_retries_further_calls_and_parallel_instances_share_the_rate():
    sink = {"probe": {"name": "sink", "rate_limit": "5/100ms", "retry": {"initial_backoff": "1ms"}}}
    async with running({"tasks": [FEED, sink], "parallel_instances": 2}) as flow:
        calls, seen, sent = [], set(), []
        began = time.monotonic()
        for feed, task in (graph.tasks for graph in flow.runner.graphs):

            async def call_twice(event, task=task):
                if event.data not in seen:
                    seen.add(event.data)
                    raise TransientError("503")
                await task.context.wait_for_turn()
                calls.append(time.monotonic())

            note_times(task, calls, call_twice)
            sent += [feed.send(len(sent) + number) for number in range(5)]
        assert not any([(await each).failure for each in sent]) and len(calls) == 30
        assert all(at >= began + index * 0.02 - 0.021 for index, at in enumerate(sorted(calls)))


async def test_retry_after_holds_back_the_other_events_too():
    async with running([FEED, {"probe": {"name": "sink"}}]) as flow:
        times = []

        def refuse_the_first(event):
            if len(times) == 1:
                raise TransientError("429", retry_after=0.3)

        note_times(flow["sink"], times, refuse_the_first)
        flow["in"].send(0)
        await flow["in"].send(1)
        assert times[1] - times[0] >= 0.3


async def test_a_message_that_only_waited_for_its_turn_never_becomes_a_dead_letter(broker):
    tasks = [broker.subscriber(ack_timeout="100ms", backoff=["1ms"]), {"probe": {"name": "sink", "rate_limit": "4/s"}}]
    async with running({"tasks": tasks, "dead_letter": {"after": 1, "tasks": [{"log": {"name": "save"}}]}}) as flow:
        await broker.publish(range(4))
        await eventually(lambda: flow.stats("source").acked == 4)
        assert flow.stats("source").nacked and not flow.stats("source").dead_lettered
        assert sorted(data["n"] for data in flow["sink"].data) == [0, 1, 2, 3]


async def test_waiting_for_a_slow_rate_is_no_stall():
    async with running([FEED, {"probe": {"name": "sink", "rate_limit": "1/h"}}], {"shutdown_timeout": "100ms"}) as flow:
        await flow["in"].send(1)
        flow["in"].send(2)
        await asyncio.sleep(0)
        assert after(flow, 3600) is None and len(flow["sink"].events) == 1


async def test_a_fast_rate_keeps_the_order_of_events():
    sink = {"probe": {"name": "sink", "rate_limit": "20000/s", "max_in_flight": 4}}
    async with running([FEED, {"iterate": {"name": "each"}}, sink]) as flow:
        await flow["in"].send(list(range(200)))
        assert flow["sink"].data == list(range(200))
