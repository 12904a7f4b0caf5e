import pytest

from flowgen.cli.lint import lint
from tests.support.flows import flowgen


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.yaml").write_text("flow: {tasks: [generate: {name: tick, count: 1}, log: {name: show}]}")
    (tmp_path / "compose.yaml").write_text("services:\n  db: !reset null\n")
    (tmp_path / "rows.json").write_text('{"a": 1}\n{"a": 2}\n')


def test_lint_passes_over_the_other_files_of_a_project_but_not_a_broken_flow(tmp_path, capsys):
    assert lint([], None, None) == 0
    (tmp_path / "broken.yaml").write_text("flow:\n  tasks: [")
    assert lint([], None, None) == 1
    assert capsys.readouterr().out.endswith("1 error, 0 warnings.\n")


@pytest.mark.long
def test_run_passes_over_the_other_files_of_a_project(tmp_path):
    assert flowgen("run", cwd=tmp_path).returncode == 0
