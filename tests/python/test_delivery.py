"""With a source that delivers again."""

from flowgen.store.memory import MemoryBackend
from tests.python.harness import data_of, in_every_mode, off_the_loop, python
from tests.support.flows import eventually, running, through
from tests.support.memory_broker import Broker, reading

SINK = {"probe": {"name": "sink"}}


@in_every_mode
async def test_a_bad_message_in_a_batch_becomes_a_dead_letter_and_the_rest_go_on(run_in):
    code = "def process(event): yield from [12 // n for n in event.data['batch']]"
    (broker := Broker()).publish(1, 0, 3, 4)
    buffer = {"buffer": {"name": "batch", "size": 4, "timeout": "50ms"}}
    async with reading(broker, buffer, python(code, run_in, name="py"), SINK, dead_letter={"after": 1}) as flow:
        await eventually(broker.is_done)
        assert sorted(flow["sink"].data) == [3, 4, 12]
        [letter] = flow["letters"].data
        assert (letter["data"], letter["failed_task"]) == (0, "py")
        assert letter["error"].startswith("ZeroDivisionError")


@off_the_loop
async def test_a_call_that_outlasts_ack_timeout_is_made_again_and_its_message_is_not_lost(run_in, tmp_path):
    code = f"""
        import os, time

        def process(event, ctx):
            if ctx.cache.get("seen") is None:
                ctx.cache.put("seen", 1)
                while not os.path.exists({str(tmp_path / "go")!r}):
                    time.sleep(0.01)
                return event.data
    """
    (broker := Broker()).publish("a")
    async with reading(broker, python(code, run_in, name="py"), SINK, source={"ack_timeout": "300ms"}) as flow:
        await eventually(lambda: broker.deliveries[0] > 1)
        assert not broker.is_done()
        (tmp_path / "go").touch()
        await eventually(broker.is_done)
        assert "a" in flow["sink"].data


@off_the_loop
async def test_a_message_that_was_under_way_at_a_stop_is_not_acked(run_in, tmp_path):
    code = f"import time\ndef process(event):\n    open({str(tmp_path / 'began')!r}, 'w').close()\n    time.sleep(5)"
    (broker := Broker()).publish("a")
    async with reading(broker, python(code, run_in, name="py")):
        await eventually((tmp_path / "began").exists)
    assert not broker.is_done()


async def test_a_restart_keeps_the_cache_and_sets_the_code_up_afresh():
    code = """
        calls = []

        def process(event, ctx):
            calls.append(1)
            ctx.cache.put("n", int(ctx.cache.get("n") or 0) + 1)
            return [len(calls), ctx.cache.get("n")]
    """
    backend = MemoryBackend()
    for stored in ("1", "2"):
        async with through(python(code), backend=backend) as send:
            assert await data_of(send()) == [[1, stored]]


async def test_reading_an_inbox_file_again_adds_no_output_file(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("n\n1\n2\n")
    tasks = [
        {"object_store_inbox": {"name": "in", "path": f"{tmp_path.as_uri()}/in/*.csv", "min_age": "0s"}},
        python("def process(event):\n    for row in range(2): yield event.table.slice(row, 1)", name="py"),
        {"object_store": {"name": "out", "operation": "write", "path": f"{tmp_path.as_uri()}/out"}},
    ]
    for _ in range(2):  # each run has an empty store, and so reads the file
        async with running(tasks) as flow:
            await eventually(lambda flow=flow: flow.stats("in").acked)
        assert len([file for file in (tmp_path / "out").rglob("*") if file.is_file()]) == 2
