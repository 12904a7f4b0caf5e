"""Cluster tests run on a rig of their own, or on a cluster that the command line names. Never on the current context.

They reach pods only through kubectl, so each is written once for both.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.cluster import Cluster, Images, describe_trouble
from e2e.installation import Nats, operator_installed, restricted_namespace
from e2e.shop import Shop
from tests.support.servers import missing, require
from tools.control_plane import KUBERNETES
from tools.kubectl import Clients
from tools.programs import Unavailable
from tools.rig import access, images

pytest_plugins = ["tests.support.long_runs"]


def pytest_addoption(parser):
    parser.addoption("--rig", type=Path, help="directory of a rig that `make rig` keeps running")
    parser.addoption("--kube-context", help="a cluster of yours to test on, instead of a rig")
    parser.addoption("--operator-image", help="with --kube-context: an operator image that the cluster can run")
    parser.addoption("--worker-image", help="with --kube-context: a worker image that the cluster can run")


def pytest_configure(config):
    named = [config.getoption(name) for name in ("kube_context", "operator_image", "worker_image")]
    if any(named) and not all(named):
        raise pytest.UsageError(
            "To test on your own cluster, give all of KUBE_CONTEXT, OPERATOR_IMAGE and WORKER_IMAGE."
        )
    if any(named) and config.getoption("rig"):
        raise pytest.UsageError("Give RIG or KUBE_CONTEXT, not both.")


def pytest_collection_modifyitems(items):
    # Those modules uninstall the release that all others use.
    items.sort(key=lambda item: item.path.name in ("test_helm.py", "test_readme.py", "test_upgrades.py"))
    # Building the images is no part of the first test's time.
    for item in items:
        item.add_marker(pytest.mark.timeout(300, func_only=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for name in {"namespace", "operator"} & item.funcargs.keys():
            clients = item.funcargs[name]
            report.sections.append((f"Namespace {clients.namespace}", describe_trouble(clients)))
    return report


@pytest.fixture(scope="session")
def cluster(pytestconfig, tmp_path_factory):
    option = pytestconfig.getoption
    if context := option("kube_context"):
        clients = Clients(
            [require("kubectl", KUBERNETES), "--context", context],
            [require("helm", KUBERNETES), "--kube-context", context],
        )
        yield Cluster(clients, Images(option("operator_image"), option("worker_image")), rig=None)
        return
    with ExitStack() as stack:
        try:
            access.check_machine()
            with ThreadPoolExecutor() as pool:
                building = pool.submit(images.build_flowgen, *Images._fields)
                if option("rig"):
                    rig = access.Rig(option("rig"))
                else:
                    rig = stack.enter_context(access.started(tmp_path_factory.mktemp("rig") / "rig.log"))
                built = Images(*building.result())
                list(pool.map(rig.load, built))
        except Unavailable as error:
            missing(str(error))
        yield Cluster(rig.clients, built, rig)


@pytest.fixture(scope="session")
def nats():
    """How a Flow reaches the release's NATS server, which `operator` starts."""
    return Nats(password=secrets.token_hex(24))


@pytest.fixture(scope="session")
def operator(cluster, nats):
    """The chart, installed once with `nats.enabled`. Gives clients for its namespace."""
    with operator_installed(cluster, nats) as clients:
        yield clients


@pytest.fixture
def namespace(cluster, nats):
    """Clients for a new namespace that enforces the `restricted` Pod Security level and has the NATS login."""
    clients = cluster.clients.within(f"flowgen-e2e-{secrets.token_hex(3)}")
    clients.apply(restricted_namespace(clients.namespace), nats.secret)
    clients.kubectl("wait", "--for=create", "serviceaccount/default")
    yield clients
    clients.kubectl("delete", "namespace", clients.namespace, "--wait=false")


@pytest.fixture
def shop(cluster, namespace):
    return Shop.deploy(namespace, cluster.images.worker)
