import importlib.util
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowgen.conformance.harness import child
from flowgen.conformance.harness.blocking import blocking_calls
from flowgen.conformance.harness.file_store import FileBackend
from flowgen.flows.catalogue import StandIn
from tests.support.flows import FLOWGEN, REPOSITORY, Probe, ProbeConfig, WorkerProcess
from tools.lock import wanted


def test_running_a_flow_imports_neither_the_suites_nor_pytest():
    command = [sys.executable, "-X", "importtime", *FLOWGEN[1:], "run", REPOSITORY / "examples/demo/orders.yaml"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}
    assert "flowgen.runtime.worker" in imported and not imported & {"flowgen.conformance", "pytest"}


@pytest.mark.parametrize("image", ["worker", "operator"])
def test_the_images_do_without_pytest(image):
    assert [requirement for requirement in wanted()[image] if requirement.startswith("pytest")] == []


async def test_the_file_store_keeps_what_was_written_without_being_closed(tmp_path):
    first, second = FileBackend(tmp_path / "state"), FileBackend(tmp_path / "state")
    state = await first.open("flow")
    for key, ttl in (("kept", None), ("timed", 3600), ("expired", -1), ("deleted", None)):
        await state.cache.put(key, b"1", ttl)
    await state.cache.delete("deleted")
    await state.cursors.compare_and_set("source", b"2", None)
    await state.cursors.compare_and_set("source", b"refused", None)

    state = await second.open("flow")

    assert await state.cache.list() == ["kept", "timed"] and (await state.cache.get("timed")).expires
    assert (await state.cursors.get("source")).value == b"2"
    assert await (await second.open("another")).cache.list() == []
    await first.close()
    await second.close()


def test_handing_work_to_a_busy_pool_does_not_count_as_waiting_but_waiting_for_it_does():
    released = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        with blocking_calls() as handing:
            pool.submit(released.wait)
            pool.submit(released.wait)
        with blocking_calls() as waiting:
            released.wait(0.001)
        released.set()

    assert not handing and waiting


def test_a_class_that_a_child_cannot_import_is_refused_with_the_reason():
    class Local(Probe):
        pass

    with pytest.raises(TypeError, match="define Local outside any function"):
        child.program(StandIn("own", "", implemented_by=Local, model=ProbeConfig))


async def test_a_child_runs_a_class_from_a_file_that_is_not_on_the_path(tmp_path):
    (file := tmp_path / "hidden.py").write_text(
        "from flowgen.api import Processor\n"
        "class Own(Processor):\n"
        "    def process(self, event):\n"
        "        self.log.info('It ran')\n"
    )
    spec = importlib.util.spec_from_file_location("nowhere.hidden", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, spec.name, module)
        program = child.program(StandIn("own", "", implemented_by=module.Own, model=ProbeConfig))
    tasks = [{"generate": {"name": "once", "count": 1, "interval": "1ms"}}, {"own": {"name": "own"}}]
    with WorkerProcess(tmp_path / "worker", tasks, program=program) as worker:
        assert await worker.exited() == 0 and worker.logs("It ran")
