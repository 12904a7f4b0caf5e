import re
import textwrap

import pytest
import yaml

from flowgen.errors import did_you_mean
from flowgen.flows.documents import parse_documents
from flowgen.flows.loading import Loader
from flowgen.flows.resource import API_VERSION
from flowgen_operator.checks import check_spec
from tests.script.harness import error_of
from tests.script.test_checking import MAIN, findings
from tests.support.flows import REPOSITORY, flowgen


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("event.meta.original = event.data; event", "ctx.meta"),
        ('event["meta"]["a"] = 1; event', "ctx.meta"),
        ("event.timestamp = parse_timestamp(event.data.ts) * 1000; event", "event.timestamp does not reach"),
        ('event.data.url = "{{env.API}}/x"; event', "code: {resource"),
        ('"Hi {{event.data.name}}"', "`${event.data.name}`"),
        ('let n = 1; "is ${n}"', "backticks"),
        ("event.data.name = event.data.name.trim(); event", "trimmed()"),
        ('#{phone: event.data.phones[0].replace("-", "")}', "replaced()"),
        ("event.data.name.trim().len()", "trimmed()"),
        ("event.data.tags.map(|tag| tag.trim())", "trimmed()"),
        ("event.data.tags.sort()", "sorted()"),
        ("let all = event.data.push(1); all", "line of its own"),
        ("let name = event.data; name.to_upper(); name", "name = before it"),
        ('timestamp_format(parse_timestamp(event.data.ts), "%F")', "divide it by 1000"),
        ("let at = event.timestamp; at.timestamp_to_iso()", "divide it by 1000000"),
        ("parse_timestamp(event.data.ts) > timestamp_now() - 60", "divide the milliseconds by 1000"),
        ('let n = ctx.cache.get("n") ?? 0; n + 1', "parse_int()"),
        ("for row in event.data { row.a = 1; } event", "map()"),
        ("for row in event.data { row.name.trim(); } event", "map()"),
        ("event.data.map(|row| { row.a = 1; })", "end it with the item"),
        ("timestamp_to_iso(event.timestamp / 1000)", "is in milliseconds"),
        ("let order = event.data; order.a = 1; event", "'order' is a copy"),
        ('event.subject = "a"; event.data', "end the script with event"),
        ("event.data.a = 1;", "filters out every event"),
        ("event.data.toUpperCase()", "In Rhai, write to_upper()."),
        ("event.data.length()", "In Rhai, write len()."),
        ("event.data == None", "In Rhai, write ()."),
        ("event.total", "Did you mean 'event.data.total'?"),
    ],
)
def test_a_mistake_gets_one_warning_with_its_line_and_its_cure(code, advice):
    [finding] = findings("\n" + code)
    assert (finding.warning, finding.line) == (True, 2)
    assert advice in finding.message


@pytest.mark.parametrize(
    "code",
    [
        'event.data.name.trim(); event.data.name.replace("a", "b"); event',
        "let all = []; for n in event.data { if n > 1 { all.push(n) } else { all.push(0) } } all",
        "fn trim(text) { text } trim(event.data)",
        "event.data.for_each(|| this.trim()); event",
        "event.meta.a = 1; ctx.meta = event.meta; event.data",
        "event.error = (); event",
        "let all = []; for name in event.data { name.trim(); all.push(name); } all",
        "[event.timestamp / 1000 / 1000 < timestamp_now(), timestamp_to_iso(event.timestamp / 1_000_000)]",
        "let all = []; for row in event.data { row.a = 1; all.push(row); } all",
        "let seen = #{}; for n in event.data { if n in seen { throw n; } seen[n] = 1; } 1",
        "timestamp_to_iso(parse_timestamp(event.data) / 1000)",
        "let at = parse_timestamp(event.data); at /= 1000; timestamp_to_iso(at)",
        "parse_timestamp(event.data) < timestamp_now() * 1000",
        'let text = "{{event.data}}"; render(text, #{event: event})',
        'let n = 1; regex_replace(event.data, "(?<n>a)", "${n}")',
        "if event.data.a { return event; } ctx.meta.a = 1;",
        "let n = 0; " + "n + (" * 60 + "1" + ")" * 60,
    ],
)
def test_sound_code_gets_no_warning(code):
    assert findings(code) == []


def test_a_module_is_no_template_but_a_resource_script_is():
    files = {"main.rhai": 'import "a" as a; "{{env.A}}"', "a.rhai": '\nfn url() { "{{env.A}}" }'}
    assert [(found.resource, found.line) for found in findings(MAIN, files)] == [("a.rhai", 2)]


def loaded(tmp_path, text):
    (tmp_path / "flow.yaml").write_text(text)
    loader = Loader()
    loader.load([tmp_path / "flow.yaml"])
    return loader


HEAD = "flow:\n  tasks:\n    - generate: {name: g, count: 1}\n    - script:\n        name: s\n        "


@pytest.mark.parametrize(
    ("field", "lines"),
    [
        ("code: let d = event.data; #{name: d.name}", [6]),
        ("code: #{name: 1}", [6]),
        ("code: let d = event.data;\n          #{name: d.name}", [7]),
        ('when: event.data.tag == "no #1"', [6]),
        ("when: event.data != #{}", [6]),
        ("code: >\n          // the total\n          event.data", [7]),
        ("code: event.data # it's {fine}", []),
        ("code: '#{a: 1}' # fine", []),
        ("code: |\n          // fine\n          #{a: 1}\n        # fine", []),
        ('code: >\n          "http://a" +\n          "b"', []),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_code_that_yaml_takes_for_a_comment(field, lines, encoding, newline):
    [document] = parse_documents(f"{HEAD}{field}\n".replace("\n", newline).encode(encoding))
    assert [line for line, _ in document.warnings] == lines


def test_a_flow_with_warnings_still_loads(tmp_path):
    loader = loaded(tmp_path, HEAD + "code: let d = event.data; #{name: d.name}\n")
    assert len(loader.flows) == 1
    assert ":6: warning: YAML takes this line" in str(loader.diagnostics[0])


def test_a_condition_is_checked_like_a_script(tmp_path):
    [found] = loaded(tmp_path, HEAD + 'code: event\n        when: event.data.trim() == "a"\n').diagnostics
    assert (found.line, found.warning) == (7, True)
    assert "trimmed()" in found.message


def scripts_in(value):
    if isinstance(value, dict):
        if isinstance(script := value.get("script"), dict) and isinstance(script.get("code"), str):
            yield script["code"]
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from scripts_in(inner)


def test_no_example_and_no_snippet_of_the_docs_gets_a_warning():
    examples = REPOSITORY / "examples"
    texts = [file.read_text() for file in examples.rglob("*.yaml")]
    scripts = []
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").rglob("*.md")):
        for language, text in re.findall(r"```(yaml|rhai)\n(.*?)```", page.read_text(), re.DOTALL):
            (texts if language == "yaml" else scripts).append(textwrap.dedent(text))
    for text in texts:
        # A snippet may be a bare list of tasks.
        is_list = text.startswith("- ")
        for document in parse_documents((f"tasks:\n{text}" if is_list else text).encode()):
            assert document.warnings == [], text
            scripts += scripts_in(document.value)
    assert len(scripts) > 20
    for code in scripts:
        assert [found for found in findings(code) if "was not checked" not in found.message] == [], code
    for file in examples.rglob("*.rhai"):
        found = findings(MAIN, AnyModule({"main.rhai": file.read_text()}))
        assert found == [], file


class AnyModule(dict):
    def get(self, key):
        return super().get(key, "")


JOIN = """
let other = ctx.cache.get(event.data.id);
if other == () { ctx.cache.put(event.data.id, event.data); return; }
[parse_json(other), event.data]"""
DEDUPLICATE = "if ctx.cache.get(event.id) != () { return; } ctx.cache.put(event.id, 1); event"
WEBHOOK = {"http_endpoint": {"name": "in", "endpoint": "/in"}}


@pytest.mark.parametrize(
    ("replicas", "source", "code", "warns"),
    [
        (2, WEBHOOK, JOIN, True),
        (1, WEBHOOK, JOIN, False),
        (2, {"generate": {"name": "in", "count": 1}}, JOIN, False),
        (2, WEBHOOK, DEDUPLICATE, False),
    ],
)
def test_a_join_through_the_cache_on_several_replicas(tmp_path, replicas, source, code, warns):
    spec = {"replicas": replicas, "flow": {"tasks": [source, {"script": {"name": "s", "code": code}}]}}
    manifest = {"apiVersion": API_VERSION, "kind": "Flow", "metadata": {"name": "a"}, "spec": spec}
    loader = loaded(tmp_path, yaml.dump(manifest))
    assert len(loader.flows) == 1
    assert any("can lose data" in found.message for found in loader.diagnostics) == warns
    assert any("can lose data" in warning for warning in check_spec(spec, {}).warnings) == warns


ORDER = {"total": 5, "note": None, "customer": {"name": "secret"}, "items": [{"price": 2}]}
TOTAL = "event.data.totl is missing. Did you mean 'total'?"
PRICE = "event.data.items[…].prce is missing. Did you mean 'price'?"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("event.data.totl * 2", TOTAL),
        ('ctx.cache.get("a"); event.data["totl"] * 2', TOTAL),
        ("let order = event.data; let sum = order.totl; 2 * sum", TOTAL),
        ("let sum = 1; sum += event.data.totl; sum", TOTAL),
        ("if event.data.totl { 1 }", TOTAL),
        ("event.data.totl[0]", TOTAL),
        ("for n in event.data.totl {}", TOTAL),
        ("event.data.custmer.name", "event.data.custmer is missing. Did you mean 'customer'?"),
        ("event.data.customer.zip.to_upper()", "event.data.customer.zip is missing. Function"),
        ("event.data.note.len()", "event.data.note is null."),
        ("for item in event.data.items { item.prce * 2 }", PRICE),
        ("let rate = 2; event.data.items.map(|item| item.prce * rate)", PRICE),
        ("event.data.items.reduce(|sum, item| sum + item.prce, 0)", PRICE),
        ("fn twice(order) { order.totl * 2 } twice(event.data)", "order.totl is missing or null."),
        ("round(event.data.totl, 2)", TOTAL),
        ("let order = event.data; decimal(order.totl)", TOTAL),
        ("event.data.note.url_encode()", "event.data.note is null."),
        ("event.data.items.map(|item| item.prce).sum()", PRICE),
        ("event.data.items.group_by(|item| item.prce)", PRICE),
        ("let all = [decimal(2), decimal(1)]; all.sort(); all", "sorted() can sort decimals."),
        ("event.data.items.length", "In Rhai, write len()."),
        ("event.data.items.append(1); 1", "In Rhai, write push(item)."),
        ("event.data.nme.toUpperCase()", "In Rhai, write to_upper()."),
    ],
)
async def test_a_failed_run_names_its_cause(code, expected):
    error = await error_of(code, ORDER)
    assert expected in error
    assert "(line 1, column" in error
    assert "secret" not in error


@pytest.mark.parametrize(
    ("word", "choice"), [("url_encode", "render"), ("join", "to_int"), ("timestamp_parse", "timestamp_year")]
)
def test_a_name_that_only_shares_letters_is_not_suggested(word, choice):
    assert did_you_mean(word, [choice]) == ""


@pytest.mark.parametrize(("command", "folder"), [("run", "."), ("lint", "flows"), ("manifest", "flows")])
def test_commands_find_the_resources_folder(tmp_path, command, folder):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/flow.yaml").write_text(HEAD + "code: {resource: main.rhai}\n")
    (tmp_path / folder / "resources").mkdir()
    missing = flowgen(command, "flows/flow.yaml", cwd=tmp_path)
    assert missing.returncode == 1
    assert "--resources" in missing.stdout + missing.stderr
    (tmp_path / folder / "resources/main.rhai").write_text("1")
    found = flowgen(command, "flows/flow.yaml", cwd=tmp_path)
    assert found.returncode == 0, found.stderr
    assert "not checked" not in found.stdout + found.stderr
