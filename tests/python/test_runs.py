"""A plain function on the loop is given the records of a run, and nobody can tell."""

import pytest

from flowgen.api import Json
from tests.python.harness import QUICK_RETRIES, python
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading

COUNT, ODD = 24, 9
NEVER_THE_SAME = {"at": None, "correlation_id": None}
CODE = """
import sys
from flowgen.api import TransientError

calls = []

def setup():
    return calls

def twice(event):
    print("yielding", end="")
    yield event.data
    yield event

async def later():
    pass

def process(event, ctx):
    ctx.state.append(n := event.data["n"])
    print("saw", n, end="")
    if n % 7 == 6:
        return None
    if n % 11 != 9:
        return {"n": n, "half": n / 2}
    LINE
"""
STAYS = [
    "return event",
    "return [n]",
    "event.data['more'] = 1; return event",
    "return [event.id, event.subject, event.task_type, sorted(ctx.meta)]",
    "event.subject = 'ignored'; return {}",
]
LEAVES = [
    "return twice(event)",
    "return b'raw'",
    "event.data = b'raw'; return event",
    "event.subject = 'other'; return event",
    "event.id = None; return event",
    "ctx.meta['seen'] = n; return {}",
]
FAILS = ["return 1 / 0", "sys.exit(3)", "return later()", "return {'a': object()}", "event.id = 5; return event"]
DESCRIBE = {
    "script": {
        "name": "describe",
        "code": "[event.subject, event.id, event.error, event.data, ctx.meta.seen, ctx.meta.failed_task]",
    }
}


async def outcome(line, longest_run, logs, **fields):
    broker = Broker()
    broker.publish(*({"n": n} for n in range(COUNT)))
    task = python(CODE.replace("LINE", line), "loop", name="work", **fields)
    buffer = {"buffer": {"name": "batch", "size": 100, "timeout": "20ms"}}
    logs.clear()
    async with reading(
        broker, task, DESCRIBE, buffer, {"probe": {"name": "sink"}}, source={"longest_run": longest_run}
    ) as flow:
        await eventually(broker.is_done)
        return broker.acked_in_runs, {
            "calls": flow["work"]._function.state,
            "rows": [row for batch in flow["sink"].data for row in batch["batch"]],
            "logs": [entry | NEVER_THE_SAME for entry in logs if entry.get("task") == "work"],
            "answers": broker.answers,
        }


@pytest.mark.parametrize("line", STAYS + LEAVES + FAILS)
async def test_a_run_gives_what_single_events_give(line, logs):
    _, alone = await outcome(line, 0, logs)
    stayed, in_runs = await outcome(line, COUNT, logs)
    assert in_runs == alone
    assert in_runs["calls"] == list(range(COUNT)) and len(in_runs["logs"]) >= COUNT
    assert [id for _, id, error, *_ in in_runs["rows"] if error] == [str(ODD)] * (line in FAILS)
    assert stayed == COUNT - (line not in STAYS)


async def test_only_the_record_with_a_transient_error_is_called_again(logs):
    line = "if calls.count(n) == 1: raise TransientError('busy')\n    return event"
    _, in_runs = await outcome(line, COUNT, logs, retry=QUICK_RETRIES, max_in_flight=1)
    assert in_runs["calls"] == sorted([*range(COUNT), ODD])
    assert [row[3]["n"] for row in in_runs["rows"]] == [n for n in range(COUNT) if n % 7 != 6]


class Texts(list):
    """A run whose records have no envelope to read."""

    data = property(lambda self: self)


async def test_a_run_stops_when_its_time_is_up():
    async with reading(Broker(), python("def process(event): return {'n': event.data}", "loop", name="work")) as flow:
        run = Texts([b"1", Json(2)])
        run.preview = pytest.fail
        assert flow["work"].process_run(run, 0) == ([b'{"n":1}'], None)
        assert flow["work"].process_run(run, 60) == ([b'{"n":1}', b'{"n":2}'], None)


@pytest.mark.parametrize(("run_in", "kind"), [("thread", "def"), ("loop", "async def")])
async def test_a_function_that_is_waited_for_gets_single_events(run_in, kind):
    broker = Broker()
    broker.publish(*range(COUNT))
    task = python(f"{kind} process(event): return event", run_in, name="work")
    async with reading(broker, task, source={"longest_run": COUNT}):
        await eventually(broker.is_done)
    assert (broker.ended("ack"), broker.acked_in_runs) == (list(range(COUNT)), 0)
