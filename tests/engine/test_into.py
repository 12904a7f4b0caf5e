import asyncio

import pyarrow
import pytest

from flowgen.api import Arrow, Deferred, Json, TransientError
from flowgen.engine import enriching
from tests.support.flows import Failed, running, through

TASKS = [
    {"feed": {"name": "in"}},
    {"probe": {"name": "look", "into": "found", "retry": {"max_attempts": 2, "initial_backoff": "1ms"}}},
    {"probe": {"name": "sink"}},
]


async def found(flow):
    before = len(flow["sink"].events)
    if failure := (await flow["in"].send({"n": 1}, id="i", subject="s", meta={"m": 1})).failure:
        return failure.message
    (event,) = flow["sink"].events[before:]
    assert (event.id, event.subject, event.meta["m"], event.data["n"]) == ("i", "s", 1, 1) and "own" not in event.meta
    return event.data["found"]


async def test_one_event_goes_on_whichever_way_the_task_answers():
    async with running(TASKS) as flow:
        look = flow["look"]

        def out(event, value):
            return look.output(event, value if isinstance(value, Arrow) else Json(value), "other", "other", {"own": 1})

        async def later(event):
            return out(event, "later")

        async def pages(event):
            yield out(event, [1, 2])
            yield out(event, Arrow(pyarrow.record_batch({"a": [3]})))
            yield out(event, 4)

        def deferred(event):
            result = Deferred()
            asyncio.get_running_loop().call_soon(result.succeed, out(event, "deferred"))
            return result

        for behave, expected in [
            (lambda event: out(event, {"a": 1}), {"a": 1}),
            (lambda event: None, None),
            (lambda event: iter([]), []),
            (later, "later"),
            (deferred, "deferred"),
            (lambda event: Deferred(), "the task dropped its Deferred without settling it"),
            (pages, [1, 2, {"a": 3}, 4]),
        ]:
            look.behave = behave
            assert await found(flow) == expected


@pytest.mark.parametrize("resumes", [True, False])
async def test_a_retry_neither_repeats_nor_loses_what_was_gathered(resumes):
    async with running(TASKS) as flow:
        look = flow["look"]

        def pages(event):
            done = look.context.progress(event, list) if resumes else []
            for number in range(len(done), 4):
                if number == 2 and len(look.events) == 1:
                    raise TransientError("503")
                done.append(number)
                yield look.output(event, Json([number]))

        look.behave = pages
        assert await found(flow) == [0, 1, 2, 3]
        assert not flow.runner.graphs[0].nodes[0].enricher._earlier


async def test_a_result_past_the_limit_fails_the_event():
    async with running(TASKS) as flow:
        flow["look"].behave = lambda event: iter(lambda: flow["look"].output(event, Json([0] * 1000)), None)
        assert f"more than {enriching.MAX_VALUES:,} values" in await found(flow)


async def test_data_that_is_no_map_fails_before_the_task_runs():
    async with running(TASKS) as flow:
        failure = (await flow["in"].send([1])).failure
        assert failure.permanent and "not a map" in failure.message and not flow["look"].events


@pytest.mark.parametrize(("code", "expected"), [("[]", []), ("[1]", [1]), ("[[1], [2]]", [[1], [2]])])
async def test_a_script_that_returns_events_always_gives_a_list(code, expected):
    async with through({"script": {"code": f"ctx.meta.seen = true; {code}", "returns": "events", "into": "x"}}) as send:
        (event,) = await send({"n": 1})
        assert event.data == {"n": 1, "x": expected}


async def test_a_failure_in_the_task_is_the_events():
    async with through({"script": {"code": 'throw "no"', "into": "x"}}) as send:
        with pytest.raises(Failed, match="no"):
            await send()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("1.json", {"a": 1}), ("9*.json", []), ("1*.json", [{"a": 1}]), ("*.json", [{"a": 1}, {"a": 2}])],
)
async def test_a_wildcard_read_gives_a_list_however_many_files_match(tmp_path, name, expected):
    for number in (1, 2):
        (tmp_path / f"{number}.json").write_text(f'{{"a": {number}}}')
    read = {"operation": "read", "path": f"file://{tmp_path}/{name}", "into": "x", "rate_limit": "100/s"}
    async with through({"object_store": read}) as send:
        (event,) = await send({})
        assert event.data == {"x": expected}


async def test_a_write_that_partitions_by_a_column_gives_a_list_of_files(tmp_path):
    hive = {"enabled": True, "partition_keys": ["k"]}
    write = {"operation": "write", "path": f"file://{tmp_path}", "hive_partition_options": hive, "into": "x"}
    async with through({"object_store": write}) as send:
        (event,) = await send({"k": "a", "n": 1})
        assert ["k=a" in file["path"] for file in event.data["x"]] == [True]
