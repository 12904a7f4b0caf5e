"""The README's commands for a cluster. The rig and its images take the place of kind and `make image`."""

import pytest

from e2e.installation import RELEASE
from tests.support.pages import follow
from tools.processes import wait_for


def test_the_first_flow_becomes_ready(cluster, operator, tmp_path):
    if cluster.rig is None:
        pytest.skip("The README's commands use the current context, so they run only on the rig.")
    for target, image in cluster.images._asdict().items():
        cluster.rig.tag(image, f"docker.io/library/flowgen-{target}:dev")
    operator.helm("uninstall", RELEASE, "--ignore-not-found", "--wait")

    sections = ["Your first flow", "On Kubernetes"]
    output = follow("README.md", tmp_path, sections, without=("kind ", "make "), enter=[cluster.rig.enter])

    assert "flow.flowgen.io/orders condition met" in output
    wait_for(lambda: '"gross":1071' in cluster.clients.kubectl("logs", "deployment/orders"), "a run", 90, 0.5)
