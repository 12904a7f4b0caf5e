"""`flowgen test`. The examples' own tests show what passes; these show what fails."""

from xml.etree import ElementTree

import pytest
import yaml

from tests.support.flows import REPOSITORY, flowgen

FLOW = """
flow:
  tasks:
    - http_endpoint: {name: hook, endpoint: /, method: POST}
    - script:
        name: stamp
        code: |
          ctx.cache.put("last", `${event.data.n}`);
          #{ n: event.data.n, at: timestamp_now(), greeting: ctx.cache.get("greeting") }
    - http_request: {name: ask, endpoint: "http://127.0.0.1:1/{{event.data.n}}", retry: {max_attempts: 3}}
    - log: {name: show}
"""
ENDLESS = FLOW.replace("ctx.cache.put", "loop {}; f").replace(
    "code:", "limits: {timeout: 1s, max_operations: 1000000000}\n        code:"
)
USUAL = {"events": [{"data": {"n": 1}}], "stubs": {"ask": {"result": "yes"}}}
TWO = {"events": [{"data": {"n": 1}}, {"data": {"n": 2}}]}
BUSY = {"error": "busy", "transient": True}

PASSING = {
    "clock and cache": {
        "clock": "1970-01-01T00:01:40Z",
        "cache": {"greeting": "hi"},
        "expect": {"ask": {"received": [{"n": 1, "at": 100, "greeting": "hi"}]}},
        "expect_cache": {"last": "1"},
    },
    "values in the cache": {
        "cache": {"greeting": {"warm": 2}, "state": '{"b": 1, "a": [true]}'},
        "expect": {"ask": {"received": [{"greeting": '{"warm":2}'}], "partial": True}},
        "expect_cache": {"last": 1, "state": {"a": [True], "b": "$any"}},
    },
    "the next starts afresh": {"expect": {"ask": {"received": [{"n": 1, "at": "$any", "greeting": None}]}}},
    "bytes": {"stubs": {"ask": {"result_base64": "/w\n=="}}, "expect": {"show": {"received": ["/w=="]}}},
    "a retry": {"stubs": {"ask": [BUSY, BUSY, {"result": 7}]}, "expect": {"show": {"received": [7]}}},
    "any order": TWO | {"expect": {"ask": {"received": [{}, {"n": 1}], "partial": True, "any_order": True}}},
}
FAILING = {
    "data": ({"expect": {"show": {"received": ["no"]}}}, '-  "no"\n+  "yes"'),
    "type": ({"expect": {"hook": {"emitted": [{"n": True}]}}}, '-    "n": true\n+    "n": 1'),
    "an extra key": ({"expect": {"ask": {"received": [{"n": 1}]}}}, '+    "greeting": null'),
    "an extra event": (TWO | {"expect": {"show": {"received": ["$any"]}}}, '+  "yes"'),
    "order": (TWO | {"expect": {"ask": {"received": [{"n": 2}, {"n": 1}], "partial": True}}}, "other data"),
    "count": ({"expect": {"show": {"count": 0}}}, "received 1 events, not 0"),
    "meta": ({"expect": {"show": {"meta": [{"lane": "a"}]}}}, "other meta"),
    "fields": ({"expect": {"ask": {"fields": [{"endpoint": "x"}]}}}, '+    "endpoint": "http://127.0.0.1:1/1"'),
    "cache": ({"expect_cache": {"last": None}}, '+  "last": "1"'),
    "text in the cache": ({"cache": {"k": "hi"}, "expect_cache": {"k": {"a": 1}}}, '+  "k": "hi"'),
    "reply": ({"events": [{"data": {"n": 1}, "reply": "no"}]}, "another reply"),
    "acked": ({"events": [{"data": {"n": 1}, "acked": False}]}, "event 1 was acked"),
    "not acked": ({"stubs": {"ask": [BUSY] * 3 + [{"result": 7}]}}, "not acked: it failed in 'ask': busy"),
    "another error": ({"events": [{"data": {"n": 1}, "error": "x"}], "stubs": {"ask": BUSY}}, "should fail with 'x'"),
    "no stub": ({"stubs": {}}, "needs an entry in `stubs`"),
    "no stub, and a failure expected": ({"stubs": {}, "events": [{"data": {"n": 1}, "acked": False}]}, "`stubs`"),
    "a misspelt task": ({"expect": {"shwo": {"received": []}}}, "Did you mean 'show'"),
    "nothing expected": ({"expect": {"show": {}}}, "expects nothing"),
    "a misspelt source": ({"events": [{"source": "x"}]}, "one of the flow's sources: hook"),
}


def run(folder, text, *options, flow=FLOW):
    (folder / "shop.yaml").write_text(flow)
    (folder / "shop.test.yaml").write_text(text)
    result = flowgen("test", *options or ["."], cwd=folder)
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    cases = PASSING | {name: case for name, (case, _) in FAILING.items()}
    text = yaml.safe_dump({"tests": [{"name": name, **USUAL, **case} for name, case in cases.items()]})
    result = run(folder, text, "shop.yaml", "--junit", "reports/junit.xml")
    result.report = ElementTree.parse(folder / "reports/junit.xml").getroot()
    result.said = {case.get("name"): "".join(case.itertext()).strip() for case in result.report.iter("testcase")}
    return result


@pytest.mark.parametrize("name", PASSING)
def test_passes(results, name):
    assert results.said[name] == ""


@pytest.mark.parametrize("name", FAILING)
def test_fails_with_the_place_and_the_cause(results, name):
    assert results.said[name].startswith("shop.test.yaml:")
    assert FAILING[name][1] in results.said[name]


def test_the_summary_and_the_exit_status(results):
    assert results.returncode == 1
    assert results.stdout.endswith(f"{len(PASSING)} passed, {len(FAILING)} failed.\n")
    assert "--- expected\n" in results.stdout
    assert int(results.report.get("failures")) + int(results.report.get("errors")) == len(FAILING)


@pytest.mark.parametrize(
    ("text", "flow", "said"),
    [
        ("tests:\n  - name: a\n    expcet: {}", FLOW, "shop.test.yaml:3"),
        ("tests: [", FLOW, "shop.test.yaml:"),
        ("", FLOW, "one document"),
        ("tests: [{name: a}]", FLOW.replace("timestamp_now()", "("), "shop.yaml:9"),
        ("flow_file: gone.yaml\ntests: [{name: a}]", FLOW, "gone.yaml"),
        ("tests: [{name: a, timeout: 200ms}]", ENDLESS, "within 0.2s"),
    ],
)
def test_a_test_that_cannot_run_fails(tmp_path, text, flow, said):
    result = run(tmp_path, text, flow=flow)
    assert (result.returncode, said in result.stdout) == (1, True), result.stdout


def test_a_folder_without_tests_fails(tmp_path):
    result = flowgen("test", tmp_path)
    assert result.returncode == 1
    assert "no *.test.yaml files" in result.stderr


def test_lint_passes_over_test_files(tmp_path):
    run(tmp_path, "tests: [{name: a}]")
    assert "Checked 1 flow" in flowgen("lint", tmp_path).stdout


def test_every_example_has_a_test_that_passes(example_plugin):
    files = set((REPOSITORY / "examples").rglob("*.yaml"))
    tests = {file for file in files if file.name.endswith(".test.yaml")}
    assert {file.with_suffix(".test.yaml") for file in files - tests} == tests
    result = flowgen("test", REPOSITORY / "examples")
    assert result.returncode == 0, result.stdout
    assert all(str(file) in result.stdout for file in tests)
