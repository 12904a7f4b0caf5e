"""Broker → transform → broker.

A contender first handles a few orders, so that its start is not counted. It is then frozen while a backlog is stored,
and timed until the broker has every result and every ack. Last it is fed at half of the rate that it just reached;
latency is the difference between the broker's own timestamps, so no measuring client competes with it.
"""

import asyncio
import itertools
import socket
import time

import nats
import uvloop
from aiokafka import TopicPartition

from benchmarks import order
from benchmarks.measuring import OURS, TUNED, Contender, Running, compare, flowgen, module, p99, peers_python
from tests.support.kafka import Kafka
from tests.support.nats import NatsServer

WARM_UP = 1000
SECONDS_AT_HALF_LOAD = 2
SCRIPT = {"script": {"name": "price", "code": order.RHAI}}
_names = itertools.count()


class JetStream:
    def __init__(self, server):
        self._server = server
        self.input, self.output = (f"{side}{next(_names)}" for side in ("orders", "priced"))
        self.env = {"BENCH_URL": server.url, "BENCH_INPUT": self.input, "BENCH_OUTPUT": self.output}

    async def __aenter__(self):
        self._client = await nats.connect(self._server.url)
        self._streams = self._client.jetstream()
        for name in (self.input, self.output):
            await self._streams.add_stream(name=name, subjects=[name])
        self._socket = socket.create_connection(("127.0.0.1", self._server.port))
        self._socket.sendall(b'CONNECT {"verbose":false}\r\n')
        return self

    async def __aexit__(self, *_):
        self._socket.close()
        for name in (self.input, self.output):
            await self._streams.delete_stream(name)
        await self._client.close()

    async def publish(self, bodies):
        head = f"PUB {self.input} 256\r\n".encode()
        # The PONG answers a ping that this socket, which never reads, may have been sent.
        self._socket.sendall(b"".join([head + body + b"\r\n" for body in bodies]) + b"PONG\r\n")

    async def count(self, name):
        return (await self._streams.stream_info(name)).state.messages

    async def acked(self, count):
        [consumer] = await self._streams.consumers_info(self.input)
        return consumer.ack_floor.stream_seq >= count

    async def read(self, name):
        """Each message's body, and the time in milliseconds at which the broker stored it."""
        count, messages = await self.count(name), []
        reader = await self._streams.pull_subscribe(name, config=nats.js.api.ConsumerConfig(ack_policy="none"))
        while len(messages) < count:
            messages += await reader.fetch(min(5000, count - len(messages)), timeout=30)
        return [(message.data, int(message.reply.split(".")[-2]) / 1e6) for message in messages]


class Topics:
    def __init__(self, broker):
        self._broker = broker

    async def __aenter__(self):
        self.input = await self._broker.topic(message_timestamp_type="LogAppendTime")
        self.output = await self._broker.topic(message_timestamp_type="LogAppendTime")
        self.env = {"BENCH_URL": self._broker.address, "BENCH_INPUT": self.input, "BENCH_OUTPUT": self.output}
        self._producer = await self._broker.producer(max_batch_size=256 * 1024).__aenter__()
        self._consumer = await self._broker.consumer().__aenter__()
        return self

    async def __aexit__(self, *_):
        await self._producer.stop()
        await self._consumer.stop()

    async def publish(self, bodies):
        for start in range(0, len(bodies), 500):
            batch = self._producer.create_batch()
            for body in bodies[start : start + 500]:
                batch.append(key=None, value=body, timestamp=None)
            await self._producer.send_batch(batch, self.input, partition=0)

    async def count(self, name):
        return sum((await self._consumer.end_offsets([TopicPartition(name, 0)])).values())

    async def acked(self, count):
        # Commits follow a timer, which would only add idle time. That they catch up is checked after each run.
        return True

    async def read(self, name):
        count, records, partition = await self.count(name), [], TopicPartition(name, 0)
        async with self._broker.admin() as admin:

            async def committed():
                offsets = await admin.list_consumer_group_offsets(self.input)
                return sum(entry.offset for entry in offsets.values()) >= await self.count(self.input)

            await _until(committed)
        self._consumer.assign([partition])
        self._consumer.seek(partition, 0)
        while len(records) < count:
            records += (await self._consumer.getmany(timeout_ms=1000)).get(partition, [])
        return [(record.value, record.timestamp) for record in records]


async def _until(condition, process=None):
    deadline = time.monotonic() + 300
    while not await condition():
        if time.monotonic() > deadline or (process and not process.running):
            raise RuntimeError(f"the contender stopped or stalled:\n{process.output()[-3000:] if process else ''}")
        await asyncio.sleep(0.01)


async def _measure(pipe, contender, folder, events):
    figures, sent, results = {}, 0, 0

    async def send(bodies):
        nonlocal sent, results
        await pipe.publish(bodies)
        results += sum(not order.is_cancelled(number) for number in range(sent, sent + len(bodies)))
        sent += len(bodies)

    async def stored():
        return await pipe.count(pipe.input) >= sent

    async def done():
        return await pipe.count(pipe.output) >= results and await pipe.acked(sent)

    def next_orders(count):
        return [order.order(number) for number in range(sent, sent + count)]

    async with pipe:
        with Running(contender.command, folder, pipe.env) as process:
            await send(next_orders(WARM_UP))
            await _until(done, process)
            backlog = next_orders(int(events * contender.share))
            with process.frozen():
                await send(backlog)
                await _until(stored)
            with process.timed(figures, lambda: len(backlog)):
                await _until(done, process)

            rate, first_paced = figures["per_second"] / 2, sent
            paced, began = next_orders(int(rate * SECONDS_AT_HALF_LOAD)), time.perf_counter()
            while sent - first_paced < len(paced):
                await asyncio.sleep(0.002)
                await send(paced[sent - first_paced : int((time.perf_counter() - began) * rate)])
            await _until(done, process)
            figures["peak_mb"] = process.peak_megabytes()
            inputs, outputs = await pipe.read(pipe.input), await pipe.read(pipe.output)
    numbers = order.check([body for body, _ in outputs], sent)
    figures["p99_ms"] = p99(
        [at - inputs[number][1] for number, (_, at) in zip(numbers, outputs, strict=True) if number >= first_paced]
    )
    return figures


def _ours(folder, tasks):
    """The source's window follows the sink's slots, so that one setting tunes the whole flow."""
    *before, sink = tasks
    tuned = [*before, {kind: {**fields, "max_in_flight": 512} for kind, fields in sink.items()}]
    return [Contender(OURS, flowgen(folder, "default", tasks)), Contender(TUNED, flowgen(folder, "tuned", tuned))]


def jetstream(folder, options):
    source = {"subject": "{{env.BENCH_INPUT}}", "stream": {"name": "{{env.BENCH_INPUT}}"}}
    tasks = [
        {"nats_jetstream_subscriber": {"name": "orders", "url": "{{env.BENCH_URL}}", **source}},
        SCRIPT,
        {"nats_jetstream_publisher": {"name": "out", "url": "{{env.BENCH_URL}}", "subject": "{{env.BENCH_OUTPUT}}"}},
    ]
    peers = peers_python()
    contenders = [
        *_ours(folder, tasks),
        Contender("nats-py loop, no engine", module("nats_loop"), target=0.5),
        Contender("FastStream, batch mode", module("faststream_nats", "batch", python=peers), target=2, share=0.5),
        Contender("FastStream, per message", module("faststream_nats", "each", python=peers), target=5, share=0.25),
    ]
    with NatsServer(folder / "nats") as server:
        return compare(
            "JetStream → script → JetStream",
            options.chosen(contenders),
            lambda contender: uvloop.run(_measure(JetStream(server), contender, folder, options.scaled(60_000))),
            options.runs,
        )


def kafka(folder, options):
    source = {"topic": "{{env.BENCH_INPUT}}", "group_id": "{{env.BENCH_INPUT}}", "start_offset": "earliest"}
    tasks = [
        {"kafka_subscribe": {"name": "orders", "brokers": "{{env.BENCH_URL}}", **source}},
        SCRIPT,
        {"kafka_produce": {"name": "out", "brokers": "{{env.BENCH_URL}}", "topic": "{{env.BENCH_OUTPUT}}"}},
    ]
    peers = peers_python()
    contenders = [
        *_ours(folder, tasks),
        Contender("Quix Streams", module("quix", python=peers)),
        Contender("FastStream, batch mode", module("faststream_kafka", "batch", python=peers), target=2),
        Contender("FastStream, per message", module("faststream_kafka", "each", python=peers), target=2, share=0.02),
    ]
    (folder / "kafka").mkdir()
    with Kafka(folder / "kafka") as broker:
        return compare(
            "Kafka → script → Kafka",
            options.chosen(contenders),
            lambda contender: uvloop.run(_measure(Topics(broker), contender, folder, options.scaled(60_000))),
            options.runs,
        )
