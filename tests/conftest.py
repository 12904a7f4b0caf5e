import pytest
import uvloop

from flowgen.conformance.harness.watching import captured_logs

pytest.register_assert_rewrite("tests.store.conformance", "tests.support")

pytest_plugins = [
    "tests.support.long_runs",
    "tests.support.scheduling",
    "tests.support.servers",
    "tests.support.nats",
    "tests.support.object_stores",
    "tests.support.plugins",
]


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
def logs():
    """The log entries of flows that run in this process, as dicts with `event`, `log_level`, `at` and their fields."""
    with captured_logs() as entries:
        yield entries
