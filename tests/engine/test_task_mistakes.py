"""Whatever a task does wrong fails one event, or restarts the flow. It never stalls the flow or acks a message."""

import asyncio
import errno

import pytest

from flowgen.api import Deferred, Json, PermanentError, Source, TransientError
from flowgen.engine import timeouts
from flowgen.observability.metrics import FlowMetrics
from tests.support.flows import eventually, running
from tests.support.memory_broker import Broker, reading

ONCE = {"retry": {"max_attempts": 1}}
CHAIN = [{"feed": {"name": "feed"}}, {"probe": {"name": "work", **ONCE}}, {"probe": {"name": "sink"}}]
HUGE_EXPONENT = b'{"k":"a","x":1e-99999999999999999999}'


def raising(error):
    def behave(event):
        raise error

    return behave


def is_idle(flow):
    return all(node.free == node.slots and not node.waiting for node in flow.runner.graphs[0].nodes)


@pytest.mark.parametrize("busy", [True, False])
async def test_a_message_whose_key_cannot_be_read_fails_alone_and_becomes_a_letter(busy):
    broker, sink = Broker(), {"probe": {"name": "sink", "order_by": "{{event.data.k}}", "max_in_flight": 2}}
    async with reading(broker, sink, dead_letter={"after": 2}) as flow:
        gate = flow["sink"].stall()
        broker.publish(*[{"k": n} for n in range(4 * busy)], Json.parse(HUGE_EXPONENT), *[{"k": n} for n in range(18)])
        await eventually(lambda: flow.stats("source").received > 4)
        gate.set()
        await eventually(broker.is_done)
        [letter] = flow["letters"].data
        assert "exponent that is out of range" in letter["error"] and letter["format"] == "json"
        assert (flow.runner.restarts, is_idle(flow)) == (0, True)


async def test_a_reply_that_cannot_be_written_is_refused_and_the_flow_goes_on():
    class Broken(Json):
        def json(self):
            raise ValueError("no text")

    async with running(CHAIN[:2]) as flow:
        flow["work"].behave = lambda event: flow["work"].output(event, Broken(1))
        delivery = await flow["feed"].send(1, replies=True)
        with pytest.raises(PermanentError, match="no text"):
            delivery.replies.payloads()
        assert flow.runner.restarts == 0


async def test_a_letter_that_cannot_be_written_leaves_its_message_unacked_and_the_others_alone(logs):
    broker = Broker()
    async with reading(broker, {"log": {"name": "sink"}}, dead_letter={"after": 1}) as flow:

        class Broken(Json):
            def _read(self):
                raise ValueError("unreadable")

        broker.publish(Broken(), 1)
        await eventually(lambda: len(broker.answers[0]) > 3)
        assert (broker.ended("ack"), flow.runner.restarts) == ([1], 0)
    assert any("cannot write its dead letter" in entry.get("error", "") for entry in logs)


async def test_a_fault_in_tracing_costs_no_message(logs):
    class Broken:
        def begin(self, *arguments):
            raise ValueError("no span")

    broker = Broker()
    async with reading(broker, {"buffer": {"name": "batch", "size": 1}}, {"probe": {"name": "sink"}}) as flow:
        flow.runner.context.tracer, before = Broken(), flow["source"]
        before.inlet.crash(RuntimeError("so that the graph is built anew"))
        await eventually(lambda: flow["source"] is not before and flow.runner.ready)
        broker.publish(1)
        await eventually(lambda: broker.ended("ack"))
    assert [entry["task"] for entry in logs if entry["event"] == "Could not trace an event"] == [
        "source",
        "batch",
        "sink",
    ]


@pytest.mark.parametrize("is_async", [False, True])
async def test_none_from_an_iterator_is_skipped(is_async):
    async with running(CHAIN) as flow:

        def outputs(event):
            return (number and flow["work"].output(event, Json(number)) for number in (1, None, 2))

        async def async_outputs(event):
            for output in outputs(event):
                yield output

        flow["work"].behave = async_outputs if is_async else outputs
        assert ((await flow["feed"].send(0)).failure, flow["sink"].data) == (None, [1, 2])


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: iter([value])], ids=["returned", "yielded"])
async def test_what_is_no_output_of_this_event_fails_it(wrap):
    async with running(CHAIN) as flow:
        await flow["feed"].send(0)
        [earlier] = flow["sink"].events
        for value, cause in ((earlier, "another message's"), ({"n": 1}, "gave dict")):
            flow["work"].behave = lambda event, value=value: wrap(value)
            assert cause in (await flow["feed"].send(1)).failure.message
        assert (flow["sink"].events, is_idle(flow)) == ([earlier], True)


async def test_a_deferred_counts_its_first_result_even_if_that_comes_early():
    async with running(CHAIN) as flow:

        def settle_at_once(event):
            result = Deferred()
            result.succeed(flow["work"].forward(event)) if event.data else result.fail(PermanentError("no"))
            result.succeed(None)
            return result

        flow["work"].behave = settle_at_once
        assert [(await flow["feed"].send(data)).failure is None for data in (1, 0)] == [True, False]
        assert (flow["sink"].data, is_idle(flow)) == ([1], True)


async def test_a_deferred_that_is_dropped_unsettled_fails_its_attempt():
    async with running(CHAIN) as flow:
        flow["work"].behave = lambda event: Deferred()
        failure = (await flow["feed"].send(1)).failure
        assert ("without settling" in failure.message, failure.permanent, is_idle(flow)) == (True, False, True)


async def test_a_deferred_that_is_kept_unsettled_loses_its_slot_some_time_after_ack_timeout(monkeypatch):
    monkeypatch.setattr(timeouts, "SECONDS_OF_GRACE", 0.05)
    broker, kept = Broker(), Deferred()
    async with reading(broker, {"probe": {"name": "sink", "max_in_flight": 1}}, source={"ack_timeout": "30ms"}) as flow:
        flow["sink"].behave = lambda event: kept if len(flow["sink"].events) == 1 else None
        broker.publish(1, 2)
        await eventually(broker.is_done)
        kept.succeed(None)
        assert is_idle(flow)


@pytest.mark.parametrize("error", [asyncio.CancelledError(), SystemExit(1)], ids=repr)
async def test_an_error_that_is_no_exception_fails_only_its_message(error):
    class Effect:
        task, discarded = "work", False

        async def commit(self):
            raise error

        def discard(self):
            self.discarded = True

    async with running(CHAIN) as flow:
        flow["work"].behave = raising(error)
        assert (await flow["feed"].send(1)).failure.task == "work"
        effect = Effect()
        flow["work"].behave = lambda event: flow["work"].context.stage(event, effect)
        assert ((await flow["feed"].send(2)).failure.task, effect.discarded, is_idle(flow)) == ("work", True, True)


def reworded(cause):
    error = PermanentError("cannot read the file")
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [MemoryError(), RuntimeError("can't start new thread"), OSError(errno.EMFILE, "files"), reworded(MemoryError())],
    ids=repr,
)
async def test_a_shortage_in_the_worker_is_never_the_messages_fault(error):
    broker = Broker()
    async with reading(broker, {"probe": {"name": "sink", **ONCE}}, dead_letter={"after": 1}) as flow:
        flow["sink"].behave = lambda event: raising(error)(event) if len(flow["sink"].events) < 5 else None
        broker.publish(1)
        await eventually(broker.is_done)
        assert (broker.answers[0], flow["letters"].events) == (["retry"] * 4 + ["ack"], [])


async def test_a_retry_gets_its_progress_back_and_the_engine_then_forgets_it():
    retry = {"retry": {"initial_backoff": "1ms"}}
    async with running([CHAIN[0], {"probe": {"name": "work", **retry}}, CHAIN[2]]) as flow:

        def count(event):
            (attempts := flow["work"].context.progress(event, list)).append(event.data)
            if len(attempts) < event.data:
                raise TransientError("again")
            return flow["work"].output(event, Json(attempts))

        flow["work"].behave = count
        await asyncio.gather(flow["feed"].send(3), flow["feed"].send(1))
        assert (flow["sink"].data, flow["work"].context.kept) == ([[1], [3, 3, 3]], {})


async def test_a_backlog_that_raises_takes_no_other_metric_away(logs):
    async with running(CHAIN) as flow:
        flow["feed"].backlog = lambda: 1 / 0
        families = {family.name: family for family in FlowMetrics(flow.worker.watched.values).collect()}
    assert families["flowgen_source_backlog"].samples == [] and families["flowgen_flow_ready"].samples


def test_an_async_backlog_is_refused_where_it_is_written():
    with pytest.raises(TypeError, match="must not be async"):

        class Waiting(Source):
            async def backlog(self):
                return 0
