"""Flow files, app configs, Flow resources, commands and chart values that were written for a release."""

import functools
import json
import urllib.request

import pytest
import yaml

from flowgen.flows.app_config import AppConfig
from tests.released.releases import lost
from tests.released.scenarios import interfaces
from tests.released.schemas import narrowings
from tests.support.flows import WorkerProcess, flowgen
from tests.support.servers import free_port
from tools.chart import CHART

# Unset, these are now the server's choice: 1 on NATS, and on Kafka the cluster's default, as the upgrade notes say.
INTENDED = tuple(f"{field}: the default was 1, and is None" for field in (".cache.replicas", ".replication_factor"))


@pytest.fixture(scope="module")
def schemas():
    return interfaces.printed_schemas(CHART) | {"app config": AppConfig.model_json_schema()}


@pytest.mark.parametrize("command", ["lint", "test"])
def test_its_flows_lint_and_pass_their_tests(release, command):
    assert interfaces.summary(command, release.folder / "flows") == release.read("flows.json")[command]


async def test_the_flow_of_its_readme_gives_a_quote(release, tmp_path):
    port, flow = free_port(), (release.folder / "flows/readme.yaml").read_text()
    with WorkerProcess(tmp_path, flow, {"http_server": {"port": port}}) as worker:
        await worker.ready()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/quote", b'{"quantity": 2, "cents": 450}') as answer:
            assert json.load(answer) == {"gross": 1071, "net": 900}


@pytest.mark.parametrize("name", ["flow", "app config", "chart"])
def test_its_fields_values_and_defaults_hold(release, schemas, name):
    found = narrowings(release.read("schemas.json.gz")[name], schemas[name])
    assert [change for change in found if not change.endswith(INTENDED)] == []


def test_its_flow_resource_is_still_served(release, schemas):
    released, today = release.read("schemas.json.gz")["crd"]["spec"], schemas["crd"]["spec"]
    served = {version["name"]: version for version in today["versions"] if version["served"]}
    assert lost({key: released[key] for key in ("group", "scope", "names")}, today) == []
    for version in released["versions"]:
        present = served[version["name"]]
        assert narrowings(version["schema"]["openAPIV3Schema"], present["schema"]["openAPIV3Schema"]) == []
        assert lost(version["subresources"], present["subresources"]) == []


def nested(path, value):
    return functools.reduce(lambda inner, key: {key: inner}, reversed(path), value)


def is_warned_of(output, file, old, now):
    """The files are incomplete and so have errors, but a spelling that is known gets a warning instead."""
    warnings = [line for line in output.splitlines() if line.startswith(f"{file}:") and ": warning: " in line]
    return any(f"'{old}'" in line and (f"'{now}'" if now else "no effect") in line for line in warnings)


def test_its_older_spellings_in_flows_still_load(release, tmp_path):
    spellings = release.read("spellings.json")
    cases = [({old: {"name": "task"}}, old, now) for old, now in spellings["task_types"].items()]
    cases += [(nested(field["path"], "1"), field["path"][-1], field["now"]) for field in spellings["task_fields"]]
    for number, (task, _, _) in enumerate(cases):
        (tmp_path / f"{number}.yaml").write_text(yaml.safe_dump({"flow": {"tasks": [task]}}))
    output = flowgen("lint", tmp_path).stdout
    unknown = [
        task
        for number, (task, *names) in enumerate(cases)
        if not is_warned_of(output, tmp_path / f"{number}.yaml", *names)
    ]
    assert cases and unknown == []


def test_its_older_spellings_in_the_app_config_still_load(release, tmp_path):
    fields, config, file = release.read("spellings.json")["app_config"], {}, tmp_path / "app.yaml"
    for field in fields:
        *sections, old = field["path"]
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), sections, config)[old] = "1s"
    file.write_text(yaml.safe_dump(config))
    result = flowgen("lint", release.folder / "flows/readme.yaml", "--config", file)
    assert fields and result.returncode == 0, result.stdout
    assert [field for field in fields if not is_warned_of(result.stdout, file, field["path"][-1], field["now"])] == []


def test_its_commands_and_flags_are_there(release):
    assert lost(release.read("commands.json"), interfaces.commands()) == []


def test_its_chart_values_give_objects_that_an_upgrade_can_apply(release):
    assert lost(release.read("chart.json"), interfaces.chart_objects(CHART, release.folder / "values.yaml")) == []
