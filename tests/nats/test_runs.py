"""A backlog travels in runs. Nothing that a user can see tells it from messages that came one at a time."""

import json

from tests.support.flows import eventually, running

DOUBLE = 'if event.data.n % 10 == 9 { return (); } if event.data.n == 40 { throw "bad"; } #{ n: event.data.n * 2 }'
COUNT = 120


def script(code=DOUBLE):
    return {"script": {"name": "double", "code": code}}


def used_runs(flow):
    [(_, inlet)] = flow.runner.sources()
    return inlet.feeder is not None and inlet.feeder.is_worthwhile


async def test_runs_publish_what_single_messages_do_with_the_same_ids(broker):
    for n in range(COUNT):
        headers = {"Nats-Msg-Id": f"id-{n}", "Team": f"team{n % 3}"}
        await broker.js.publish(f"in.{n % 2}", b"text" if n == 70 else json.dumps({"n": n}).encode(), headers=headers)
    publisher = broker.publisher(subject="out.{{event.meta.headers.Team}}", headers={"From": "{{event.subject}}"})
    found = []
    for limit in ({}, {"max_in_flight": 1}):
        source = broker.subscriber(durable_name=f"reader{len(found)}", **limit)
        async with running([source, script("event.data"), publisher]) as flow:
            await eventually(lambda: flow.stats("source").acked == COUNT)
            assert used_runs(flow) == (not limit)
        found.append([(message.subject, message.headers, message.data) for message in await broker.stored()])
        await broker.js.delete_stream("OUT")
        await broker.js.add_stream(name="OUT", subjects=["out.>"])
    assert found[0] == found[1] and len(found[0]) == COUNT


async def test_a_record_that_a_script_fails_is_the_only_one_left_unacknowledged(broker):
    await broker.publish(range(COUNT))
    async with running([broker.subscriber(backoff=["1h"]), script(), broker.publisher()]) as flow:
        await eventually(lambda: flow.stats("source").acked == COUNT - 1)
        stats = flow.stats("double")
        assert used_runs(flow)
        assert (stats.received, stats.filtered, stats.failed, stats.emitted) == (COUNT, 12, 1, COUNT - 13)
    wanted = [n * 2 for n in range(COUNT) if n % 10 != 9 and n != 40]
    assert [json.loads(message.data)["n"] for message in await broker.stored()] == wanted
    consumer = await broker.consumer()
    assert (consumer.ack_floor.stream_seq, consumer.num_ack_pending) == (40, 1)


async def test_a_record_that_the_stream_refuses_fails_alone(broker):
    await broker.js.update_stream(name="OUT", subjects=["out.>"], max_msg_size=500)
    await broker.publish(range(COUNT))
    code = """let pad = ""; if event.data.n == 7 { pad.pad(600, 'x'); } #{ n: event.data.n, pad: pad }"""
    async with running([broker.subscriber(backoff=["1h"]), script(code), broker.publisher()]) as flow:
        await eventually(lambda: flow.stats("source").acked == COUNT - 1 and flow.stats("source").nacked == 1)
        assert used_runs(flow)
        assert "the stream refused the message" in flow.stats("publish").last_error
    assert [json.loads(message.data)["n"] for message in await broker.stored()] == [*range(7), *range(8, COUNT)]


async def test_no_record_of_a_run_is_acknowledged_until_a_stream_has_stored_it(broker):
    await broker.js.delete_stream("OUT")
    await broker.publish(range(COUNT))
    publisher = broker.publisher(retry={"max_attempts": "unlimited", "initial_backoff": "20ms", "max_backoff": "20ms"})
    async with running([broker.subscriber(), script("event.data"), publisher]) as flow:
        await eventually(lambda: flow.stats("publish").retries > COUNT)
        assert used_runs(flow) and not flow.stats("source").acked
        assert (await broker.consumer()).num_ack_pending == COUNT
        await broker.js.add_stream(name="OUT", subjects=["out.>"])
        await eventually(lambda: flow.stats("source").acked == COUNT)
    assert sorted(json.loads(message.data)["n"] for message in await broker.stored()) == list(range(COUNT))
