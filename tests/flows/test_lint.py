import json
import subprocess
import sys
import textwrap

import jsonschema
import pytest
import yaml

from flowgen.flows.catalogue import TASK_TYPES
from flowgen.flows.loading import Loader
from flowgen.settings import nested_model
from tests.support.flows import REPOSITORY, flowgen

MISTAKES = """\
flow:
  tasks:
    - generate:
        name: tick
        intervall: 5s
        count: 1
    - scrpt:
        name: typo
        code: event.data
    - script:
        name: broken
        depends_on: [tik]
        code: |
          let a = 1;
          let b = ;
    - log:
        name: tick
        level: inof
"""


def test_every_mistake_is_reported_at_once_with_file_line_and_suggestion(tmp_path):
    (tmp_path / "flow.yaml").write_text(MISTAKES)
    result = flowgen("lint", "flow.yaml", cwd=tmp_path)
    assert result.returncode == 1
    *problems, summary = result.stdout.splitlines()
    expected = [
        (5, "unknown field 'intervall'. Did you mean 'interval'?"),
        (7, "unknown task type 'scrpt'. Did you mean 'script'?"),
        (12, "no such task. Did you mean 'tick'?"),
        (15, "error"),
        (17, "already a task named 'tick'"),
        (18, "Did you mean 'info'?"),
    ]
    assert len(problems) == len(expected), result.stdout
    for problem, (line, text) in zip(problems, expected, strict=True):
        assert problem.startswith(f"flow.yaml:{line}:") and text in problem
    assert summary == "Checked 1 flow: 6 errors, 0 warnings."


def problems_in(tmp_path, content, **options):
    file = tmp_path / "flow.yaml"
    file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    loader = Loader(**options)
    loader.load([file])
    return loader


def with_tasks(*tasks):
    return "flow:\n  tasks:\n    - generate: {name: tick, count: 1}\n" + "".join(f"    - {task}\n" for task in tasks)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (with_tasks("log: {name: a, depends_on: [b]}", "log: {name: b}"), 4, "comes later"),
        (with_tasks("log: {name: a, depends_on: [a]}"), 4, "cannot depend on itself"),
        (with_tasks("log: {name: a, depends_on: [tick, tick]}"), 4, "twice"),
        (with_tasks("log: {name: a, depends_on: tick}"), 4, "depends_on: must be a list"),
        (with_tasks("log: {name: a, depends_on: []}"), 4, "nothing sends events"),
        (with_tasks("generate: {name: a, count: 1, depends_on: [tick]}"), 4, "a source starts a new branch"),
        (with_tasks("log: {name: a b}"), 4, "letters, digits"),
        (with_tasks("log:"), 4, "name: this field is required"),
        (with_tasks("log:\n      name: a"), 4, "Indent its fields under 'log:'"),
        (with_tasks("buffer: {name: a, sise: 3}"), 4, "Did you mean 'size'?"),
        (with_tasks("buffer: {name: a, size: 3, timeout: 30}"), 4, "needs a unit"),
        (with_tasks("log: {name: a, retry: {max_atempts: 3}}"), 4, "Did you mean 'max_attempts'?"),
        (with_tasks("log: {name: a, max_in_flight: 0}"), 4, "greater than or equal to 1"),
        (with_tasks("buffer: {name: a, size: 3, partition_key: '{{data.id}}'}"), 4, "Did you mean 'event.data.id'?"),
        (with_tasks("buffer: {name: a, size: 3, partition_key: '{{#if x}}'}"), 4, "not a valid template"),
        (with_tasks("buffer: {name: a, size: '{{event.data.n}}'}"), 4, "read once, at start"),
        (with_tasks("buffer:\n        partition_key: {{event.id}}"), 5, "Put a template in quotes"),
        (with_tasks("buffer: {name: a, size: 3, partition_key: '{{#if event.id}}{{evnt.id}}{{/if}}'}"), 4, "'event'?"),
        (with_tasks("iterate: {name: a, iterate_key: 1.10}"), 4, "put it in quotes"),
        (with_tasks("generate:\n        cron: */5 * * * *"), 5, "in quotes"),
        (with_tasks("generate: {name: a}"), 4, "set interval, cron or count"),
        (with_tasks("generate: {name: a, cron: '61 * * * *'}"), 4, "bad minute"),
        (with_tasks("generate: {name: a, cron: '@daily', timezone: Europe/Berln}"), 4, "'Europe/Berlin'"),
        (with_tasks("log: {name: a, name: b}"), 4, "already set on line 4"),
        (with_tasks("http_endpoint: {name: a, endpoint: /a, method: GET}"), 4, "no task receives"),
        ("flow:\n  tasks:\n    - log: {name: a}\n", 3, "start with a source"),
        ("flow:\n\ttasks: []\n", 2, "not tabs"),
        ("flwo:\n  tasks: []\n", 1, "Is 'flwo' a typo?"),
        ("flow:\n  tasks: []\n", 2, "at least 1 item"),
        ("flow:\n", 1, "must be a map"),
        ("[1, 2]", 1, "one top-level key"),
        ("# nothing\n", None, "the file is empty"),
        (b"flow:\n  name: caf\xe9\n", 2, "UTF-8"),
        pytest.param("flow: " + "[" * 100_000, 1, "nest", id="deep"),
        pytest.param("flow: " + "[" * 101 + "]" * 101, 1, "nested more than 100", id="just too deep"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            18,
            "aliases",
            id="aliases",
        ),
    ],
)
def test_one_mistake_gives_one_error(tmp_path, content, line, message):
    loader = problems_in(tmp_path, content)
    [found] = loader.diagnostics
    assert (found.line, found.warning, loader.flows) == (line, False, [])
    assert message in found.message


def test_older_spellings_load_with_a_warning_that_names_todays(tmp_path):
    loader = problems_in(tmp_path, with_tasks("log: {name: a, retry: {max_delay: 9s, max_attempts: null}}"))
    assert [(found.warning, found.message) for found in loader.diagnostics] == [
        (True, "'max_delay' is now spelt 'max_backoff'")
    ]
    assert loader.flows[0].checked.raw["tasks"][1]["log"]["retry"] == {"max_backoff": "9s", "max_attempts": "unlimited"}


def test_a_problem_in_a_resource_is_placed_in_its_file(tmp_path):
    (tmp_path / "bad.rhai").write_text("let a = 1;\n\nlet = 2;\n")
    content = with_tasks("script: {name: a, code: {resource: bad.rhai}}", "script: {name: b, code: {resource: ../b}}")
    missing, broken = problems_in(tmp_path, content, resources=tmp_path).diagnostics
    assert (broken.file, broken.line) == (str(tmp_path / "bad.rhai"), 3)
    assert missing.line == 5
    assert missing.message == f"there is no resource '../b'; looked in {tmp_path}, and --resources names another folder"


def test_variables_fill_any_field_at_start_and_are_not_needed_to_lint(tmp_path):
    content = with_tasks("buffer: {name: a, size: '{{env.SIZE}}', timeout: '{{env.WAIT}}'}")
    assert problems_in(tmp_path, content).diagnostics == []
    loader = problems_in(tmp_path, content, env={"SIZE": "12"})
    config = loader.flows[0].checked.tasks[1].config
    assert (config.size, config.timeout) == (12, 30.0)
    assert "timeout is left unset" in loader.diagnostics[0].message
    assert "the environment has no SIZE" in problems_in(tmp_path, content, env={}).diagnostics[0].message
    assert "s3cret" not in str(problems_in(tmp_path, content, env={"SIZE": "s3cret", "WAIT": "3s3cret"}).diagnostics)


PLAIN = "flow:\n  tasks:\n    - generate:\n        name: t\n        count: '2'\n        payload: {a: é😀}\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n").encode(),
        f"---\n{PLAIN}---\n".encode(),
        json.dumps(yaml.safe_load(PLAIN), indent="\t").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "markers", "json"],
)
def test_a_file_as_editors_save_it_loads_like_a_clean_one(tmp_path, content):
    config = problems_in(tmp_path, content).flows[0].checked.tasks[0].config
    assert (config.count, config.payload) == (2, {"a": "é😀"})


def test_scalars_that_look_like_something_else_stay_text_and_anchors_merge(tmp_path):
    content = with_tasks(
        "generate: {<<: {count: 1, name: x}, name: b, payload: [no, on, 007, 12:30, 2024-01-02, 1.5, ~]}"
    )
    config = problems_in(tmp_path, content).flows[0].checked.tasks[1].config
    assert (config.name, config.payload) == ("b", ["no", "on", "007", "12:30", "2024-01-02", 1.5, None])


def test_a_folder_is_searched_for_flows_and_paths_give_identities(tmp_path):
    for name in ("shop/sync.yaml", "B.YML", ".hidden/c.yaml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(with_tasks())
    (tmp_path / "schema.json").write_text('{"type": "record"}')
    for path, identities in ((tmp_path, ["B", "shop/sync"]), (tmp_path / "*/s*.yaml", ["shop/sync"])):
        loader = Loader()
        loader.load([path])
        assert ([flow.identity for flow in loader.flows], loader.diagnostics) == (identities, [])


def test_every_example_is_clean_and_matches_the_editor_schema(example_plugin):
    schema = json.loads(flowgen("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for folder in (REPOSITORY / "examples").iterdir():
        if folder.is_dir():
            loader = Loader(resources=folder / "resources" if (folder / "resources").exists() else None)
            loader.load([folder])
            assert loader.flows and [str(found) for found in loader.diagnostics] == []
            for flow in loader.flows:
                validator.validate({"flow": flow.checked.raw})
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(yaml.safe_load(with_tasks("log: {name: a, levle: info}")))


def test_every_field_of_every_task_is_described():
    models = [task_type.config_class() for task_type in TASK_TYPES.values()]
    for model in models:
        assert model.__doc__, model
        for name, field in model.model_fields.items():
            assert field.description, f"{model.__name__}.{name}"
            models += [nested] if (nested := nested_model(field.annotation)) and nested not in models else []


def test_linting_loads_no_client_library():
    code = (
        "import sys; from flowgen.flows import catalogue, loading\n"
        "for task in catalogue.TASK_TYPES.values(): task.config_class()\n"
        "print(sorted({'aiohttp', 'pyarrow', 'nats', 'aiokafka', 'motor', 'pymongo', 'kubernetes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
