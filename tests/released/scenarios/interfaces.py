"""What people write against: flow files, schemas, commands, chart values and Python names."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import yaml

from tests.chart.support import flags, helm
from tests.support.flows import FLOWGEN
from tests.support.servers import run

_OPERATOR = [sys.executable, "-c", "from flowgen_operator.main import main; main()"]
_SWITCHES = {"nats.enabled": True, "podMonitor.enabled": True, "namespaces": ["shop"]}
_IMMUTABLE = ("selector", "serviceName", "volumeClaimTemplates")

_OLDER_VALUES = """\
# Values that load although the schema does not list them.
flow:
  tasks:
    - nats_jetstream_subscriber:
        {name: read, subject: orders, max_deliver: -1, ack_timeout: none, stream: {name: orders, discard: Old}}
    - salesforce_bulkapi_query_job:
        name: export
        operation: create
        credentials_path: salesforce.json
        query: SELECT Id FROM Account
        query_operation: query_all
    - gcp_bigquery_job:
        name: load
        operation: create
        project_id: shop
        source_uris: [gs://shop/orders.csv]
        source_format: csv
        destination_table: {project_id: shop, dataset_id: sales, table_id: orders}
        schema: [{name: id, type: STRING, mode: REQUIRED}]
"""


async def record(release, checkout, folder):
    _record_flows(release, checkout)
    inside = json.loads(run(sys.executable, "-P", Path(__file__).parents[1] / "inside_release.py"))
    chart = checkout / "charts/flowgen"
    release.write("schemas.json.gz", printed_schemas(chart) | {"app config": inside["app_config"]})
    release.write("spellings.json", inside["spellings"])
    release.write("state_objects.json.gz", inside["state_objects"])
    release.write("commands.json", commands())
    shutil.copy(chart / "values.yaml", release.folder)
    release.write("chart.json", chart_objects(chart, chart / "values.yaml"))
    _record_python(release, checkout)


def printed_schemas(chart):
    return {
        "flow": json.loads(run(*FLOWGEN, "schema")),
        "crd": yaml.safe_load(run(*FLOWGEN, "schema", "--crd")),
        "chart": json.loads((chart / "values.schema.json").read_text()),
    }


def commands():
    """For each command, its flags, each with whether it takes a value, and the variables that its help names."""
    root = run(*FLOWGEN, "--help")
    names = re.findall(r"^  (\w[\w-]*)", root.partition("Commands:")[2], re.MULTILINE)
    helps = {"flowgen": root, "flowgen-operator": run(*_OPERATOR, "--help")}
    helps |= {f"flowgen {name}": run(*FLOWGEN, name, "--help") for name in names}
    return {command: _options_in(text) for command, text in helps.items()}


def _options_in(text):
    options = {}
    for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        takes = "a value" if re.search(r" [^-/]", spellings) else "no value"
        options |= dict.fromkeys(re.findall(r"(?<!\S)-[\w-]+", spellings), takes)
    return options | dict.fromkeys(re.findall(r"env\s+var:\s+(\w+)", text), "a variable")


def chart_objects(chart, values):
    """The objects of these values, alone and with all switched on, with the fields that no upgrade may change."""
    found = {}
    for case, more in (("defaults", {}), ("everything", _SWITCHES)):
        text = helm("template", "flowgen", chart, "--namespace=home", "--values", values, *flags(more))
        found[case] = {
            f"{body['kind']} {body['metadata'].get('namespace', '')}/{body['metadata']['name']}": {
                field: json.dumps(body["spec"][field], sort_keys=True)
                for field in _IMMUTABLE
                if body["kind"] in ("Deployment", "StatefulSet") and field in body["spec"]
            }
            for body in yaml.load_all(text, yaml.CSafeLoader)
        }
    return found


def _record_flows(release, checkout):
    flows = release.folder / "flows"
    shutil.copytree(checkout / "examples", flows)
    pages = (checkout / "README.md", *checkout.glob("docs/**/concepts.md"))
    (flows / "readme.yaml").write_text(
        next(text for page in pages for text in _blocks(page, "yaml") if "/quote" in text)
    )
    (flows / "older_values.yaml").write_text(_OLDER_VALUES)
    release.write("flows.json", {command: summary(command, flows) for command in ("lint", "test")})


def summary(command, flows):
    """How many flows `lint` checked, or how many tests `test` passed. Raises if anything failed."""
    return int(re.search(r"\d+", run(*FLOWGEN, command, flows).splitlines()[-1])[0])


def _record_python(release, checkout):
    imports = {
        (node.module, alias.name)
        for package in ("tasks", "serving")
        for file in (checkout / "worker/flowgen" / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and not node.level
        for alias in node.names
        if node.module.startswith("flowgen.") and not node.module.startswith(("flowgen.tasks", "flowgen.serving"))
    }
    lines = {pair: "from {} import {}\n".format(*pair) for pair in sorted(imports)}
    of_engine = [line for (module, _), line in lines.items() if module.startswith("flowgen.engine")]
    (release.folder / "imports.txt").write_text("".join(of_engine))

    # The page shows no imports, so its names come from where the release's own tasks took them.
    code = "\n\n".join(_blocks(next(checkout.glob("docs/**/adding-a-task.md")), "python"))
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)} | {"SourceConfig"}
    head = "".join(line for (_, name), line in lines.items() if name in used)
    left_out = "class TicksConfig(SourceConfig):\n    pass\n"
    (release.folder / "adding_a_task.py").write_text("\n\n".join((head, left_out, code)))


def _blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
