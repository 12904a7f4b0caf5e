import asyncio

import pytest

from flowgen.api import PermanentError
from tests.python.harness import QUICK_RETRIES, data_of, failure_of, off_the_loop, python
from tests.support.flows import eventually, running, through

every_way_to_wait = pytest.mark.parametrize(
    ("run_in", "is_async"), [("thread", False), ("process", False), ("loop", True), ("thread", True), ("process", True)]
)
DEDUPLICATE = """
    async def process(event, ctx):
        if await ctx.cache.get(event.data) is None:
            await ctx.cache.put(event.data, 1, 60)
            return event.data
"""


def written(code, is_async):
    return code if is_async else code.replace("async ", "").replace("await ", "")


@every_way_to_wait
async def test_the_cache_and_resources_are_those_of_scripts(run_in, is_async, tmp_path):
    (tmp_path / "rates.csv").write_text("eur,1")
    code = """
        async def process(event, ctx):
            cache = ctx.cache
            await cache.put("a.1", {"n": 1})
            await cache.put("a.2", "two")
            await cache.delete("a.2")
            return [
                await cache.get("script"), await cache.get("a.1"), await cache.list_keys("a."),
                await cache.put_if_absent("claim", "x"), await cache.put_if_absent("claim", "y"),
                await cache.increment("n"), await cache.increment("n", 5, ttl_seconds=60),
                await ctx.resource.get("rates.csv"), await ctx.resource.get("missing"),
            ]
    """
    before = {"script": {"code": 'ctx.cache.put("script", "hi"); 1'}}
    after = {"script": {"code": '[event.data, ctx.cache.get("a.1")]'}}
    async with through(before, python(written(code, is_async), run_in), after, resources=tmp_path) as send:
        assert await data_of(send()) == [[["hi", '{"n":1}', ["a.1"], True, False, 1, 6, "eur,1", None], '{"n":1}']]


@every_way_to_wait
async def test_a_write_is_dropped_with_its_message_so_deduplication_loses_nothing(run_in, is_async):
    def refuse(event):
        raise PermanentError("no")

    async with through(python(written(DEDUPLICATE, is_async), run_in)) as send:
        sink = send.flow["sink"]
        sink.behave = refuse
        await failure_of(send("a"))
        sink.behave = sink.forward
        assert (await data_of(send("a")), await data_of(send("a"))) == (["a"], [])


async def test_a_filtered_duplicate_fails_with_the_original_that_is_still_under_way():
    async with through(python(DEDUPLICATE)) as send:
        flow, gate = send.flow, asyncio.Event()

        async def refuse_later(event):
            await gate.wait()
            raise PermanentError("no")

        flow["sink"].behave = refuse_later
        original = flow["in"].send("a")
        await eventually(lambda: flow["sink"].events)
        duplicate = flow["in"].send("a")
        await eventually(lambda: flow.stats("t0").filtered)
        gate.set()
        assert (await original).failure and (await duplicate).failure


@off_the_loop
async def test_the_writes_of_a_failed_attempt_are_dropped(run_in):
    code = """
        from flowgen.api import TransientError
        failures = [TransientError("not yet")]

        def process(event, ctx):
            yield [ctx.cache.get("k")]
            ctx.cache.put("k", "set")
            if failures:
                raise failures.pop()
    """
    async with through(python(code, run_in, retry=QUICK_RETRIES)) as send:
        assert (await data_of(send()), await data_of(send())) == ([[None], [None]], [["set"]])


async def test_a_race_is_a_transient_failure_and_never_a_silent_second_call():
    code = """
        import threading
        both_have_read = threading.Barrier(2, timeout=20)
        calls = []

        def process(event, ctx):
            calls.append(1)
            count = int(ctx.cache.get("count") or 0)
            if len(calls) <= 2:
                both_have_read.wait()
            ctx.cache.put("count", count + 1)
            return [count + 1, len(calls)]
    """
    async with through(python(code, max_in_flight=2)) as send:
        deliveries = [await sent for sent in [send.flow["in"].send({}) for _ in range(2)]]
        [failure] = [delivery.failure for delivery in deliveries if delivery.failure]
        assert not failure.permanent and "another event changed a cache key" in failure.message
        assert await data_of(send()) == [[2, 3]]


@pytest.mark.parametrize(
    ("run_in", "call", "cause"),
    [
        ("loop", "get('k')", "ctx.cache has to wait, which a plain function on the loop cannot"),
        ("thread", "get(7)", "TypeError: a key must be text, not int"),
        ("thread", "put('k', 1, 0)", "ttl_seconds must be a number above zero"),
        ("process", "put('k', 'a') or ctx.cache.increment('k')", "increment needs a key that holds an integer"),
    ],
)
async def test_a_wrong_use_of_the_cache_fails_at_its_line(run_in, call, cause):
    code = f"def use(ctx): return ctx.cache.{call}\ndef process(event, ctx): return use(ctx)"
    async with through(python(code, run_in)) as send:
        failure = await failure_of(send())
    assert failure.permanent and cause in str(failure) and str(failure).endswith("(test/t0, line 1, in use)")


@off_the_loop
async def test_a_context_that_is_kept_past_its_call_is_refused(run_in):
    code = "kept = []\ndef process(event, ctx):\n    kept.append(ctx)\n    kept[0].cache.put('k', 1)"
    async with running([{"feed": {"name": "in"}}, python(code, run_in, name="py", retry={"max_attempts": 1})]) as flow:
        assert (await flow["in"].send({})).failure is None
        assert "this call has ended" in (await flow["in"].send({})).failure.message


@pytest.mark.parametrize("run_in", ["thread", "process"])
async def test_setup_is_given_the_text_of_resources(run_in, tmp_path):
    (tmp_path / "model.json").write_text('\ufeff{"note": "{{env.HOME}}"}')
    code = "def setup(params): return params\ndef process(event, ctx): return ctx.state"
    fields = {"code": code, "run_in": run_in, "params": {"n": 1}, "params_from": {"model": {"resource": "model.json"}}}
    async with through({"python": fields}, resources=tmp_path) as send:
        (event,) = await send()
    assert event.data == {"n": 1, "model": '{"note": "{{env.HOME}}"}'}
