"""The package in examples/plugin, installed as a user would."""

import re
import shutil

import pytest

from tests.conformance.outside import pytest_in
from tests.plugins.support import plugin
from tests.support.flows import REPOSITORY, eventually, running, through
from tests.support.plugins import EXAMPLE
from tools.api_reference import undocumented

pytestmark = pytest.mark.usefixtures("example_plugin")


def test_it_passes_the_conformance_suites(tmp_path):
    shutil.copy(EXAMPLE / "test_conformance.py", tmp_path)
    outcomes = pytest_in(tmp_path, "test_conformance.py")
    assert {name.partition("::")[0] for name in outcomes} == {"TestTail", "TestAppend"}
    assert [failure for failure in outcomes.values() if failure] == ["skipped: the service has no bad input"]


async def test_the_source_waits_for_whole_lines_and_notices_a_new_file(tmp_path):
    (file := tmp_path / "log").write_text('1\n\n{"half":')
    source = plugin("jsonl_tail", {"path": str(file), "poll_interval": "5ms"})
    async with running([source, {"probe": {"name": "sink"}}]) as flow:
        await eventually(lambda: flow["sink"].data == [1])
        with file.open("a") as log:
            log.write("2}\r\n")
        await eventually(lambda: flow["sink"].data == [1, {"half": 2}])
        (tmp_path / "new").write_text('"a first line that is longer than the old file"\n')
        (tmp_path / "new").rename(file)
        await eventually(lambda: len(flow["sink"].data) == 3)
        assert (flow["sink"].data[2][:7], flow.stats("it").gaps) == ("a first", 1)


async def test_the_sink_does_not_join_its_line_to_one_that_was_cut_short(tmp_path):
    (file := tmp_path / "out").write_text('{"cut')
    async with through(plugin("jsonl_append", {"path": str(file)})) as send:
        [event] = await send({"n": 1})
    assert (file.read_text(), event.data) == ('{"cut\n{"n":1}\n', {"offset": 6})


def test_the_manual_shows_its_dockerfile_and_entry_points_as_they_are():
    page = (REPOSITORY / "docs/writing/plugins.md").read_text()
    for language, file in (("dockerfile", "Dockerfile"), ("toml", "pyproject.toml")):
        [block] = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)
        assert block in (EXAMPLE / file).read_text()


def test_the_reference_explains_every_name_and_method_of_the_api():
    assert undocumented() == []
