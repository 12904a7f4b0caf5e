"""Which failures count against a message. Each case holds for both kinds of source, since one policy decides."""

import asyncio

import pytest

from flowgen.api import PermanentError, TransientError
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading

pytestmark = pytest.mark.parametrize("mode", ["queue", "stream"])

WAIT = {"after": 2, "during_outage": "wait"}


def sink(attempts, backoff="5ms"):
    return {"probe": {"name": "sink", "retry": {"max_attempts": attempts, "initial_backoff": backoff}}}


def buffer(size):
    return {"buffer": {"name": "batch", "size": size, "timeout": "10ms"}}


def down(event):
    raise TransientError("status 503", status=503)


async def through_outage(flow, broker, messages, behave=down):
    """Has each message fail several deliveries, and then mends the sink."""
    flow["sink"].behave = behave
    broker.publish(*range(messages))
    await eventually(lambda: flow.stats("source").nacked >= 4 * messages)
    flow["sink"].behave = flow["sink"].forward
    await eventually(broker.is_done)


async def with_traffic(broker, condition):
    while not condition():
        broker.publish("healthy")
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("middle", [[], [buffer(5)]], ids=["direct", "buffered"])
async def test_timeouts_in_an_outage_drop_nothing(mode, middle):
    broker, source = Broker(), {"mode": mode, "ack_timeout": "50ms", "max_deliver": 2}
    async with reading(broker, *middle, sink(10, "1s"), source=source) as flow:
        await through_outage(flow, broker, 5)
        assert flow.stats("source").dropped == 0


async def test_timeouts_behind_a_sink_that_hangs_drop_nothing(mode):
    broker, gate = Broker(), asyncio.Event()
    async with reading(broker, sink(10), source={"mode": mode, "ack_timeout": "30ms", "max_deliver": 1}) as flow:

        async def hang(event):
            await gate.wait()

        await through_outage(flow, broker, 3, hang)
        gate.set()
        assert flow.stats("source").dropped == 0


async def test_a_task_with_unlimited_attempts_waits_out_an_outage_despite_ack_timeout(mode):
    broker = Broker()
    async with reading(
        broker, sink("unlimited"), source={"mode": mode, "ack_timeout": "50ms"}, dead_letter={"after": 1}
    ) as flow:
        await through_outage(flow, broker, 5)
        assert flow["letters"].events == []


async def test_a_batch_of_one_message_that_runs_out_of_attempts_is_not_blamed(mode):
    broker = Broker()
    async with reading(broker, buffer(5), sink(1), source={"mode": mode}, dead_letter={"after": 1}) as flow:
        await through_outage(flow, broker, 1)
        assert flow["letters"].events == []


@pytest.mark.parametrize("trouble", ["fails", "is slow"])
async def test_with_one_in_flight_a_delivery_that_timed_out_never_lands_after_a_later_message(mode, trouble):
    broker, written = Broker(), []
    source = {"mode": mode, "max_in_flight": 1, "ack_timeout": "30ms"}
    async with reading(broker, sink(10, "200ms"), source=source) as flow:

        async def write(event):
            if len(flow["sink"].events) == 1:
                down(event) if trouble == "fails" else await asyncio.sleep(0.2)
            written.append(event.data)

        flow["sink"].behave = write
        broker.publish(1, 2)
        await eventually(broker.is_done)
        assert (written, flow["source"].inlet.unfinished) == ([1, 2], 0)


async def test_a_handler_is_not_given_an_event_whose_retries_a_timeout_cut_short(mode):
    broker, handler = Broker(), {"script": {"name": "handler", "code": "event.error"}}
    async with reading(broker, sink(10, "1s"), handler, source={"mode": mode, "ack_timeout": "30ms"}) as flow:
        await through_outage(flow, broker, 1)
        assert flow.stats("handler").received == flow.stats("sink").emitted


@pytest.mark.parametrize("policy", [{"after": 2}, WAIT, None], ids=["letter", "wait", "max_deliver"])
async def test_a_message_that_alone_hangs_its_sink_is_set_aside(mode, policy):
    broker, source = Broker(), {"mode": mode, "ack_timeout": "100ms", **({} if policy else {"max_deliver": 2})}
    async with reading(broker, sink(10), source=source, dead_letter=policy) as flow:
        flow["sink"].behave = lambda event: asyncio.Event().wait() if event.data == "hangs" else None
        broker.publish("hangs")
        stats = flow.stats("source")
        await with_traffic(broker, lambda: stats.dead_lettered or stats.dropped)
        assert not policy or [letter["data"] for letter in flow["letters"].data] == ["hangs"]


async def test_by_default_an_outage_that_outlasts_the_attempts_makes_letters(mode):
    broker = Broker()
    async with reading(broker, sink(1), source={"mode": mode}, dead_letter={"after": 2}) as flow:
        flow["sink"].behave = down
        broker.publish(1)
        await eventually(broker.is_done)
        assert [(letter["data"], letter["deliveries"]) for letter in flow["letters"].data] == [(1, 2)]


async def test_with_wait_an_outage_makes_no_letter_but_a_bad_message_in_it_does(mode):
    broker = Broker()
    async with reading(broker, sink(2), source={"mode": mode}, dead_letter=WAIT | {"after": 1}) as flow:

        def refuse(event):
            raise PermanentError("bad") if event.data == 2 else TransientError("down")

        await through_outage(flow, broker, 5, refuse)
        assert [letter["data"] for letter in flow["letters"].data] == [2]


async def test_with_wait_a_message_that_fails_while_others_succeed_becomes_a_letter(mode):
    broker = Broker()
    async with reading(broker, sink(1), source={"mode": mode, "backoff": ["20ms"]}, dead_letter=WAIT) as flow:
        flow["sink"].behave = lambda event: down(event) if event.data == "poison" else None
        broker.publish("poison")
        await with_traffic(broker, lambda: flow["letters"].events)
        assert [(letter["data"], letter["deliveries"]) for letter in flow["letters"].data] == [("poison", 2)]


async def test_with_wait_a_messages_own_successes_are_no_evidence(mode):
    broker = Broker()
    tasks = [{"iterate": {"name": "split"}}, sink(2)]
    async with reading(broker, *tasks, source={"mode": mode}, dead_letter=WAIT | {"after": 1}) as flow:
        flow["sink"].behave = lambda event: down(event) if event.data == 2 else None
        broker.publish([1, 2, 3])
        await eventually(lambda: flow.stats("source").nacked > 5)
        assert flow["letters"].events == []
