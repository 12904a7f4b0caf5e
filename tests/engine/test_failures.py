import asyncio
import gc

import pytest

from flowgen.api import Retry
from flowgen.errors import PermanentError, TransientError
from flowgen.events.payloads import Json
from tests.support.flows import eventually, load, running
from tests.support.receiver import Receiver

QUICK = {"retry": {"max_attempts": 3, "initial_backoff": "1ms"}}


def raising(error):
    def behave(event):
        raise error

    return behave


@pytest.mark.parametrize(
    ("error", "attempts", "permanent"),
    [
        (TransientError("busy"), 3, False),
        (ConnectionResetError("reset"), 3, False),
        (PermanentError("bad"), 1, True),
        (KeyError("bug"), 1, True),
    ],
)
async def test_only_transient_errors_are_retried_and_a_failure_is_logged_once(error, attempts, permanent, logs):
    async with running("[{feed: {name: feed}}, {probe: {name: a}}, {probe: {name: b}}]", QUICK) as flow:
        flow["a"].behave = raising(error)
        failure = (await flow["feed"].send(1)).failure
        assert (failure.task, failure.permanent) == ("a", permanent)
        assert (len(flow["a"].events), flow["b"].events) == (attempts, [])
    [logged] = [entry for entry in logs if entry["log_level"] == "error"]
    assert (logged["flow"], logged["task"], logged["error"]) == ("test", "a", failure.message)


async def test_a_failing_leaf_is_not_forgotten_when_its_sibling_succeeds_later():
    async with running("""
        - feed: {name: feed}
        - probe: {name: bad}
        - probe: {name: good, depends_on: [feed]}
    """) as flow:
        flow["bad"].behave = raising(PermanentError("no"))
        gate = flow["good"].stall()
        message = flow["feed"].send(1)
        assert not message.done()
        gate.set()
        assert (await message).failure.task == "bad"


async def test_log_prints_a_failure_and_leaves_it_standing(logs):
    async with running("[{feed: {name: feed}}, {probe: {name: a}}, {log: {name: show}}]") as flow:
        flow["a"].behave = raising(PermanentError("no stock"))
        assert (await flow["feed"].send({"id": 7})).failure.message == "no stock"
    [line] = [entry for entry in logs if entry.get("task") == "show"]
    assert (line["error"], line["failed_task"], line["data"]) == ("no stock", "a", {"id": 7})


HANDLED = """
    - feed: {name: feed}
    - probe: {name: risky}
    - probe: {name: sink}
    - script:
        name: handler
        depends_on: [risky]
        code: "#{ input: event.data, why: event.error, by: ctx.meta.failed_task }"
    - probe: {name: dead_letters}
"""


async def test_a_handler_gets_the_failed_input_and_settles_the_failure_for_all_branches():
    async with running(HANDLED) as flow:
        flow["risky"].behave = raising(PermanentError("no stock"))
        assert (await flow["feed"].send({"id": 7})).failure is None
        assert flow["sink"].events == []
        assert flow["dead_letters"].data == [{"input": {"id": 7}, "why": "no stock", "by": "risky"}]
        assert flow["dead_letters"].events[0].error is None


async def test_a_message_is_not_acked_when_the_task_after_its_handler_fails():
    async with running(HANDLED) as flow:
        flow["risky"].behave = raising(PermanentError("no stock"))
        flow["dead_letters"].behave = raising(PermanentError("disk full"))
        assert (await flow["feed"].send(1)).failure.message == "disk full"


async def test_a_failure_midway_through_many_outputs_fails_the_message():
    async with running("[{feed: {name: feed}}, {probe: {name: rows}}, {probe: {name: sink}}]") as flow:

        async def rows(event):
            yield flow["rows"].output(event, Json(1))
            raise PermanentError("row 2 is corrupt")

        flow["rows"].behave = rows
        assert (await flow["feed"].send(0)).failure.message == "row 2 is corrupt"
        assert flow["sink"].data == [1]


async def test_a_client_that_cancels_itself_does_not_leave_the_event_hanging():
    async with running("[{feed: {name: feed}}, {probe: {name: sink}}]", QUICK) as flow:

        async def cancelled(event):
            raise asyncio.CancelledError

        flow["sink"].behave = cancelled
        assert "cancelled" in (await flow["feed"].send(0)).failure.message


def test_waits_double_with_jitter_and_never_pass_five_minutes():
    retry = Retry(initial_backoff="2s", max_backoff="1h")
    for attempts, middle in ((1, 2), (2, 4), (5, 32)):
        waits = {retry.wait_after(attempts) for _ in range(50)}
        assert len(waits) > 1 and all(middle / 2 <= wait <= middle * 1.5 for wait in waits)
    assert retry.wait_after(10_000) == 300


def test_a_tasks_retry_block_replaces_the_apps_whole():
    flow = load(
        "[{feed: {name: feed}}, {probe: {name: a}}, {probe: {name: b, retry: {max_attempts: null}}}]",
        {"retry": {"max_attempts": 2, "initial_backoff": "5s"}},
    )
    policies = [(task.config.retry.max_attempts, task.config.retry.initial_backoff) for task in flow.checked.tasks[1:]]
    assert policies == [(2, 5.0), (None, 1.0)]


class Effect:
    task = "writer"

    def __init__(self, error=None):
        self.error = error
        self.history = []

    async def commit(self):
        self.history.append("commit")
        if self.error:
            raise self.error

    def discard(self):
        self.history.append("discard")


@pytest.mark.parametrize(
    ("sink_error", "store_error", "history"),
    [(None, None, ["commit"]), (PermanentError("x"), None, ["discard"]), (None, OSError(), ["commit", "discard"])],
)
async def test_a_staged_effect_is_made_only_with_the_ack(sink_error, store_error, history):
    async with running("[{feed: {name: feed}}, {probe: {name: writer}}, {probe: {name: sink}}]") as flow:
        effect = Effect(store_error)
        flow["writer"].behave = lambda event: event.ack.stage(effect) or flow["writer"].forward(event)
        if sink_error:
            flow["sink"].behave = raising(sink_error)
        delivery = await flow["feed"].send(1)
        assert effect.history == history
        assert (delivery.failure is None) == (history == ["commit"])


async def test_messages_that_follow_each_other_both_settle():
    async with running("[{feed: {name: feed}}, {probe: {name: sink}}]") as flow:
        gate = flow["sink"].stall()
        first, second = flow["feed"].send(1), flow["feed"].send(2)
        await eventually(lambda: len(flow["sink"].events) == 2)
        first.delivery.follow(second.delivery, "dedup")
        second.delivery.follow(first.delivery, "dedup")
        gate.set()
        assert [(await message).failure for message in (first, second)] == [None, None]


async def test_a_settled_message_is_freed_without_the_garbage_collector():
    async with running("[{feed: {name: feed}}, {iterate: {name: split}}, {buffer: {name: batch, size: 2}}]") as flow:
        gc.collect()
        gc.disable()
        try:
            for _ in range(200):
                await flow["feed"].send([1, 2], replies=True)
            assert gc.collect() < 200
        finally:
            gc.enable()


async def failure_seen(code, *errors, meta=None):
    """The `meta.failure` that a handler is given after each of two tasks has failed."""
    handler = {"script": {"name": "first_handler", "code": code, "handles_failed": True}}
    last = {"script": {"name": "last_handler", "code": "ctx.meta.failure", "handles_failed": True}}
    one, two, sink = ({"probe": {"name": name, "retry": {"max_attempts": 1}}} for name in ("one", "two", "sink"))
    async with running([{"feed": {"name": "feed"}}, one, handler, two, last, sink]) as flow:
        flow["one"].behave, flow["two"].behave = map(raising, errors)
        await flow["feed"].send(1, meta=meta)
        return flow["two"].data[0], flow["sink"].data[0]


async def test_a_failed_event_says_which_task_failed_and_how():
    errors = TransientError("down", status=503), PermanentError("bad")
    assert await failure_seen("ctx.meta.more = 1; ctx.meta.failure", *errors) == (
        {"task": "one", "transient": True, "status": 503},
        {"task": "two", "transient": False},
    )


async def test_a_flows_own_meta_failure_is_left_alone():
    errors = PermanentError("bad"), PermanentError("worse")
    assert await failure_seen("ctx.meta.failure", *errors, meta={"failure": "mine"}) == ("mine", "mine")


async def test_the_status_of_an_http_answer_reaches_the_handler():
    async with Receiver() as receiver:
        call = {"http_request": receiver.task(name="call", retry={"max_attempts": 1})["http_request"]}
        handler = {"script": {"name": "handler", "code": "ctx.meta.failure", "handles_failed": True}}
        async with running([{"feed": {"name": "feed"}}, call, handler, {"probe": {"name": "sink"}}]) as flow:
            await flow["feed"].send("what the receiver cannot read")
            assert flow["sink"].data == [{"task": "call", "transient": True, "status": 500}]
