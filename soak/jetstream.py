"""The input and output streams on a JetStream cluster, through nats-py alone."""

import logging

import nats
from nats.js.api import AckPolicy, ConsumerConfig

from tests.support.nats_cluster import NatsCluster

DURABLE = "soak"

log = logging.getLogger("soak")


class JetStream:
    title = "JetStream, 3 nodes"
    output_name = "stream"
    cluster_type = NatsCluster
    errors = (nats.errors.Error, TimeoutError)
    input, output = "orders", "priced"

    def __init__(self, cluster):
        self.cluster = cluster

    async def __aenter__(self):
        async def note(error):
            log.debug("The publisher's connection: %r", error)

        # Quick pings move the publisher off a frozen node, so that the flow has work during the freeze.
        self._client = await nats.connect(
            list(self.cluster.urls), max_reconnect_attempts=-1, reconnect_time_wait=0.2, ping_interval=1, error_cb=note
        )
        self._streams = self._client.jetstream(timeout=10)
        for name in (self.input, self.output):
            await self._streams.add_stream(name=name, subjects=[name], num_replicas=self.cluster.replicas)
        return self

    async def __aexit__(self, *_):
        await self._client.close()

    def source_task(self, **fields):
        place = {"url": self.cluster.url, "subject": self.input, "durable_name": DURABLE}
        return {"nats_jetstream_subscriber": {**place, **fields}}

    def publish_task(self, **fields):
        return {"nats_jetstream_publisher": {"url": self.cluster.url, "subject": self.output, **fields}}

    async def send(self, number, body):
        await self._streams.publish(self.input, body, timeout=5, headers={"Nats-Msg-Id": str(number)})

    async def backlog(self):
        consumer = await self._streams.consumer_info(self.input, DURABLE)
        return consumer.num_pending + consumer.num_ack_pending

    async def read(self, name):
        """Yields each message's body, and the time at which the broker stored it."""
        left = (await self._streams.stream_info(name)).state.messages
        config = ConsumerConfig(ack_policy=AckPolicy.NONE, num_replicas=1, mem_storage=True, inactive_threshold=60)
        reader = await self._streams.pull_subscribe(name, stream=name, config=config)
        while left:
            for message in await reader.fetch(min(5000, left), timeout=30):
                left -= 1
                yield message.data, message.metadata.timestamp.timestamp()
