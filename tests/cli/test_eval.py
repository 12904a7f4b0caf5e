import io
import json

import pytest
import structlog

from flowgen.cli.main import app
from tests.support.pages import follow


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    logging = structlog.get_config()

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return app(["eval", *arguments], standalone_mode=False), *capsys.readouterr()

    yield run
    structlog.configure(**logging)


def test_the_result_goes_to_standard_output_and_print_to_standard_error(evaluate):
    assert evaluate('print("50%"); event.data.n + 1', "--data", '{"n": 1}') == (0, "2\n", "50%\n")


def test_data_as_people_save_it_gives_one_line_with_its_numbers_intact(evaluate, tmp_path):
    saved = b'\xef\xbb\xbf{\r\n "n": 123456789012345678901234567890\r\n}\r\n'
    (tmp_path / "d.json").write_bytes(saved)
    expected = (0, '{"n":123456789012345678901234567890}\n', "")
    assert evaluate("event", "--data", "@d.json") == evaluate("event", "--data", "-", stdin=saved) == expected


def test_full_shows_the_subject_id_and_meta(evaluate):
    given = ["--meta", '{"a": 1}', "--subject", "s", "--id", "7", "--full"]
    event = json.loads(evaluate("ctx.meta.b = ctx.meta.a + 1; event.subject", *given)[1])
    assert (event["data"], event["subject"], event["id"], event["meta"]["b"]) == ("s", "s", "7", 2)


def test_an_array_is_several_events_only_when_asked(evaluate):
    assert (evaluate("[1, 2]")[1], evaluate("[1, 2]", "--events")[1]) == ("[1,2]\n", "1\n2\n")


def test_the_cache_works_and_starts_empty_each_time(evaluate):
    code = 'ctx.cache.increment("n", 2); ctx.cache.increment("n", 1)'
    assert evaluate(code)[1] == evaluate(code)[1] == "3\n"


def test_a_script_imports_from_the_resources_folder_that_holds_it(evaluate, tmp_path):
    (folder := tmp_path / "shop/resources").mkdir(parents=True)
    (folder / "lib.rhai").write_text("fn twice(n) { n * 2 }")
    (folder / "s.rhai").write_text(code := 'import "lib" as lib; lib::twice(2)')
    assert evaluate("@shop/resources/s.rhai")[1] == evaluate(code, "--resources", "shop/resources")[1] == "4\n"
    (folder / "lib.rhai").write_text("\nlet = 1;")
    assert evaluate("@shop/resources/s.rhai")[2].startswith("shop/resources/lib.rhai:2:5: error: ")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["()"], 0, "would filter"),
        (["let a = 1;"], 0, ": warning: "),
        (['print("before"); throw "no good"'], 1, "before\nerror: no good (line 1"),
        (["loop {}"], 1, "max_operations"),
        (["1;\nlet x = ;"], 2, "script:2:9: error: "),
        (["@missing.rhai"], 2, "cannot read the script from missing.rhai"),
        (["1", "--data", "{a: 1}"], 2, "--data: not valid JSON"),
        (["1", "--meta", "[]"], 2, "--meta must be a JSON object"),
        (["1", "--resources", "nowhere"], 2, "no folder of resources"),
    ],
)
def test_with_no_result_it_says_why(evaluate, arguments, code, said):
    exited, out, err = evaluate(*arguments)
    assert (exited, out) == (code, "")
    assert said in err


def test_the_examples_of_the_manual_work(tmp_path):
    follow("docs/writing/command-line.md", tmp_path, sections=["Variables from a file", "Trying a script"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["@"], "a file's name"), (["-", "--data", "-"], "only one of"), (["1", "--id", "\udcff"], "--id is not UTF-8")],
)
def test_an_argument_that_cannot_be_used_is_explained(evaluate, arguments, cause):
    code, _, said = evaluate(*arguments)
    assert (code, cause in said) == (2, True)
