"""`kubectl flowgen`, as far as it goes with no node. e2e/test_kubectl_plugin.py has the rest."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowgen.kubectl.executing import python_command
from tests.operator.support import HOOK, SHOW, Namespace, flow
from tests.operator.test_jobs import as_job, end, generate, pending_pod
from tests.support.kubectl_plugin import plugin_path
from tests.support.servers import Process, wait_for

HOURLY = {"generate": {"name": "tick", "cron": "0 0 1 1 *"}}


@pytest.fixture(scope="module")
def shop(cluster, operator):
    """`orders` is ready, and `paused` is suspended."""
    namespace = Namespace(cluster, "kubectl-plugin").create()
    worker = {"podLabels": {"team": "shop"}}
    namespace.apply(flow(name="paused", suspend=True, credentials=[{"secret": "login"}], worker=worker))
    namespace.run(flow(HOOK, SHOW))
    namespace.wait_for("Suspended", "paused")
    return namespace


@pytest.fixture(scope="module")
def env(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    path = plugin_path(folder, Path(cluster.kubectl))
    return {"PATH": path, "KUBECONFIG": str(cluster.kubeconfig), "KUBECACHEDIR": str(folder / "cache")}


@pytest.fixture
def plugin(shop, env):
    def call(*arguments):
        command = ["kubectl", "flowgen", "-n", shop.name, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
        assert "Traceback" not in done.stderr
        return done

    return call


def test_status_shows_the_conditions_and_the_pods(shop, plugin):
    [pod] = shop.all("pods")
    lines = [" ".join(line.split()) for line in plugin("status", "orders").stdout.splitlines()]

    assert {"Health: Healthy", "Source: http_endpoint", f"{pod['metadata']['name']} True Running 0"} <= set(lines)
    assert any(line.startswith("Ready: True (Available)") for line in lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status nothing", "there is no Flow 'nothing' in the namespace kubectl-plugin"),
        ("status -- --all-namespaces", "is not the name of a Flow"),
        ("status orders --context=elsewhere", "elsewhere"),
        ("tap paused show", "has no ready pod. Suspended"),
        ("view orders --pod=other", "'other' is not a running pod of the Flow"),
        ("run orders", "runs as a Deployment"),
        ("replay orders missing.json", "there is no file or folder missing.json"),
        ("state copy paused", "has no store to move to"),
    ],
)
def test_a_refusal_is_one_line_with_the_cause(plugin, arguments, message):
    refused = plugin(*arguments.split())

    assert refused.returncode == 1
    [line] = refused.stderr.splitlines()
    assert message in line


@pytest.mark.long
def test_a_missing_right_is_named(cluster, shop, plugin):
    shop.kubectl("create", "serviceaccount", "reader")
    shop.kubectl("create", "role", "reader", "--verb=get,list", "--resource=flows,pods,deployments")
    shop.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={shop.name}:reader")
    login = f"--kubeconfig={cluster.kubeconfig_for(shop.name, 'reader')}"

    for arguments, resource in [
        ("tap orders show", "pods/portforward"),
        ("replay orders nats:dead", "pods/exec"),
        ("replay paused nats:dead", "jobs.batch"),
    ]:
        [line] = plugin(*arguments.split(), login).stderr.splitlines()
        assert line.endswith(f"reader needs the right to 'create' {resource} in the namespace {shop.name}")


def test_a_run_waits_for_the_operator_to_see_an_edit_and_is_refused_at_no_replicas(operator, namespace, env, tmp_path):
    command = ["kubectl", "flowgen", "run", "orders", "-n", namespace.name]
    namespace.apply(as_job(HOURLY, replicas=0))
    refused = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, namespace.all("jobs")) == (1, [])
    assert "has `replicas: 0`" in refused.stderr

    with ExitStack() as stack:
        os.kill(operator.pid, signal.SIGSTOP)
        try:
            namespace.apply(as_job(HOURLY, worker={"image": "newer"}))
            run = stack.enter_context(Process(command, tmp_path / "log", env=env))
            run.wait_for_output("Waiting for the operator")
        finally:
            os.kill(operator.pid, signal.SIGCONT)
        wait_for(lambda: not run.running, "the command to end")

    assert "Started the Job" in run.output() and "warning" not in run.output()
    assert pending_pod(namespace)["spec"]["containers"][0]["image"] == "newer"


def temporary_pods(shop):
    return [pod for pod in shop.all("pods") if "flowgen.io/command-for" in pod["metadata"]["labels"]]


def test_a_temporary_pod_is_admitted_is_no_worker_and_goes_when_interrupted(shop, env, tmp_path):
    command = ["kubectl", "flowgen", "replay", "paused", "nats:dead", "-n", shop.name]
    with Process(command, tmp_path / "log", env=env) as replay:
        [pod] = wait_for(lambda: temporary_pods(shop), "the pod")
        os.kill(replay.pid, signal.SIGTERM)
        wait_for(lambda: not replay.running and not temporary_pods(shop), "the pod to go")

    template = shop.template("paused")["spec"]
    assert pod["spec"]["serviceAccountName"] == template["serviceAccountName"]
    assert all(volume in pod["spec"]["volumes"] for volume in template["volumes"])
    assert pod["metadata"]["labels"]["team"] == "shop"
    assert "flowgen.io/flow" not in pod["metadata"]["labels"]
    assert not pod["spec"]["containers"][0].keys() & {"ports", "args", "livenessProbe"}
    assert shop.kubectl("get", "jobs", "-o", "name") == ""


@pytest.mark.parametrize("job_is_deleted", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_completed_flow_gets_a_pod_of_its_present_revision(operator, namespace, env, tmp_path, job_is_deleted):
    namespace.apply(as_job(generate(count=1)))
    end(namespace, 0)
    namespace.wait_for("Completed")
    if job_is_deleted:
        namespace.kubectl("delete", "jobs", "--all")
    namespace.apply(as_job(generate(count=1), worker={"image": "newer"}))
    revision = namespace.wait_for("Completed")["status"]["revision"]

    command = ["kubectl", "flowgen", "replay", "orders", "nats:dead", "-n", namespace.name]
    with Process(command, tmp_path / "log", env=env) as replay:
        replay.wait_for_output("Starting a pod")
        [pod] = wait_for(lambda: temporary_pods(namespace), "the pod")

    assert pod["spec"]["containers"][0]["image"] == "newer"
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == f"orders-{revision}"
    assert f"orders-{revision}" in namespace.revisions()
    namespace.apply(as_job(generate(count=2)))
    wait_for(lambda: not namespace.get("configmaps", "orders-flowgen-pod"), "the template to make way for a Job")


@pytest.mark.long
def test_a_temporary_pod_that_does_not_start_is_removed(shop, plugin):
    refused = plugin("replay", "paused", "nats:dead", "--pod-timeout=1")

    assert "the pod has not started within 1 s" in refused.stderr
    wait_for(lambda: not temporary_pods(shop), "the pod to go")


def test_in_the_pod_arguments_stay_text_and_the_command_ends_with_the_connection(tmp_path):
    name = "my $(flows); --x/it's.yaml"
    content = json.dumps({"flow": {"tasks": [{"generate": {"name": "tick", "interval": "10ms"}}, SHOW]}}).encode()
    order = json.dumps({"arguments": ["run", name], "files": {name: len(content)}}).encode()
    env = os.environ | {"PATH": str(Path(sys.executable).parent), "TMPDIR": str(tmp_path)}
    pipe = subprocess.PIPE
    with subprocess.Popen(python_command("run"), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=env) as pod:
        pod.stdin.write(order + b"\n" + content)
        pod.stdin.flush()
        assert any(b"show" in line for line in pod.stdout)
        pod.stdin.close()
        assert pod.stdout.read().endswith(b"flowgen has ended with 0\n")

    assert list(tmp_path.iterdir()) == []
