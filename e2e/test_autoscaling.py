"""Flows that scale on the backlog of real brokers."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.flow_status import apply_and_wait, flow, ready_condition, warnings
from e2e.test_rollouts import RECEIVE, TO_SHOP, lines, pod_names, roll, stamping, until_more_arrive
from tests.support.kafka import KafkaNode
from tools.processes import wait_for
from tools.rig.isolation import NODE_ADDRESS

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("operator")]

BROKER = f"{NODE_ADDRESS}:9092"
FILL_A_TOPIC = f"""
import asyncio, json
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

async def main():
    admin = AIOKafkaAdminClient(bootstrap_servers="{BROKER}")
    await admin.start()
    await admin.create_topics([NewTopic("orders", 2, 1)])
    await admin.close()
    async with AIOKafkaProducer(bootstrap_servers="{BROKER}", enable_idempotence=True) as producer:
        for n in range(8000):
            await producer.send("orders", json.dumps(dict(n=n)).encode(), partition=n % 2)

asyncio.run(main())
"""


class Replicas:
    """What the Flow `reader` asks of its Deployment, each time that it is looked at."""

    def __init__(self, namespace):
        self._namespace, self._seen = namespace, []

    def until(self, condition, what, seconds=120):
        def look():
            self._seen.append(self._namespace.get("deployment", "reader")["spec"]["replicas"])
            return condition(self._seen[-1])

        wait_for(look, what, seconds, 0.5)

    def reach(self, wanted, seconds=120):
        self.until(lambda replicas: replicas == wanted, f"{wanted} replicas", seconds)

    def history(self):
        seen, self._seen = self._seen, []
        return [replicas for replicas, _ in itertools.groupby(seen)]


def numbers(shop):
    return {line["n"] for line in lines(shop)}


def events(namespace, name):
    about = f"--field-selector=involvedObject.kind=Flow,involvedObject.name={name}"
    return {event["reason"]: event["count"] for event in namespace.get("events", about)["items"]}


@pytest.mark.timeout(480, func_only=True)
def test_a_jetstream_flow_goes_from_zero_to_three_and_back_and_loses_nothing(namespace, shop, nats):
    subject = f"{namespace.namespace}.orders"
    stream = {"name": namespace.namespace, "subjects": [subject], "create_or_update": True}
    broker = {**nats.task_fields, "subject": subject, "stream": stream}
    subscribe = {"nats_jetstream_subscriber": {"name": "orders", "throttle": "100ms", **broker}}
    buffer = {"buffer": {"name": "batch", "size": 20, "timeout": "2s"}}
    settings = {"minReplicas": 0, "maxReplicas": 3, "backlogPerReplica": 100, "wakeInterval": "15s"}
    namespace.apply(flow("reader", [subscribe, buffer, {"http_request": TO_SHOP}], autoscaling=settings))
    feeder = flow("feeder", [RECEIVE, {"nats_jetstream_publisher": {"name": "store", **broker}}])
    url = apply_and_wait(namespace, feeder)["address"] + "/in"
    shop.wait_until_reachable(url)
    replicas = Replicas(namespace)
    replicas.reach(0)

    def said():
        return namespace.get("flow", "reader")["status"]["conditions"], events(namespace, "reader")

    wait_for(lambda: ready_condition(namespace, "reader").get("reason") == "ScaledToZero", "the status to follow")
    before = said()
    replicas.reach(1)
    replicas.reach(0)
    assert said() == before
    assert replicas.history() == [1, 0, 1, 0]

    with ThreadPoolExecutor() as pool:
        posting = pool.submit(shop.post, url, [{"n": n} for n in range(900)])
        replicas.reach(0)
        replicas.reach(3)
        assert set(posting.result()) == {200}
    replicas.until(lambda _: namespace.get("flow", "reader")["status"]["readyReplicas"] == 3, "three ready workers")
    replicas.reach(0, 240)

    assert replicas.history() in ([0, 1, 3, 0], [0, 1, 2, 3, 0])
    assert numbers(shop) == set(range(900))
    assert namespace.get("flow", "reader")["metadata"]["generation"] == 1
    assert warnings(namespace, "reader") == []


@pytest.fixture
def kafka(cluster, tmp_path):
    if cluster.rig is None:
        pytest.skip("This test runs Kafka beside the rig, and cannot on a cluster of yours.")
    node = KafkaNode(tmp_path, launcher=[cluster.rig.enter])
    node.format(
        {
            "node.id": 1,
            "controller.quorum.voters": f"1@{NODE_ADDRESS}:9093",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{BROKER},CONTROLLER://{NODE_ADDRESS}:9093",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
    )
    with node:
        yield node


def test_a_kafka_flow_stops_at_its_partitions_and_shows_a_broker_that_is_down(namespace, shop, kafka):
    namespace.kubectl("exec", "shop", "--", "python3", "-c", FILL_A_TOPIC)
    topic = {"brokers": BROKER, "topic": "orders", "start_offset": "earliest"}
    subscribe = {"kafka_subscribe": {"name": "orders", "max_in_flight": 1, **topic}}
    settings = {"minReplicas": 0, "maxReplicas": 5, "backlogPerReplica": 10, "wakeInterval": "10s"}
    apply_and_wait(namespace, flow("reader", [subscribe, {"http_request": TO_SHOP}], autoscaling=settings))
    replicas = Replicas(namespace)

    replicas.reach(0, 200)
    assert replicas.history() in ([1, 2, 0], [2, 0])
    assert numbers(shop) == set(range(8000))

    replicas.reach(1)
    replicas.reach(0, 45)
    kafka.kill()
    wait_for(lambda: namespace.get("flow", "reader")["status"]["reason"] == "CannotConnect", "the outage", 90, 0.5)


def test_a_flow_goes_on_delivering_through_a_rollout_undo(namespace, shop):
    apply_and_wait(namespace, flow("hook", stamping(RECEIVE, 1)))
    roll(namespace, flow("hook", stamping(RECEIVE, 2)))
    url, pods = namespace.get("flow", "hook")["status"]["address"] + "/in", pod_names(namespace, "hook")
    shop.wait_until_reachable(url)

    with shop.steady_load(url) as outcomes:
        until_more_arrive(shop, 20)
        namespace.kubectl("rollout", "undo", "deployment/hook")
        wait_for(lambda: "apply the Flow's earlier spec" in json.dumps(warnings(namespace, "hook")), "the advice")
        wait_for(lambda: pod_names(namespace, "hook") == pods, "only the first pod to be left", 90, 0.5)
        until_more_arrive(shop, 20)

    assert set(outcomes) == {200}
    assert {line["version"] for line in lines(shop)} == {2}
