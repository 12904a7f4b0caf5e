import asyncio
import os
from datetime import UTC, datetime, timedelta, timezone

import pytest

from flowgen.flows.loading import Loader
from flowgen.store.memory import MemoryBackend
from tests.nats.test_subscriber import SINK, numbers, problems
from tests.support.flows import eventually, running

QUICK = {"retry": {"initial_backoff": "20ms", "max_backoff": "50ms"}}


def reading(broker, start_at, backend=None, ready=True, **fields):
    return running([broker.subscriber(start_at=start_at, **QUICK, **fields), SINK], backend=backend, ready=ready)


def now(seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).astimezone(timezone(timedelta(hours=-5))).isoformat()


def warnings(flow):
    return " ".join(flow.runner.context.warnings.values())


async def reads(flow, expected):
    await eventually(lambda: len(numbers(flow)) >= len(expected) and flow.stats("source").acked >= len(expected))
    assert numbers(flow) == list(expected)


def lint(tmp_path, fields, env=None):
    task = f"nats_jetstream_subscriber: {{name: a, subject: a, {fields}}}"
    (tmp_path / "a.yaml").write_text(f"flow:\n  tasks:\n    - {task}\n    - log: {{name: b}}\n")
    loader = Loader(None, None, env)
    loader.load([tmp_path / "a.yaml"])
    return loader.ok, " ".join(map(str, loader.diagnostics))


@pytest.mark.parametrize(
    ("fields", "ok", "said"),
    [
        ("start_at: 2026-01-31T08:00:00Z", True, ""),
        ("start_at: '2026-01-31 08:00+01:00 '", True, ""),
        ("start_at: '{{env.START}}'", True, ""),
        ("start_at: 2026-01-31", False, "such as 2026-01-31T00:00:00Z for UTC"),
        ("start_at: 2026-01-31T08:00:00", False, "such as 2026-01-31T08:00:00Z for UTC"),
        ("start_at: latest", False, "Did you mean 'new'"),
        ("start_at: 1767225600", False, "start_at"),
        ("start_at: 0001-01-01T00:00:00+01:00", False, "from 1970"),
        ("start_at: 2999-01-01T00:00:00Z", True, "in the future"),
        ("start_at: new, stream: {name: A, retention: work_queue}", False, "only be read from the beginning"),
    ],
)
def test_lint_takes_only_a_start_that_is_certain(tmp_path, fields, ok, said):
    passed, text = lint(tmp_path, fields)
    assert (passed, bool(text)) == (ok, bool(said))
    assert said in text


def test_a_variable_is_checked_once_it_has_a_value(tmp_path):
    assert "with a zone" in lint(tmp_path, "start_at: '{{env.START}}'", {**os.environ, "START": "2026-01-31"})[1]


async def test_new_skips_what_is_there_and_then_keeps_its_position(broker):
    await broker.publish(range(200))
    async with reading(broker, "new") as flow:
        assert flow["source"].backlog() == 0
    await broker.publish([200, 201])
    async with reading(broker, "new") as flow:
        await reads(flow, [200, 201])
        assert (warnings(flow), flow.stats("source").gaps) == ("", 0)


async def test_a_time_starts_between_two_messages_and_the_consumer_can_still_be_edited(broker, monkeypatch):
    await broker.publish(range(50))
    monkeypatch.setenv("START", now())
    await broker.publish(range(50, 60))
    for sequence in (31, 50, 51):
        await broker.js.delete_msg("IN", sequence)
    async with reading(broker, "{{env.START}}") as flow:
        await reads(flow, range(51, 60))
        assert flow.stats("source").gaps == 0
    async with reading(broker, "{{env.START}}", ack_wait="7s") as flow:
        assert ((await broker.consumer()).config.ack_wait, problems(flow), warnings(flow)) == (7, "", "")


async def test_a_time_before_all_messages_reads_all_and_one_after_them_none(broker):
    await broker.publish(range(9))
    await broker.js.purge_stream("IN", seq=6)
    async with reading(broker, "2001-01-01T00:00:00Z") as flow:
        await reads(flow, range(5, 9))
        assert flow.stats("source").gaps == 0
    async with reading(broker, now(), durable_name="late") as flow:
        assert flow["source"].backlog() == 0
        await broker.publish([9])
        await reads(flow, [9])


@pytest.mark.long
async def test_a_time_in_the_future_is_waited_for(broker):
    start = now(1)
    async with reading(broker, start, ready=False) as flow:
        await broker.publish([1])
        assert now() < start
        await eventually(lambda: "in the future" in str(flow.worker.obstacles()))
        await flow.ready()
        await broker.publish([2])
        await reads(flow, [2])


@pytest.mark.parametrize("start_at", ["new", "2999-01-01T00:00:00Z"])
async def test_a_consumer_of_an_earlier_release_keeps_its_position_with_a_warning(broker, start_at):
    await broker.js.add_consumer("IN", durable_name="reader", filter_subject="in.>", ack_policy="explicit")
    await broker.publish([1, 2])
    async with reading(broker, start_at) as flow:
        await reads(flow, [1, 2])
        assert "created to start at 'beginning'" in warnings(flow) and "another durable_name" in warnings(flow)
        assert problems(flow) == ""


@pytest.mark.long
async def test_a_consumer_made_by_hand_gives_no_warning_unless_the_flow_states_a_start(broker):
    await broker.js.add_consumer("IN", durable_name="reader", ack_policy="explicit", deliver_policy="new")
    async with running([broker.subscriber(), SINK]) as flow:
        assert warnings(flow) == ""


async def test_with_new_a_consumer_deleted_while_no_worker_ran_skips_nothing(broker):
    store = MemoryBackend()
    await broker.publish([0])
    async with reading(broker, "new", store):
        pass
    await broker.js.delete_consumer("IN", "reader")
    await broker.publish([1, 2])
    async with reading(broker, "new", store) as flow:
        await reads(flow, [1, 2])
        assert warnings(flow) == ""


async def test_an_edit_to_new_does_not_drop_the_backlog_when_the_consumer_is_lost(broker):
    store = MemoryBackend()
    await broker.js.add_consumer("IN", durable_name="reader", filter_subject="in.>", ack_policy="explicit")
    await broker.publish([1])
    async with reading(broker, "new", store):
        pass
    await broker.js.delete_consumer("IN", "reader")
    async with reading(broker, "new", store) as flow:
        await reads(flow, [1])


async def test_with_new_a_stream_that_is_created_again_is_read_whole(broker):
    await broker.publish(range(100, 110))
    async with reading(broker, "new") as flow:
        await broker.js.delete_stream("IN")
        await broker.js.add_stream(name="IN", subjects=["in.>"])
        await broker.publish([1, 2])
        await reads(flow, [1, 2])


async def test_with_new_a_stream_that_was_waited_for_is_read_whole(broker):
    store = MemoryBackend()
    async with reading(broker, "new", store, ready=False, subject="late.>") as flow:
        await eventually(lambda: "no stream holds" in str(flow.worker.obstacles()))
    await broker.js.add_stream(name="LATE", subjects=["late.>"])
    await broker.publish([1], "late.a")
    async with reading(broker, "new", store, subject="late.>") as flow:
        await reads(flow, [1])


@pytest.mark.parametrize("by_time", [False, True])
async def test_replicas_that_start_together_share_one_start(broker, by_time):
    await broker.publish([-1])
    start, store = now() if by_time else "new", MemoryBackend()
    async with reading(broker, start, store, False) as one, reading(broker, start, store, False) as other:
        await asyncio.gather(one.ready(), other.ready())
        await broker.publish(range(500))
        await eventually(lambda: len(numbers(one) + numbers(other)) >= 500)
        assert sorted(numbers(one) + numbers(other)) == list(range(500))
        assert warnings(one) + warnings(other) == ""


async def test_a_work_queue_refuses_new_and_keeps_its_messages(broker):
    await broker.js.add_stream(name="JOBS", subjects=["jobs.>"], retention="workqueue")
    await broker.publish([1], "jobs.a")
    async with reading(broker, "new", ready=False, subject="jobs.>") as flow:
        await eventually(lambda: "only be read from the beginning; remove start_at" in str(flow.worker.obstacles()))
    assert await broker.count("JOBS") == 1
