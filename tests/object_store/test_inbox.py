import asyncio
import json
import os
from pathlib import Path

import pyarrow
import pytest

from flowgen.api import Checking
from flowgen.engine.unfolding import unfolder_of
from flowgen.errors import PermanentError, TransientError
from flowgen.observability import taps
from flowgen.store.memory import MemoryBackend
from flowgen.tasks.object_store.config import ObjectStoreConfig, ObjectStoreInboxConfig
from tests.support.flows import eventually, flowgen, load, running

RAGGED = "n,t\n1,a\n2,b\n3,c,d\n"


@pytest.fixture
def local(folder_in):
    return folder_in("file")


def csv(numbers):
    return "n,t\n" + "".join(f"{n},a\n" for n in numbers)


def inbox(folder, *below, path="in/**", **fields):
    quick = {"interval": "30ms", "min_age": "0s", "backoff": ["20ms"]}
    source = {"name": "inbox", "path": f"{folder.url}/{path}", **folder.fields, **quick, **fields}
    return [{"object_store_inbox": source}, *below, {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}]


def numbers(flow):
    return [row["n"] for data in flow["sink"].data for row in data]


def problems(flow):
    return {problem.reason: problem.message for problem in flow["inbox"].context.flow.problems.values()}


async def settled(flow, acked):
    await eventually(lambda: flow.stats("inbox").acked == acked and flow["inbox"].backlog() == 0, 60)


def refuse(error):
    def behave(event):
        raise error

    return behave


@pytest.mark.parametrize("system", ["file", "s3", "gcs", "azure"])
async def test_good_files_move_on_and_a_bad_one_goes_to_quarantine(folder_in, system):
    folder = folder_in(system)
    for name, content in {"a.csv": csv([1]), "b.csv": RAGGED, "sub/c.csv": csv([2]), "done/a.csv": "other"}.items():
        folder.put(f"in/{name}", content)
    places = {"on_success": {"move_to": f"{folder.url}/in/done"}, "quarantine": f"{folder.url}/in/bad"}
    async with running(inbox(folder, **places)) as flow:
        await settled(flow, 3)
        assert sorted(numbers(flow)) == [1, 2]
        assert flow.stats("inbox").dead_lettered == 1
    files = folder.files()
    note = json.loads(files.pop("in/bad/b.csv.error.json"))
    assert f"{folder.url}/in/b.csv: line 4:" in note["error"] and note["rows_emitted"] == 0
    assert files.pop("in/bad/b.csv") == RAGGED.encode() and files.pop("in/done/sub/c.csv") == csv([2]).encode()
    assert files.pop("in/done/a.csv") == b"other"
    ((name, content),) = files.items()
    assert name.startswith("in/done/a-") and name.endswith(".csv") and content == csv([1]).encode()


async def test_kept_files_are_read_again_only_when_they_change(local):
    backend = MemoryBackend()
    local.put("in/a.csv", csv([1]))
    local.put("in/b.csv", RAGGED)
    async with running(inbox(local), backend=backend) as flow:
        await settled(flow, 2)
        await eventually(lambda: "b.csv: line 4" in problems(flow).get("FilesLeftUnread", ""))
    local.put("in/c.csv", csv([3]))
    async with running(inbox(local), backend=backend) as flow:
        await settled(flow, 1)
        assert numbers(flow) == [3] and "b.csv" in problems(flow)["FilesLeftUnread"]
        local.put("in/b.csv", csv([2]))
        await settled(flow, 2)
        assert numbers(flow) == [3, 2] and not problems(flow)
    async with running(inbox(local, on_success="delete"), backend=backend) as flow:
        await eventually(lambda: not local.files())
        local.put("in/d.csv", csv([4]))
        await settled(flow, 1)
        assert numbers(flow) == [4]
    cursors = (await backend.open("test")).cursors
    assert not any(
        [json.loads((await cursors.get(key)).value)["position"] for key in await cursors.list("inbox.files")]
    )


async def test_a_folder_that_goes_missing_is_an_outage_and_nothing_is_forgotten(local):
    local.put("in/a.csv", csv([1]))
    path = Path("/", local.location.key, "in")
    async with running(inbox(local)) as flow:
        await settled(flow, 1)
        path.rename(path.with_name("away"))
        await eventually(lambda: "SourceDisconnected" in problems(flow))
        assert flow["inbox"].backlog() is None
        local.put("away/b.csv", csv([2]))
        path.with_name("away").rename(path)
        await settled(flow, 2)
        assert numbers(flow) == [1, 2] and not problems(flow)


async def test_a_file_that_is_still_being_written_is_left_alone(local):
    local.put("in/a.csv", "n,t\n")
    path = Path("/", local.location.key, "in/a.csv")
    async with running(inbox(local, min_age="500ms", on_success="delete")) as flow:
        with path.open("a", buffering=1) as file:
            for n in range(60):
                file.write(f"{n},a\n")
                os.utime(path, (0, 0))  # as a copy that keeps times does
                await asyncio.sleep(0.02)
        await settled(flow, 1)
        assert numbers(flow) == list(range(60))


async def test_an_outage_quarantines_nothing_and_batches_come_again_as_they_were(local):
    local.put("in/a.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(5)) + "oops\n")
    os.utime(Path("/", local.location.key, "in/a.jsonl"), (1000, 1000))
    async with running(inbox(local, batch_size=2, quarantine=f"{local.url}/bad")) as flow:
        await settled(flow, 1)
        assert json.loads(local.files()["bad/a.jsonl.error.json"])["rows_emitted"] == len(numbers(flow)) == 4
        assert {event.timestamp for event in flow["sink"].events} == {1000 * 10**6}
        flow["sink"].events.clear()
        flow["sink"].behave = refuse(TransientError("down"))
        local.put("in/b.jsonl", local.files()["bad/a.jsonl"])
        await eventually(lambda: flow.stats("inbox").nacked >= 3)
        assert "in/b.jsonl" in local.files() and flow["inbox"].backlog() == 1
        flow["sink"].behave = lambda event: None
        await settled(flow, 2)
        assert len({event.id for event in flow["sink"].events}) == 2 and "bad/b.jsonl" in local.files()


async def test_a_large_file_is_read_as_fast_as_the_sink_takes_it_and_holds_back_no_other(local):
    gate, held = asyncio.Event(), []
    tasks = inbox(local, batch_size=2000)
    tasks[-1]["probe"]["max_in_flight"] = 1

    async def take(event):
        await gate.wait()
        order.append(event.meta["file"][-5:])
        flow["sink"].events.clear()
        held.append(pyarrow.total_allocated_bytes())

    order, before = [], pyarrow.total_allocated_bytes()
    async with running(tasks) as flow:
        flow["sink"].behave = take
        local.put("in/a.csv", "n,t\n" + f"1,{'x' * 100}\n" * 600_000)
        await eventually(lambda: flow.stats("inbox").emitted >= 3)
        local.put("in/b.csv", csv([2]))
        await eventually(lambda: flow.stats("inbox").received == 2)
        gate.set()
        await settled(flow, 2)
        assert flow.stats("inbox").emitted == 301
    assert order.index("b.csv") < 250 and max(held) - before < 25 * 2**20


@pytest.mark.parametrize(
    ("buffer", "sizes"),
    [
        ({"size": 4, "timeout": "1h"}, [4, 4, 2]),
        ({"size": 1000, "timeout": "1h"}, [10]),
        ({"flush_on_completion": True, "timeout": "1h", "size": 1000}, [10]),
    ],
)
async def test_a_buffer_waits_for_the_rest_of_a_file_and_no_longer(local, buffer, sizes):
    local.put("in/a.csv", csv(range(100)))
    tasks = inbox(local, {"buffer": {"name": "batch", **buffer}}, batch_size=10, max_in_flight=1, on_success="delete")
    async with running(tasks) as flow:
        await settled(flow, 1)
        assert [data["batch_size"] for data in flow["sink"].data] == sizes
    assert not local.files()


async def test_a_file_that_times_out_stops_being_read_and_comes_again(local):
    gate = asyncio.Event()
    tasks = inbox(local, batch_size=1, ack_timeout="1s", on_success="delete")
    tasks[-1]["probe"]["max_in_flight"] = 1
    async with running(tasks) as flow:
        flow["sink"].behave = lambda event: _after(gate)
        local.put("in/a.csv", csv(range(20)))
        await eventually(lambda: flow.stats("inbox").nacked)
        assert local.files()
        gate.set()
        await settled(flow, 1)
        assert set(numbers(flow)) == set(range(20)) and numbers(flow).count(19) == 1


async def _after(gate):
    await gate.wait()


async def test_a_dead_lettered_file_stays_and_a_replay_reads_it(local, tmp_path):
    letters = {"object_store": {"name": "letters", "operation": "write", "path": f"file://{tmp_path}/letters"}}
    tasks = inbox(local, batch_size=2, on_success="delete", quarantine=f"{local.url}/bad")
    async with running({"tasks": tasks, "dead_letter": {"after": 2, "tasks": [letters]}}) as flow:
        flow["sink"].behave = refuse(PermanentError("refused"))
        local.put("in/large.csv", csv(range(5)))
        local.put("in/small.csv", csv([5]))
        await settled(flow, 2)
        ids = {event.id for event in flow["sink"].events}
    assert list(local.files()) == ["in/large.csv", "in/small.csv"]
    tasks[-1] = local.task("write", "out", name="sink", format="jsonl")
    (tmp_path / "test.yaml").write_text(json.dumps({"flow": {"tasks": tasks}}))
    result = await asyncio.to_thread(flowgen, "replay", tmp_path / "test.yaml", tmp_path / "letters")
    assert result.returncode == 0, result.stderr
    out = {name: content for name, content in local.files().items() if name.startswith("out/")}
    assert set(out) == {f"out/{id}.jsonl" for id in ids}
    assert sorted(json.loads(line)["n"] for content in out.values() for line in content.splitlines()) == list(range(6))


async def test_a_move_that_fails_is_tried_again_and_the_file_is_not_read_again(local):
    local.put("done", "a file where the folder should be")
    local.put("in/a.csv", csv([1]))
    async with running(inbox(local, on_success={"move_to": f"{local.url}/done"})) as flow:
        await eventually(lambda: "CannotMoveFile" in problems(flow))
        Path("/", local.location.key, "done").unlink()
        await settled(flow, 1)
        await eventually(lambda: not problems(flow))
        assert numbers(flow) == [1] and list(local.files()) == ["done/a.csv"]


async def test_a_file_that_is_replaced_while_in_the_flow_is_not_deleted_unread(local):
    async with running(inbox(local, on_success="delete")) as flow:
        flow["sink"].behave = lambda event: local.put("in/a.csv", csv([2])) if event.data[0]["n"] == 1 else None
        local.put("in/a.csv", csv([1]))
        await settled(flow, 2)
        assert numbers(flow) == [1, 2] and not local.files()


def test_lint_refuses_to_move_files_to_where_they_are(local):
    with pytest.raises(AssertionError, match="the folder that the inbox reads"):
        load(inbox(local, on_success={"move_to": f"{local.url}/in/"}))


@pytest.mark.parametrize(("when", "taken"), [({}, [1, 2, 3]), ({"when": "event.data[0].n == 2"}, [2])])
async def test_each_branch_gets_the_batches_and_a_tap_shows_one(local, when, taken):
    branch = {"probe": {"name": "branch", "depends_on": ["inbox"], **when}}
    async with running([*inbox(local, batch_size=1), branch]) as flow:
        [(_, inlet)] = flow.runner.sources()
        await eventually(lambda: unfolder_of(inlet))
        asyncio.get_running_loop().call_soon(local.put, "in/a.csv", csv([1, 2, 3]))
        tapped = await taps.sample([inlet], 20)
        await settled(flow, 1)
        assert numbers(flow) == [1, 2, 3] and [data[0]["n"] for data in flow["branch"].data] == taken
        assert tapped.data in flow["sink"].data


async def test_a_file_that_is_read_again_adds_no_output_whatever_lies_between(local):
    local.put("in/a.json", '{"n": 1}')
    os.utime(Path("/", local.location.key, "in/a.json"), (10**9, 10**9))
    tasks = inbox(
        local,
        {"validate": {"name": "valid", "schema": {"type": "object"}, "when": "event.data.n > 0", "rate_limit": "99/s"}},
        {"script": {"name": "enrich", "code": "event.data.n + 1", "into": "next"}},
        {"script": {"name": "reshape", "code": "[event.data]"}},
        {"convert": {"name": "rows", "target_format": "arrow"}},
    )
    by_day = {"partition_keys": ["EventDate"]}
    tasks[-1] = local.task("write", "out", name="sink", format="parquet", hive_partition_options=by_day)
    for _ in range(2):
        async with running(tasks) as flow:
            await settled(flow, 1)
    (name,) = local.files().keys() - {"in/a.json"}
    assert name.startswith("out/year=2001/month=09/day=09/a.json-")


async def test_files_that_wait_their_turn_do_not_use_up_their_ack_timeout(local):
    gate = asyncio.Event()
    tasks = inbox(local, batch_size=1, ack_timeout="1h", min_age="1ms")
    tasks[-1]["probe"]["max_in_flight"] = 1
    async with running(tasks) as flow:
        flow["sink"].behave = lambda event: _after(gate)
        for n in range(0, 60, 5):
            local.put(f"in/{n}.csv", csv(range(n, n + 5)))
        await eventually(lambda: flow["inbox"].backlog() == 12 and flow.stats("inbox").emitted > 4)
        assert flow.stats("inbox").received == 4
        gate.set()
        await settled(flow, 12)
        assert sorted(numbers(flow)) == list(range(60))


async def test_a_looping_link_and_the_longest_name_hold_nothing_up(local):
    local.put("in/a.csv", csv([1]))
    local.put(f"in/{'b' * 251}.csv", RAGGED)
    Path("/", local.location.key, "in/loop.csv").symlink_to("loop.csv")
    async with running(inbox(local, on_success="delete", quarantine=f"{local.url}/bad")) as flow:
        await settled(flow, 2)
        assert numbers(flow) == [1]
    moved, note = sorted(local.files())
    assert moved.startswith("bad/bbb") and note == f"{moved}.error.json"


async def test_the_one_file_that_a_path_names_may_leave(local):
    local.put("in/a.csv", RAGGED)
    async with running(inbox(local, path="in/a.csv")) as flow:
        await eventually(lambda: "FilesLeftUnread" in problems(flow))
        Path("/", local.location.key, "in/a.csv").unlink()
        await eventually(lambda: not problems(flow))


@pytest.mark.parametrize(
    ("path", "out", "loops"),
    [
        ("in/**", "in/out", True),
        ("in/**/*.csv", "in", True),
        ("in", "in", True),
        ("in/*.csv", "in/out", False),
        ("in/*.json", "in", False),
        ("in/**", "in/bad/copies", False),
        ("in/**", "inner", False),
    ],
)
def test_lint_warns_of_a_write_that_the_inbox_would_read(path, out, loops):
    source = ObjectStoreInboxConfig(name="inbox", path=f"s3://b/{path}", quarantine="s3://b/in/bad")
    write = ObjectStoreConfig(name="out", operation="write", path=f"s3://b/{out}", format="csv")
    assert any("without end" in finding.message for finding in write.check(Checking(upstream=(source,)))) == loops
