"""What `kubectl flowgen state copy` needs of the operator. With no node, its command runs as a process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flowgen.store.configmap_format import object_name
from flowgen_operator.defaults import Defaults
from tests.operator.support import SHOW, TICK, config_map, counts, flow
from tests.operator.test_upgrades import annotate, chart, operator_with  # noqa: F401
from tests.support.configmap_store import pod_environment
from tests.support.kubectl_plugin import plugin_path
from tests.support.nats import nats_server  # noqa: F401
from tests.support.servers import Process, run, wait_for

BACKFILL = {"generate": {"name": "tick", "count": 1}}


def test_a_flow_on_nats_gets_config_maps_to_copy_its_state_to(cluster, namespace, operator_with, nats_server, tmp_path):  # noqa: F811
    def flowgen(*arguments):
        pod = namespace.template()["spec"]
        revision = namespace.get("configmaps", pod["volumes"][0]["configMap"]["name"])
        (tmp_path / "flow.yaml").write_text(revision["data"]["flow.yaml"])
        env = pod_environment(cluster, namespace.name, pod["serviceAccountName"], tmp_path)
        env |= {"APP_STAY_UP": "false", "APP_HEALTH__ENABLED": "false"}
        return run(sys.executable, "-m", "flowgen", *arguments, cwd=tmp_path, env=os.environ | env)

    def cursor():
        data = namespace.get("configmaps", object_name(f"{namespace.name}/orders", "cursors"))["data"]
        return json.loads(json.loads(data["entries"])["text"])

    with operator_with(Defaults(worker=chart().worker, app={"cache": {"type": "nats", "url": nats_server.url}})):
        namespace.run(flow(BACKFILL, SHOW))
        flowgen("run", "flow.yaml")

    with operator_with(chart()):
        namespace.apply(flow(BACKFILL, SHOW, suspend=True))
        status = namespace.wait_for("Suspended", where=lambda status: "nextStore" in status)["status"]
        (tmp_path / "to.yaml").write_text(json.dumps({"cache": status["nextStore"]["cache"]}))
        assert "Cursors: 1." in flowgen("state", "copy", "flow.yaml", "--to=to.yaml")
        copied = cursor()
        annotate(namespace, "orders", "current")
        namespace.wait_for("Suspended", where=lambda status: status["store"]["cache"]["type"] == "configmap")
        flowgen("run", "flow.yaml")

    assert cursor()["epoch"] > copied["epoch"]
    assert cursor()["position"] == copied["position"]
    assert copied["position"]["count"] == 1


@pytest.mark.long
def test_a_flow_that_is_created_again_or_renamed_stays_on_the_store_of_its_identity(namespace, operator_with):  # noqa: F811
    def place(name, **spec):
        status = namespace.run(flow(TICK, SHOW, name=name, **spec))["status"]
        assert "upgrade" not in status
        return status["store"].get("credentials", {}).get("secret"), "nextStore" in status

    names = ("orders", "edited", "unkept")
    with operator_with(chart("old")):
        namespace.apply(*(flow(TICK, SHOW, name=name, keepState=name != "unkept") for name in names))
        for name in names:
            namespace.wait_for("Available", name, start_pods=True)
    for name in names:
        namespace.delete("flows", name)
    wait_for(lambda: not namespace.all("pods"), "their pods to go")

    with operator_with(chart("new", "worker:2")):
        assert place("orders") == ("old", True)
        assert namespace.template()["spec"]["containers"][0]["image"] == "worker:2"
        assert place("unkept") == ("new", False)
        assert place("edited", config={"cache": {"type": "configmap"}}) == (None, False)
        counts(namespace, {"StoreKept": 1, "StoreChanged": 1})

        identity = f"{namespace.name}/orders"
        namespace.delete("flows")
        assert place("renamed", stateId=identity) == ("old", True)
        annotate(namespace, "renamed", "current")
        namespace.wait_for("Available", "renamed", start_pods=True, where=lambda status: "nextStore" not in status)
        namespace.delete("flows", "renamed")
        assert place("last", stateId=identity) == ("new", False)
        counts(namespace, {"StoreKept": 2, "StoreChanged": 2})


@pytest.mark.long
def test_the_note_of_a_store_is_put_back_and_spares_a_strangers_config_map(namespace, operator_with):  # noqa: F811
    note, foreign = (object_name(f"{namespace.name}/{name}", "store") for name in ("orders", "other"))
    with operator_with(chart("old")):
        status = namespace.run(config_map(foreign, {"a": "b"}, False), flow(TICK, SHOW, name="other"))["status"]
        assert "cannot be noted" in status["warnings"][-1]
        assert namespace.get("configmaps", foreign)["data"] == {"a": "b"}

        namespace.run(flow(TICK, SHOW))
        data = namespace.get("configmaps", note)["data"]
        namespace.delete("configmaps", note)
        namespace.run(flow(TICK, SHOW, replicas=2))
        assert namespace.get("configmaps", note)["data"] == data


@pytest.mark.long
def test_the_copy_waits_for_a_suspension_and_its_pod_has_the_next_login(cluster, namespace, operator_with, tmp_path):  # noqa: F811
    env = {"PATH": plugin_path(tmp_path, Path(cluster.kubectl)), "KUBECONFIG": str(cluster.kubeconfig)}
    env["KUBECACHEDIR"] = str(tmp_path / "cache")
    command = ["kubectl", "flowgen", "state", "copy", "orders", "-n", namespace.name]
    with operator_with(chart()):
        namespace.run(flow(BACKFILL, SHOW))

    with operator_with(chart("shared")):
        namespace.wait_for("Available", start_pods=True, where=lambda status: "nextStore" in status)
        refused = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert "suspend the Flow first" in refused.stderr
        namespace.apply(flow(BACKFILL, SHOW, suspend=True))
        wait_for(lambda: not namespace.all("pods"), "the worker to go")
        with Process(command, tmp_path / "log", env=env):
            [pod] = wait_for(lambda: namespace.all("pods"), "the copy's pod")

    assert "shared" in [volume.get("secret", {}).get("secretName") for volume in pod["spec"]["volumes"]]
    assert namespace.get("flows")["status"]["replicas"] == 0
