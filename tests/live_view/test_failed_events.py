import gc
import weakref

import pyarrow
import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.events.payloads import Arrow
from flowgen.observability.failed_events import MOST_FAILED, MOST_RETRIED
from tests.live_view.viewing import FEED, get, probe, viewed
from tests.support.flows import eventually, running

pytestmark = pytest.mark.usefixtures("logs")


def refuse(event):
    raise PermanentError("refused")


async def failures_once(flow, condition):
    found = []

    async def holds():
        found[:] = (await get(f"{flow.health}/ui/failures?task=sink"))["failures"]
        return found and condition(found)

    await eventually(holds)
    return found


async def test_of_a_flood_the_last_few_are_kept():
    async with viewed([FEED, probe("sink")]) as flow:
        flow["sink"].behave = refuse
        for number in range(5000):
            flow["in"].send(number)
        kept = await failures_once(flow, lambda kept: kept[0]["event"]["data"] == 4999)
    assert [one["event"]["data"] for one in kept] == list(range(4999, 4999 - MOST_FAILED, -1))
    assert {(one["error"], one["attempt"], one["will_retry"]) for one in kept} == {("refused", 1, False)}


async def test_an_event_is_kept_once_and_retries_do_not_push_out_failures():
    def fail(event):
        if event.data == "doomed" or flow["sink"].data.count(event.data) == 1:
            raise TransientError("busy")

    retry = {"max_attempts": 3, "initial_backoff": "1ms"}
    async with viewed([FEED, probe("sink", retry=retry)]) as flow:
        flow["sink"].behave = fail
        await flow["in"].send("doomed")
        (doomed,) = await failures_once(flow, lambda kept: not kept[0]["will_retry"])
        assert doomed["attempt"] == 3
        for number in range(30):
            await flow["in"].send(number)
        kept = await failures_once(flow, lambda kept: kept[0]["event"]["data"] == 29)
    assert [one["event"]["data"] for one in kept] == [*range(29, 29 - MOST_RETRIED, -1), "doomed"]


async def test_a_kept_event_does_not_hold_its_batch():
    batch = pyarrow.record_batch({"n": pyarrow.array(range(10**6)), "password": pyarrow.repeat("opensesame", 10**6)})
    held = weakref.ref(batch)
    async with viewed([FEED, probe("sink")]) as flow:
        flow["sink"].behave = refuse
        await flow["in"].send(Arrow(batch))
        del batch
        flow["sink"].events.clear()
        (kept,) = await failures_once(flow, bool)
        await eventually(lambda: gc.collect() >= 0 and held() is None)
    assert kept["event"]["data"] == [{"n": number, "password": "***"} for number in range(20)]
    assert kept["event"]["truncated"]


async def test_data_with_no_json_form_is_kept_with_the_reason():
    async with viewed([FEED, probe("sink")]) as flow:
        flow["sink"].behave = refuse
        await flow["in"].send({"n": object()}, subject="odd \udc80")
        (kept,) = await failures_once(flow, bool)
    assert (kept["event"]["subject"], kept["event"]["data"]) == ("odd ?", None)
    assert "cannot be written as JSON" in kept["event"]["unreadable"]


async def test_nothing_is_kept_without_a_health_listener():
    async with running([FEED, probe("sink")]) as flow:
        assert flow.stats("sink").on_failure is None


async def test_an_event_that_is_given_up_at_ack_timeout_is_kept_beside_its_last_error():
    def be_busy(event):
        raise TransientError("busy")

    async with viewed([FEED, probe("sink", retry={"initial_backoff": "1m", "max_backoff": "1m"})]) as flow:
        flow["sink"].behave = be_busy
        sent = flow["in"].send("late")
        await eventually(lambda: flow.stats("sink").retries)
        sent.delivery.abandon()  # as ack_timeout does for a source that delivers again
        kept = await failures_once(flow, lambda kept: not kept[0]["will_retry"])
    assert [(one["event"]["data"], one["error"], one["attempt"]) for one in kept] == [
        ("late", "its source no longer waits for it", 1),
        ("late", "busy", 1),
    ]
