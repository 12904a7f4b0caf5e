"""A batch that fails permanently is searched for its bad messages, unless the sink refuses everything."""

import itertools

import pytest

from flowgen.api import PermanentError
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading

SINK = {"probe": {"name": "sink"}}
SIBLING = {"probe": {"name": "sibling", "depends_on": ["batch"]}}


def buffer(size):
    return {"buffer": {"name": "batch", "size": size, "timeout": "50ms"}}


def rows(task):
    return [row for data in task.data for row in data["batch"]]


def refusing(is_bad, status=None):
    requests = itertools.count(1000)

    def behave(event):
        if any(map(is_bad, event.data["batch"])):
            raise PermanentError(f"refused; the request was {next(requests)}", status=status)

    return behave


@pytest.mark.parametrize("status", [403, None])
async def test_a_sink_that_refuses_everything_gets_few_calls_and_no_message_is_blamed(status):
    broker = Broker()
    async with reading(broker, buffer(1024), SINK, SIBLING, source={"backoff": ["1h"], "max_deliver": 1}) as flow:
        flow["sink"].behave = refusing(lambda number: True, status)
        broker.publish(*range(1024))
        await eventually(lambda: len(broker.answers) == 1024)
        assert (len(flow["sink"].events), len(rows(flow["sibling"]))) == (11, 2056)
        assert len(broker.ended("retry")) == 1024


async def test_while_it_refuses_everything_even_small_batches_blame_nobody_and_afterwards_all_arrive():
    broker, source = Broker(), {"backoff": [], "retry": {"initial_backoff": "60ms", "max_backoff": "200ms"}}
    async with reading(broker, buffer(30), SINK, source=source, dead_letter={"after": 1}) as flow:
        flow["sink"].behave = refusing(lambda number: True, 403)
        broker.publish(*range(31))
        await eventually(lambda: len(broker.answers) == 31 and min(map(len, broker.answers.values())) >= 3)
        assert flow["letters"].events == []
        flow["sink"].behave = refusing(lambda number: number == 7, 403)
        await eventually(broker.is_done)
        assert [letter["data"] for letter in flow["letters"].data] == [7]


@pytest.mark.parametrize("bad", [{3, 100}, set(range(0, 128, 2)), set(range(64))], ids=["two", "every other", "half"])
async def test_bad_messages_in_both_halves_are_all_found(bad):
    broker = Broker()
    async with reading(broker, buffer(128), SINK, dead_letter={"after": 3}) as flow:
        flow["sink"].behave = refusing(bad.__contains__, 400)
        broker.publish(*range(128))
        await eventually(broker.is_done)
        assert sorted(letter["data"] for letter in flow["letters"].data) == sorted(bad)


async def test_a_batch_that_is_all_bad_is_blamed_once_the_sink_has_taken_another():
    broker = Broker()
    async with reading(broker, buffer(20), SINK, source={"backoff": ["300ms"]}, dead_letter={"after": 1}) as flow:
        flow["sink"].behave = refusing(lambda number: number < 20, 400)
        broker.publish(*range(20))
        await eventually(lambda: len(broker.answers) == 20)
        broker.publish(*range(20, 40))
        await eventually(broker.is_done)
        assert sorted(letter["data"] for letter in flow["letters"].data) == list(range(20))


async def test_a_script_has_no_outages_so_each_message_that_it_refuses_is_blamed():
    broker, script = Broker(), {"script": {"name": "check", "code": 'throw "no"'}}
    async with reading(broker, buffer(64), script, SIBLING, dead_letter={"after": 1}) as flow:
        broker.publish(*range(64))
        await eventually(broker.is_done)
        assert (len(flow["letters"].events), len(rows(flow["sibling"]))) == (64, 3 * 64)
