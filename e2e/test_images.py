"""The images of deploy/Dockerfile, as a node runs them."""

import json

import pytest

from e2e.cluster import restricted_pod
from e2e.flow_status import apply_and_wait, flow, ready_condition
from e2e.test_helm import post
from tests.support.example_flows import example_requests
from tests.support.plugins import example_plugin, example_plugin_folder  # noqa: F401
from tools.processes import wait_for
from tools.rig import images

INSPECT = """
import importlib.metadata, importlib.util, json, os, pathlib, sys
import {module}
sources = [m.__file__ for m in list(sys.modules.values()) if (getattr(m, "__file__", None) or "").endswith(".py")]
added = [*pathlib.Path(sys.prefix).rglob("*"), *pathlib.Path(os.__file__).parent.rglob("*.pyc")]
print(json.dumps({{
    "megabytes": sum(path.lstat().st_size for path in added) / 1e6,
    "uid": os.getuid(),
    "packages": [package.name.lower() for package in importlib.metadata.distributions()],
    "uncompiled": [source for source in sources if not os.path.exists(importlib.util.cache_from_source(source))],
}}))
"""


def output_of(namespace, name, image, **container):
    namespace.apply(restricted_pod(name, image, **container))
    wait_for(lambda: namespace.get("pod", name)["status"]["phase"] in ("Succeeded", "Failed"), f"{name} to end", 120)
    output = namespace.kubectl("logs", name)
    assert namespace.get("pod", name)["status"]["phase"] == "Succeeded", output
    return output


def inspect(namespace, image, module, has, lacks):
    """Checks that it holds only what it runs, all of it compiled. Gives the megabytes that it adds to its base."""
    found = json.loads(output_of(namespace, "inspect", image, command=["python3", "-c", INSPECT.format(module=module)]))

    assert found["uid"] == 65532
    assert found["uncompiled"] == []
    assert has <= set(found["packages"])
    assert not (lacks | {"pip", "uv", "pytest"}) & set(found["packages"])
    print(f"{image} adds {found['megabytes']:.0f} MB")
    return found["megabytes"]


@pytest.fixture(scope="module")
def slim(cluster):
    if cluster.rig is None:
        pytest.skip("it loads an image of its own, which only the rig can take")
    [image] = images.build_flowgen("worker-slim")
    cluster.rig.load(image)
    return image


def test_worker_image_holds_the_extras_and_nothing_of_the_operator(cluster, namespace):
    inspect(namespace, cluster.images.worker, "flowgen.cli.main", {"pyarrow", "aiokafka"}, {"kopf", "kubernetes"})


def test_operator_image_is_small(cluster, namespace):
    has = {"kopf", "kubernetes"}

    assert inspect(namespace, cluster.images.operator, "flowgen_operator.running", has, {"pyarrow"}) < 250


@pytest.mark.long
def test_operator_image_checks_every_example(cluster, namespace, example_plugin):  # noqa: F811
    namespace.apply(restricted_pod("checker", cluster.images.operator, command=["sleep", "300"]))
    requests = [json.dumps(request) + "\n" for request in example_requests()]
    namespace.kubectl("wait", "pod/checker", "--for=condition=Ready", "--timeout=120s")

    checker = ("python3", "-m", "flowgen_operator.checks", "768")
    _, *answers = namespace.kubectl("exec", "-i", "checker", "--", *checker, input="".join(requests)).splitlines()

    assert [json.loads(answer)["errors"] for answer in answers] == [[]] * len(requests)


@pytest.mark.long
def test_slim_image_is_small(namespace, slim):
    assert inspect(namespace, slim, "flowgen.cli.main", {"pyarrow"}, {"aiokafka", "duckdb", "kopf"}) < 330


@pytest.mark.long
def test_slim_image_reads_and_writes_tables_and_names_an_extra_that_it_lacks(operator, namespace, slim):
    hook = {"http_endpoint": {"name": "hook", "endpoint": "/", "method": "POST", "response": "result"}}
    tables = [
        {"convert": {"name": "table", "target_format": "arrow"}},
        {"object_store": {"name": "write", "operation": "write", "path": "file:///tmp/out", "format": "parquet"}},
        {"object_store": {"name": "read", "operation": "read", "path": "file:///tmp/out/*.parquet"}},
        {"script": {"name": "first", "code": "event.data[0].n"}},
    ]
    namespace.apply(flow("query", [hook, {"sql": {"name": "one", "query": "select 1"}}], worker={"image": slim}))
    apply_and_wait(namespace, flow("tables", [hook, *tables], worker={"image": slim}))

    assert post(namespace, "tables", {"n": 21}) == 21
    wait_for(lambda: "'sql' extra" in ready_condition(namespace, "query").get("message", ""), "the cause", 90, 1)
    assert "use the full worker image" in ready_condition(namespace, "query")["message"]


def test_worker_image_is_the_flowgen_command(cluster, namespace):
    schema = json.loads(output_of(namespace, "schema", cluster.images.worker, args=["schema"]))

    assert "flow" in schema["properties"]
