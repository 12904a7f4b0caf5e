import asyncio
import json
import time

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.store.memory import MemoryBackend
from flowgen.tasks.nats.consumer import default_name
from tests.support.flows import WorkerProcess, eventually, running
from tests.support.receiver import Receiver
from tests.support.servers import free_port

SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}


def numbers(flow):
    return [data["n"] for data in flow["sink"].data]


def problems(flow):
    return " ".join(problem.message for problem in flow.runner.context.problems.values())


def refuse(error):
    def behave(event):
        raise error

    return behave


async def test_an_event_has_the_subject_id_and_first_value_of_each_header(broker):
    await broker.js.publish("in.plain", b"1")
    block = b"NATS/1.0\r\nNats-Msg-Id: a:1\r\nX-Tag: first\r\nX-Tag: second\r\n\r\n"
    broker.client._transport.write(b"HPUB in.tagged %d %d\r\n%b2\r\n" % (len(block), len(block) + 1, block))
    async with running([broker.subscriber(), SINK]) as flow:
        await eventually(lambda: len(flow["sink"].events) == 2)
        plain, tagged = flow["sink"].events
    assert (plain.subject, plain.id, "headers" in plain.meta) == ("in.plain", None, False)
    assert (tagged.subject, tagged.id, tagged.data) == ("in.tagged", "a:1", 2)
    assert tagged.meta["headers"] == {"Nats-Msg-Id": "a:1", "X-Tag": "first"}


def test_the_default_consumer_name_is_stable_and_tells_flows_apart():
    assert default_name("shop/orders", "read") == "shop_orders_read_0413d32082"
    assert default_name("shop/orders", "read") != default_name("shop_orders", "read")


async def test_messages_held_for_three_ack_waits_are_delivered_once(broker):
    async with running([broker.subscriber(ack_wait="500ms"), SINK]) as flow:
        gate = flow["sink"].stall()
        await broker.publish(range(100))  # some in the sink, the rest queued before it
        await eventually(lambda: flow["source"].backlog() == 100)
        await asyncio.sleep(1.5)
        assert (await broker.consumer()).delivered.consumer_seq == 100
        gate.set()
        await eventually(lambda: flow.stats("source").acked == 100)
        assert numbers(flow) == list(range(100))


async def test_a_message_past_ack_timeout_is_delivered_again(broker):
    async with running([broker.subscriber(ack_timeout="100ms", backoff=["10ms"]), SINK]) as flow:
        gate = flow["sink"].stall()
        await broker.publish([1])
        await eventually(lambda: len(numbers(flow)) > 1)
        gate.set()


async def test_it_resumes_after_a_crash_of_the_server_mid_pull(broker):
    async with running([broker.subscriber(), SINK]) as flow:
        await broker.publish([1])
        await eventually(lambda: numbers(flow))
        await broker.client.close()
        broker.server.kill()
        await eventually(lambda: "NATS" in problems(flow))
        await broker.start()
        await broker.publish([2])
        await eventually(lambda: 2 in numbers(flow))


async def test_it_resumes_after_more_failed_attempts_than_the_client_allows_by_default(broker):
    async with running([broker.subscriber(), SINK]) as flow:
        client = flow["source"]._link.client
        client.options["reconnect_time_wait"] = 0.001
        await broker.stop()
        await eventually(lambda: client._server_pool and client._server_pool[0].reconnects > 100)
        await broker.start()
        await broker.publish([1])
        await eventually(lambda: numbers(flow))


async def test_a_silent_server_is_not_taken_for_an_empty_stream(broker, monkeypatch):
    monkeypatch.setattr("flowgen.tasks.nats.link.SECONDS_TO_ANSWER", 0.5)
    async with running([broker.subscriber(), SINK]) as flow:
        broker.freeze()
        await eventually(lambda: "no answer in time" in problems(flow))
        broker.thaw()
        await broker.publish([1])
        await eventually(lambda: numbers(flow))


async def test_expired_pulls_are_renewed(broker):
    async with running([broker.subscriber(batch_expires="20ms", max_in_flight=5), SINK]) as flow:
        waits = []
        for number in range(5):
            await asyncio.sleep(0.06)
            began = time.monotonic()
            await broker.publish([number])
            await eventually(lambda: number in numbers(flow))  # noqa: B023
            waits.append(time.monotonic() - began)
        assert flow.stats("source").received == 5
    # A pull that expires as a message comes may end without a word, and is then renewed only after a second or two.
    assert sorted(waits)[2] < 0.9


async def test_a_deleted_consumer_is_created_again(broker):
    async with running([broker.subscriber(), SINK]) as flow:
        await broker.publish([1])
        await eventually(lambda: numbers(flow))
        await broker.js.delete_consumer("IN", "reader")
        await broker.publish([2])
        await eventually(lambda: 2 in numbers(flow))


async def test_an_edited_flow_updates_the_consumer_and_reports_what_it_cannot(broker):
    async with running([broker.subscriber(subject="in.a", max_in_flight=1), SINK]):
        assert (await broker.consumer()).config.max_ack_pending == 1
    async with running([broker.subscriber(subject="in.b", ack_wait="7s", max_waiting=9), SINK]) as flow:
        await broker.publish([1], "in.a")
        await broker.publish([2], "in.b")
        await eventually(lambda: numbers(flow))
        settings = (await broker.consumer()).config
        assert (settings.filter_subject, settings.ack_wait, numbers(flow)) == ("in.b", 7, [2])
        assert settings.max_ack_pending > 256
        assert "cannot change max_waiting of the consumer 'reader' from 512 to 9" in problems(flow)


async def test_an_inherited_delivery_limit_loses_nothing(broker):
    await broker.js.add_consumer("IN", durable_name="reader", filter_subject="in.>", max_deliver=2)
    async with running([broker.subscriber(backoff=["10ms"]), SINK]) as flow:
        flow["sink"].behave = refuse(TransientError("down"))
        await broker.publish([1])
        await eventually(lambda: len(numbers(flow)) > 5)
        flow["sink"].behave = flow["sink"].forward
        await eventually(lambda: flow.stats("source").acked == 1)


async def test_failing_with_a_batch_does_not_count_toward_max_deliver(broker):
    await broker.publish([1, 2])
    buffer = {"buffer": {"name": "batch", "size": 2}}
    async with running([broker.subscriber(max_deliver=1, backoff=["10ms"]), buffer, SINK]) as flow:
        flow["sink"].behave = refuse(TransientError("down"))
        await broker.publish([3, 4])
        await eventually(lambda: len(flow["sink"].events) > 5)
        flow["sink"].behave = flow["sink"].forward
        await eventually(lambda: flow.stats("source").acked == 4)
        assert flow.stats("source").dropped == 0


async def test_without_backoff_the_waits_grow_as_retry_says(broker):
    times = []

    def fail(event):
        times.append(time.monotonic())
        raise PermanentError("no")

    async with running([broker.subscriber(retry={"initial_backoff": "40ms"}, max_deliver=5), SINK]) as flow:
        flow["sink"].behave = fail
        await broker.publish([1])
        await eventually(lambda: flow.stats("source").dropped)
    assert len(times) == 5 and times[4] - times[3] >= 0.15


async def test_pulls_of_one_let_nothing_overtake_even_in_another_replica(broker):
    tasks = [broker.subscriber(max_messages_per_batch=1, backoff=["10ms"]), SINK]
    seen = []

    def fail_at_first(event):
        seen.append(event.data["n"])
        if len(seen) < 4:
            raise TransientError("down")

    async with running(tasks) as one, running(tasks) as other:
        one["sink"].behave = other["sink"].behave = fail_at_first
        await broker.publish(range(4))
        await eventually(lambda: 3 in seen)
    assert seen == [0, 0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_buffer_larger_than_max_ack_pending_flushes(broker, replicas):
    buffer = {"buffer": {"name": "batch", "size": 1000, "timeout": "1h"}}
    tasks = [broker.subscriber(max_ack_pending=10), buffer, SINK]
    async with running({"tasks": tasks, "parallel_instances": replicas}) as flow:
        await broker.publish(range(100))
        await eventually(lambda: flow.stats("source").acked > 90)


async def test_throttle_spaces_messages(broker):
    async with running([broker.subscriber(throttle="50ms"), SINK]) as flow:
        await broker.publish(range(4))
        await eventually(lambda: len(numbers(flow)) == 4)
        assert flow["sink"].events[3].timestamp - flow["sink"].events[0].timestamp >= 140_000


async def test_a_missing_stream_is_named_and_waited_for(broker):
    async with running([broker.subscriber(subject="late.a"), SINK], ready=False) as flow:
        await eventually(lambda: flow.worker.runners and "no stream holds 'late.a'" in problems(flow))
        await broker.js.add_stream(name="LATE", subjects=["late.*"])
        await broker.publish([1], "late.a")
        await eventually(lambda: numbers(flow))


async def test_a_second_worker_joins_and_leaves_under_load(broker, tmp_path):
    published = 0

    def keeps_up():
        return len(receiver.counts) > published - 200

    async def load():
        nonlocal published
        while True:
            await broker.publish(range(published, published + 50))
            published += 50
            await eventually(keeps_up)

    async with Receiver() as receiver:
        tasks = [broker.subscriber(), {"buffer": {"name": "batch", "size": 50, "timeout": "50ms"}}, receiver.task()]
        with WorkerProcess(tmp_path / "stays", tasks) as stays:
            await stays.ready()
            loading = asyncio.create_task(load())
            with WorkerProcess(tmp_path / "visits", tasks) as visits:
                await visits.ready()
                await eventually(lambda: visits.metric("flowgen_source_messages_total", outcome="acked") > 500)
                assert await visits.terminate() == 0
            loading.cancel()
            # Well within the ack wait, so the visitor must have handed back all that it did not finish.
            await eventually(lambda: receiver.has(range(published)), 20)
            assert await stays.terminate() == 0
    assert receiver.duplicates() == 0, json.dumps(receiver.counts.most_common(5))


async def test_a_late_ack_does_not_reach_a_stream_that_was_created_anew(broker):
    gate, refused = asyncio.Event(), {2}

    async def behave(event):
        if event.data["n"] == 1:
            await gate.wait()
        elif event.data["n"] in refused:
            raise TransientError("down")

    async with running([broker.subscriber(backoff=["200ms"]), SINK]) as flow:
        flow["sink"].behave = behave
        await broker.publish([1])
        await eventually(lambda: numbers(flow))
        await broker.js.delete_stream("IN")
        await broker.js.add_stream(name="IN", subjects=["in.>"])
        await broker.publish([2])  # it has the sequence that 1 had
        await eventually(lambda: 2 in numbers(flow))
        gate.set()
        await eventually(lambda: flow.stats("source").acked == 1)
        refused.clear()
        await eventually(lambda: flow.stats("source").acked == 2, 5)


async def test_it_reads_on_after_a_term_that_ended_with_a_full_window(broker, logs):
    backend = MemoryBackend()
    leases = (await backend.open("test")).leases
    tasks = [broker.subscriber(max_in_flight=1), SINK]
    async with running({"tasks": tasks, "require_leader_election": True}, backend=backend) as flow:
        gate = flow["sink"].stall()
        await broker.publish([1, 2])
        await eventually(lambda: numbers(flow))
        pulls = flow["source"]._pulls
        await leases.delete("leader")
        await eventually(lambda: flow["source"]._pulls is not pulls)
        gate.set()
        await eventually(lambda: 2 in numbers(flow), 5)


async def test_a_consumer_that_another_flow_has_taken_is_reported(broker):
    first, second = ([broker.subscriber(subject=subject), SINK] for subject in ("in.a", "in.b"))
    async with running(first) as flow, running(second, identity="other") as other:
        await eventually(lambda: "now reads 'in.b', not 'in.a'" in problems(flow))
        await broker.publish(range(10), "in.b")
        await eventually(lambda: len(numbers(other)) == 10)


async def test_a_revision_that_cannot_start_leaves_the_subject_alone(broker):
    broken = [broker.subscriber(subject="in.b", ack_wait="7s"), broker.publisher(url=f"127.0.0.1:{free_port()}")]

    async def has_connected():
        return (await broker.consumer()).config.ack_wait == 7

    async with running([broker.subscriber(subject="in.a"), SINK]) as flow, running(broken, ready=False):
        await eventually(has_connected)
        await broker.publish([1], "in.a")
        await eventually(lambda: numbers(flow) == [1], 5)


async def test_an_idle_flow_wakes_ever_more_rarely_and_still_reads_at_once(broker):
    requests = []

    async def note(message):
        requests.append(time.monotonic())

    await broker.client.subscribe("$JS.API.CONSUMER.INFO.>", cb=note)
    async with running([broker.subscriber(), SINK, broker.publisher()]) as flow:
        source = flow["source"]
        await eventually(lambda: len(requests) > 2 and requests[-1] - requests[-2] > 3.5)
        await eventually(lambda: source._dozing is not None)
        assert flow["publish"]._sweep_timer is None
        looks = len(requests)
        await broker.publish([1])
        await eventually(lambda: numbers(flow))
        assert len(requests) <= looks + 1


async def test_messages_that_fail_with_a_bad_one_whose_cache_write_they_read_get_past_it(broker):
    code = 'ctx.cache.put("n", parse_int(ctx.cache.get("n") ?? "0") + 1); if event.data.n == 0 { event.data }'
    count = {"script": {"name": "count", "code": code, "max_in_flight": 1}}
    await broker.publish(range(20))
    async with running([broker.subscriber(backoff=["400ms"]), count, SINK]) as flow:

        async def refuse(event):
            await asyncio.sleep(0.2)  # a slow service, so that the messages behind it read its write meanwhile
            raise PermanentError("no")

        flow["sink"].behave = refuse
        await eventually(lambda: flow.stats("source").acked == 19)
