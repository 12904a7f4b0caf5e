import pytest
from structlog.testing import capture_logs

from tests.python.harness import QUICK_RETRIES, data_of, failure_of, in_every_mode, off_the_loop, python
from tests.support.flows import eventually, running, through

FEED, SINK = {"feed": {"name": "in"}}, {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}


@in_every_mode
async def test_a_traceback_has_the_users_file_and_lines_and_none_of_ours(run_in, tmp_path):
    (tmp_path / "score.py").write_text(
        "def rows(event):\n    return event.table\n\n"
        "def process(event):\n    try:\n        rows(event)\n    except Exception as error:\n"
        "        raise ValueError('no rows') from error\n"
    )
    task = {"python": {"code": {"resource": "score.py"}, "run_in": run_in, "retry": QUICK_RETRIES}}
    with capture_logs() as logs:
        async with through(task, resources=tmp_path) as send:
            failure = await failure_of(send(7))
    assert (str(failure), failure.permanent) == ("ValueError: no rows (score.py, line 8, in process)", True)
    [line] = [line for line in logs if line["event"] == "Task failed"]
    assert line["attempts"] == 1
    assert [text.strip() for text in line["exception"].splitlines() if text.startswith("  File")] == [
        'File "score.py", line 6, in process',
        'File "score.py", line 2, in rows',
        'File "score.py", line 8, in process',
    ]
    assert "    return event.table\n" in line["exception"]


@pytest.mark.parametrize(
    ("raised", "cause", "is_permanent"),
    [
        ("TransientError('down', retry_after='0')", "down", False),
        ("TransientError('down', retry_after=None)", "down", False),
        ("Down()", "", False),
        ("ExceptionGroup('', [TransientError('down'), ExceptionGroup('', [Down()])])", "down", False),
        ("ExceptionGroup('', [TransientError('down'), KeyError('a')])", "KeyError: 'a'", True),
    ],
)
async def test_an_outage_is_retried_however_it_is_raised_unless_a_bug_comes_with_it(raised, cause, is_permanent):
    code = f"""
        from flowgen.api import TransientError

        class Down(TransientError):
            def __init__(self): pass

        def process(event): raise {raised}
    """
    with capture_logs() as logs:
        async with through(python(code, retry=QUICK_RETRIES)) as send:
            failure = await failure_of(send())
    assert (failure.permanent, str(failure).startswith(cause)) == (is_permanent, True)
    assert [line["attempts"] for line in logs if line["event"] == "Task failed"] == [1 if is_permanent else 5]


@in_every_mode
@pytest.mark.parametrize(
    "form", ["def process(event): {}", "def process(event): yield 1; {}", "async def process(event): {}"]
)
async def test_whatever_is_raised_fails_only_its_event_and_permanently(form, run_in):
    kinds = ["SystemExit", "KeyboardInterrupt", "GeneratorExit", "StopIteration", "CancelledError", "ConnectionError"]
    code = "from asyncio import CancelledError\ndef fail(kind):\n    if kind: raise eval(kind)(3)\n"
    async with through(python(code + form.format("fail(event.data)"), run_in, timeout="20s")) as send:
        for kind in kinds:
            failure = await failure_of(send(kind))
            assert failure.permanent and kind in str(failure)
        await send("")


@in_every_mode
async def test_a_function_that_changes_its_input_harms_no_sibling_and_no_retry(run_in):
    code = """
        from flowgen.api import TransientError
        seen = []

        def process(event, ctx):
            seen.append([list(event.data["items"]), list(ctx.meta["tags"])])
            event.data["items"].clear()
            ctx.meta["tags"].clear()
            if len(seen) < 3:
                raise TransientError("not yet")
            return seen
    """
    sibling = {"probe": {"name": "sibling", "depends_on": ["in"]}}
    async with running([FEED, python(code, run_in, name="py", retry=QUICK_RETRIES), SINK, sibling]) as flow:
        assert (await flow["in"].send({"items": [1]}, meta={"tags": ["a"]})).failure is None
        assert flow["sink"].data == [[[[1], ["a"]]] * 3]
        [event] = flow["sibling"].events
        assert (event.data, event.meta["tags"]) == ({"items": [1]}, ["a"])


@in_every_mode
async def test_a_retry_of_a_generator_starts_again_with_the_same_ids(run_in):
    code = """
        from flowgen.api import TransientError
        failures = [TransientError("not yet")]

        def process(event):
            yield "a"
            if failures:
                raise failures.pop()
            yield "b"
    """
    async with through(python(code, run_in, retry=QUICK_RETRIES)) as send:
        assert [(e.id, e.data) for e in await send(id="m")] == [("m-0", "a"), ("m-0", "a"), ("m-1", "b")]


@pytest.mark.parametrize(("handles", "transient_is_handled"), [(True, True), ("permanent", False)])
async def test_it_takes_failed_events_only_when_told_to(handles, transient_is_handled):
    failing = "import flowgen.api\ndef process(event): raise getattr(flowgen.api, event.data)('no', status=503)"
    handler = "def process(event): return [event.error, event.meta['failure']['status']]"
    bystander = python("def process(event): return 1")
    async with through(python(failing), bystander, python(handler, "process", handles_failed=handles)) as send:
        handled = [["no (test/t0, line 2, in process)", 503]]
        assert await data_of(send("PermanentError")) == handled
        if transient_is_handled:
            assert await data_of(send("TransientError")) == handled
        else:
            assert not (await failure_of(send("TransientError"))).permanent


@pytest.mark.parametrize(
    ("run_in", "code"),
    [
        ("thread", "import time\ndef process(event): time.sleep(event.data); return 1"),
        ("thread", "import asyncio\nasync def process(event): await asyncio.sleep(event.data); return 1"),
        ("loop", "import asyncio\nasync def process(event): await asyncio.sleep(event.data); yield 1"),
        ("process", "def process(event):\n    while event.data: pass\n    return 1"),
    ],
)
async def test_a_call_that_passes_its_timeout_fails_and_frees_its_slot(run_in, code):
    async with through(python(code, run_in, timeout="500ms", max_in_flight=1)) as send:
        failure = await failure_of(send(5))
        assert (str(failure), failure.permanent) == ("the function gave no result within its timeout of 0.5s", True)
        assert await data_of(send(0)) == [1]


async def test_stuck_threads_are_bounded_and_later_events_are_not_blamed(monkeypatch):
    monkeypatch.setattr("flowgen.tasks.python.in_worker.MAX_STUCK_THREADS", 1)
    code = "import threading\ndef process(event): threading.Event().wait(10)"
    async with through(python(code, timeout="100ms", max_in_flight=1)) as send:
        failures = [await failure_of(send()) for _ in range(3)]
    assert [failure.permanent for failure in failures] == [True, True, False]
    assert "still hold their threads" in str(failures[-1])


async def test_an_event_behind_an_async_call_that_blocks_is_not_blamed():
    async with through(python("import time\nasync def process(event): time.sleep(5)", timeout="300ms")) as send:
        assert [(await failure_of(send())).permanent for _ in range(2)] == [True, False]


@in_every_mode
async def test_a_generator_waits_for_the_next_task_and_that_wait_is_not_timed(run_in, tmp_path):
    code = f"""
        def process(event):
            for n in range(20):
                with open({str(tmp_path / "made")!r}, "a") as made:
                    made.write("x")
                yield n
    """
    clock = {
        "python": {"name": "clock", "code": "import time\ndef process(event): time.sleep(0.7)", "depends_on": ["in"]}
    }
    sink = {"probe": {"name": "sink", "max_in_flight": 1}}
    async with running([FEED, python(code, run_in, name="py", timeout="500ms"), sink, clock]) as flow:
        gate, sent = flow["sink"].stall(), flow["in"].send({})
        await eventually(lambda: flow.stats("clock").filtered)
        assert len((tmp_path / "made").read_text()) <= 3
        gate.set()
        assert (await sent).failure is None
        assert flow["sink"].data == list(range(20))


async def test_a_generator_stays_on_one_thread_and_is_closed_when_its_flow_stops(tmp_path):
    code = f"""
        import pathlib, threading

        def process(event):
            try:
                while True:
                    yield threading.get_ident()
            finally:
                pathlib.Path({str(tmp_path / "closed")!r}).touch()
    """
    async with running([FEED, python(code, name="py"), SINK], {"shutdown_timeout": "50ms"}) as flow:
        flow["in"].send({})
        await eventually(lambda: len(flow["sink"].events) > 20)
        assert len(set(flow["sink"].data)) == 1
    await eventually((tmp_path / "closed").exists)


@off_the_loop
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"code": "import not_there\nprocess = 1"}, "No module named 'not_there' (test/py, line 1, in <module>)"),
        ({"code": "import sys\ndef setup(p): sys.exit(2)\ndef process(e): 1"}, "setup failed: SystemExit: 2 (test/py"),
        ({"code": "process = 1"}, "'process' is int, not a function"),
        ({"code": "process = lambda: 1"}, "process must take (event) or (event, ctx)"),
        ({"function": "json:lodas"}, "it defines no 'lodas'. Did you mean 'load"),
    ],
)
async def test_code_that_cannot_be_loaded_or_set_up_keeps_the_flow_from_starting(fields, cause, run_in):
    async with running([FEED, {"python": {"name": "py", "run_in": run_in, **fields}}], ready=False) as flow:
        assert await flow.finished is False
        assert cause in flow.worker.watched["test"].start_error


@off_the_loop
async def test_a_transient_error_in_setup_is_tried_again_before_the_worker_is_ready(run_in, tmp_path):
    code = """
        import os, flowgen.api

        def setup(params):
            if not os.path.exists(params["file"]):
                raise flowgen.api.TransientError("no model yet")

        def process(event): return 1
    """
    task = python(code, run_in, name="py", params={"file": str(tmp_path / "model")})
    async with running([FEED, task], ready=False) as flow:
        await eventually(lambda: "no model yet" in str(flow.worker.obstacles()))
        (tmp_path / "model").touch()
        await flow.ready()
