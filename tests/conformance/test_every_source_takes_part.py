import importlib

import pytest

from flowgen.api import RedeliveringConfig
from flowgen.conformance import SourceConformance
from flowgen.flows.catalogue import PLUGIN, TASK_TYPES

REDELIVERING = [kind for kind in TASK_TYPES.values() if issubclass(kind.config_class(), RedeliveringConfig)]
REDELIVERING.remove(TASK_TYPES[PLUGIN])  # it has the fields of both kinds, and no class


@pytest.mark.parametrize("kind", REDELIVERING, ids=lambda kind: kind.name)
def test_each_source_with_redelivery_runs_the_whole_suite(kind):
    module = importlib.import_module(f"tests.{kind.implementation.partition('.')[0]}.test_conformance")
    suite = module.TestConformance
    assert issubclass(suite, SourceConformance) and suite.task_type == kind.name
    assert not [name for name in vars(suite) if name.startswith("test_") and hasattr(SourceConformance, name)]
    marks = [*getattr(suite, "pytestmark", []), *getattr(module, "pytestmark", [])]
    assert not [mark for mark in marks if mark.name in ("skip", "skipif", "xfail")]
