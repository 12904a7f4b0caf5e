"""The operator's image has only the packages of locks/operator.txt, and pyarrow is not among them."""

import json
import sys
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from tests.operator.support import TICK
from tests.packaging.test_locks import pins
from tests.support.example_flows import example_requests
from tools.processes import run

CHECKER = """
import runpy, sys
sys.modules.update(dict.fromkeys(name for name in sys.argv[2:] if name not in sys.modules))
import flowgen_operator.running
runpy.run_module("flowgen_operator.checks", run_name="__main__")
"""


def converting(schema):
    convert = {"convert": {"name": "shape", "target_format": "arrow", "schema": schema}}
    return {"spec": {"flow": {"tasks": [TICK, convert]}}, "resources": {}}


def test_its_own_packages_suffice_to_check_every_example_and_to_refuse_a_broken_schema(example_plugin):
    present = {name for name, _ in pins("operator")} | {"flowgen-operator"}
    owners = packages_distributions()
    absent = [module for module, names in owners.items() if present.isdisjoint(map(canonicalize_name, names))]
    assert "pyarrow" in absent
    requests = [*example_requests(), converting("{"), converting('"integer"')]

    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    _, *answers = run(sys.executable, "-c", CHECKER, "768", *absent, input=lines).splitlines()

    *examples, [not_json], [not_avro] = (json.loads(answer)["errors"] for answer in answers)
    assert examples == [[]] * (len(requests) - 2)
    assert "JSON" in not_json
    assert "unknown type 'integer'" in not_avro
