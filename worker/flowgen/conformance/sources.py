"""What every source with redelivery must do."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar

import pytest

from flowgen.api import Inlet, PermanentError, TransientError
from flowgen.conformance.harness import child
from flowgen.conformance.harness.in_process import Running
from flowgen.conformance.harness.receiver import Receiver
from flowgen.conformance.harness.watching import eventually
from flowgen.conformance.harness.worker_process import WorkerProcess
from flowgen.conformance.streams import Sink, Stream, number_of, numbers_in
from flowgen.conformance.suite import TaskConformance
from flowgen.delivery import dead_letter_format

_QUICK = ["50ms"]
_FOR_EVER = {"max_attempts": "unlimited", "initial_backoff": "20ms", "max_backoff": "50ms"}
_DEDUP = """
    let key = `seen.${event.data.n}`;
    if ctx.cache.get(key) != () { return (); }
    ctx.cache.put(key, "1", 3600);
    #{ n: event.data.n }
"""


def _is_in_order(numbers: list[Any]) -> bool:
    return numbers == sorted(numbers)


def _inlet_of(flow: Running) -> Inlet:
    return next(inlet for source, inlet in flow.runner.sources() if source.name == "source")


class SourceConformance(TaskConformance):
    """A subclass names its task, and has a fixture `stream` that gives a new, empty `Stream`."""

    # How many the largest case publishes; two others take a share. At 4,000 each still has more than a default window.
    messages: ClassVar[int] = 20_000

    @pytest.fixture(autouse=True)
    def _set_up(self, stream: Stream, tmp_path: Path) -> None:
        self.counterpart = self.stream = stream
        self.folder = tmp_path

    def running(
        self,
        *middle: Any,
        config: Mapping[str, Any] | None = None,
        sink_retry: Mapping[str, Any] | None = None,
        dead_letter: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> AbstractAsyncContextManager[Running]:
        sink = {"probe": {"name": "sink", "retry": sink_retry or {"max_attempts": 1}}}
        tasks = [self.task("source", **fields), *middle, sink]
        return self.run_flow({"tasks": tasks, "dead_letter": dead_letter}, config)

    def worker(self, tasks: list[Any], arguments: list[object], env: Mapping[str, str]) -> WorkerProcess:
        """A child that runs the tasks, and whose state outlives it."""
        config = {"shutdown_timeout": "20s"}
        return WorkerProcess(self.folder, tasks, config, arguments, env, program=child.program(self.kind))

    def in_a_child(self, tasks: list[Any], **env: str) -> WorkerProcess:
        folders = {"--credentials": self.stream.credentials, "--resources": self.stream.resources}
        return self.worker(tasks, [f"{flag}={Path(path).absolute()}" for flag, path in folders.items() if path], env)

    async def prime(self, arrived: Callable[[], object], padding: str = "") -> None:
        """A new source may start at the end of its stream, so this publishes until it is seen to be reading."""
        deadline = time.monotonic() + self.patience
        for number in itertools.count(-1, -1):
            await (self.stream.publish_large([number], padding) if padding else self.stream.publish([number]))
            pause = time.monotonic() + 0.25
            await eventually(lambda: arrived() or time.monotonic() > pause)  # noqa: B023 - awaited at once
            if arrived():
                return
            assert time.monotonic() < deadline, "the source never began to read"

    async def reading(self, flow: Running, padding: str = "") -> Sink:
        sink = Sink(flow["sink"], self.patience)
        await self.prime(lambda: sink.primed, padding)
        return sink

    async def test_a_clean_stop_and_restart_neither_skips_nor_repeats(self) -> None:
        async with self.running() as flow:
            sink = await self.reading(flow)
            await self.stream.publish(range(500))
            await sink.until_stored(range(500))
            assert sink.attempts == list(range(500))
            await self.until(
                lambda: flow["source"].backlog() in (None, 0), "backlog() to be 0 or None, as all is acknowledged"
            )
            assert await flow.stop()
        await self.stream.publish(range(500, 600))
        async with self.running() as flow:
            await self.until(lambda: 599 in numbers_in(flow["sink"]))
            assert [n for n in numbers_in(flow["sink"]) if n is None or n >= 0] == list(range(500, 600))

    async def test_a_failed_message_outlives_a_restart_although_later_ones_ended_well(self) -> None:
        drop_three = {"script": {"name": "filter", "code": "if event.data.n != 3 { event.data }"}}
        async with self.running(drop_three, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.refuse[2] = PermanentError("401")
            await self.stream.publish([1, 2, 3, 4])
            await sink.until_stored([1, 4])
            await self.until(lambda: sink.attempts.count(2) >= 2)
            await self.until(
                lambda: flow["source"].backlog() != 0, "backlog() to count a message that is not yet acknowledged"
            )
        async with self.running(drop_three, backoff=_QUICK) as flow:
            await self.until(lambda: 2 in numbers_in(flow["sink"]))
            assert 1 not in numbers_in(flow["sink"])

    async def test_redeliveries_wait_longer_each_time_and_the_last_is_counted(self) -> None:
        async with self.running(backoff=["100ms", "400ms"], max_deliver=3) as flow:
            sink = await self.reading(flow)
            sink.refuse[1] = TransientError("down")
            await self.stream.publish([1, 2])
            await self.until(lambda: flow.stats("source").dropped == 1)
            assert (sink.attempts.count(1), sink.stored) == (3, [2])
            assert any("Gave up" in entry["event"] and entry["log_level"] == "error" for entry in self.logs)
            waited = [entry["at"] for entry in self.logged("Task failed")]
            assert waited[1] - waited[0] >= 0.09 and waited[2] - waited[1] >= 0.39
        async with self.running() as flow:
            await self.stream.publish([3])
            await self.until(lambda: 3 in numbers_in(flow["sink"]))
            assert 1 not in numbers_in(flow["sink"])

    async def test_with_one_in_flight_nothing_overtakes_a_failing_message(self) -> None:
        async with self.running(max_in_flight=1, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.refuse[1] = TransientError("down")
            await self.stream.publish([0, 1, 2, 3])
            await self.until(lambda: sink.attempts.count(1) >= 3)
            sink.refuse.clear()
            await sink.until_stored(range(4))
            assert _is_in_order(sink.attempts) and sink.stored == [0, 1, 2, 3]

    async def test_a_stalled_sink_stops_the_intake_at_the_window(self) -> None:
        async with self.running(max_in_flight=20) as flow:
            sink = await self.reading(flow)
            sink.gate.clear()
            await self.stream.publish(range(1000))
            await self.until(lambda: len(sink.attempts) >= 15)
            await self.stream.publish([1000])
            assert len(sink.attempts) <= 20
            sink.gate.set()
            await sink.until_stored(range(1001))
            assert len(sink.stored) == 1001

    async def test_a_buffer_larger_than_the_window_still_flushes(self) -> None:
        buffer = {"buffer": {"name": "batch", "size": 1000, "timeout": "1h"}}
        async with self.running(buffer, max_in_flight=10) as flow:
            sink = Sink(flow["sink"], self.patience)
            await self.prime(lambda: flow.stats("source").received)
            await self.stream.publish(range(60))
            await sink.until_stored(range(40))
            assert {data["flush_reason"] for data in flow["sink"].data} == {"source_full"}

    async def test_a_buffer_fills_when_there_is_enough(self) -> None:
        size = self.messages * 3 // 40
        buffer = {"buffer": {"name": "batch", "size": size, "timeout": "1h"}}
        async with self.running(buffer) as flow:
            await self.prime(lambda: flow.stats("source").received)
            await self.stream.publish(range(3 * size))
            await self.until(lambda: len(flow["sink"].data) >= 3)
            assert [data["batch_size"] for data in flow["sink"].data[:3]] == [size] * 3

    async def test_a_bad_or_odd_message_is_reported_and_does_not_hold_back_its_batch(self) -> None:
        buffer = {"buffer": {"name": "batch", "size": 8, "timeout": "200ms"}}
        async with self.running(buffer, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.refuse = {3: PermanentError("always fails"), None: PermanentError("has no number")}
            await self.stream.publish(range(5))
            await self.stream.publish_oddity()
            await self.stream.publish(range(5, 20))
            await sink.until_stored(set(range(20)) - {3})
            await self.until(lambda: flow.stats("source").nacked >= 4)
            assert {entry["error"] for entry in self.logged("Task failed")} == {"always fails", "has no number"}
            sink.refuse = {}
            await sink.until_stored([3, None])
            assert (len(sink.stored), flow.runner.restarts, flow.stats("source").dropped) == (21, 0, 0)

    async def test_it_resumes_after_an_outage_and_stops_in_time_during_one(self) -> None:
        async with self.running(config={"shutdown_timeout": "3s"}) as flow:
            sink = await self.reading(flow)
            await self.stream.stop_broker()
            await self.stream.start_broker()
            await self.stream.publish([1])
            await sink.until_stored([1])
            sink.gate.clear()
            await self.stream.publish([2])
            await self.until(lambda: 2 in sink.attempts)
            await self.stream.stop_broker()
            try:
                async with asyncio.timeout(15):
                    assert not await flow.stop()
            finally:
                await self.stream.start_broker()
        async with self.running() as flow:
            await eventually(lambda: 2 in numbers_in(flow["sink"]), 1.5 * self.patience)

    async def test_a_message_that_keeps_failing_becomes_one_dead_letter_and_the_source_moves_on(self) -> None:
        chain = {"after": 2, "tasks": [{"probe": {"name": "letters"}}]}
        async with self.running(dead_letter=chain, max_in_flight=5, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.refuse[1] = PermanentError("always fails")
            await self.stream.publish(range(30))
            await sink.until_stored(set(range(30)) - {1})
            await self.until(lambda: flow.stats("source").dead_lettered, "a dead letter")
            assert await flow.stop()
            letters = flow["letters"].data
            assert [number_of(dead_letter_format.read(letter)[1].payload.view()) for letter in letters] == [1]
            assert (letters[0]["error"], sink.attempts.count(1)) == ("always fails", 2)
        async with self.running(dead_letter=chain) as flow:
            await self.stream.publish([30])
            await self.until(lambda: 30 in numbers_in(flow["sink"]))
            assert 1 not in numbers_in(flow["sink"]) and not flow["letters"].events

    async def test_ack_timeout_during_a_sink_outage_drops_nothing_under_max_deliver(self) -> None:
        async with self.running(sink_retry=_FOR_EVER, ack_timeout="200ms", max_deliver=2, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.refuse = {number: TransientError("down") for number in range(5)}
            await self.stream.publish(range(5))
            await self.until(
                lambda: flow.stats("source").dropped or min(map(sink.deliveries_of, range(5))) > 2,
                "each message to be delivered more often than max_deliver",
            )
            assert flow.stats("source").dropped == 0
            sink.refuse = {}
            await sink.until_stored(range(5))
            assert await flow.stop()

    async def test_with_one_in_flight_nothing_overtakes_a_message_that_times_out(self) -> None:
        async with self.running(sink_retry=_FOR_EVER, max_in_flight=1, ack_timeout="200ms", backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            sink.gate.clear()
            sink.refuse[1] = TransientError("down")
            await self.stream.publish([1, 2, 3])
            await self.until(lambda: sink.attempts and self.logged("Task failed"), "ack_timeout to pass")
            await self.stream.publish([4])
            assert sink.attempts == [1], "nothing may start beside an attempt that can still land"
            sink.gate.set()
            await self.until(lambda: sink.deliveries_of(1) >= 3, "the message to time out and come again")
            sink.refuse.clear()
            await sink.until_stored([1, 2, 3, 4])
            assert _is_in_order(sink.attempts) and sink.stored == [1, 2, 3, 4]

    async def test_large_messages_stop_the_intake_at_max_bytes_and_then_drain(self) -> None:
        padding, fitting = "x" * 50_000, 10
        async with self.running(max_bytes=fitting * len(padding)) as flow:
            # A source may judge from the last messages how many to ask for.
            sink, inlet = await self.reading(flow, padding), _inlet_of(flow)
            take, in_flow = flow["sink"].behave, []

            def measure(event: object) -> object:
                in_flow.append(inlet.unfinished)
                return take(event)

            await self.until(lambda: not inlet.unfinished)
            flow["sink"].behave = measure
            sink.gate.clear()
            await self.stream.publish_large(range(100), padding)
            await self.until(lambda: len(sink.attempts) >= fitting // 2, "the first large messages")
            await self.stream.publish([100])
            sink.gate.set()
            await sink.until_stored(range(101))
            # The last message may pass the limit, and small ones fit beside it.
            assert max(in_flow) <= fitting + 2, "the source went on past max_bytes"
            assert len(sink.stored) == 101

    async def test_a_flow_restart_with_a_stalled_sink_loses_nothing(self) -> None:
        async with self.running(config={"shutdown_timeout": "2s"}, max_in_flight=20, backoff=_QUICK) as flow:
            sink = await self.reading(flow)
            stalled = flow["sink"]
            sink.gate.clear()
            await self.stream.publish(range(50))
            await self.until(lambda: len(sink.attempts) >= 10)
            _inlet_of(flow).crash(PermanentError("a task died"))
            await self.until(lambda: flow["sink"] is not stalled, "the flow to restart")
            await self.until(lambda: set(range(50)) <= set(numbers_in(flow["sink"])), "all 50 messages to come again")
            assert (flow.runner.restarts, flow.stats("source").dropped) == (1, 0)

    @pytest.mark.timeout(400)
    async def test_kills_a_broker_restart_and_a_sink_outage_lose_nothing(
        self, record_property: Callable[[str, object], None]
    ) -> None:
        total, part = self.messages, self.messages // 8
        async with Receiver() as receiver:
            tasks = [
                self.task("source", retry={"initial_backoff": "200ms", "max_backoff": "1s"}),
                {"script": {"name": "dedup", "code": _DEDUP, "max_in_flight": 16}},
                {"buffer": {"name": "batch", "size": 100, "timeout": "100ms"}},
                receiver.task(),
            ]
            # Under one pod name, as a restarted container is, a leader need not wait for its own lease to lapse.
            with self.in_a_child(tasks, POD_NAME="worker-0") as worker:
                await worker.ready()
                await self.prime(lambda: receiver.counts)

                async def under_way(start: int) -> None:
                    """Publishes the next part, and returns when some of it has arrived and the rest is in flight."""
                    await self.stream.publish(range(start, start + part))
                    await eventually(lambda: max(receiver.counts) > start + part * 2 // 25, 2 * self.patience)

                for start in range(0, 5 * part, part):
                    await under_way(start)
                    worker.kill()
                    await worker.start().ready()
                await under_way(5 * part)
                await self.stream.stop_broker()
                await self.stream.start_broker()
                await under_way(6 * part)
                await receiver.stop()
                await self.stream.publish(range(7 * part, total))
                await self.until(lambda: worker.metric("flowgen_source_messages_total", outcome="failed"))
                await receiver.start()
                await eventually(lambda: receiver.has(range(total)), 2 * self.patience)
                assert await worker.terminate() == 0
        record_property("duplicates", receiver.duplicates())
        print(f"{self.task_type}: {total} delivered, {receiver.duplicates()} duplicates")
        assert receiver.duplicates() < total / 2

    async def test_sigterm_under_load_yields_no_duplicates(self) -> None:
        total = self.messages * 3 // 20
        async with Receiver() as receiver:
            buffer = {"buffer": {"name": "batch", "size": 7, "timeout": "100ms"}}
            with self.in_a_child([self.task("source"), buffer, receiver.task()]) as worker:
                await worker.ready()
                await self.prime(lambda: receiver.counts)
                receiver.open.clear()
                await self.stream.publish(range(total))
                await self.until(lambda: receiver.held >= 10)
                worker.process.terminate()
                await eventually(lambda: worker.logs("Stopping"))
                receiver.open.set()
                assert await worker.exited() == 0
                assert not receiver.has(range(total)), "the stop came in the middle of the stream"
                worker.start()
                await self.until(lambda: receiver.has(range(total)))
                assert await worker.terminate() == 0
        assert not (repeats := receiver.duplicates()), (
            f"{repeats} messages came twice; does `finish` send the last acks?"
        )
