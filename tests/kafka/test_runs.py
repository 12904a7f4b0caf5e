"""A backlog travels in runs. Nothing that a user can see tells it from records that came one at a time."""

import json

import pytest

from tests.kafka.support import produce, subscribe, until_committed
from tests.support.flows import eventually, running

COUNT = 150
ODD = {40: None, 41: b"null", 70: b" null\n", 90: b"text", 91: b"", 120: b"7"}
DESCRIBED = 110  # its value is JSON, but its headers say that it is Avro
AVRO = [("flowgen.format", b"avro/1"), ("flowgen.schema", b'"int"')]
ENVELOPE = """
let meta = event.meta;
meta.remove("correlation_id");
#{ id: event.id, subject: event.subject, meta: meta, data: event.data }
"""


def script(code):
    return {"script": {"name": "change", "code": code}}


def backlog(kafka, topic, **fields):
    return subscribe(kafka, topic, start_offset="earliest", **fields)


def used_runs(flow):
    [(_, inlet)] = flow.runner.sources()
    return inlet.feeder is not None


async def numbers(kafka, topic):
    return [int(record.value) for record in await kafka.records(topic)]


@pytest.fixture(scope="module")
def mixed_topics():
    return []


@pytest.fixture
async def mixed(kafka, mixed_topics):
    """A topic of JSON with a few odd records, and with text, binary and missing keys and headers."""
    if not mixed_topics:
        mixed_topics.append(topic := await kafka.topic())
        async with kafka.producer() as producer:
            for n in range(COUNT):
                key = (None, b"\xff%d" % n, b"key%d" % n)[n % 3]
                headers = AVRO if n == DESCRIBED else [("team", b"t%d" % n), ("raw", b"\xfe"), ("none", None)][: n % 4]
                value = b"2" if n == DESCRIBED else ODD.get(n, b'{"n": %d}' % n)
                await producer.send(topic, value, key, timestamp_ms=10**12 + n, headers=headers)
    return mixed_topics[0]


@pytest.mark.parametrize(
    ("steps", "fields"),
    [
        ([], {}),
        ([], {"message_key": "{{event.meta.key}}", "copy_headers": True, "headers": {"at": "{{event.timestamp}}"}}),
        ([script(ENVELOPE)], {"message_key": "{{event.id}}"}),
    ],
    ids=["keyless", "copied", "envelopes"],
)
async def test_runs_write_and_commit_what_single_records_do(kafka, mixed, steps, fields):
    found = []
    for limit in ({}, {"max_in_flight": 1}):
        target = await kafka.topic(3)
        source = backlog(kafka, mixed, group_id=target, **limit)
        async with running([source, *steps, produce(kafka, target, **fields)]) as flow:
            await eventually(lambda: flow.stats("source").acked == COUNT)
            assert used_runs(flow) == (not limit)
            assert (flow.stats("write").received, flow.stats("write").emitted) == (COUNT, COUNT)
        assert await kafka.committed(target, mixed) == {0: COUNT}
        found.append([(each.partition, each.key, each.value, each.headers) for each in await kafka.records(target)])
    assert found[0] == found[1] and len(found[0]) == COUNT


async def test_a_record_of_a_run_that_names_no_valid_topic_fails_alone(kafka):
    source, even, odd = [await kafka.topic() for _ in range(3)]
    await kafka.send(source, [json.dumps({"n": n, "to": "?" if n == 30 else (even, odd)[n % 2]}) for n in range(60)])
    async with running([backlog(kafka, source, backoff=["1h"]), produce(kafka, "{{event.data.to}}")]) as flow:
        await eventually(lambda: flow.stats("source").acked == 59)
        assert used_runs(flow) and "cannot be a topic's name" in flow.stats("write").last_error
    written = [json.loads(record.value)["n"] for topic in (even, odd) for record in await kafka.records(topic)]
    assert written == [*range(0, 30, 2), *range(32, 60, 2), *range(1, 60, 2)]
    assert await kafka.committed(source, source) == {0: 30}


@pytest.mark.parametrize(
    ("bad", "task", "error"),
    [
        ('throw "bad"', "change", "bad"),
        ("""let text = ""; text.pad(3000, 'x'); return text""", "write", "refused a record of 3,002 bytes"),
    ],
    ids=["script", "oversized"],
)
async def test_a_bad_record_of_a_run_fails_alone_and_the_commit_stops_before_it(kafka, bad, task, error):
    source, target = await kafka.topic(), await kafka.topic(max_message_bytes=2000)
    await kafka.send(source, range(COUNT))
    change = script(f"if event.data == 37 {{ {bad}; }} event.data")
    async with running([backlog(kafka, source, backoff=["1h"]), change, produce(kafka, target)]) as flow:
        await eventually(lambda: (flow.stats("source").acked, flow.stats("source").nacked) == (COUNT - 1, 1))
        assert used_runs(flow) and flow.stats(task).failed == 1 and error in flow.stats(task).last_error
    assert await numbers(kafka, target) == [*range(37), *range(38, COUNT)]
    assert await kafka.committed(source, source) == {0: 37}


async def test_a_stop_with_runs_in_flight_commits_exactly_what_was_written(kafka):
    count, source, target = 20_000, await kafka.topic(), await kafka.topic()
    await kafka.send(source, range(count))
    async with running([backlog(kafka, source), produce(kafka, target, max_in_flight=4)]) as flow:
        await eventually(lambda: flow.stats("source").acked > 50)
        assert used_runs(flow)
    written = await numbers(kafka, target)
    assert written == list(range(len(written))) and len(written) < count
    assert await kafka.committed(source, source) == {0: len(written)}


async def test_a_rebalance_with_runs_in_a_buffer_loses_and_repeats_nothing(kafka):
    source, target = await kafka.topic(2), await kafka.topic()
    await kafka.send(source, range(COUNT))
    tasks = [
        backlog(kafka, source),
        {"buffer": {"name": "hold", "size": 1000, "timeout": "1h"}},
        produce(kafka, target),
    ]
    async with running(tasks) as first:
        await eventually(lambda: first.stats("hold").received == COUNT)
        assert used_runs(first) and not first.stats("source").acked
        async with running(tasks) as second:
            await until_committed(kafka, source, {0: COUNT // 2, 1: COUNT // 2})
            await eventually(lambda: second["source"].member and second["source"].member.partitions)
    batches = [json.loads(record.value)["batch"] for record in await kafka.records(target)]
    assert sorted(n for batch in batches for n in batch) == list(range(COUNT))


async def test_a_run_ends_at_the_byte_budget(kafka):
    source = await kafka.topic()
    sink = {"probe": {"name": "sink"}}
    async with running([subscribe(kafka, source), sink]) as flow:
        [(_, inlet)] = flow.runner.sources()
        inlet.max_bytes = 20_050
        gate = flow["sink"].stall()
        await kafka.send(source, [json.dumps("x" * 98)] * 400)
        await eventually(lambda: inlet.full)
        assert inlet.unfinished == 201
        gate.set()
        await eventually(lambda: flow.stats("source").acked == 400)
