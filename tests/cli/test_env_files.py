import json
import os

import pytest

from flowgen.cli import env_files
from flowgen.errors import PermanentError
from tests.support.flows import WorkerProcess, eventually, flowgen

CLEAN = """\
# a comment
export A=one two # note
B=p#ss=$word${A}
C="one\\ntwo # three"
D='C:\\new'
E=
F="Zoë
again"
"""
VALUES = {"A": "one two", "B": "p#ss=$word${A}", "C": "one\ntwo # three", "D": "C:\\new", "E": "", "F": "Zoë\nagain"}


@pytest.mark.parametrize("text", [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), "\n  " + CLEAN.rstrip() + "  "])
def test_a_file_gives_the_same_values_however_it_was_saved(tmp_path, text):
    (file := tmp_path / "a.env").write_bytes(text.encode())
    assert env_files.read([file]) == VALUES


@pytest.mark.parametrize(
    "line", [b"sesame", b"A: sesame", b'A="sesame', b'A="x" sesame', b"//x?sesame=1", b"A=sesame\0", b"A=sesame\xe9"]
)
def test_a_malformed_line_is_named_by_its_number_and_not_quoted(tmp_path, line):
    (file := tmp_path / "a.env").write_bytes(b"OK=1\r\n\r\n\r\n" + line + b"\r\nNEXT=2\r\n")
    with pytest.raises(PermanentError, match=r"a\.env:4: ") as raised:
        env_files.read([file])
    assert "sesame" not in str(raised.value)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(PermanentError, match="cannot read the env file"):
        env_files.read([file := tmp_path / "a.env"])
    file.write_text("A=" + "x" * 2**20)
    with pytest.raises(PermanentError, match="at most 1 MiB"):
        env_files.read([file])


def test_the_environment_wins_and_then_the_later_file(tmp_path):
    (tmp_path / "1.env").write_text("A=1\nB=1\nC=1")
    (tmp_path / "2.env").write_text("B=2\nC=2")
    (tmp_path / "s.rhai").write_text("[{{env.A}}, {{env.B}}, {{env.C}}]")
    files = ["--env-file", "1.env", "--env-file", "2.env"]
    assert flowgen("eval", "@s.rhai", *files, cwd=tmp_path, env=os.environ | {"C": "3"}).stdout == "[1,2,3]\n"


def test_lint_warns_of_variables_that_are_needed_only_later(tmp_path):
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/s.rhai").write_text('"{{env.IN_SCRIPT}} {{env.SET}}"')
    (tmp_path / "a.env").write_text("SET=1")
    (tmp_path / "f.yaml").write_text("""
flow:
  tasks:
    - generate: {name: tick, count: "{{env.SET}}"}
    - script: {name: say, code: {resource: s.rhai}}
    - http_request: {name: call, endpoint: "{{env.IN_FIELD}}/a", method: GET}
""")
    *warnings, total = flowgen("lint", "--env-file", "a.env", cwd=tmp_path).stdout.splitlines()
    assert [line.rpartition(" ")[2] for line in warnings] == ["IN_SCRIPT", "IN_FIELD"]
    assert total == "Checked 1 flow: 0 errors, 2 warnings."


async def test_watch_follows_the_file_and_keeps_the_last_good_version(tmp_path):
    (file := tmp_path / "a.env").write_text("WORD=first\nGONE=yes\nAPP_CACHE__TYPE=memory")
    code = "import os\ndef process(event, ctx): print(os.environ['WORD'], os.environ.get('GONE'))"
    tasks = [{"generate": {"name": "tick", "interval": "20ms"}}, {"python": {"name": "say", "code": code}}]
    with WorkerProcess(tmp_path, tasks, arguments=["--watch", "--env-file", file, "--state", "s.db"]) as worker:
        await eventually(lambda: worker.logs("first yes"))
        file.write_text("WORD=refused\nAPP_SHUTDOWN_TIMEOUT=soon")
        await eventually(lambda: worker.logs("nothing is reloaded"))
        so_far = len(worker.logs("first yes"))
        await eventually(lambda: len(worker.logs("first yes")) > so_far)
        file.write_text("WORD=second\nAPP_CACHE__TYPE=memory")
        await eventually(lambda: worker.logs("second None"))
        assert len(worker.logs("No earlier run is stored")) == 1, "--state holds through a reload"
        assert await worker.terminate() == 0


def test_text_survives_an_ascii_locale_and_a_variable_that_is_not_text(tmp_path):
    (tmp_path / "a.env").write_text("A=café")
    (tmp_path / "s.rhai").write_text('"{{env.A}} " + event.subject')
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "OTHER": "\udce9"}
    done = flowgen("eval", "@s.rhai", "--env-file", "a.env", "--subject", "Zoë", cwd=tmp_path, env=env)
    assert done.stdout == '"café Zoë"\n'


@pytest.mark.long
def test_a_flow_and_its_test_get_the_same_text_in_an_ascii_locale(tmp_path):
    (tmp_path / "a.env").write_text("A=café")
    (tmp_path / "f.yaml").write_text("""
flow:
  tasks:
    - generate: {name: tick, count: 1}
    - script: {name: say, code: {resource: s.rhai}}
    - log: {name: show}
""")
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/s.rhai").write_text('"{{env.A}}"')
    case = "{name: a, events: [{data: 1}], expect: {show: {received: [café]}}}"
    (tmp_path / "f.test.yaml").write_text(f"env: {{A: café}}\ntests: [{case}]")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LOG_FORMAT": "json"}
    logs = flowgen("run", "--env-file", "a.env", cwd=tmp_path, env=env).stderr
    assert "café" in [json.loads(line).get("data") for line in logs.splitlines()]
    assert flowgen("test", cwd=tmp_path, env=env).stdout.endswith("1 passed, 0 failed.\n")
