"""What `flowgen init` writes, and what the recipes show of it."""

import json
import re

import jsonschema
import pytest

from flowgen.cli.init import TEMPLATES, init
from flowgen.flows.loading import Loader
from tests.support.flows import REPOSITORY, flowgen

NAMES = sorted(folder.name for folder in TEMPLATES.iterdir() if any(folder.glob("*.yaml")))


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    for name in NAMES:
        init(folder / name, name)
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", NAMES)
def test_a_template_has_no_warning_and_matches_its_editor_schema(projects, name):
    loader = Loader()
    loader.load([projects / name])

    assert loader.flows and [str(found) for found in loader.diagnostics] == []
    for flow in loader.flows:
        schema = flow.file.parent / flow.file.read_text().splitlines()[0].partition("$schema=")[2]
        jsonschema.Draft202012Validator(json.loads(schema.read_text())).validate({"flow": flow.checked.raw})
        assert flow.file.with_suffix(".test.yaml").is_file()
    assert (projects / name / "resources").is_dir()


def test_every_template_passes_its_test(projects):
    result = flowgen("test", cwd=projects)

    assert result.returncode == 0, result.stdout
    assert [name for name in NAMES if f"{name}/" not in result.stdout] == []


@pytest.mark.parametrize("name", [name for name in NAMES if name != "starter"])
def test_a_recipe_shows_its_template_as_it_is(name):
    page = (REPOSITORY / f"docs/recipes/{name}.md").read_text()
    shown = dict(re.findall(r"This is `(.*?)`.*?^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE))

    assert f"--template {name}" in page
    assert {file.name for file in (TEMPLATES / name).glob("*.yaml") if ".test." not in file.name} <= shown.keys()
    for file, text in shown.items():
        whole = (TEMPLATES / name / file).read_text()
        assert text in (whole, re.sub(r"\A(#.*\n)+", "", whole))


def test_the_list_has_a_sentence_for_each_template():
    lines = [line.split(maxsplit=1) for line in flowgen("init", "--list").stdout.splitlines()]

    assert [name for name, summary in lines if summary.endswith(".")] == NAMES


def test_an_unknown_template_names_the_others_and_writes_nothing(tmp_path):
    result = flowgen("init", "shop", "--template", "../cli", cwd=tmp_path)

    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert ", ".join(NAMES) in result.stderr


def test_no_file_is_replaced(tmp_path):
    (tmp_path / ".gitignore").write_text("mine\n")
    init(tmp_path, "starter")
    init(tmp_path, "starter")
    (tmp_path / "orders.yaml").write_text("edited")
    (tmp_path / "orders.test.yaml").unlink()
    before = contents(tmp_path)

    result = flowgen("init", cwd=tmp_path)

    assert (result.returncode, contents(tmp_path)) == (1, before)
    assert "already has another orders.yaml" in result.stderr
    assert before[tmp_path / ".gitignore"] == b"mine\n"


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "shop").touch()

    assert "cannot write shop/resources: Not a directory" in flowgen("init", "shop", cwd=tmp_path).stderr


def test_with_no_path_run_stays_out_of_subfolders_and_lint_out_of_virtual_environments(tmp_path):
    for name in ("below", "venv/lib"):
        init(tmp_path / name, "starter")
    (tmp_path / "venv/pyvenv.cfg").touch()

    assert "there are no flows in this folder" in flowgen("run", "--once", cwd=tmp_path).stderr
    assert "Checked 1 flow: 0 errors" in flowgen("lint", cwd=tmp_path).stdout
