"""Three of Apache Kafka's brokers on loopback, each also a KRaft controller."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from tests.support.kafka import KafkaClients, KafkaNode
from tests.support.servers import free_port


class KafkaCluster(KafkaClients):
    """A `with` block runs it. Topics have 3 replicas, of which a write needs 2.

    `nodes` are processes, which a test may kill and start again. `address` lists them all, with commas.
    """

    replicas = 3

    def __init__(self, folder):
        self.folder = folder
        self._ports = [free_port() for _ in range(self.replicas)]
        self._controllers = [f"127.0.0.1:{free_port()}" for _ in self._ports]
        self.address = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.nodes = [KafkaNode(folder / f"kafka-{number}") for number in range(self.replicas)]

    def __enter__(self):
        # No node is ready before a second one is up, so they start together.
        with ExitStack() as started:
            with ThreadPoolExecutor(self.replicas) as pool:
                list(pool.map(lambda number: started.enter_context(self._formatted(number)), range(self.replicas)))
            self._running = started.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    async def is_whole(self):
        """Whether every node answers, and knows every replica to be in sync. Another node may then go down."""
        try:
            async with asyncio.timeout(5):
                views = [await _metadata(port) for port in self._ports]
        except (OSError, KafkaError):
            return False
        partitions = [each for view in views for topic in view["topics"] for each in topic["partitions"]]
        return all(len(view["brokers"]) == self.replicas for view in views) and all(
            len(partition["isr"]) == len(partition["replicas"]) for partition in partitions
        )

    def _formatted(self, number):
        node, listener = self.nodes[number], f"PLAINTEXT://127.0.0.1:{self._ports[number]}"
        node.settings.parent.mkdir(parents=True)
        node.format(
            {
                "node.id": number,
                "controller.quorum.voters": ",".join(f"{id}@{at}" for id, at in enumerate(self._controllers)),
                "controller.listener.names": "CONTROLLER",
                "listeners": f"{listener},CONTROLLER://{self._controllers[number]}",
                "advertised.listeners": listener,
                "auto.create.topics.enable": "false",
                "default.replication.factor": self.replicas,
                "min.insync.replicas": 2,
                "offsets.topic.num.partitions": 3,
                "group.initial.rebalance.delay.ms": 0,
                # A node that is gone for a few seconds loses its partitions, and soon leads them again when back.
                "broker.session.timeout.ms": 4000,
                "broker.heartbeat.interval.ms": 500,
                "leader.imbalance.check.interval.seconds": 5,
                "num.network.threads": 1,
                "num.io.threads": 2,
                "log.cleaner.dedupe.buffer.size": 2 * 2**20,
            }
        )
        return node


async def _metadata(port):
    # A client would choose the node to ask, and one that has just come back may be behind the others.
    connection = await create_conn("127.0.0.1", port)
    try:
        return (await connection.send(MetadataRequest())).to_object()
    finally:
        connection.close()
