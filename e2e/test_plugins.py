"""Users' own code and libraries, in an image built on the worker's."""

import pytest

from e2e.flow_status import apply_and_wait, flow, ready_condition, table_row
from tests.support.plugins import EXAMPLE
from tools.processes import wait_for
from tools.rig import images

pytestmark = pytest.mark.usefixtures("operator")

CODE = """
import humanize

def process(event):
    return {"size": humanize.naturalsize(event.data)}
"""


@pytest.fixture
def image(cluster):
    if cluster.rig is None:
        pytest.skip("it loads an image of its own, which only the rig can take")
    built = images.extend_worker("jsonl-worker:e2e", EXAMPLE, cluster.images.worker)
    cluster.rig.load(built)
    return built


def sizes(image, **config):
    tasks = [
        {"plugin": {"name": "lines", "type": "jsonl_tail", "config": {"path": "/tmp/in", **config}}},
        {"python": {"name": "describe", "code": CODE}},
        {"plugin": {"name": "keep", "type": "jsonl_append", "config": {"path": "/tmp/out"}}},
    ]
    return flow("sizes", tasks, worker={"image": image})


@pytest.mark.long
def test_a_custom_image_runs_a_plugin_and_a_library_and_outlasts_a_bad_config(namespace, image):
    apply_and_wait(namespace, sizes(image))
    [pod] = namespace.get("pods", "--selector=flowgen.io/flow=sizes")["items"]

    def shell(command):
        return namespace.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", command)

    shell("echo 3000000 >> /tmp/in")
    wait_for(lambda: '{"size":"3.0 MB"}' in shell("cat /tmp/out"), "the first line", 60, 0.5)
    assert table_row(namespace, "sizes")["SOURCE"] == "jsonl_tail"

    namespace.apply(sizes(image, folow=True))
    said = "the config of task 'lines': unknown field 'folow'. Did you mean 'follow'?"
    wait_for(lambda: said in ready_condition(namespace, "sizes").get("message", ""), "the cause to show", 90, 0.5)
    assert ready_condition(namespace, "sizes")["status"] == "False"
    shell("echo 5000 >> /tmp/in")
    wait_for(lambda: '{"size":"5.0 kB"}' in shell("cat /tmp/out"), "the old pod to go on", 60, 0.5)
