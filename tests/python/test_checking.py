import pytest
import yaml

from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from flowgen.flows.loading import Loader
from flowgen.flows.replicas import replica_warnings
from flowgen_operator.checks import check_spec
from tests.support.flows import flowgen

SOURCE = {"generate": {"name": "in", "count": 1}}
PLAIN, ASYNC = "def process(event, ctx):\n    ", "async def process(event, ctx):\n    "


def checked(source=SOURCE, **fields):
    return check_flow({"tasks": [source, {"python": {"name": "py", **fields}}]}, AppConfig())


@pytest.mark.parametrize(
    ("fields", "message", "line"),
    [
        ({"code": PLAIN + "return (1"}, "not valid Python: '(' was never closed", 2),
        ({"code": "\nreturn 1"}, "'return' outside function", 2),
        ({"code": PLAIN + "await x"}, "'await' outside async function", 2),
        ({"code": "x = " + "-" * 100_000 + "1"}, "nested too deeply", None),
        ({"code": "#" * (2**20 + 1)}, "longer than 1 MiB", None),
        ({"code": "def proces(event): pass"}, "defines no function process(event). Is 'proces' a typo?", None),
        ({"code": "def process(): pass"}, "process must take (event) or (event, ctx)", 1),
        ({"code": "def process(a, b, c): pass"}, "process must take", 1),
        ({"code": PLAIN + "pass\ndef setup(a, b): pass"}, "setup must take one parameter", 3),
        ({"code": PLAIN + "ctx.cache.get('k')", "run_in": "loop"}, "ctx.cache has to wait", 2),
        ({"code": PLAIN + "ctx.resource.get('k')", "run_in": "loop"}, "ctx.resource has to wait", 2),
        ({"code": ASYNC + "ctx.cache.put('k', 1)"}, "ctx.cache.put() must be awaited", 2),
        ({"code": ASYNC + "return ctx.cache.get('k') is None"}, "ctx.cache.get() must be awaited", 2),
        ({}, "set either code or function", None),
        ({"code": PLAIN + "pass", "function": "a:b"}, "not both", None),
        ({"function": "acme.score"}, "such as acme.scoring:score", None),
        ({"function": "a:b", "params": {"m": 1}, "params_from": {"m": {"resource": "m"}}}, "is in both", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_an_error_with_its_line(fields, message, line):
    [problem] = checked(**fields).problems
    assert message in problem.message and (problem.line, problem.warning) == (line, False)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"code": PLAIN + "return event.error"}, "unless the task sets handles_failed"),
        ({"code": PLAIN + "ctx.cahce"}, "Did you mean 'cache'?"),
        ({"code": PLAIN + "ctx.cache.set('k', 1)"}, "ctx.cache has no 'set'"),
        ({"code": PLAIN + "pass", "params": {"a": 1}}, "defines no setup"),
        ({"code": PLAIN + "pass", "run_in": "loop", "timeout": "1s"}, "cannot interrupt"),
    ],
)
def test_a_likely_mistake_is_a_warning(fields, message):
    [problem] = checked(**fields).problems
    assert message in problem.message and problem.warning


@pytest.mark.parametrize(
    "code",
    [
        "from acme import process",
        "from acme import *",
        "if True:\n    def process(event): pass",
        "@acme.adapt\ndef process(a, b, c): b.cache",
        "\ufeff" + PLAIN + "return '{{event.data.x}} {{#if'",
        PLAIN + "return [ctx.cache for ctx in event.data]",
        ASYNC + "await asyncio.gather(ctx.cache.get('a'), ctx.cache.get('b'))",
    ],
)
def test_sound_code_passes(code):
    assert checked(code=code, run_in="loop").problems == []


def test_replicas_that_read_and_then_write_the_cache_get_a_warning():
    source = {"http_endpoint": {"name": "in", "endpoint": "/", "method": "POST"}}
    [warning] = replica_warnings(checked(source, code=PLAIN + "ctx.cache.put('k', ctx.cache.get('k'))"), 2)
    assert "can lose data" in warning.message


def test_an_error_is_placed_in_the_flow_file_or_in_the_resource(tmp_path):
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/a.py").write_text("\n\ndef process(event:\n")
    (tmp_path / "flow.yaml").write_text(
        "flow:\n  tasks:\n    - generate: {name: in, count: 1}\n    - python: {name: a, code: {resource: a.py}}\n"
        "    - python:\n        name: b\n        code: |\n          def process(event):\n              1 +\n"
    )
    (loader := Loader()).load([tmp_path / "flow.yaml"])
    places = {(found.file, found.line) for found in loader.diagnostics}
    assert places == {(str(tmp_path / "resources/a.py"), 3), (str(tmp_path / "flow.yaml"), 9)}


def test_lint_and_the_operator_neither_import_nor_run_the_code(tmp_path, monkeypatch):
    def marking(name):
        return f"open({str(tmp_path / f'{name}.ran')!r}, 'w').close()\ndef process(event): return 1\n"

    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/a.py").write_text(marking("resource"))
    (tmp_path / "marked").mkdir()
    (tmp_path / "marked/__init__.py").write_text(marking("package"))
    (tmp_path / "marked/module.py").write_text(marking("module"))
    monkeypatch.syspath_prepend(tmp_path)
    flow = {
        "tasks": [
            SOURCE,
            {"python": {"name": "inline", "code": marking("inline")}},
            {"python": {"name": "resource", "code": {"resource": "a.py"}}},
            {"python": {"name": "installed", "function": "marked.module:process"}},
        ]
    }
    (tmp_path / "flow.yaml").write_text(yaml.safe_dump({"flow": flow}))

    assert flowgen("lint", "flow.yaml", cwd=tmp_path).returncode == 0
    assert check_spec({"flow": flow}, {"a.py": marking("resource")}).errors == []
    assert not list(tmp_path.glob("*.ran"))

    assert flowgen("run", "flow.yaml", cwd=tmp_path).returncode == 0
    assert {file.stem for file in tmp_path.glob("*.ran")} == {"inline", "resource", "package", "module"}
