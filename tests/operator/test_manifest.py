"""`flowgen manifest`, whose output a real API server must accept and `flowgen run` must run."""

import json
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.utils import canonicalize_name

from flowgen.cli.manifest import manifest
from flowgen.errors import PermanentError
from flowgen.flows.documents import parse_documents
from tests.operator.support import SHOW, TICK, script
from tests.packaging.test_locks import pins
from tests.support.example_flows import EXAMPLES

CHECKER = """
import runpy, sys
sys.modules.update(dict.fromkeys(name for name in sys.argv[2:] if name not in sys.modules))
import flowgen_operator.running
runpy.run_module("flowgen_operator.checks", run_name="__main__")
"""


@pytest.fixture(scope="module")
def errors_in():
    """Asks the operator's checker, which can import only the packages of the operator's image."""
    present = {name for name, _ in pins("operator")} | {"flowgen-operator"}
    owners = packages_distributions()
    absent = [module for module, names in owners.items() if present.isdisjoint(map(canonicalize_name, names))]
    assert "pyarrow" in absent
    command = [sys.executable, "-c", CHECKER, "768", *absent]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as checker:
        assert checker.stdout.readline() == "ready\n"

        def ask(spec, resources):
            print(json.dumps({"spec": spec, "resources": resources}), file=checker.stdin, flush=True)
            return json.loads(checker.stdout.readline())["errors"]

        yield ask


@pytest.fixture
def convert(tmp_path, capsys):
    """Gives what the command printed: the text, and the notes."""

    def convert(*tasks, resources=None, name="orders.yaml"):
        (tmp_path / name).write_text(json.dumps({"flow": {"tasks": tasks}}))
        for key, text in (resources or {}).items():
            (tmp_path / "resources" / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "resources" / key).write_text(text)
        assert manifest(tmp_path / name, tmp_path / "resources" if resources else None) == 0
        return capsys.readouterr()

    return convert


def objects_in(text):
    return [document.value for document in parse_documents(text.encode())]


def stored(namespace, text, *flags):
    """The objects as the API server would store them."""
    answer = json.loads(namespace.kubectl("apply", *flags, "--dry-run=server", "-o", "json", "-f", "-", input=text))
    return answer.get("items", [answer])


def request(name="send", **fields):
    return {"http_request": {"name": name, "endpoint": "http://127.0.0.1:9/", **fields}}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_is_accepted(namespace, path, capsys, example_plugin, errors_in):
    resources = path.with_name("resources") if path.with_name("resources").is_dir() else None

    assert manifest(path, resources) == 0

    *config_maps, body = objects_in(capsys.readouterr().out)
    spec = namespace.apply(*config_maps, body, dry_run=True)["spec"]
    prefixes = [source.get("prefix", "") for source in spec.get("resourcesFrom", [])]
    pairs = zip(prefixes, config_maps, strict=True)
    assert not errors_in(spec, {prefix + key: text for prefix, item in pairs for key, text in item["data"].items()})


def column(kind, **more):
    return json.dumps({"fields": [{"name": "a", "type": kind, **more}]})


@pytest.mark.parametrize(
    ("schema", "mistake"),
    [
        ("{", "JSON"),
        ('"integer"', "unknown type 'integer'"),
        ('"long"', "describes no columns"),
        (column("list<int46>"), "column 'a[]': unknown type 'int46'"),
        (column("timestamp(us, Europe/Bern)"), "unknown time zone"),
        (column("decimal128(39, 2)"), "between 1 and 38"),
        (column("fixed_size_binary(-2)"), "the size must be"),
        (column("dictionary(utf8, utf8)"), "must be an integer type"),
        (column("null", nullable=False), "must be nullable"),
        (column({"Map": [{"type": "utf8"}, False]}), "a key and a value"),
    ],
)
def test_the_operator_refuses_a_broken_schema_without_pyarrow(errors_in, schema, mistake):
    shape = {"convert": {"name": "shape", "target_format": "arrow", "schema": schema}}

    [error] = errors_in({"flow": {"tasks": [TICK, shape]}}, {})

    assert mistake in error


@pytest.mark.parametrize(
    ("language", "schema", "mistake"), [("avro", '"integer"', "unknown type"), ("json", '{"type": "text"}', "text")]
)
def test_the_operator_refuses_a_broken_schema_for_a_registry(errors_in, language, schema, mistake):
    registry = {"url": "http://127.0.0.1:9", "value": {"format": language, "schema": schema}}
    send = {"kafka_produce": {"name": "send", "brokers": "127.0.0.1:9", "topic": "a", "schema_registry": registry}}

    [error] = errors_in({"flow": {"tasks": [TICK, send]}}, {})

    assert "value.schema" in error and mistake in error


def test_loose_types_and_older_spellings_become_what_the_api_server_takes(convert, namespace):
    words = ["y", "N", "no", "on", "1e3", "0o17", "007", "1_000", "12:30", "2024-01-02", "~", "", "a\u2028b", " x\n y "]
    tick = {"generate": {"name": 7, "count": "3", "allow_rerun": "true", "cron": None, "payload": words}}
    retry = {"max_attempts": None, "max_delay": "1m"}

    printed = convert(tick, request(headers={"X-Try": 2, "X-On": True}, retry=retry), name="2024 Orders_EU.yaml")

    [body] = stored(namespace, printed.out)
    assert body["metadata"]["name"] == "flow-2024-orders-eu"
    assert body["spec"]["flow"]["tasks"] == [
        {"generate": {"name": "7", "count": 3, "allow_rerun": True, "payload": words}},
        request(headers={"X-Try": "2", "X-On": "true"}, retry={"max_attempts": "unlimited", "max_backoff": "1m"}),
    ]
    assert objects_in(printed.out)[0]["spec"]["flow"] == body["spec"]["flow"]
    assert "'max_delay' is now spelt 'max_backoff'" in printed.err


def test_nulls_in_data_survive_the_apply_that_it_recommends(convert, namespace):
    tick = {"generate": {"name": "tick", "count": 1, "payload": {"coupon": None}}}

    printed = convert(tick, SHOW)

    assert "--server-side" in printed.err
    assert stored(namespace, printed.out, "--server-side")[0]["spec"]["flow"]["tasks"][0] == tick


def test_it_ships_the_resources_in_use_and_the_result_runs(convert, namespace, tmp_path):
    resources = {
        "scripts/shape.rhai": 'import "lib/tax.rhai" as tax;\n#{ total: tax::gross(100) }\n',
        "lib/tax.rhai": "fn gross(net) { net + 19 }\n",
        "scripts/unused.rhai": "1",
    }
    once = {"generate": {"name": "tick", "count": 1}}

    text = convert(once, script({"resource": "scripts/shape.rhai"}), SHOW, resources=resources).out

    *config_maps, body = stored(namespace, text)
    assert body["spec"]["resourcesFrom"] == [
        {"configMap": "orders-lib", "prefix": "lib/"},
        {"configMap": "orders-scripts", "prefix": "scripts/"},
    ]
    assert [list(item["data"]) for item in config_maps] == [["tax.rhai"], ["shape.rhai"]]
    assert all(item["metadata"]["labels"] == {"flowgen.io/role": "resources"} for item in config_maps)
    (tmp_path / "shipped.yaml").write_text(text)
    command = [Path(sys.executable).with_name("flowgen"), "run", tmp_path / "shipped.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert '"total":119' in result.stderr


def test_a_script_that_picks_resources_ships_them_all_in_pieces_that_a_plain_apply_takes(convert, namespace):
    resources = {"a.html": "<b>" * 15_000, "b.html": "<i>" * 15_000, "bad name.txt": "x", ".git/HEAD": "x"}

    printed = convert(TICK, script("ctx.resource.get(event.data.page)"), resources=resources)

    assert [list(item["data"]) for item in stored(namespace, printed.out)[:-1]] == [["a.html"], ["b.html"]]
    assert "Left out, since the resource 'bad name.txt'" in printed.err


def test_it_lists_the_secrets_and_variables_that_the_flow_needs(convert):
    printed = convert(
        TICK,
        script({"resource": "a.rhai"}),
        script('"{{env.NOT_A_TEMPLATE}}"', "inline"),
        request("a", credentials_path="shop/login.json", headers={"X-Key": "{{env.API_KEY}}"}),
        request("b", credentials_path="/etc/crm/token.json"),
        request("c", credentials_path="{{env.HOME}}/token.json"),
        resources={"a.rhai": '"{{env.REGION}}"'},
    )

    assert list(yaml.safe_load_all(printed.out))[-1]["spec"]["credentials"] == [
        {"secret": "orders-crm", "mountPath": "/etc/crm"},
        {"secret": "shop"},
    ]
    assert "kubectl create secret generic shop --from-file=shop/login.json" in printed.err
    assert "Mount the file {{env.HOME}}/token.json yourself" in printed.err
    assert "envFrom: API_KEY, HOME, REGION\n" in printed.err


def test_a_folder_of_credentials_and_an_authority_are_secrets_too(convert):
    login = {"credentials_path": "shop-app/", "ca_certificate_path": "shop-ca/ca.crt"}
    printed = convert(TICK, {"postgres_query": {"name": "ask", "query": "SELECT 1", **login}})

    [flow] = yaml.safe_load_all(printed.out)
    assert flow["spec"]["credentials"] == [{"secret": "shop-app"}, {"secret": "shop-ca"}]
    assert "kubectl create secret generic shop-app --from-file=shop-app\n" in printed.err


@pytest.mark.parametrize(
    ("task", "resources", "cause"),
    [
        (script({"resource": "a.rhai"}), None, "name its folder with --resources"),
        (script({"resource": "a b.rhai"}), {"a b.rhai": "1"}, "cannot be in a ConfigMap"),
        (script({"resource": "a.rhai"}), {"a.rhai": "1" + " " * 2**20}, "larger than the 1 MiB"),
        ({"buffer": {"name": "batch", "size": "{{env.SIZE}}"}}, None, r"tasks\[1\].buffer.size: in a Flow"),
    ],
    ids=["no folder", "file name", "file size", "placeholder"],
)
def test_what_cannot_be_shipped_is_refused(convert, task, resources, cause):
    with pytest.raises(PermanentError, match=cause):
        convert(TICK, task, resources=resources)


def test_a_faulty_flow_prints_its_problems_and_no_objects(tmp_path, capsys):
    (tmp_path / "orders.yaml").write_text("flow:\n  tasks:\n    - generat: {name: tick}\n")

    assert manifest(tmp_path / "orders.yaml", None) == 1

    printed = capsys.readouterr()
    assert printed.out == ""
    assert "orders.yaml:3" in printed.err


def test_a_manifest_is_not_converted_twice(convert, tmp_path):
    (tmp_path / "shipped.yaml").write_text(convert(TICK, SHOW).out)

    with pytest.raises(PermanentError, match="already holds Kubernetes objects"):
        manifest(tmp_path / "shipped.yaml", None)
