"""Flows that are rolled, scaled and killed while they work."""

import json
import time

import pytest

from e2e.flow_status import apply_and_wait, flow, table_row, wait_until_ready, warnings
from tools.processes import CommandFailed, wait_for

pytestmark = pytest.mark.usefixtures("operator")

RECEIVE = {"http_endpoint": {"name": "receive", "method": "POST", "endpoint": "/in"}}
TO_SHOP = {"name": "deliver", "method": "POST", "endpoint": "http://shop:8000/lines", "payload": {"from_event": True}}


def stamping(source, version, number="event.data.n", middle=()):
    stamp = {"script": {"name": "stamp", "code": f"#{{ n: {number}, version: {version} }}"}}
    return [source, stamp, *middle, {"http_request": TO_SHOP}]


def pods(namespace, name):
    return namespace.get("pods", f"--selector=flowgen.io/flow={name}")["items"]


def pod_names(namespace, name):
    return [pod["metadata"]["name"] for pod in pods(namespace, name)]


def roll(namespace, manifest):
    """Returns when the old pods have gone."""
    name = manifest["metadata"]["name"]
    old = set(pod_names(namespace, name))
    apply_and_wait(namespace, manifest)
    wait_for(lambda: old.isdisjoint(pod_names(namespace, name)), "the old pods to go", 90, 0.5)


def lines(shop):
    return [line for body in shop.received() for line in body.get("batch", [body])]


def until_more_arrive(shop, count):
    before = len(lines(shop))
    wait_for(lambda: len(lines(shop)) >= before + count, f"{count} more lines", 60, 0.3)


def test_rolling_a_two_replica_http_flow_fails_no_request(namespace, shop):
    url = apply_and_wait(namespace, flow("hook", stamping(RECEIVE, 1), replicas=2))["address"] + "/in"
    shop.wait_until_reachable(url)
    assert namespace.get("poddisruptionbudget", "hook")["spec"]["selector"]["matchLabels"]["flowgen.io/flow"] == "hook"

    with shop.steady_load(url) as outcomes:
        until_more_arrive(shop, 20)
        roll(namespace, flow("hook", stamping(RECEIVE, 2), replicas=2))
        until_more_arrive(shop, 20)

    assert set(outcomes) == {200}
    received = lines(shop)
    assert sorted(line["n"] for line in received) == list(range(len(outcomes)))
    assert (received[0]["version"], received[-1]["version"]) == (1, 2)
    assert warnings(namespace, "hook") == []


def test_rolling_scaling_and_deleting_pods_of_a_jetstream_flow_loses_nothing(namespace, shop, nats):
    subject = f"{namespace.namespace}.orders"
    stream = {"name": namespace.namespace, "create_or_update": True, "subjects": [subject]}
    broker = {**nats.task_fields, "subject": subject, "stream": stream}
    subscribe = {"nats_jetstream_subscriber": {"name": "orders", "ack_wait": "3s", **broker}}
    # The buffer keeps messages unacknowledged in the pod at every moment.
    buffer = [{"buffer": {"name": "batch", "size": 40, "timeout": "500ms"}}]

    def reader(version):
        return flow("reader", stamping(subscribe, version, middle=buffer), replicas=2)

    namespace.apply(reader(1))
    feeder = flow("feeder", [RECEIVE, {"nats_jetstream_publisher": {"name": "store", **broker}}])
    url = apply_and_wait(namespace, feeder)["address"] + "/in"
    wait_until_ready(namespace, "reader")
    shop.wait_until_reachable(url)

    with shop.steady_load(url) as outcomes:
        until_more_arrive(shop, 20)
        roll(namespace, reader(2))
        for replicas in (3, 1):
            namespace.kubectl("scale", "flow/reader", f"--replicas={replicas}")
            wait_until_ready(namespace, "reader")
        wait_for(lambda: len(pods(namespace, "reader")) == 1, "one pod to be left")
        namespace.kubectl("delete", "pod", *pod_names(namespace, "reader"))
        until_more_arrive(shop, 20)
        namespace.kubectl("delete", "pod", *pod_names(namespace, "reader"), "--force", "--grace-period=0")
        until_more_arrive(shop, 100)

    assert set(outcomes) == {200}
    wait_for(lambda: {line["n"] for line in lines(shop)} == set(range(len(outcomes))), "every message", 60, 0.5)
    assert {line["version"] for line in lines(shop)} == {1, 2}


def test_a_two_replica_cron_flow_fires_each_tick_once_across_a_rollout_and_at_least_once_across_a_kill(namespace, shop):
    tick = {"generate": {"name": "tick", "cron": "* * * * * *"}}

    def ticker(version):
        return flow("ticker", stamping(tick, version, "event.data.system_info.last_run_time"), replicas=2)

    def ticks_up_to_now():
        now = time.time()
        wait_for(lambda: any(line["n"] > now for line in lines(shop)), "a new tick", 60, 0.3)
        return [line["n"] for line in lines(shop)]

    apply_and_wait(namespace, ticker(1))
    ticks_up_to_now()
    roll(namespace, ticker(2))
    ticks = ticks_up_to_now()
    assert ticks == list(range(ticks[0], ticks[-1] + 1))
    assert {line["version"] for line in lines(shop)} == {1, 2}

    [leader] = [pod for pod in pods(namespace, "ticker") if leads(shop, pod)]
    kill(namespace, shop, leader)
    ticks = ticks_up_to_now()
    assert set(ticks) == set(range(ticks[0], ticks[-1] + 1))
    ready_but_degraded = {"READY": "True", "HEALTH": "Degraded", "REASON": "WorkerCrashed"}
    wait_for(lambda: ready_but_degraded.items() <= table_row(namespace, "ticker").items(), "the restart", 30, 0.5)


def metrics_url(pod):
    return f"http://{pod['status']['podIP']}:8081/metrics"


def leads(shop, pod):
    [(_, metrics)] = shop.send([{"method": "GET", "url": metrics_url(pod)}])
    return 'flowgen_flow_leader{flow="ticker"} 1.0' in metrics


def kill(namespace, shop, pod):
    """Ends the worker with no chance to clean up. A container's first process ignores signals sent from inside, but
    not the SIGKILL with which the kernel enforces a limit of CPU time."""
    name = pod["metadata"]["name"]
    code = "import resource; resource.prlimit(1, resource.RLIMIT_CPU, (1, 1))"
    try:
        namespace.kubectl("exec", name, "--", "python3", "-c", code)
    except CommandFailed as error:  # the command may die with its container
        print(error)

    def was_killed():
        # A worker that has not yet used its one second needs some work to get there.
        shop.send([{"method": "GET", "url": metrics_url(pod)}] * 200)
        [container] = namespace.get("pod", name)["status"]["containerStatuses"]
        return '"exitCode": 137' in json.dumps(container)

    wait_for(was_killed, "the worker to be killed")
