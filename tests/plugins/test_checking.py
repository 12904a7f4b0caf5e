"""What lint and the operator say of a `plugin` task."""

import json
import subprocess
import sys

import pytest

from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from flowgen.flows.loading import Loader
from flowgen_operator.checks import check_spec
from tests.plugins.support import SHOW, TICK, plugin

pytestmark = pytest.mark.usefixtures("install")

MISTAKES = """\
flow:
  tasks:
    - plugin:
        name: in
        type: once
        when: "true"
        max_deliver: 3
    - plugin:
        name: out
        type: sink
        max_in_flight: 0
        failures: 1
        config:
          tabel: orders
          colour: red
          retry: {max_attempts: 2}
          pool:
            size: many
    - plugin:
        name: reserved
        type: sink
        config:
          table: system
    - plugin:
        name: empty
        type: sink
    - plugin:
        name: typo
        type: sinc
"""
API = "from flowgen.api import *\n"


def problems(*tasks, **flow):
    return [(found.field[3:], found.message) for found in check_flow({"tasks": [*tasks], **flow}, AppConfig()).problems]


def test_each_mistake_is_reported_once_at_its_line(tmp_path):
    (tmp_path / "flow.yaml").write_text(MISTAKES)
    loader = Loader()
    loader.load([tmp_path / "flow.yaml"])
    own = "table, pool, header, credentials_path, failures, type, ack_timeout"
    assert sorted((found.line, found.message) for found in loader.diagnostics) == [
        (6, "'once' is a source that delivers each message once, so 'when' does not apply to it"),
        (7, "'once' is a source that delivers each message once, so 'max_deliver' does not apply to it"),
        (11, "max_in_flight: must be greater than or equal to 1"),
        (12, "'failures' is a field of the plugin itself, so put it under config"),
        (14, "unknown field 'tabel'. Did you mean 'table'?"),
        (15, f"unknown field 'colour'. The fields are {own}."),
        (16, "'retry' belongs beside type, not under config"),
        (18, "pool.size: must be a whole number"),
        (23, "that table is reserved"),
        (24, "table: this field is required"),
        (29, "there is no plugin 'sinc'. Did you mean 'sink'?"),
    ]


def test_a_plugin_may_have_fields_named_like_those_beside_its_config():
    task = plugin("heir", {"table": "t", "type": "log", "ack_timeout": "5s"})
    flow = check_flow({"tasks": [TICK, task]}, AppConfig.model_validate({"retry": {"max_attempts": 4}}))
    config = flow.tasks[1].config
    assert (flow.problems, config.type, config.ack_timeout, config.retry.max_attempts) == ([], "log", 5, 4)
    assert flow.raw["tasks"][1] == task


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ([plugin("sink", {"table": "t"})], "nothing sends events to this plugin task"),
        ([TICK, plugin("once", depends_on=["tick"])], "a source starts a new branch"),
        ([TICK, plugin("sink", {"table": "t"}, when="1 +")], "when: "),
        ([TICK, plugin("sink", {"table": "{{event.data"})], "table: "),
        ([TICK, plugin("sink", ["table"])], "config: must be a map"),
        ([TICK, {"plugin": {"name": "it"}}], "type: this field is required"),
        ([TICK, {"plugin": "sink"}], "plugin: must be a map"),
        ([TICK, plugin("log")], "That is a built-in task, so write `- log:`"),
        ([TICK, plugin("zzz")], "The installed ones are careless, heir, "),
        ([TICK, plugin("careless", {"fails_in": "validator"})], "checked its config: it called sys.exit(3)"),
        ([TICK, plugin("careless", {"fails_in": "check"})], "checked its config: KeyError: 'check'"),
    ],
)
def test_a_mistake_gives_one_error(tasks, said):
    [(_, message)] = problems(*tasks)
    assert said in message


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("\nimport absent", "cannot be imported: ModuleNotFoundError: No module named 'absent' (SITE/bad.py, line 2)"),
        ("import sys; sys.exit('no\\nlicence')", "cannot be imported: it called sys.exit('no\\nlicence')"),
        ("raise BaseException('two\\nlines')", "cannot be imported: BaseException: two lines"),
        ("def (", "cannot be imported: SyntaxError: invalid syntax (bad.py, line 1)"),
        ("", "has no attribute 'Bad'"),
        ("def Bad(): pass", "bad:Bad must be a subclass of flowgen.api.Source or Processor"),
        (API + "class Bad(Processor[ProcessorConfig]): pass", "bad:Bad lacks process"),
        (API + "class Bad(Processor): process = None", "as in `class Bad(Processor[BadConfig])`"),
        (API + "class Bad(Source[ProcessorConfig]): run = None", "a subclass of SourceConfig"),
        (
            API + "class C(SourceConfig): listener = 'http_server'\nclass Bad(Source[C]): run = None",
            "answers on http_server, which a plugin may not",
        ),
    ],
)
def test_a_broken_plugin_is_an_error_only_where_it_is_used(install, tmp_path, code, said):
    install("bad", code, bad="bad:Bad")
    [(place, message)] = problems(plugin("bad"), SHOW)
    assert place == ("type",) and message.startswith("the plugin 'bad' of bad 1.0 ")
    assert said.replace("SITE", str(tmp_path / "site")) in message
    assert problems(plugin("once"), SHOW) == []


def test_two_plugins_with_one_name_are_refused_and_neither_is_imported(install):
    install("rival", "", sink="rival:Sink")
    said = "acme 1.0 and rival 1.0 each have a plugin named 'sink'; uninstall all but one"
    assert problems(TICK, plugin("sink")) == [(("type",), said)]
    assert not {"acme", "rival"} & sys.modules.keys()
    assert problems(plugin("once"), SHOW) == []


def test_only_the_named_plugin_is_imported_and_what_it_prints_stays_out_of_the_output(install, capsys):
    install("loud", "print('hello')\nfrom acme import Once", loud="loud:Once")
    assert problems(plugin("once"), SHOW) == [] and "loud" not in sys.modules
    assert problems(plugin("loud"), SHOW) == []
    assert tuple(capsys.readouterr()) == ("", "hello\n")


def test_a_flow_with_no_plugin_loads_none_of_the_code_for_them(tmp_path):
    (tmp_path / "flow.yaml").write_text(json.dumps({"flow": {"tasks": [TICK, SHOW]}}))
    command = [sys.executable, "-X", "importtime", "-m", "flowgen", "run", tmp_path / "flow.yaml"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "flowgen.flows.checking" in imports
    assert "flowgen.flows.plugin" not in imports and "installed_plugins" not in imports


RECEIVE = {"http_endpoint": {"name": "receive", "endpoint": "/in"}}
PUBLISHED = {"mcp_resource": {"name": "page", "uri": "docs://page", "description": "A page.", "content": "text"}}


@pytest.mark.parametrize(
    ("tasks", "sources"),
    [
        ([plugin("once"), SHOW], ["once"]),
        ([TICK, plugin("sink", {"any": "thing"})], ["generate"]),
        ([RECEIVE, plugin("sink")], ["http_endpoint"]),
        ([TICK, SHOW, plugin("absent", max_deliver=3), plugin("sink", name="out", into="x")], ["absent", "generate"]),
        ([TICK, SHOW, plugin("once", depends_on=[]), plugin("sink", name="out")], ["generate"]),
        ([PUBLISHED, plugin("once"), SHOW], ["mcp_resource"]),
    ],
)
def test_the_operator_imports_no_plugin_and_accepts_what_could_be_right(tasks, sources):
    verdict = check_spec({"flow": {"tasks": tasks}}, {})
    assert (verdict.errors, verdict.warnings, verdict.needs.sources) == ([], [], sources)
    assert verdict.needs.config_map_store, "a plugin may need a lease and cursors"
    assert "acme" not in sys.modules


def test_the_operator_takes_a_plugin_for_a_source_of_dead_letters_and_for_their_sink():
    flow = {"tasks": [plugin("once"), SHOW], "dead_letter": {"tasks": [plugin("sink", name="save")]}}
    verdict = check_spec({"flow": flow}, {})
    assert (verdict.errors, verdict.warnings) == ([], [])


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ([plugin("sink", when="true")], "nothing sends events"),
        ([TICK, plugin("sink", depends_on=["tik"])], "Did you mean 'tick'?"),
        ([TICK, plugin("sink", when="1 +")], "spec.flow.tasks[1].plugin.when (task 'it'"),
        ([TICK, plugin("sink", into="x", max_deliver=2)], "can only be a processor, so 'max_deliver' does not apply"),
        ([TICK, plugin("sink", rate_limit="fast")], "a rate is a whole number"),
    ],
)
def test_the_operator_refuses_what_would_be_wrong_with_any_plugin(tasks, said):
    [error] = check_spec({"flow": {"tasks": tasks}}, {}).errors
    assert said in error


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_flow_from_nats_imports_a_plugin_only_where_that_is_allowed(tmp_path, is_allowed):
    app = {"cache": {"type": "nats"}, "flows": {"cache": {"enabled": True, "allow_python": is_allowed}}}
    (tmp_path / "app.yaml").write_text(json.dumps(app))
    loader = Loader(tmp_path / "app.yaml", env={})
    assert loader.diagnostics == []
    flow, _ = loader.load_stored("flows.a", "a", json.dumps({"flow": {"tasks": [plugin("once"), SHOW]}}).encode(), {})
    assert (flow is not None, "acme" in sys.modules) == (is_allowed, is_allowed)
