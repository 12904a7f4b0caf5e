import asyncio
import struct

import pyarrow
import pytest

from flowgen.errors import TransientError
from flowgen.tasks.nats import wire
from tests.support.flows import eventually, load, running

FEED = {"feed": {"name": "feed"}}
SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}
BATCH = pyarrow.record_batch({"n": [1, 2]})


def framed(*parts):
    return b"".join(struct.pack("<Q", len(part)) + part for part in parts)


def ipc(*batches):
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, BATCH.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


async def test_every_kind_of_body_is_read_and_published_again_unchanged(broker):
    bodies = {
        b'{"n":9007199254740993}': ("json", {"n": 2**53 + 1}),
        framed(b'"long"', b"\x54"): ("avro", 42),
        framed(ipc(BATCH)): ("arrow", [{"n": 1}, {"n": 2}]),
        "grüß\r\nMSG x".encode(): ("bytes", "grüß\r\nMSG x"),
        b"": ("bytes", ""),
        b"\xff\x00": ("bytes", "/wA="),
        framed(b"\xff\xff\xff\xffcut"): ("bytes", "BwAAAAAAAAD/////Y3V0"),
        b"x" * 900_000: ("bytes", "x" * 900_000),
    }
    for body in bodies:
        await broker.js.publish("in.a", body)
    async with running([broker.subscriber(), SINK, broker.publisher()]) as flow:
        await eventually(lambda: flow.stats("source").acked == len(bodies))
        assert [(event.payload.format, event.data) for event in flow["sink"].events] == list(bodies.values())
    assert [message.data for message in await broker.stored()] == list(bodies)


def test_an_arrow_body_keeps_all_its_batches():
    assert wire.decode(framed(ipc(BATCH, BATCH))).batch.num_rows == 4


async def test_numbers_stay_exact_through_a_script(broker):
    await broker.js.publish("in.a", b'{"id":9007199254740993,"sum":0.12345678901234567890123}')
    script = {"script": {"name": "pick", "code": "[event.data.id, event.data.sum]"}}
    async with running([broker.subscriber(), script, broker.publisher(msg_id="{{event.data.0}}")]) as flow:
        await eventually(lambda: flow.stats("source").acked)
    (message,) = await broker.stored()
    assert message.data == b"[9007199254740993,0.12345678901234567890123]"
    assert message.headers["Nats-Msg-Id"] == "9007199254740993"


async def test_msg_id_drops_a_duplicate_as_a_success(broker):
    publisher = broker.publisher(msg_id="{{event.data.n}}", headers={"X-Who": "{{event.data.who}}"})
    async with running([FEED, publisher, SINK]) as flow:
        for _ in range(2):
            assert (await flow["feed"].send({"n": 7, "who": "Zoë"})).failure is None
        stored = {"stream": "OUT", "sequence": 1, "domain": ""}
        assert flow["sink"].data == [stored | {"duplicate": False}, stored | {"duplicate": True}]
    assert [message.headers["X-Who"] for message in await broker.stored()] == ["Zoë"]


async def test_events_that_share_a_source_id_are_all_stored_once_despite_a_redelivery(broker):
    await broker.js.publish("in.a", b"[1,1,2]", headers={"Nats-Msg-Id": "same"})
    share_id = {"script": {"name": "share_id", "code": 'event.id = ctx.meta.headers["Nats-Msg-Id"]; event'}}
    tasks = [broker.subscriber(backoff=["10ms"]), {"iterate": {"name": "each"}}, share_id, broker.publisher(), SINK]
    failures = [TransientError("down")]

    def fail_once(event):
        if failures:
            raise failures.pop()

    async with running(tasks) as flow:
        await eventually(lambda: flow.stats("source").acked == 1)
        flow["sink"].behave = fail_once
        await broker.js.publish("in.a", b"[1,1,2]", headers={"Nats-Msg-Id": "next"})
        await eventually(lambda: flow.stats("source").acked == 2)
        assert flow.stats("source").nacked == 1
    assert [message.data for message in await broker.stored()] == [b"1", b"1", b"2"] * 2


async def test_a_republish_into_the_source_stream_is_stored(broker):
    await broker.js.publish("in.a", b"1", headers={"Nats-Msg-Id": "same"})
    async with running([broker.subscriber(subject="in.a"), broker.publisher(subject="in.b")]) as flow:
        await eventually(lambda: flow.stats("source").acked)
    assert await broker.count("IN") == 2


async def test_a_record_that_changes_back_is_stored_each_time(broker):
    name = {"script": {"name": "name", "code": 'event.id = "customer-1"; event'}}
    async with running([FEED, name, broker.publisher()]) as flow:
        for state in ("on", "off", "on"):
            await flow["feed"].send(state)
    assert await broker.count() == 3


async def test_a_retry_after_a_late_answer_is_stored_once(broker):
    retry = {"max_attempts": "unlimited", "initial_backoff": "10ms"}
    async with running([FEED, broker.publisher(ack_timeout="100ms", retry=retry)]) as flow:
        broker.freeze()
        sent = flow["feed"].send(1)
        await eventually(lambda: flow.stats("publish").retries >= 2)
        broker.thaw()
        assert (await sent).failure is None
    assert await broker.count() == 1


async def test_answers_lost_with_the_connection_are_retried_at_once(broker):
    retry = {"max_attempts": "unlimited", "initial_backoff": "50ms", "max_backoff": "100ms"}
    async with running([FEED, broker.publisher(ack_timeout="1h", retry=retry)]) as flow:
        await broker.client.close()
        broker.freeze()
        sent = [flow["feed"].send(number) for number in range(10)]
        await asyncio.sleep(0)
        broker.server.kill()
        await broker.start()
        assert [(await one).failure for one in sent] == [None] * 10
    assert await broker.count() == 10


@pytest.mark.parametrize(
    ("fields", "values", "cause"),
    [
        ({"subject": "out.{{event.data}}"}, ["*", ">", "a b", "a\r\nPUB out.b 0", "", "a" * 5000], "subject"),
        ({"subject": "{{event.data}}"}, ["$JS.API.STREAM.PURGE.OUT", "out.*", "_INBOX.a"], "subject"),
        ({"msg_id": "{{event.data}}"}, ["a\r\nX: 1", "a Nats-Rollup: all"], "would add a header"),
        ({"headers": {"X": "a {{event.data}}"}}, ["a\nY: 1"], "would add a header"),
        ({}, ["x" * (2**20 - 10)], "max_payload is 1,048,576"),
    ],
)
async def test_what_cannot_be_sent_fails_for_good_and_spares_the_connection(broker, fields, values, cause):
    async with running([FEED, broker.publisher(**fields)]) as flow:
        for value in values:
            failure = (await flow["feed"].send(value)).failure
            assert failure.permanent and cause in failure.message
        assert (await flow["feed"].send("out.fine")).failure is None
    assert await broker.count() == 1


async def test_a_subject_that_no_stream_holds_is_named(broker):
    async with running([FEED, broker.publisher(subject="nowhere", retry={"max_attempts": 1})]) as flow:
        failure = (await flow["feed"].send(1)).failure
    assert (failure.message, failure.permanent) == ("no stream holds the subject 'nowhere'", False)


async def test_a_stream_is_created_and_later_changed_only_where_the_flow_says(broker):
    stream = {"name": "NEW", "create_or_update": True}
    first = stream | {"retention": "work_queue", "max_message_size": 200, "discard_policy": "new"}
    async with running([FEED, broker.publisher(subject="new.{{event.data}}", stream=first)]) as flow:
        assert (await flow["feed"].send("x" * 300)).failure.permanent
    later = stream | {"subjects": ["new.a", "more.*"], "max_age_secs": 60, "max_messages": 5}
    async with running([FEED, broker.publisher(stream=later)]):
        settings = (await broker.js.stream_info("NEW")).config
    assert (settings.subjects, settings.max_age, settings.max_msgs) == (["new.>", "more.*"], 60, 5)
    assert (settings.retention, settings.discard, settings.max_msg_size) == ("workqueue", "new", 200)


async def test_source_messages_that_reuse_an_id_are_all_stored(broker):
    await broker.js.update_stream(name="IN", subjects=["in.>"], duplicate_window=0.1)

    async def is_stored(state):
        return not (await broker.js.publish("in.a", state, headers={"Nats-Msg-Id": "customer-1"})).duplicate

    for state in (b"on", b"off", b"on"):
        await eventually(lambda: is_stored(state))  # noqa: B023 - awaited at once
    async with running([broker.subscriber(), broker.publisher()]) as flow:
        await eventually(lambda: flow.stats("source").acked == 3)
    assert [message.data for message in await broker.stored()] == [b"on", b"off", b"on"]


@pytest.mark.parametrize(("msg_id", "warns"), [("event.data.n", True), ("order-{{event.data.n}}", False)])
def test_a_msg_id_that_never_changes_gets_a_warning(msg_id, warns):
    publisher = {"nats_jetstream_publisher": {"name": "publish", "subject": "out.a", "msg_id": msg_id}}
    problems = load([FEED, publisher]).checked.problems
    assert any("the same for every event" in problem.message for problem in problems) == warns
