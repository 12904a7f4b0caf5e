"""A built-in source joins the suite with `tests/<folder>/test_conformance.py`. It may skip or override no case."""

import contextlib

import pytest

from flowgen.conformance import SourceConformance
from tests.support.flows import WorkerProcess
from tests.support.nats import NatsServer


@pytest.mark.larger
class BuiltInSourceConformance(SourceConformance):
    """Its child workers are the real `flowgen run`, with a real state store."""

    @pytest.fixture(autouse=True)
    def _servers(self, pytestconfig):
        if not pytestconfig.getoption("long"):
            self.messages = 4000
        with contextlib.ExitStack() as self.servers:
            yield

    def worker(self, tasks, arguments, env):
        # The store has a server of its own, so that restarting the broker leaves it alone.
        store = self.servers.enter_context(NatsServer(self.folder / "store"))
        return WorkerProcess(self.folder, tasks, {"cache": {"type": "nats", "url": store.url}}, arguments, env)
