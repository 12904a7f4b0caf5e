"""New images, defaults and stores, each brought by a new operator as `helm upgrade` does."""

import itertools
import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from flowgen_operator.checks import check_spec
from flowgen_operator.defaults import Defaults
from flowgen_operator.stores import moves_tasks, place_of, with_store_of
from tests.operator.support import (
    HOOK,
    ROOT,
    SHOW,
    TICK,
    Operator,
    config_map,
    counts,
    flow,
    ready_condition,
    script,
    set_status,
    worker_of,
)
from tests.support.servers import run, wait_for

STORE = "flowgen.io/store"
ORDERS = {"name": "orders", "url": "nats://nats:4222", "subject": "orders"}
YEARLY = {"generate": {"name": "tick", "cron": "0 0 1 7 *"}}


def chart(secret=None, image="worker:1"):
    """The chart's defaults, with NATS if there is a `secret`."""
    if secret is None:
        return Defaults(worker={"image": image}, app={})
    folder, url = f"/etc/flowgen/secrets/{secret}", "nats://nats:4222"
    worker = {
        "image": image,
        "env": [{"name": "NATS_URL", "value": url}, {"name": "NATS_CREDENTIALS", "value": f"{folder}/login.json"}],
        "volumes": [{"name": "flowgen-nats", "secret": {"secretName": secret, "optional": True}}],
        "volumeMounts": [{"name": "flowgen-nats", "mountPath": folder, "readOnly": True}],
    }
    return Defaults(
        worker=worker, app={"cache": {"type": "nats", "url": url, "credentials_path": f"{folder}/login.json"}}
    )


@pytest.fixture
def operator_with(cluster, namespace, tmp_path):
    kubeconfig = cluster.kubeconfig_for("flowgen-system", "flowgen-operator")

    starts = itertools.count()

    @contextmanager
    def start(defaults, at_a_time=0):
        flags = ["--namespaces", namespace.name, "--worker-image", defaults.worker["image"]]
        flags += ["--worker-defaults", json.dumps(defaults.worker), "--app-defaults", json.dumps(defaults.app)]
        with Operator(
            kubeconfig, tmp_path / f"operator-{next(starts)}.log", *flags, "--rollout-max-concurrent", at_a_time
        ) as process:
            yield process
            assert process.stop() == 0
            assert "Traceback" not in process.output(), process.output()

    return start


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def run_pods(namespace):
    """In the kubelet's place. It cannot pull the tag `wrong`."""
    for pod in namespace.all("pods"):
        if pod["status"]["phase"] != "Pending" or pod["status"].get("containerStatuses"):
            continue
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        if image_of(pod).endswith(":wrong"):
            state = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
            container = {"name": "worker", "image": image_of(pod), "imageID": "", "ready": False, "restartCount": 0}
            status = {"containerStatuses": [container | {"state": state}]}
        set_status(namespace, pod["metadata"], status)


def until(namespace, holds):
    """The Flows' statuses by name, once `holds` is true of them."""
    seen = {}

    def look():
        run_pods(namespace)
        seen.update({item["metadata"]["name"]: item.get("status", {}) for item in namespace.all("flows")})
        return all(seen.values()) and holds(seen) and seen

    try:
        return wait_for(look, "the Flows' statuses", timeout=30, interval=0.05)
    except TimeoutError as error:
        error.add_note(f"They are: {seen}")
        raise


def phases(statuses):
    return sorted(status.get("upgrade", {}).get("phase", "") for status in statuses.values())


def settled(statuses):
    reasons = {status["reason"] for status in statuses.values()}
    return not any(phases(statuses)) and reasons <= {"Available", "Suspended", "Scheduled"}


def templates(namespace):
    specs = {item["metadata"]["name"]: item["spec"] for item in namespace.all("deployments")}
    specs |= {item["metadata"]["name"]: item["spec"]["jobTemplate"]["spec"] for item in namespace.all("cronjobs")}
    return {name: spec["template"] for name, spec in specs.items()}


def running(namespace, image):
    return {name for name, template in templates(namespace).items() if image_of(template) == image}


def annotate(namespace, name, value):
    body = {"metadata": {"annotations": {STORE: value}}}
    namespace.request("PATCH", namespace.path("flows", name), body, "application/merge-patch+json")


def test_a_wrong_tag_halts_the_rollout_through_a_restart_until_it_is_corrected(namespace, operator_with):
    own = {"env": [{"name": "OWN", "value": "1"}], "podLabels": {"team": "a"}, "resources": {"limits": {"cpu": 1}}}
    busy = [flow(name=name, worker=own, credentials=[{"secret": "login"}]) for name in "abcd"]
    first = chart("login")
    first.app["retry"] = {"max_attempts": 3}
    with operator_with(first):
        namespace.apply(*busy, flow(name="idle", suspend=True), flow(YEARLY, SHOW, name="yearly", runAs="Job"))
        until(namespace, settled)
    before = templates(namespace)
    # As the earlier release left them.
    for name in before.keys() - {"yearly"}:
        namespace.delete("configmaps", f"{name}-flowgen-defaults")

    def is_halted(statuses):
        told = [status for status in statuses.values() if "is halted" in status.get("upgrade", {}).get("message", "")]
        return phases(statuses) == ["Failed"] * 2 + ["Waiting"] * 4 and len(told) == 4

    with operator_with(chart("login", "worker:wrong"), at_a_time=2):
        until(namespace, is_halted)
    touched, halted = running(namespace, "worker:wrong"), templates(namespace)
    assert len(touched) == 2 and touched < set("abcd")
    assert all(halted[name] == before[name] for name in before.keys() - touched)

    with operator_with(chart("login", "worker:wrong"), at_a_time=2):
        # An edit does not wait, and is built from what the Flow runs.
        edited = min(set("abcd") - touched)
        namespace.apply(flow(name=edited, replicas=2, credentials=[{"secret": "login"}], worker=own))
        until(namespace, lambda statuses: statuses[edited]["readyReplicas"] == 2 and is_halted(statuses))
        assert templates(namespace) == halted

    with operator_with(chart("login", "worker:2"), at_a_time=2):

        def is_done(statuses):
            assert sum(status["replicas"] > (2 if name == edited else 1) for name, status in statuses.items()) <= 2
            return settled(statuses) and running(namespace, "worker:2") == before.keys()

        until(namespace, is_done)
        counts(namespace, {"Upgraded": 4, "RolloutHalted": 2, "Upgrading": 8})


@pytest.mark.long
def test_a_flow_that_was_broken_halts_nothing_and_one_without_quota_is_told_what_to_do(namespace, operator_with):
    with operator_with(chart()):
        namespace.apply(flow(name="a-broken", worker={"image": "own:wrong"}), flow())
        until(namespace, lambda all: [status["reason"] for status in all.values()] == ["ImagePullFailed", "Available"])
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": {"pods": 2}}}
    namespace.apply(quota)
    used = {"status": {"hard": {"pods": 2}, "used": {"pods": 2}}}
    namespace.request("PATCH", namespace.path("resourcequotas", "pods", "status"), used, "application/merge-patch+json")
    with operator_with(Defaults(worker={"image": "worker:1", "podLabels": {"new": "yes"}}, app={}), at_a_time=1):
        statuses = until(namespace, lambda all: phases(all) == ["", "Failed"] or phases(all) == ["Failed", "Waiting"])
        assert statuses["orders"]["upgrade"]["phase"] == "Failed"
        assert "Raise the quota, or set spec.suspend" in ready_condition({"status": statuses["orders"]})["message"]
        namespace.apply(flow(suspend=True))
        until(namespace, lambda all: phases(all) == ["", ""])
    assert all(template["metadata"]["labels"]["new"] == "yes" for template in templates(namespace).values())


@pytest.mark.long
def test_a_flow_that_halted_the_rollout_and_becomes_a_job_lets_it_go_on(namespace, operator_with):
    with operator_with(chart()):
        namespace.run(flow(YEARLY, SHOW))
    with operator_with(chart(image="worker:wrong")):
        until(namespace, lambda all: phases(all) == ["Failed"])
        namespace.apply(flow(YEARLY, SHOW, runAs="Job"))
        until(namespace, settled)


@pytest.mark.long
def test_two_flows_with_one_identity_do_not_halt_the_rollout(namespace, operator_with):
    with operator_with(chart()):
        namespace.apply(flow(name="first"), flow())
        until(namespace, settled)
    namespace.apply(flow(stateId=f"{namespace.name}/first"))
    with operator_with(chart(image="worker:2")):
        until(namespace, lambda all: all["orders"]["reason"] == "StateInUse" and phases(all) == ["", ""])


@pytest.mark.long
def test_a_flow_whose_record_cannot_be_written_runs_on_as_it_is(namespace, operator_with):
    with operator_with(chart()):
        namespace.run(flow())
    before = templates(namespace)
    namespace.delete("configmaps", "orders-flowgen-defaults")
    namespace.apply(config_map("orders-flowgen-defaults", {}, labelled=False))
    with operator_with(chart(image="worker:2")):
        namespace.wait_for("NameTaken")
        assert templates(namespace) == before
        namespace.delete("configmaps", "orders-flowgen-defaults")
        until(namespace, lambda all: settled(all) and running(namespace, "worker:2"))


def test_a_flow_with_state_keeps_its_store_until_it_is_told_to_move(cluster, namespace, operator_with, tmp_path):
    def kinds(statuses):
        return {name: status["store"]["cache"]["type"] for name, status in statuses.items()}

    with operator_with(chart()):
        namespace.apply(flow(TICK, SHOW), flow(TICK, SHOW, name="edited"), flow(name="stateless"))
        until(namespace, settled)
    namespace.delete("configmaps", "orders-flowgen-defaults")

    with operator_with(chart("shared", "worker:2")):
        until(namespace, lambda _: len(running(namespace, "worker:2")) == 3)
        statuses = until(
            namespace,
            lambda all: (
                settled(all)
                and sum("nextStore" in each for each in all.values()) == 2
                and "nats" in kinds(all).values()
            ),
        )
        assert kinds(statuses) == {"orders": "configmap", "edited": "configmap", "stateless": "nats"}
        assert statuses["orders"]["nextStore"] == {
            "cache": chart("shared").app["cache"],
            "credentials": {"secret": "shared", "mountPath": "/etc/flowgen/secrets/shared"},
        }
        assert "kubectl flowgen state copy orders" in statuses["orders"]["warnings"][0]
        namespace.apply(
            flow(TICK, SHOW, suspend=True), flow(TICK, SHOW, name="edited", config={"cache": {"type": "nats"}})
        )
        namespace.wait_for("Suspended")
        annotate(namespace, "orders", "current")
        statuses = until(namespace, lambda all: settled(all) and set(kinds(all).values()) == {"nats"})
        assert statuses["edited"]["store"] == statuses["orders"]["store"] == statuses["stateless"]["store"]
        assert not any("nextStore" in status for status in statuses.values())
        counts(namespace, {"StoreKept": 2, "StoreChanged": 2})

    before = templates(namespace)
    with operator_with(chart("own-account", "worker:2")):
        statuses = until(
            namespace,
            lambda all: (
                settled(all)
                and sum("nextStore" in each for each in all.values()) == 2
                and all["stateless"]["store"]["credentials"]["secret"] == "own-account"
            ),
        )
        assert all(templates(namespace)[name] == before[name] for name in ("orders", "edited"))
        assert "remove the annotation" in statuses["orders"]["warnings"][0]
        annotate(namespace, "orders", None)
        until(namespace, lambda all: "set the annotation" in all["orders"]["warnings"][0])
        annotate(namespace, "orders", "current")
        until(namespace, lambda all: all["orders"]["store"]["credentials"]["secret"] == "own-account")
        for name in ("orders", "edited"):
            namespace.delete("flows", name)
        wait_for(lambda: len(namespace.all("pods")) == 1, "the other Flows' pods to go")
        with worker_of(cluster, namespace, tmp_path) as worker:
            worker.wait_for_output("runs without the store")
            until(namespace, settled)
            assert worker.stop() == 0


@pytest.mark.parametrize(
    ("tasks", "keeps_state"),
    [
        ((HOOK, script("event.data")), False),
        ((TICK, SHOW), True),
        ((HOOK, script('ctx.cache.increment("calls")')), True),
        (({"nats_jetstream_subscriber": ORDERS}, SHOW), False),
        (({"nats_jetstream_subscriber": ORDERS | {"start_at": "new"}}, SHOW), True),
        ((HOOK, {"plugin": {"name": "own", "type": "anything"}}), True),
    ],
)
def test_which_flows_have_state(tasks, keeps_state):
    verdict = check_spec(flow(*tasks)["spec"], {})
    assert (verdict.errors, verdict.keeps_state) == ([], keeps_state)


def test_a_kept_store_brings_its_login_and_nothing_else():
    assert with_store_of(chart("new", "worker:2"), chart("old")) == chart("old", "worker:2")
    assert with_store_of(chart(image="worker:2"), chart("old")) == chart("old", "worker:2")


@pytest.mark.parametrize(("folder", "moves"), [("old", True), ("old-too", False)])
def test_a_flow_that_spells_out_the_path_of_the_login_keeps_it(folder, moves):
    path = f"/etc/flowgen/secrets/{folder}/login.json"
    spec = flow(HOOK, {"nats_jetstream_publisher": {"name": "out", "subject": "a", "credentials_path": path}})["spec"]
    assert moves_tasks(spec, chart("old"), chart("new")) == moves


def test_a_login_in_the_url_stays_out_of_the_status():
    cache = {"type": "nats", "url": "nats://me:p@ss@a:4222, token@b:4222,nats://c", "history": 2}
    assert place_of(cache) == {"type": "nats", "url": "nats://a:4222, b:4222,nats://c"}


@pytest.mark.long
def test_the_owner_that_the_steps_for_a_rollback_set_is_removed_again(cluster, namespace, operator_with):
    def owned():
        kinds = ("serviceaccounts", "roles", "rolebindings")
        return ["ownerReferences" in namespace.get(kind, "orders-flowgen-worker")["metadata"] for kind in kinds]

    with operator_with(chart()):
        namespace.run(flow(TICK, SHOW))
    [steps] = re.findall(
        r"```sh\n(kubectl get flows -A.*?)```", (ROOT / "docs/production/upgrades.md").read_text(), re.DOTALL
    )
    env = {"PATH": f"{Path(cluster.kubectl).parent}:{os.defpath}", "KUBECONFIG": str(cluster.kubeconfig)}
    run("sh", "-c", steps.replace(" -A ", f" -n {namespace.name} "), env=os.environ | env)
    assert all(owned())

    with operator_with(chart()):
        wait_for(lambda: not any(owned()), "the owner to go")
        namespace.wait_for("Available")
