import asyncio

from flowgen.api.repeats import Repeats
from flowgen.errors import PermanentError, TransientError
from tests.health.support import refuse
from tests.support.flows import WorkerProcess, eventually, running

FEED = {"feed": {"name": "in"}}
SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 2, "initial_backoff": "1ms"}}}


def shown(logs, text):
    return [entry for entry in logs if entry["event"] == text and entry["log_level"] != "debug"]


async def test_twenty_thousand_failures_with_one_cause_log_little(broker, tmp_path):
    await broker.publish(range(2000))
    throws = {"script": {"name": "check", "code": "throw `order ${event.data.n} has no total`"}}
    with WorkerProcess(tmp_path, [broker.subscriber(backoff=["1ms"]), throws]) as worker:
        await worker.ready()
        await eventually(lambda: worker.metric("flowgen_task_events_failed_total", task="check") >= 20_000, 60)
        await worker.terminate()
        assert worker.log_file.stat().st_size < 10_000
        in_full = [entry for entry in worker.logs() if entry["message"] == "Task failed"]
        counted = sum(entry["times"] for entry in worker.logs("Repeated: Task failed"))
        assert "has no total" in in_full[0]["error"] and in_full[0]["correlation_id"]
        assert len(in_full) + counted >= 20_000


async def test_each_cause_is_shown_then_counted_and_the_recovery_is_logged(logs):
    async with running([FEED, SINK]) as flow:
        repeats = flow.runner.context.per_flow.get(Repeats, key="sink")
        flow["sink"].behave = refuse(TransientError("the server answered 503"))
        await asyncio.gather(*map(flow["in"].send, range(100)))
        flow["sink"].behave = refuse(PermanentError("no such table"))
        await flow["in"].send(0)
        assert [entry["error"] for entry in shown(logs, "Task failed")] == [
            *["the server answered 503"] * 5,
            "no such table",
        ]
        repeats.look(10)
        assert [
            entry["times"] for text in ("Retrying", "Task failed") for entry in shown(logs, f"Repeated: {text}")
        ] == [95, 95]
        repeats.look(10)
        assert not shown(logs, "The task works again")
        flow["sink"].behave = flow["sink"].forward
        await flow["in"].send(0)
        repeats.look(5)
        assert [entry["failures"] for entry in shown(logs, "The task works again")] == [201]
        flow["sink"].behave = refuse(TransientError("the server answered 503"))
        await flow["in"].send(0)
        assert len(shown(logs, "Task failed")) == 7


async def test_errors_that_all_differ_are_counted_too(logs):
    def refuse_by_name(event):
        raise PermanentError(f"no customer {''.join(chr(103 + int(digit)) for digit in str(event.data))}")

    async with running([FEED, SINK]) as flow:
        flow["sink"].behave = refuse_by_name
        await asyncio.gather(*map(flow["in"].send, range(1000)))
    assert len(shown(logs, "Task failed")) == 15
    assert sum(entry["times"] for entry in shown(logs, "Repeated: Task failed")) == 985


async def test_every_dead_letter_and_every_drop_is_still_logged(broker, logs):
    await broker.publish(range(50))
    throws = {"script": {"name": "check", "code": 'throw "no"'}}
    letters = {"tasks": [broker.subscriber(), throws], "dead_letter": {"after": 1, "tasks": [SINK]}}
    async with running(letters), running([broker.subscriber(durable_name="other", max_deliver=1), throws]):
        await eventually(lambda: len(shown(logs, "Dead-lettered a message")) == 50)
        await eventually(lambda: sum(entry["event"].startswith("Gave up on") for entry in logs) == 50)
