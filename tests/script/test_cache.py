import asyncio
import time

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.store.interface import Backend, FlowState
from flowgen.store.memory import MemoryBackend, MemoryStore
from tests.script.harness import answer, error_of, outputs, refusal, result_of, scripted, tasks
from tests.script.test_examples import DEDUP
from tests.support.flows import eventually, running

PUT_OR_GET = 'if "put" in event.data { ctx.cache.put("k", event.data.put); } [ctx.cache.get("k")]'


class DistantStore(MemoryStore, Backend):
    """The memory store behind a link that takes time, and that a test can hold or cut."""

    def __init__(self):
        super().__init__()
        self.down = set()
        self.gates = {"get": asyncio.Event(), "put": asyncio.Event()}
        self.waiting = {"get": 0, "put": 0}
        self.ttls = {}
        for gate in self.gates.values():
            gate.set()

    async def open(self, identity):
        return FlowState(self, MemoryStore(), MemoryStore())

    async def _travel(self, operation):
        self.waiting[operation] += 1
        await asyncio.sleep(0.001)
        await self.gates[operation].wait()
        self.waiting[operation] -= 1
        if operation in self.down:
            raise TransientError("the store is unreachable")

    async def get(self, key):
        entry = await super().get(key)
        await self._travel("get")
        return entry

    async def put(self, key, value, ttl=None):
        await self._travel("put")
        self.ttls[key] = ttl
        await super().put(key, value, ttl)

    async def text(self, key):
        entry = await super().get(key)
        return entry and entry.value.decode()


@pytest.fixture
def store():
    return DistantStore()


def hold_each(flow):
    """Each event waits at the sink for its own future in the returned list, whose exception fails it."""
    verdicts = []

    async def wait(event):
        verdicts.append(asyncio.get_running_loop().create_future())
        await verdicts[-1]

    flow["sink"].behave = wait
    return verdicts


async def send_and_hold(flow, verdicts, data):
    count = len(verdicts)
    message = flow["feed"].send(data)
    await eventually(lambda: len(verdicts) > count)
    return message


async def test_every_operation(store):
    code = """
    let c = ctx.cache;
    c.put("a.1", 5); c.put("a.2", #{n: [1.5]}, 60); c.put("b", "é"); c.delete("a.old");
    [c.get("a.1"), c.get("a.2"), c.get("a.old"), c.get("none"), c.list_keys("a."), c.put("", ""), c.get("")]
    """
    for key in ("a.old", "a.kept"):
        await store.put(key, b"1")
    expected = ["5", '{"n":[1.5]}', None, None, ["a.1", "a.2", "a.kept"], True, ""]
    assert await result_of(code, backend=store) == expected
    assert await store.list() == ["", "a.1", "a.2", "a.kept", "b"]
    assert 50 < store.ttls["a.2"] <= 60
    assert store.ttls["a.1"] is None


@pytest.mark.parametrize(
    ("code", "message"),
    [('put("k", ())', "cannot hold ()"), ('put("k", 1, 0)', "at least 1 second"), ("get(())", "must be a string")],
)
async def test_bad_arguments(code, message):
    assert message in await error_of(f"ctx.cache.{code}")


async def test_flows_do_not_share_keys():
    backend = MemoryBackend()
    for identity, passed in [("one", 1), ("two", 1), ("one", 0)]:
        async with running(tasks(DEDUP), identity=identity, backend=backend) as flow:
            assert len(await outputs(flow, {"id": 1})) == passed


async def test_deduplication_loses_nothing_when_the_sink_fails_once(store):
    async with scripted(DEDUP, backend=store) as flow:
        sink = flow["sink"]

        def fail_once(event):
            sink.behave = sink.forward
            raise TransientError("down")

        sink.behave = fail_once
        assert (await flow["feed"].send({"id": 1})).failure.task == "sink"
        assert await store.list() == []
        assert await answer(flow, {"id": 1}) == {"id": 1}
        assert await outputs(flow, {"id": 1}) == []


@pytest.mark.parametrize("original_succeeds", [True, False])
async def test_a_duplicate_shares_the_fate_of_the_original(original_succeeds):
    async with scripted(DEDUP) as flow:
        verdicts = hold_each(flow)
        original = await send_and_hold(flow, verdicts, {"id": 1})
        duplicate = flow["feed"].send({"id": 1})
        await eventually(lambda: flow.stats("script").filtered)
        assert not duplicate.done()
        verdicts[0].set_result(None) if original_succeeds else verdicts[0].set_exception(PermanentError("no"))
        assert [(await message).failure is None for message in (original, duplicate)] == [original_succeeds] * 2


COUNT_AND_PASS_THE_FIRST = 'let n = parse_int(ctx.cache.get("n") ?? "0") + 1; ctx.cache.put("n", n); if n == 1 { n }'


@pytest.mark.parametrize("first_succeeds", [True, False])
async def test_a_write_is_not_stored_before_all_that_it_was_built_on_has_succeeded(store, first_succeeds):
    feed, script, sink = tasks(COUNT_AND_PASS_THE_FIRST, max_in_flight=1)
    feed["feed"]["max_in_flight"] = 2000
    async with running({"tasks": [feed, script, sink]}, backend=store) as flow:
        verdicts = hold_each(flow)
        first = await send_and_hold(flow, verdicts, None)
        later = [flow["feed"].send(None) for _ in range(1100)]  # a chain that is deeper than the stack
        await eventually(lambda: flow.stats("script").filtered == len(later))
        assert await store.text("n") is None
        assert not any(message.done() for message in later)
        verdicts[0].set_result(None) if first_succeeds else verdicts[0].set_exception(PermanentError("no"))
        assert {(await message).failure is None for message in (first, *later)} == {first_succeeds}
        assert await store.text("n") == ("1101" if first_succeeds else None)


async def test_a_write_that_was_built_on_a_failure_is_dropped_while_its_message_goes_on(store):
    feed, script, sink = tasks(COUNT_AND_PASS_THE_FIRST, max_in_flight=1)
    archive = {"probe": {"name": "archive", "depends_on": ["feed"]}}
    async with running({"tasks": [feed, script, sink, archive]}, backend=store) as flow:
        verdicts, archived = hold_each(flow), asyncio.Event()
        first = await send_and_hold(flow, verdicts, None)

        async def wait(event):
            await archived.wait()

        flow["archive"].behave = wait
        second = flow["feed"].send(None)
        await eventually(lambda: flow.stats("script").filtered)
        verdicts[0].set_exception(PermanentError("no"))
        await first
        again = await send_and_hold(flow, verdicts, None)
        verdicts[1].set_result(None)
        archived.set()
        assert [(await message).failure is None for message in (second, again)] == [False, True]
        assert await store.text("n") == "1"


async def test_the_write_of_a_failed_message_is_dropped_while_it_waits_for_an_earlier_one(store):
    feed, script, sink = tasks(COUNT_AND_PASS_THE_FIRST, max_in_flight=1)
    check = {"script": {"name": "check", "code": 'if event.data == "bad" { throw "no"; }', "depends_on": ["feed"]}}
    async with running({"tasks": [feed, script, sink, check]}, backend=store) as flow:
        verdicts = hold_each(flow)
        first = await send_and_hold(flow, verdicts, "good")
        bad = flow["feed"].send("bad")
        await eventually(lambda: flow.stats("script").filtered and flow.stats("check").failed)
        later = flow["feed"].send("good")
        await eventually(lambda: flow.stats("script").filtered == 2)
        verdicts[0].set_result(None)
        assert [(await message).failure is None for message in (first, bad, later)] == [True, False, True]
        assert await store.text("n") == "2"


async def test_duplicates_that_run_at_once_do_not_both_pass(store):
    async with scripted(DEDUP, backend=store, max_in_flight=4) as flow:
        store.gates["get"].clear()
        messages = [flow["feed"].send({"id": 1}) for _ in range(4)]
        await eventually(lambda: store.waiting["get"] == 4)
        store.gates["get"].set()
        assert [(await message).failure for message in messages] == [None] * 4
        assert flow["sink"].data == [{"id": 1}]


async def test_get_then_put_loses_no_update_across_tasks_and_instances(store):
    code = 'let n = parse_int(ctx.cache.get("n") ?? "0") + 1; ctx.cache.put("n", n); n'
    feed, script, sink = tasks(code, max_in_flight=8)
    steps = [feed, script, {"script": {"name": "again", "code": code}}, sink]
    async with running({"tasks": steps, "parallel_instances": 2}, backend=store) as flow:
        feeds = [graph.tasks[0] for graph in flow.runner.graphs]
        await eventually(lambda: all(feed.inlet for feed in feeds))
        for message in [feed.send(None) for _ in range(30) for feed in feeds]:
            assert (await message).failure is None
    assert await store.text("n") == "120"


async def test_the_later_put_wins_when_acks_come_out_of_order(store):
    async with scripted(PUT_OR_GET, backend=store) as flow:
        verdicts = hold_each(flow)
        first = await send_and_hold(flow, verdicts, {"put": "first"})
        second = await send_and_hold(flow, verdicts, {"put": "second"})
        assert await store.text("k") is None
        verdicts[1].set_result(None)
        await second
        flow["sink"].behave = flow["sink"].forward
        assert await answer(flow, {}) == ["second"]
        verdicts[0].set_result(None)
        await first
    assert await store.text("k") == "second"


async def test_a_failed_later_put_uncovers_the_earlier_one(store):
    async with scripted(PUT_OR_GET, backend=store) as flow:
        verdicts = hold_each(flow)
        first = await send_and_hold(flow, verdicts, {"put": "first"})
        second = await send_and_hold(flow, verdicts, {"put": "second"})
        verdicts[1].set_exception(PermanentError("no"))
        await second
        flow["sink"].behave = flow["sink"].forward
        assert await answer(flow, {}) == ["first"]
        verdicts[0].set_result(None)
        await first
    assert await store.text("k") == "first"


async def test_a_script_that_throws_writes_nothing(store):
    await error_of('ctx.cache.put("k", 1); throw "no"', backend=store)
    assert await store.list() == []


async def test_writes_are_stored_together_and_before_the_ack(store):
    async with scripted(DEDUP, backend=store) as flow:
        store.gates["put"].clear()
        messages = [flow["feed"].send({"id": id}) for id in range(20)]
        await eventually(lambda: store.waiting["put"] == 20)
        assert not any(message.done() for message in messages)
        store.gates["put"].set()
        assert [(await message).failure for message in messages] == [None] * 20


async def test_an_outage_is_transient_and_cannot_be_caught(store):
    code = 'try { return [ctx.cache.get("k")]; } catch { return "caught"; }'
    await store.put("k", b"v")
    store.down.add("get")
    async with scripted(code, backend=store, retry={"max_attempts": 1000, "initial_backoff": "1ms"}) as flow:
        message = flow["feed"].send(None)
        await eventually(lambda: flow.stats("script").retries)
        store.down.clear()
        assert (await message).failure is None
        assert flow["sink"].data == [["v"]]


async def test_a_write_that_cannot_be_stored_fails_the_message(store):
    async with scripted(DEDUP, backend=store) as flow:
        store.down.add("put")
        failure = (await flow["feed"].send({"id": 1})).failure
        assert (failure.task, failure.permanent) == ("script", False)
        store.down.clear()
        assert await answer(flow, {"id": 1}) == {"id": 1}


async def test_a_staged_value_expires_too(store):
    code = 'if event.data { ctx.cache.put("k", "v", 1); } [ctx.cache.get("k")]'
    async with scripted(code, backend=store) as flow:
        verdicts = hold_each(flow)
        began = time.monotonic()
        writer = await send_and_hold(flow, verdicts, True)
        flow["sink"].behave = flow["sink"].forward

        async def has_expired():
            return await answer(flow, False) == [None]

        await eventually(has_expired)
        assert time.monotonic() - began >= 1
        verdicts[0].set_result(None)
        await writer
    assert await store.list() == []


async def test_immediate_operations_are_atomic_across_workers(store):
    code = '[ctx.cache.put_if_absent("leader", event.data, 60), ctx.cache.increment("n", 2)]'
    async with scripted(code, backend=store, max_in_flight=4) as one, scripted(code, backend=store) as two:
        for message in [flow["feed"].send(n) for n in range(15) for flow in (one, two)]:
            assert (await message).failure is None
        results = one["sink"].data + two["sink"].data
    assert sum(won for won, _ in results) == 1
    assert sorted(total for _, total in results) == list(range(2, 61, 2))


async def test_immediate_operations_outlive_a_failure_and_see_earlier_writes(store):
    code = """
    ctx.cache.put("n", 5); ctx.cache.put("held", 1); ctx.cache.delete("old");
    throw `${ctx.cache.increment("n")} ${ctx.cache.put_if_absent("held", 2)} ${ctx.cache.put_if_absent("old", 3)}`;
    """
    await store.put("old", b"1")
    assert (await error_of(code, backend=store)).startswith("6 false true")
    assert [await store.text(key) for key in ("n", "held", "old")] == ["6", None, "3"]


async def test_increment_refuses_what_is_not_an_integer(store):
    await store.put("text", b"abc")
    await store.put("full", b"9223372036854775807")
    async with scripted("ctx.cache.increment(event.data)", backend=store) as flow:
        for key in ("text", "full"):
            assert f'cannot increment "{key}"' in await refusal(flow, key)


@pytest.mark.parametrize("original_succeeds", [True, False])
async def test_a_redelivery_shares_the_fate_of_its_running_original_even_if_the_script_emits(original_succeeds):
    code = """
    let unseen = [];
    for id in event.data {
        if ctx.cache.get(id) == () { unseen.push(id); ctx.cache.put(id, "1"); }
    }
    unseen
    """
    feed, script, sink = tasks(code)
    async with running([feed, script, {"iterate": {"name": "each"}}, sink]) as flow:
        verdicts = hold_each(flow)
        original = await send_and_hold(flow, verdicts, ["a"])
        assert not original.delivery.withdraw()  # as at ack_timeout, or when a partition is taken away
        again = flow["feed"].send(["a"])
        await eventually(lambda: flow.stats("each").received == 2)
        verdicts[0].set_result(None) if original_succeeds else verdicts[0].set_exception(PermanentError("no"))
        assert ((await again).failure is None) == original_succeeds
