import pytest
from pydantic import ValidationError

from flowgen.api import Checking
from flowgen.tasks.script.config import ScriptConfig
from tests.support.flows import flowgen

MAIN = {"resource": "main.rhai"}


def config(code, **fields):
    return ScriptConfig.model_validate({"name": "script", "code": code, **fields})


def findings(code, resources=None, **fields):
    return list(config(code, **fields).check(Checking(None if resources is None else resources.get)))


@pytest.mark.parametrize(
    ("code", "line", "column", "message"),
    [
        ("let a = 1;\nlet b = ;", 2, 9, "Unexpected ';'"),
        ('eval("1")', 1, 1, "'eval' is disabled"),
        ("1;\n sleep(1)", 2, 2, "`sleep` is not available"),
        ('import "/etc/passwd" as p;', 1, 8, "there is no resource `/etc/passwd.rhai`"),
        ("import event.data as p;", 1, 8, "takes a plain string"),
    ],
)
def test_mistakes_are_found_with_their_place(code, line, column, message):
    [finding] = findings(code, {})
    assert (finding.field, finding.line, finding.column, finding.resource) == (("code",), line, column, None)
    assert message in finding.message


@pytest.mark.parametrize(
    ("resources", "resource", "line", "message"),
    [
        ({"main.rhai": 'import "a" as a;', "a.rhai": "\n\nfn ("}, "a.rhai", 3, "function name"),
        (
            {"main.rhai": 'import "a" as a;', "a.rhai": 'import "b" as b;', "b.rhai": 'import "a" as a;'},
            "b.rhai",
            1,
            "circle",
        ),
        ({"main.rhai": "{{#if event.data.a}}\n1\n{{else}}\nlet;\n{{/if}}"}, "main.rhai", 4, "name of a variable"),
        ({"main.rhai": "\n{{#if event.data.a}} 1"}, "main.rhai", 2, "never closed"),
        ({"main.rhai": "{{#each event.data}} 1; {{/each}}"}, "main.rhai", 1, "only #if and #unless"),
        ({"main.rhai": "event.data.{{event.data.field}}"}, "main.rhai", 1, "cannot be a name"),
        ({"main.rhai": '#{"{{event.id}}": 1}'}, "main.rhai", 1, "cannot be a name"),
        ({"main.rhai": '"{{#if event.id}}a" + "{{/if}}"'}, "main.rhai", 1, "must close inside the same string"),
    ],
)
def test_mistakes_in_resources(resources, resource, line, message):
    [finding] = findings(MAIN, resources)
    assert (finding.resource, finding.line) == (resource, line)
    assert message in finding.message


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("timestamp_nwo()", "there is no function 'timestamp_nwo'. Did you mean 'timestamp_now'?"),
        ("event.data.name.to_uppr()", "there is no function 'to_uppr'. Did you mean 'to_upper'?"),
        ("let total = 1; [1].map(|x| x + totl)", "there is no variable 'totl'. Did you mean 'total'?"),
        ("event.dta.id", "there is no field 'event.dta'. Did you mean 'event.data'?"),
        ("ctx.metadata.a = 1; 1", "there is no field 'ctx.metadata'. Did you mean 'ctx.meta'?"),
    ],
)
def test_misspelt_names_get_a_warning(code, message):
    [finding] = findings("\n" + code)
    assert (finding.message, finding.warning, finding.line) == (message, True, 2)


def test_names_that_exist_get_no_warning():
    code = """
    import "lib" as lib;
    const K = 1;
    fn double(n) { n * global::K }
    fn peek() { outer }
    let outer = #{area: || 1};
    outer.size = |a| [1].map(|b| a + b);
    for (item, index) in [1] { print(type_of(item) + index.type_of()); }
    try { Fn("double").curry(1).call(); } catch (error) { debug(is_def_var("x") || is_def_fn("f", 1) || error); }
    [1].map(double); outer.area(); outer.size(1); peek!(); lib::anything(lib::VALUE); outer.is_shared();
    [-K, !true, 1 in [1], 1 !in [2], 0..1, 0.12345678901234567890123, {{event.id}}, ctx.cache.get(uuid()), null];
    """
    assert findings(MAIN, {"main.rhai": code, "lib.rhai": ""}) == []
    assert findings("for event in [#{kind: 1}] { print(event.kind) }") == []


def test_checking_neither_runs_nor_optimises():
    doubling = "".join(f"const S{n + 1} = S{n} + S{n};" for n in range(60))
    assert findings(f'const S0 = "x"; {doubling} import "spin" as spin; loop {{}}', {"spin.rhai": "loop {}"}) == []


@pytest.mark.parametrize(
    "code",
    [
        "(" * 100_000,
        "[" * 100_000,
        "-" * 100_000 + "1",
        "1" + "+1" * 100_000,
        "a" + ".a" * 100_000,
        "if a {} else " * 100_000 + "{}",
        "|| " * 100_000,
        "`${" * 100_000,
    ],
    ids=range(8),
)
def test_deep_code_is_refused_at_the_largest_limit(code):
    assert len(findings(code, limits={"max_expr_depth": 1024, "max_function_expr_depth": 1024})) == 1


def test_what_is_not_at_hand_is_no_mistake():
    [unchecked] = findings('\nimport "lib" as lib; lib::f()')
    assert (unchecked.warning, unchecked.line) == (True, 2)
    assert "'lib.rhai' was not checked" in unchecked.message
    assert findings(MAIN) == []
    assert findings(MAIN, {"main.rhai": '{{env.UNSET}} + "{{env.UNSET}}"'}) == []


def test_limits_have_a_maximum():
    with pytest.raises(ValidationError, match="max_expr_depth"):
        config("1", limits={"max_expr_depth": 1_000_000})


def test_the_config_says_what_the_script_needs():
    files = {
        "main.rhai": 'import "a" as a; a::note(ctx)',
        "a.rhai": 'import "b" as b; fn note(c) { c.cache.put("k", 1) }',
        "b.rhai": "",
    }
    checking = Checking(files.get)
    assert config(MAIN).resource_keys(checking) == ["main.rhai", "a.rhai", "b.rhai"]
    assert config(MAIN).writes_cache(checking)
    assert not config('ctx.cache.get("k")').writes_cache(checking)
    assert not config('ctx.cache.get("k")').reads_any_resource(checking)
    assert config('ctx.resource.get("k")').reads_any_resource(checking)


FLOW = """flow:
  tasks:
    - generate: {name: once, count: 1}
    - script:
        name: script
"""


def test_lint_gives_the_line_in_the_flow_file(tmp_path):
    limits = '        limits: {timeout: "{{env.TIMEOUT}}", max_expr_depth: "{{env.DEPTH}}"}\n'
    (tmp_path / "flow.yaml").write_text(FLOW + limits + "        code: |\n          let a = 1;\n          let b = ;\n")
    result = flowgen("lint", tmp_path / "flow.yaml")
    assert result.returncode == 1
    assert "flow.yaml:9" in result.stdout + result.stderr


def test_an_unset_variable_stops_the_flow_at_start(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW + "        code: {resource: main.rhai}\n")
    (tmp_path / "main.rhai").write_text('"{{env.FLOWGEN_TEST_UNSET}}"')
    result = flowgen("run", tmp_path / "flow.yaml", "--resources", tmp_path)
    assert result.returncode == 1
    assert "FLOWGEN_TEST_UNSET is not set" in result.stderr


def test_lint_names_a_missing_script_resource(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW + "        code: {resource: main.rhai}\n")
    result = flowgen("lint", tmp_path / "flow.yaml", "--resources", tmp_path)
    assert result.returncode == 1
    assert (result.stdout + result.stderr).count("no resource 'main.rhai'") == 1
