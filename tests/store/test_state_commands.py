"""`flowgen state list`, `get`, `set` and `delete`."""

import json
import logging
import os
import re
import subprocess
import sys

import pytest
import structlog
import yaml
from typer.testing import CliRunner

from flowgen.cli.main import app
from flowgen.errors import FlowgenError
from flowgen.flows.loading import Loader
from flowgen_operator.checks import check_spec
from tests.support.pages import follow
from tests.support.servers import Process

TICK = {"generate": {"name": "tick", "count": 3}}
SHOW = {"log": {"name": "show"}}
PULL = {"name": "orders", "endpoint": "http://127.0.0.1:9/"}
PULL["incremental"] = {"field": "at", "param": "since", "initial": "2026-01-01"}
RUN = [sys.executable, "-m", "flowgen", "run", "flow.yaml", "--state=state.db"]


@pytest.fixture
def write(tmp_path):
    return lambda *tasks: (tmp_path / "flow.yaml").write_text(yaml.safe_dump({"flow": {"tasks": list(tasks)}}))


@pytest.fixture(autouse=True)
def logs_as_they_were():
    """The commands run in this process, and set up its logs."""
    config, handlers, level = structlog.get_config(), logging.root.handlers[:], logging.root.level
    yield
    structlog.configure(**config)
    logging.basicConfig(level=level, handlers=handlers, force=True)
    logging.captureWarnings(False)


@pytest.fixture
def state(tmp_path, monkeypatch, write):
    """Gives what the command printed, or its error."""
    monkeypatch.chdir(tmp_path)
    write(TICK, SHOW)

    def call(verb, *arguments, store="--state=state.db"):
        before = dict(os.environ)
        try:
            result = CliRunner().invoke(app, ["state", verb, "flow.yaml", *store.split(), *arguments])
        finally:
            os.environ.clear()
            os.environ.update(before)
        if isinstance(result.exception, FlowgenError):
            return f"error: {result.exception}"
        assert result.exit_code == 0, (result.output, result.exception)
        return result.output

    return call


def events_of_a_run():
    done = subprocess.run(RUN, capture_output=True, text=True, timeout=14, check=True)
    return (done.stdout + done.stderr).count('"Event"')


def test_cache_keys_are_set_listed_read_and_deleted(state):
    text = '-1 "é"; DROP TABLE entries\n'
    assert state("set", "--", "seen.a b", text) == ""
    state("set", "other", "1", "--ttl=1h")
    state("set", "brief", "1", "--ttl=1ms")

    assert state("get", "seen.a b") == text + "\n"
    assert (state("list"), state("list", "seen.")) == ("other\nseen.a b\n", "seen.a b\n")
    assert "no cache key 'othre'. Did you mean 'other'?" in state("get", "othre")
    assert state("delete", "other", "seen.a b") == ""
    assert "Nothing to delete" in state("delete", "other")
    assert "has no cache keys" in state("list")


def test_reading_creates_no_file_and_memory_is_explained(state, tmp_path):
    for command in (["list"], ["get", "key"], ["delete", "key"], ["copy", "--to-state=new.db"]):
        assert "the state file state.db does not exist" in state(*command)
    assert "lasts only as long as its worker, so there is nothing to see" in state("list", store="")
    assert [path.name for path in tmp_path.iterdir()] == ["flow.yaml"]


def test_a_count_is_moved_and_forgotten(state):
    assert events_of_a_run() == 3
    assert "which --cursors shows" in state("list")
    assert state("list", "--cursors") == "tick\n"

    assert state("set", "--cursors", "tick", '{"count": 1, "last": "2026-01-01"}') == ""
    position = json.loads(state("get", "--cursors", "tick"))["position"]
    assert position == {"count": 1, "last": 1767225600, "incarnation": ""}
    assert events_of_a_run() == 2

    whole = json.dumps({"version": 1, "epoch": 2**50, "position": position | {"count": 2}})
    state("set", "--cursors", "tick", whole)
    assert state("get", "--cursors", "tick") == whole + "\n"
    assert events_of_a_run() == 1

    state("delete", "--cursors", "tick")
    assert "no cursor 'tick'" in state("get", "--cursors", "tick")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("tick", "two", "JSON"),
        ("tick", "2", "is a JSON object"),
        ("tick", '{"cuont": 2}', "Did you mean 'count'?"),
        ("tick", '{"count": "2"}', "whole number"),
        ("tick", '{"last": 1767225600000}', "Unix seconds"),
        ("tick", '{"incarnation": "other"}', "would ignore it"),
        ("tick", '{"version": 2, "epoch": 0, "position": {}}', "a whole cursor is"),
        ("tick.x", "{}", "has one cursor"),
        ("tikc", "{}", "Did you mean 'tick'?"),
    ],
)
def test_a_cursor_that_the_source_could_not_read_is_refused(state, key, value, message):
    state("set", "--cursors", "tick", '{"count": 1}')
    before = state("get", "--cursors", "tick")

    assert message in state("set", "--cursors", key, value)
    assert (state("list", "--cursors"), state("get", "--cursors", "tick")) == ("tick\n", before)


CDC = {"system": "7", "slot": "s", "reset_generation": 0, "lsn": "0/1", "stage": 0, "number": 0, "tables": None}
STREAM = {"version": 1, "database": "d", "collection": None, "reset_generation": 0, "token": "82AB", "copy": None}


@pytest.mark.parametrize(
    ("source", "key", "good", "bad"),
    [
        ({"postgres_cdc": {"credentials_path": "x", "publication": "p", "slot": "s"}}, "in", CDC, {"lsn": "12"}),
        ({"mongodb_change_stream": {"db_name": "d"}}, "in", STREAM, {"token": "now"}),
        (
            {"salesforce_pubsubapi_subscriber": {"credentials_path": "x", "topic": {"name": "/event/A__e"}}},
            "in",
            {"topic": "/event/A__e", "replay_id": "AAE="},
            {"replay_id": 7},
        ),
        ({"object_store_inbox": {"path": "file:///in/*.csv"}}, "in.files.3", "abcdefghijk.", "orders.csv"),
    ],
)
def test_each_source_judges_its_own_position(state, write, source, key, good, bad):
    write({kind: fields | {"name": "in"} for kind, fields in source.items()}, SHOW)

    assert state("set", "--cursors", key, json.dumps(good)) == ""
    assert "was not changed" in state("set", "--cursors", key, json.dumps(bad))
    assert json.loads(state("get", "--cursors", key))["position"] == good
    state("delete", "--cursors", "in")
    assert "has no cursors" in state("list", "--cursors")


def test_a_saved_cursor_that_had_not_moved_yet_can_be_put_back(state, write):
    write({"object_store_inbox": {"name": "in", "path": "file:///in/*.csv"}}, SHOW)
    saved = '{"version":1,"epoch":7,"position":null}'

    assert state("set", "--cursors", "in.files.0", saved) == ""
    assert state("get", "--cursors", "in.files.0").strip() == saved


def test_the_position_of_a_pull_keeps_its_kind(state, write):
    write(TICK, {"http_request": PULL}, SHOW)
    assert "set `incremental.initial`" in state("set", "incremental.orders", "2026-02-01")
    state("set", "incremental.orders.ab", "2026-02-01")

    for value in ("yesterday", "17", "01/02/2026", "", "{}"):
        assert "was not changed" in state("set", "incremental.orders", value)
    assert state("get", "incremental.orders") == "2026-02-01\n"
    assert "leave out --cursors" in state("get", "--cursors", "orders")
    state("set", "incremental.orders.cd", "2026-03-01")
    assert "2 keys start with" in state("delete", "incremental.orders")


def test_a_cursor_is_edited_only_once_its_worker_has_ended(state, write, tmp_path):
    write({"generate": {"name": "tick", "interval": "1h"}}, SHOW)
    with Process(RUN, tmp_path / "log") as worker:
        worker.wait_for_output("schedule starts now")
        for command in (["set", "tick", '{"count": 1}'], ["delete", "tick"]):
            assert "holds the flow's lease" in state(*command, "--cursors")
        assert "holds the flow's lease" in state("copy", "--to-state=new.db")
        assert state("set", "key", "1") == ""

    assert state("set", "--cursors", "tick", '{"count": 1}') == ""  # with no word of waiting


def test_state_is_copied_between_files(state, tmp_path):
    state("set", "key", "1")
    state("set", "--cursors", "tick", '{"count": 1}')
    (tmp_path / "app.yaml").write_text("cache: {type: sqlite, path: new.db}")

    assert "the store that the flow has now" in state("copy", f"--to-state={tmp_path}/state.db")
    assert "Cursors: 1. Cache entries: 1. Written now: 2." in state("copy", "--to-state=new.db")
    assert state("get", "key", store="--config=app.yaml") == "1\n"


@pytest.mark.long
def test_the_commands_of_the_manual(tmp_path):
    output = follow("docs/reliability/state.md", tmp_path, sections=["On a laptop", "Looking at and editing state"])

    assert re.findall(r'"data":(\d+)', output) == ["1", "2", "3", "101"]


def test_a_flow_resource_cannot_have_a_state_file(tmp_path):
    spec = {"flow": {"tasks": [TICK, SHOW]}, "config": {"cache": {"type": "sqlite", "path": "state.db"}}}
    manifest = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": {"name": "a"}, "spec": spec}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(manifest))
    loader = Loader()
    loader.load([tmp_path / "a.yaml"])

    for [error] in (loader.diagnostics, check_spec(spec, {}).errors):
        assert "a Flow cannot have 'cache.type: sqlite'" in str(error)
