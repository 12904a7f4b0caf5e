import itertools

import pytest

from flowgen.flows.crd import crd
from tests.operator.support import Namespace, Operator, operator_manifests
from tests.support.servers import control_plane  # noqa: F401

_numbers = itertools.count()


@pytest.fixture(scope="session")
def cluster(control_plane):  # noqa: F811
    """The control plane with the CRD and deploy/operator.yaml applied. The operator's pod has no node to run on."""
    control_plane.clients.apply(crd())
    control_plane.clients.within("flowgen-system").apply(*operator_manifests())
    control_plane.clients.wait_until_established("crd/flows.flowgen.io")
    # The garbage collector looks for new kinds only when it starts, and every 30 s after that.
    control_plane.processes["kube-controller-manager"].kill()
    control_plane.processes["kube-controller-manager"].start()
    return control_plane


@pytest.fixture
def namespace(cluster):
    """A fresh namespace that enforces the restricted Pod Security level."""
    return Namespace(cluster, f"test-{next(_numbers)}").create()


@pytest.fixture(scope="module")
def operator(cluster, tmp_path_factory):
    """The operator for the whole cluster, with only the rights that deploy/operator.yaml gives it."""
    kubeconfig = cluster.kubeconfig_for("flowgen-system", "flowgen-operator")
    defaults = "{resources: {requests: {cpu: 0.5}}, env: [{name: REGION, value: eu}]}"
    with Operator(kubeconfig, tmp_path_factory.mktemp("operator") / "log", "--worker-defaults", defaults) as process:
        process.wait_for_output("Watching Flows")
        yield process
        assert process.stop() == 0
        assert "Traceback" not in process.output(), process.output()
