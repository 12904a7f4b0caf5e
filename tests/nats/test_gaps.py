import pytest

from tests.health.support import metric
from tests.support.flows import eventually, running

SINK = {"probe": {"name": "sink"}}


def gap(flow):
    return next((message for _, reason, message in flow.worker.problems() if reason == "OffsetGap"), None)


def missed(flow):
    return metric(flow, "flowgen_source_gap_messages_total")


async def limit(broker, **limits):
    await broker.js.update_stream(name="IN", subjects=["in.>"], **limits)


async def has_no_pulls(broker):
    """A pull that a stopped worker has left behind lets the server skip ahead unseen."""

    async def is_so():
        return not (await broker.consumer()).num_waiting

    await eventually(is_so)


async def has_looked(flow):
    seen_at = flow["source"]._consumer.seen_at
    await eventually(lambda: flow["source"]._consumer.seen_at > seen_at + 1.5)


@pytest.mark.parametrize("subject", ["in.>", "in.a"])
async def test_messages_removed_while_no_worker_ran_are_logged_counted_and_shown(broker, logs, subject):
    await limit(broker, max_msgs=100)
    await broker.publish(range(10))
    async with running([broker.subscriber(subject=subject), SINK]) as flow:
        await eventually(lambda: flow.stats("source").acked == 10)
    await has_no_pulls(broker)
    await broker.publish(range(5008))
    async with running([broker.subscriber(subject=subject), SINK]) as flow:
        await eventually(lambda: flow.stats("source").acked == 100)
        await has_looked(flow)
        assert "lost 4,908 messages" in gap(flow)
        assert (missed(flow), metric(flow, "flowgen_source_gaps_total")) == (4908, 1)
    assert [entry["log_level"] for entry in logs if entry.get("reason") == "OffsetGap"] == ["warning"]


@pytest.mark.parametrize("how", ["limit", "purge"])
async def test_messages_removed_behind_a_stalled_flow_are_counted_once(broker, how):
    async with running([broker.subscriber(max_in_flight=10), SINK]) as flow:
        gate = flow["sink"].stall()
        await broker.publish(range(1000))
        await eventually(lambda: len(flow["sink"].events) == 10)
        await (limit(broker, max_msgs=100) if how == "limit" else broker.js.purge_stream("IN", keep=100))
        await eventually(lambda: missed(flow))
        gate.set()
        await eventually(lambda: flow.stats("source").acked == 110)
        await has_looked(flow)
        assert missed(flow) == 890


async def test_a_consumer_of_one_subject_counts_only_its_own_messages(broker):
    await limit(broker, max_msgs=100)
    async with running([broker.subscriber(subject="in.a", max_in_flight=1), SINK]) as flow:
        gate = flow["sink"].stall()
        await broker.publish(range(90), "in.other")
        await broker.publish(range(21))
        await has_looked(flow)
        await broker.publish(range(70), "in.other")
        await has_looked(flow)
        assert gap(flow) is None
        await broker.publish(range(100), "in.other")
        await eventually(lambda: missed(flow))
        gate.set()
        await has_looked(flow)
        assert missed(flow) == 20


@pytest.mark.parametrize("settings", [{"retention": "workqueue"}, {"max_msgs": 3000}, {"max_msgs_per_subject": 1}])
async def test_messages_that_were_read_or_replaced_are_no_gap(broker, settings):
    await broker.js.delete_stream("IN")
    await broker.js.add_stream(name="IN", subjects=["in.>"], **settings)
    await broker.publish(range(5000))

    async def is_read():
        return not (await broker.consumer()).num_pending

    async with running([broker.subscriber(), SINK]) as one, running([broker.subscriber(), SINK]) as other:
        for last in range(1000, 4000, 1000):
            await eventually(is_read)
            await broker.publish(range(last - 999, last + 1))
        await has_looked(one)
        assert (gap(one), gap(other)) == (None, None)


@pytest.mark.parametrize(("retention", "waiting"), [("workqueue", 150), ("limits", 3)])
async def test_messages_of_other_subjects_that_left_while_no_worker_ran_are_no_gap(broker, retention, waiting):
    await broker.js.delete_stream("IN")
    await broker.js.add_stream(name="IN", subjects=["in.>"], retention=retention)
    await broker.publish([0])
    async with running([broker.subscriber(subject="in.a"), SINK]) as flow:
        await eventually(lambda: flow.stats("source").acked == 1)
    await has_no_pulls(broker)
    await broker.publish(range(20), "in.other")
    await broker.publish(range(waiting))
    if retention == "workqueue":
        for message in await (await broker.js.pull_subscribe("in.other", "other", "IN")).fetch(20):
            await message.ack_sync()
    else:
        for sequence in range(1, 22):
            await broker.js.delete_msg("IN", sequence)
    async with running([broker.subscriber(subject="in.a"), SINK]) as flow:
        await eventually(lambda: flow.stats("source").acked == waiting)
        assert gap(flow) is None
