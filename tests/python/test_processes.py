import os
import signal

import psutil
import pytest

from tests.python.harness import data_of, failure_of, python
from tests.support.flows import WorkerProcess, eventually, through


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        ("os._exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed: Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was killed, perhaps for lack of memory"),
    ],
)
async def test_a_crash_fails_its_own_event_and_not_the_one_beside_it(crash, cause, tmp_path):
    code = f"""
        import os, resource, signal, time
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def process(event):
            if event.data == "crash":
                {crash}
            while not os.path.exists(event.data):
                time.sleep(0.01)
            return "done"
    """
    async with through(python(code, "process", max_in_flight=2)) as send:
        beside = send.flow["in"].send(str(tmp_path / "go"))
        failure = await failure_of(send("crash"))
        assert (str(failure), failure.permanent) == (f"the function's process {cause}", True)
        (tmp_path / "go").touch()
        assert (await beside).failure is None


async def test_a_crash_is_noticed_although_a_forked_process_remains_and_that_is_ended(tmp_path):
    code = """
        import multiprocessing, os, pathlib, time

        def process(event):
            (forked := multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])).start()
            pathlib.Path(event.data).write_text(str(forked.pid))
            os._exit(3)
    """
    async with through(python(code, "process", timeout="10s")) as send:
        assert str(await failure_of(send(str(tmp_path / "pids")))) == "the function's process exited with code 3"
        [forked] = await pids_in(tmp_path / "pids")
        await eventually(lambda: is_gone(forked))


async def test_a_process_is_reused_replaced_if_it_died_idle_and_ended_with_its_flow():
    async with through(python("import os\ndef process(event): return os.getpid()", "process")) as send:
        [first], [again] = await data_of(send()), await data_of(send())
        assert first == again != os.getpid()
        os.kill(first, signal.SIGKILL)
        await eventually(lambda: not psutil.pid_exists(first))
        [second] = await data_of(send())
    assert second != first and is_gone(second)


HOLDS_THE_GIL = """
    import os, pathlib, re, subprocess

    def process(event):
        helper = subprocess.Popen(["sleep", "100"])
        pathlib.Path(event.data).write_text(f"{os.getpid()} {helper.pid}")
        re.match("(a+)+$", "a" * 33 + "b")
"""


async def pids_in(file):
    await eventually(lambda: file.exists() and file.read_text())
    return [int(pid) for pid in file.read_text().split()]


async def test_a_timeout_ends_the_process_and_those_that_it_started(tmp_path):
    async with through(python(HOLDS_THE_GIL, "process", timeout="1s")) as send:
        assert "timeout" in str(await failure_of(send(str(tmp_path / "pids"))))
        pids = await pids_in(tmp_path / "pids")
        await eventually(lambda: all(map(is_gone, pids)))


async def test_no_process_outlives_a_killed_worker(tmp_path):
    source = {"generate": {"name": "in", "count": 1, "payload": str(tmp_path / "pids")}}
    with WorkerProcess(tmp_path, [source, python(HOLDS_THE_GIL, "process", name="py")]) as worker:
        pids = await pids_in(tmp_path / "pids")
        assert not any(map(is_gone, pids))
        worker.kill()
        await eventually(lambda: all(map(is_gone, pids)), 10)
