"""What holds for single events holds for records that travel in runs."""

import asyncio
import contextlib
import gc
import itertools
import weakref

import pytest

from flowgen.api import Json, PermanentError, Processor, RunResults
from flowgen.observability.taps import sample
from flowgen.tasks.core.buffer import Buffer
from flowgen.tasks.core.config import BufferConfig
from flowgen.tasks.script.config import ScriptConfig
from flowgen.tasks.script.script import Script
from tests.engine.run_sink import RunSink, RunSinkConfig, assert_at_rest
from tests.health.support import after
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, MemorySource, reading, task_types

both_modes = pytest.mark.parametrize("mode", ["queue", "stream"])


class Inline(Processor):
    """It passes records on in their runs, except those in `slow`, which wait for `gate`."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.slow, self.odd, self.gate, self.seen, self.shown = (), (), asyncio.Event(), [], 0

    def process(self, event):
        self.seen.append(event.data)
        return self._later(event) if event.data in self.slow else self.output(event, event.payload)

    async def _later(self, event):
        await self.gate.wait()
        return self.output(event, event.payload)

    def process_run(self, run, seconds):
        self.shown += len(run)
        numbers = (run.preview(index).data for index in range(len(run)))
        plain = list(itertools.takewhile(lambda n: n not in self.slow and n not in self.odd, numbers))
        self.seen += plain
        return RunResults(run.data[: len(plain)])


def script(code="event.data", name="script", **fields):
    return {"script": {"name": name, "code": code, "max_in_flight": 2, **fields}}


def inline(name="inline", **fields):
    return {"inline": {"name": name, "max_in_flight": 2, **fields}}


def sink(name="sink", **fields):
    return {"run_sink": {"name": name, "max_in_flight": 8, **fields}}


def buffer(**fields):
    return {"buffer": {"name": "buffer", "size": 100, "timeout": "1h", **fields}}


@contextlib.asynccontextmanager
async def in_runs(*tasks, config=None, types=None, **source):
    broker = Broker()
    with task_types(run_sink=(RunSink, RunSinkConfig), inline=(Inline, RunSinkConfig), **(types or {})):
        async with reading(broker, *tasks, source={"longest_run": 1000, **source}, config=config) as flow:
            yield broker, flow


async def turns(count=30):
    for _ in range(count):
        await asyncio.sleep(0)


async def finished(broker, flow):
    await eventually(lambda: broker.is_done() and not flow["source"].inlet.unfinished, 5)
    assert not flow.runner.restarts, flow.runner.last_death
    await assert_at_rest(flow.runner.graphs[0])


def given_up(logs):
    return [int(entry["event"].split()[4]) for entry in logs if entry["event"].startswith("Gave up")]


@both_modes
async def test_a_record_that_a_script_refuses_fails_alone_and_is_not_run_twice(mode, logs):
    code = 'if event.data == 5 { print("seen"); throw "bad"; } event.data'
    async with in_runs(script(code), sink(max_in_flight=64), mode=mode, max_deliver=1) as (broker, flow):
        broker.publish(*range(20))
        await finished(broker, flow)
        assert sorted(flow["sink"].stored) == [n for n in range(20) if n != 5] and flow["sink"].came_in_runs
        assert (flow.stats("script").received, flow.stats("script").failed) == (20, 1)
    assert given_up(logs) == [5] and [entry["event"] for entry in logs].count("seen") == 1


@both_modes
async def test_a_record_that_a_sink_refuses_fails_alone_and_is_written_once(mode, logs):
    written = []

    def store(event):
        written.append(event.data)
        if event.data == 5:
            raise PermanentError("bad")

    async with in_runs(sink(), mode=mode, max_deliver=1) as (broker, flow):
        flow["sink"].store = store
        broker.publish(*range(20))
        await finished(broker, flow)
        assert sorted(written) == list(range(20)) and flow["sink"].came_in_runs == 20
    assert given_up(logs) == [5]


@pytest.mark.parametrize(
    ("task", "odd"),
    [
        (script("ctx.meta.len() + event.data"), (None, None, {"odd": object()}, None)),
        (script(when="event.meta.len() > 0"), (None, None, {"odd": object()}, None)),
        (script("event.subject"), ("\udc80", None, None, None)),
        (script("event.timestamp"), (None, None, None, 2**70)),
    ],
)
async def test_a_record_whose_envelope_a_script_cannot_read_fails_alone(task, odd, logs, monkeypatch):
    def arrivals(source, keys, plain=MemorySource._arrivals):
        return plain(source, keys)._replace(envelope_of=lambda at: odd if keys[at] == 5 else (None, None, None, None))

    monkeypatch.setattr(MemorySource, "_arrivals", arrivals)
    async with in_runs(task, sink(), max_deliver=1) as (broker, flow):
        broker.publish(*range(20))
        await finished(broker, flow)
        assert len(flow["sink"].stored) == 19
    assert given_up(logs) == [5]


@pytest.mark.parametrize("tasks", [[script(), script(name="second"), sink()], [inline(), sink()], [inline()]])
async def test_no_more_events_pass_the_source_than_without_runs(tasks):
    passed = []
    for longest_run in (0, 1000):
        async with in_runs(*tasks, longest_run=longest_run) as (broker, flow):
            for task in flow.runner.graphs[0].tasks:
                if isinstance(task, Inline):
                    task.slow = range(100)
                elif isinstance(task, RunSink):
                    task.hang()
            broker.publish(*range(100))
            inlet, last = flow["source"].inlet, flow.runner.graphs[0].nodes[-1]
            await eventually(lambda: last.waiting or flow.runner.graphs[0].nodes[0].waiting)  # noqa: B023
            await turns()
            passed.append(inlet.unfinished - inlet.queued)
            assert flow.stats("source").emitted == passed[-1]
            for task in flow.runner.graphs[0].tasks:
                if isinstance(task, Inline):
                    task.gate.set()
                elif isinstance(task, RunSink):
                    task.hang(False)
            await finished(broker, flow)
    assert passed[1] <= passed[0]


async def test_a_sink_with_order_by_writes_one_record_of_a_key_at_a_time():
    async with in_runs(script(max_in_flight=1), sink(order_by="{{event.data.key}}")) as (broker, flow):
        broker.publish(*({"key": "same", "n": n} for n in range(20)))
        await finished(broker, flow)
        assert [data["n"] for data in flow["sink"].stored] == list(range(20)) and flow["sink"].most_open == 1


async def test_into_keeps_the_input_of_a_task_that_takes_runs():
    async with in_runs(inline(into="copy"), sink()) as (broker, flow):
        broker.publish(*[{"n": 1}] * 8)
        await finished(broker, flow)
        assert flow["sink"].stored == [{"n": 1, "copy": {"n": 1}}] * 8


async def test_a_rate_limit_holds_records_back():
    async with in_runs(sink(rate_limit="1/h"), config={"shutdown_timeout": "10ms"}) as (broker, flow):
        broker.publish(*range(8))
        await eventually(lambda: flow.stats("sink").received == 8)
        await turns()
        assert flow["sink"].stored == [0]


async def test_a_buffer_flushes_at_its_byte_budget():
    async with in_runs(buffer(max_bytes=30), sink(max_in_flight=1)) as (broker, flow):
        batches = flow["sink"].stored
        broker.publish(*range(100, 135))
        await eventually(lambda: flow.stats("buffer").received == 35)
    assert [data["batch_size"] for data in batches] == [10, 10, 10, 5]


async def test_branches_see_the_same_order_while_their_parent_has_a_slow_event():
    tasks = [inline(), inline("left", max_in_flight=1), sink("a"), sink("b", depends_on=["inline"])]
    async with in_runs(*tasks) as (broker, flow):
        arrived = []
        flow["b"].begin = lambda event: arrived.append(event.data) or 1
        flow["inline"].slow, flow["left"].slow = [0], [1]
        broker.publish(*range(8))
        await eventually(lambda: 1 in flow["left"].seen)
        flow["inline"].gate.set()
        await turns()
        flow["left"].gate.set()
        await finished(broker, flow)
        assert flow["left"].seen == arrived


@both_modes
async def test_records_time_out_in_a_sink_and_are_taken_back_at_the_source(mode, logs):
    async with in_runs(sink(), mode=mode, ack_timeout="30ms", backoff=["1h"]) as (broker, flow):
        flow["sink"].hang()
        broker.publish(*range(20))
        await eventually(lambda: flow.stats("source").nacked == 20)
        assert flow["source"].inlet.unfinished == flow["sink"].came_in_runs == 8  # the late copies keep their places
        flow["sink"].hang(False)
        await eventually(lambda: not flow["source"].inlet.unfinished)
        assert sorted(flow["sink"].stored) == list(range(8))
        assert (broker.position, broker.ended("ack")) == (0, [])


@both_modes
async def test_records_time_out_in_a_buffer_and_are_not_blamed(mode, logs):
    async with in_runs(buffer(size=20), sink(), mode=mode, ack_timeout="30ms", max_deliver=1) as (broker, flow):
        broker.publish(*range(10))
        await finished(broker, flow)
        assert flow.stats("source").nacked >= 10 and not given_up(logs)
        assert flow["sink"].stored[0]["batch"][:10] == list(range(10))


@both_modes
async def test_a_stop_drains_runs_at_the_source_in_a_sink_and_in_a_buffer(mode):
    tasks = [script(), sink(), buffer(depends_on=["script"]), sink("batches")]
    async with in_runs(*tasks, mode=mode, config={"shutdown_timeout": "10s"}) as (broker, flow):
        writer, batches = flow["sink"], flow["batches"]
        writer.hang()
        broker.publish(*range(40))
        await eventually(lambda: writer.open)
        flow.worker.stop()
        await eventually(lambda: flow["source"].inlet.exhausted)
        writer.hang(False)
        assert await flow.finished and broker.is_done()
    assert sorted(writer.stored) == list(range(40)) and writer.came_in_runs
    assert batches.stored == [{"batch": list(range(40)), "batch_size": 40, "flush_reason": "shutdown"}]


async def test_an_abort_hands_each_record_back_once_and_in_order(logs):
    tasks = [script(), sink(max_in_flight=30), buffer(depends_on=["script"]), sink("batches")]
    async with in_runs(*tasks, config={"shutdown_timeout": "50ms"}) as (broker, flow):
        writer, graph = flow["sink"], flow.runner.graphs[0]
        writer.hang()
        broker.publish(*range(60))
        await eventually(lambda: len(writer.open) == 30)
        assert not await flow.stop()
        writer.hang(False)
        await turns()
    assert broker.answers == {key: ["retry"] for key in range(60)}
    begun = [key for key in broker.answers if key < 30]
    assert begun == sorted(begun)
    inlet = graph.sources[0][1]
    assert not (inlet.unfinished or inlet.unsettled or inlet.moving or inlet.bytes or inlet.queued)


@pytest.mark.parametrize("first", [script(), inline(), inline(when="true")])
async def test_a_closed_stream_takes_back_what_has_not_begun_and_moves_no_further(first):
    async with in_runs(first, sink(), mode="stream") as (broker, flow):
        task = flow.runner.graphs[0].tasks[1]
        task.slow = range(40)
        flow["sink"].hang()
        broker.publish(*range(40))
        await eventually(lambda: flow.stats(task.name).received)
        await turns()
        begun = flow.stats(task.name).received
        await flow["source"].finish()
        flow["sink"].hang(False)
        if isinstance(task, Inline):
            task.gate.set()
        await eventually(lambda: not flow["source"].inlet.unfinished)
        await assert_at_rest(flow.runner.graphs[0])
        stored = sorted(flow["sink"].stored)
        assert stored == list(range(begun if task.config.when is None else 8)) and broker.position == 0


@pytest.mark.parametrize("index", [0, 1, 2])
async def test_a_tap_sees_the_records_of_runs(index, monkeypatch):
    monkeypatch.setattr("flowgen.observability.taps.SECONDS_OF_A_SAMPLE", 0)
    async with in_runs(script(), sink()) as (broker, flow):
        outlet = flow.runner.graphs[0].outlets[index]
        sampling = asyncio.create_task(sample([outlet], patience=5))
        await eventually(lambda: outlet.is_watched)
        broker.publish(*range(8))
        assert (await sampling).origin.task_id == index
        await finished(broker, flow)
        before = flow["sink"].came_in_runs
        broker.publish(*range(8))
        await finished(broker, flow)
        assert flow["sink"].came_in_runs > before


async def test_health_names_a_sink_that_hangs_on_a_run(logs):
    async with in_runs(script(), sink()) as (broker, flow):
        flow["sink"].hang()
        broker.publish(*range(8))
        await eventually(lambda: flow.runner.graphs[0].nodes[-1].jobs, 5)
        assert flow["sink"].came_in_runs and after(flow, 600) == ("Stalled", "sink")
        flow["sink"].hang(False)
        await finished(broker, flow)


@pytest.mark.parametrize("field", ["code", "when"])
async def test_a_slow_script_lets_the_event_loop_turn(field, monkeypatch):
    """With no time to spend, no record may follow another in the same turn."""
    monkeypatch.setattr("flowgen.engine.runs.feeder.TIME_SLICE", 0)
    monkeypatch.setattr("flowgen.engine.entrance.TIME_SLICE", 0)
    async with in_runs(script(**{field: "event.data >= 0"})) as (broker, flow):
        broker.publish(*range(40))
        counts = [0]
        async with asyncio.timeout(5):
            while not broker.is_done():
                await asyncio.sleep(0)
                counts.append(flow.stats("script").received)
    assert max(later - earlier for earlier, later in itertools.pairwise(counts)) <= 2


async def test_a_task_that_often_stops_early_is_not_shown_the_whole_run_each_time():
    async with in_runs(inline(), buffer(size=2000)) as (broker, flow):
        flow["inline"].odd = set(range(5, 2000, 6))
        broker.publish(*range(2000))
        await finished(broker, flow)
        assert flow["inline"].seen == list(range(2000)) and 0 < flow["inline"].shown < 4 * 2000


class Tracked(Json):
    __slots__ = ("__weakref__",)


@pytest.mark.parametrize(("mode", "survivors_fail"), [("queue", False), ("stream", False), ("stream", True)])
async def test_a_record_that_stays_does_not_keep_the_data_of_its_run(mode, survivors_fail, logs, monkeypatch):
    """`max_bytes` counts only unfinished messages, so the others must leave the memory."""
    alive = weakref.WeakSet()

    def arrivals(source, keys, plain=MemorySource._arrivals):
        data = [Tracked({"n": key, "text": "x" * 1000}) for key in keys]
        alive.update(data)
        return plain(source, keys)._replace(data=data, sizes=[1000] * len(keys))

    monkeypatch.setattr(MemorySource, "_arrivals", arrivals)
    code = "if event.data.n % 20 != 0 { return (); } " + ('throw "bad"' if survivors_fail else "event")
    options = {"mode": mode, "max_bytes": 100_000, "longest_run": 20, "backoff": ["1h"]}
    async with in_runs(script(code), buffer(size=1000), **options) as (broker, flow):
        for burst in range(1, 31):
            broker.publish(*range(20))
            await eventually(lambda: flow.stats("script").received == 20 * burst)  # noqa: B023
        await turns()
        gc.collect(1)
        assert 30 <= len(alive) <= 150


class Doubling(Script):
    def process(self, event):
        return self.output(event, Json(2 * event.data))


class Counting(Buffer):
    def combine(self, events, partition, reason):
        return Json(len(events))


async def test_a_subclass_that_knows_nothing_of_runs_is_not_passed_by():
    types = {"doubling": (Doubling, ScriptConfig), "counting": (Counting, BufferConfig)}
    doubling, counting = {"name": "doubling", "code": "event"}, {"name": "counting", "size": 8}
    for task, expected in [({"doubling": doubling}, list(range(0, 16, 2))), ({"counting": counting}, [8])]:
        async with in_runs(task, sink(), types=types) as (broker, flow):
            broker.publish(*range(8))
            await finished(broker, flow)
            assert sorted(flow["sink"].stored, key=lambda data: isinstance(data, int) and data) == expected
