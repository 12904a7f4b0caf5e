"""The code of docs/contributing/adding-a-task.md works as it stands."""

import importlib
import re
import sys

import pytest

from flowgen.api import PermanentError
from flowgen.conformance import ProcessorConformance, SourceConformance
from flowgen.flows.catalogue import StandIn
from tests.conformance.outside import pytest_in
from tests.conformance.page import FILES, PAGE, save_in
from tests.support.flows import Failed, eventually, running, through

SUITES = {"TestInsert": ProcessorConformance, "TestTail": SourceConformance, "TestOutbox": SourceConformance}


def test_every_block_is_a_file_that_imports_only_the_api_and_the_suites():
    assert len(FILES) == PAGE.count("```python")
    imported = set(re.findall(r"^(?:from|import) (flowgen\S*)", "".join(FILES.values()), re.MULTILINE))
    assert imported == {"flowgen.api", "flowgen.conformance"}
    assert re.findall(r"^class (Test\w+)", FILES["test_tables.py"], re.MULTILINE) == list(SUITES)


# A source's suite takes most of a minute, and tests/plugins runs one outside the checkout too.
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.long if SUITES[name] is SourceConformance else ()) for name in SUITES]
)
def test_its_tasks_pass_the_whole_suite_outside_the_checkout(name, tmp_path):
    [file] = re.findall(r"^pytest (\S+)$", PAGE, re.MULTILINE)
    outcomes = pytest_in(save_in(tmp_path), f"{file}::{name}")
    assert outcomes == {f"{name}::{case}": None for case in dir(SUITES[name]) if case.startswith("test_")}


@pytest.fixture
def documented(tmp_path, monkeypatch):
    """Gives the value of a name in one of the page's files."""
    monkeypatch.syspath_prepend(save_in(tmp_path))
    yield lambda file, name: getattr(importlib.import_module(file), name)
    for file in FILES:
        sys.modules.pop(file.removesuffix(".py"), None)


@pytest.fixture
def table(documented, tmp_path):
    table = documented("test_tables", "Table")(tmp_path / "test.db")
    yield table
    table.close()


def own(task, model):
    return [StandIn("own", "", implemented_by=task, model=model)]


def column(table, name):
    return [value for (value,) in table.database.execute(f"SELECT {name} FROM messages ORDER BY id")]


def refuse(data):
    def behave(event):
        if event.data == data:
            raise PermanentError("refused")

    return behave


async def test_its_deferred_passes_the_event_on(documented):
    types = own(documented("variants", "Delay"), documented("variants", "DelayConfig"))
    async with through({"own": {}}, types=types) as send:
        assert [event.data for event in await send({"n": 1})] == [{"n": 1}]


async def test_its_retry_goes_on_where_the_last_attempt_failed(documented, table):
    # SQLite reports the overflow as an operational error, which the page takes for transient.
    overflow = "WHEN new.label = 'b' BEGIN SELECT abs(-9223372036854775807 - 1); END"
    table.database.execute(f"CREATE TRIGGER refuse BEFORE INSERT ON messages {overflow}")
    types = own(documented("variants", "InsertEach"), documented("tables", "InsertConfig"))
    retry = {"max_attempts": "unlimited", "initial_backoff": "10ms", "max_backoff": "50ms"}
    async with through({"own": {"name": "own", "path": table.path, "retry": retry}}, types=types) as send:
        sent = send.flow["in"].send(["a", "b", "c"])
        await eventually(lambda: send.flow.stats("own").retries >= 2)
        table.database.execute("DROP TRIGGER refuse")
        assert (await sent).failure is None
    assert column(table, "label") == ["a", "b", "c"]


async def test_its_staged_row_is_written_only_for_a_message_that_succeeds(documented, table):
    types = own(documented("variants", "InsertWhenDone"), documented("tables", "InsertConfig"))
    async with through({"own": {"path": table.path}}, types=types) as send:
        send.flow["sink"].behave = refuse(1)
        with pytest.raises(Failed):
            await send(1)
        await send(2)
    assert column(table, "body") == [b"2"]


async def test_its_counting_source_ends_and_reports_what_failed(documented):
    types = own(documented("count", "Count"), documented("count", "CountConfig"))
    script = {"script": {"name": "take", "code": 'if event.data == 2 { throw "refused"; } event.data'}}
    tasks = [{"own": {"name": "count", "to": 3, "max_in_flight": 1}}, script, {"probe": {"name": "sink"}}]
    async with running(tasks, types=types, ready=False) as flow:
        assert not await flow.finished
        assert (flow["sink"].data, flow.stats("count").dropped) == ([1, 3], 1)
