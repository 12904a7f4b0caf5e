"""The input and output topics on a Kafka cluster, through aiokafka alone."""

import asyncio
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from tests.support.kafka_cluster import KafkaCluster

GROUP = "soak"
PARTITIONS = 6


class Kafka:
    title = "Kafka, 3 brokers"
    output_name = "topic"
    cluster_type = KafkaCluster
    errors = (KafkaError, TimeoutError)
    input, output = "orders", "priced"

    def __init__(self, cluster):
        self.cluster = cluster

    async def __aenter__(self):
        for name in (self.input, self.output):
            await self.cluster.topic(PARTITIONS, name, min_insync_replicas=2, message_timestamp_type="LogAppendTime")
        # A short timeout moves the publisher off a frozen broker, so that the flow has work during the freeze.
        self._producer = self.cluster.producer(acks="all", request_timeout_ms=5000, max_batch_size=256 * 1024)
        await self._producer.start()
        return self

    async def __aexit__(self, *_):
        # Stopping waits for unanswered records, which is for ever when a run is given up with the brokers down.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._producer.stop(), 5)

    def source_task(self, **fields):
        place = {"brokers": self.cluster.address, "topic": self.input, "group_id": GROUP}
        return {"kafka_subscribe": {**place, "start_offset": "earliest", **fields}}

    def publish_task(self, **fields):
        return {"kafka_produce": {"brokers": self.cluster.address, "topic": self.output, **fields}}

    async def send(self, number, body):
        await self._producer.send_and_wait(self.input, body, partition=number % PARTITIONS)

    async def backlog(self):
        async with self.cluster.consumer() as consumer:
            ends = await consumer.end_offsets(_partitions(self.input))
        return sum(ends.values()) - sum((await self.cluster.committed(GROUP, self.input)).values())

    async def read(self, name):
        """Yields each record's value, and the time at which the broker stored it."""
        # Leaders still move after the last fault, and aiokafka would ask the old one for an offset for 5 minutes.
        async with self.cluster.consumer(auto_offset_reset="earliest", metadata_max_age_ms=1000) as consumer:
            for partition, end in (await consumer.end_offsets(_partitions(name))).items():
                consumer.assign([partition])
                while await asyncio.wait_for(consumer.position(partition), 30) < end:
                    batches = await asyncio.wait_for(consumer.getmany(timeout_ms=60_000), 30)
                    for record in batches.get(partition, []):
                        yield record.value, record.timestamp / 1000


def _partitions(topic):
    return [TopicPartition(topic, number) for number in range(PARTITIONS)]
