"""A task that needs order. Its sink skips what is at or before its position, so an overtaken message would be lost."""

import asyncio
import contextlib
import random

import pytest

from flowgen.api import PermanentError, TransientError
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from tests.support.flows import Probe, ProbeConfig, eventually
from tests.support.memory_broker import Broker, MemoryConfig, MemorySource, reading, task_types

ONCE = {"retry": {"max_attempts": 1}}
BUFFER = {"buffer": {"name": "batch", "size": 8, "timeout": "20ms"}}
SINK = {"ordered": {"name": "sink", "retry": {"max_attempts": 2, "initial_backoff": "1ms"}}}


class OrderedConfig(ProbeConfig):
    def needs_order(self):
        return True


class StepConfig(ProbeConfig):
    def may_split(self):
        return False


@contextlib.asynccontextmanager
async def ordered(broker, *tasks, trouble=None, **source):
    """Gives the flow and the numbers that its sink has stored. `trouble` is awaited in each task, with its name."""
    stored = []

    class Step(Probe):
        async def process(self, event):
            numbers = [self.context.original(member).view() for member in self.context.members(event)]
            if trouble is not None:
                await trouble(self.name, numbers)
            for number in numbers if self.name == "sink" else ():
                if not stored or number > stored[-1]:
                    stored.append(number)
            return self.forward(event)

    class Sibling(Probe):
        async def process(self, event):
            await trouble(self.name, [])

    with task_types(ordered=(Step, OrderedConfig), step=(Step, StepConfig), sibling=(Sibling, ProbeConfig)):
        async with reading(broker, *tasks, source={"mode": "stream", "backoff": ["1ms"], **source}) as flow:
            yield flow, stored


def script(code, **fields):
    return {"script": {"name": "script", "code": code, "max_in_flight": 1, **fields}}


@pytest.mark.parametrize("buffered", [False, True])
@pytest.mark.parametrize("where", ["step", "sink"])
async def test_all_before_a_bad_message_is_stored_and_nothing_after_it_until_it_is_mended(where, buffered):
    broker, bad, tried = Broker(), {13}, []

    async def trouble(task, numbers):
        if task == where and bad & set(numbers):
            tried.append(numbers)
            raise PermanentError("13 is bad")

    step = {"step": {"name": "step", "max_in_flight": 1}}
    slow_buffer = [{"buffer": {"name": "batch", "size": 10, "timeout": "1h"}}] * buffered
    async with ordered(broker, step, *slow_buffer, SINK, trouble=trouble, max_in_flight=20) as (flow, stored):
        broker.publish(*range(20))
        await eventually(lambda: broker.position == 13 and tried[-3:] == [[13]] * 3)
        assert stored == list(range(13))
        [problem] = flow.runner.context.problems.values()
        assert "message 13" in problem.message and "13 is bad" in problem.message
        bad.clear()
        await eventually(broker.is_done)
        assert (stored, flow.runner.context.problems) == (list(range(20)), {})


async def test_a_failed_condition_holds_back_the_later_messages():
    broker = Broker()
    sink = {"ordered": {"name": "sink", "when": "10 / (event.data - 3) != 0"}}
    async with ordered(broker, sink) as (flow, stored):
        broker.publish(*range(8))
        await eventually(lambda: flow.stats("sink").failed > 3)
        assert (stored, broker.position) == ([0, 1, 2], 3)


async def test_a_failure_stops_later_messages_while_another_branch_still_holds_its_own():
    broker, is_open, failures = Broker(), asyncio.Event(), iter(range(1))

    async def trouble(task, numbers):
        if task == "beside":
            await is_open.wait()
        elif (task, numbers) == ("step", [1]) and next(failures, None) is not None:
            raise PermanentError("not now")

    step = {"step": {"name": "step", "max_in_flight": 1}}
    beside = {"sibling": {"name": "beside", "depends_on": ["source"]}}
    async with ordered(broker, step, SINK, beside, trouble=trouble) as (flow, stored):
        broker.publish(*range(3))
        await eventually(lambda: flow.stats("sink").received == 2)
        is_open.set()
        await eventually(broker.is_done)
        assert stored == [0, 1, 2]


async def test_a_handler_cannot_settle_a_failure_on_the_way():
    broker, failures = Broker(), iter(range(3))

    async def trouble(task, numbers):
        if numbers == [2] and next(failures, None) is not None:
            raise PermanentError("not now")

    async with ordered(broker, SINK, script("event.error"), trouble=trouble) as (_, stored):
        broker.publish(*range(5))
        await eventually(broker.is_done)
        assert stored == list(range(5))


async def test_a_batch_gives_each_of_its_events_as_it_came_and_as_it_was_submitted():
    broker = Broker()
    edit = script("ctx.meta.half = event.data / 2; event.data * 10")
    outer = {"buffer": {"name": "outer", "size": 2}}
    inner = {"buffer": {"name": "inner", "size": 2}}
    async with reading(broker, edit, inner, outer, {"probe": {"name": "sink"}}) as flow:
        context, seen = flow["sink"].context, []
        flow["sink"].behave = lambda event: seen.extend(
            (each.id, each.meta["half"], each.data, context.original(each).view()) for each in context.members(event)
        )
        broker.publish(*range(4))
        await eventually(broker.is_done)
        assert seen == [(str(n), n // 2, n * 10, n) for n in range(4)]


@pytest.mark.parametrize("seed", range(12))
async def test_nothing_is_overtaken_whatever_fails(seed, logs):
    chance, broker, count = random.Random(seed), Broker(), 300

    async def trouble(task, numbers):
        await asyncio.sleep(0.04 if chance.random() < 0.004 else 0)
        if chance.random() < (0.01 if task == "step" or seed % 2 else 0.1):
            raise chance.choice([PermanentError, TransientError])("trouble")

    restarts = [TransientError("the source runs again")] * 3 + [RuntimeError("the flow restarts")] * (seed < 2)
    due = dict(zip(chance.sample(range(count), len(restarts)), restarts, strict=True))

    def in_the_source(hook):
        if hook == "run" and (reached := [at for at in due if at <= broker.position]):
            raise due.pop(reached[0])

    broker.trouble = in_the_source
    above = [script("if event.data % 7 != 0 { event }"), {"step": {"name": "step", "max_in_flight": 1, **ONCE}}]
    above += [BUFFER] * (1 - seed % 2)
    beside = {"sibling": {"name": "beside", "depends_on": [chance.choice(["source", "step"])], **ONCE}}
    below = {"sibling": {"name": "below", **ONCE}}
    source = {"ack_timeout": "30ms", "max_in_flight": chance.choice([1, 20, 100]) if seed % 2 else 50}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowgen.runtime.sources.reconnect_wait", lambda _: 0)
        patch.setattr("flowgen.runtime.flow_runner.reconnect_wait", lambda _: 0)
        async with ordered(broker, *above, SINK, below, beside, trouble=trouble, **source) as (_, stored):
            broker.publish(*range(count))
            await eventually(broker.is_done, 30)
    assert stored == [number for number in range(count) if number % 7]


@pytest.mark.parametrize(
    ("source", "above", "sink", "field"),
    [
        ({"max_deliver": 3}, [], {}, "max_deliver"),
        ({}, [{"buffer": {"name": "b", "size": 2, "partition_key": "{{event.subject}}"}}], {}, "partition_key"),
        ({}, [{"buffer": {"name": "b", "size": 2, "flush_on_completion": True}}], {}, "flush_on_completion"),
        ({}, [script("event", max_in_flight=None)], {}, "max_in_flight"),
        ({}, [script("event", order_by="{{event.id}}")], {}, "order_by"),
        ({}, [script("event", returns="events")], {}, "script"),
        ({}, [{"iterate": {"name": "each", "max_in_flight": 1}}], {}, "iterate"),
        ({}, [BUFFER, script("event")], {}, "script"),
        ({}, [script("event")], {"depends_on": ["source", "script"]}, "depends_on"),
        ({}, [BUFFER], {"when": "event.meta.table == `orders`"}, "when"),
        ({}, [], {"max_in_flight": 2}, "max_in_flight"),
        ({}, [], {}, "dead_letter"),
    ],
)
def test_lint_refuses_what_could_break_the_order(source, above, sink, field):
    flow = {"tasks": [{"memory": {"name": "source", **source}}, *above, {"ordered": {"name": "sink", **sink}}]}
    if field == "dead_letter":
        flow["dead_letter"] = {"tasks": [{"log": {"name": "letters"}}]}
    with task_types(ordered=(Probe, OrderedConfig), memory=(MemorySource, MemoryConfig)):
        [problem] = check_flow(flow, AppConfig()).problems
    assert (problem.field[-1], problem.warning) == (field, False)
    assert problem.message.startswith("'sink' needs every message in order, but ")
