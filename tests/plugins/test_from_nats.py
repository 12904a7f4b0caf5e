"""`flows.cache.allow_python`."""

import pytest
import yaml

from tests.plugins.support import TICK, plugin
from tests.python.test_from_nats import loader_in

MARKING = """
    from flowgen.api import Processor, ProcessorConfig

    open({mark!r}, "w").close()

    class MarkConfig(ProcessorConfig):
        "Passes nothing on."

    class Mark(Processor[MarkConfig]):
        def process(self, event):
            return None
"""


@pytest.mark.parametrize("allowed", [False, True])
def test_a_stored_flow_cannot_even_have_a_plugin_imported_unless_that_is_allowed(allowed, install, tmp_path):
    install("marking", MARKING.format(mark=str(tmp_path / "imported")), mark="marking:Mark")
    text = yaml.safe_dump({"flow": {"tasks": [TICK, plugin("mark")]}}).encode()
    flow, _ = loader_in(tmp_path, allow_python=allowed).load_stored("flows.a", "a", text, {})
    assert (flow is not None, (tmp_path / "imported").exists()) == (allowed, allowed)
