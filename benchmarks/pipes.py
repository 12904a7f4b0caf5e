"""A contender's input and output on a broker. Orders are numbered from 0, in the sequence in which they are stored."""

import asyncio
import itertools
import socket
import time

import nats
from aiokafka import TopicPartition

from benchmarks import order

_names = itertools.count()


async def until(condition, process):
    deadline = time.monotonic() + 300
    while not await condition():
        if time.monotonic() > deadline or not process.running:
            raise RuntimeError(f"the contender stopped or stalled:\n{process.output()[-3000:]}")
        await asyncio.sleep(0.01)


class Pipe:
    sent = 0
    _results_due = 0

    async def send(self, count):
        numbers = range(self.sent, self.sent + count)
        self.sent += count
        self._results_due += count - sum(map(order.is_cancelled, numbers))
        await self._publish(list(map(order.body, numbers)))

    async def has_all_orders(self):
        return await self.count(self.input) >= self.sent

    async def has_all_results(self):
        return await self.count(self.output) >= self._results_due

    async def is_settled(self):
        return await self.has_all_results() and await self.acked() >= self.sent


class JetStream(Pipe):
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
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket.sendall(b'CONNECT {"verbose":false}\r\n')
        return self

    async def __aexit__(self, *_):
        self._socket.close()
        for name in (self.input, self.output):
            await self._streams.delete_stream(name)
        await self._client.close()

    async def _publish(self, bodies):
        head = f"PUB {self.input} 256\r\n".encode()
        # The PONG answers a ping that this socket, which never reads, may have been sent.
        self._socket.sendall(b"".join([head + body + b"\r\n" for body in bodies]) + b"PONG\r\n")

    async def count(self, name):
        return (await self._streams.stream_info(name)).state.messages

    async def acked(self):
        """How many orders lie below the ack floor."""
        consumers = await self._streams.consumers_info(self.input)
        return max((consumer.ack_floor.stream_seq for consumer in consumers), default=0)

    async def is_worked_off(self):
        return await self.is_settled()

    async def block_output(self):
        """The stream is declared full, and refuses each new message."""
        limit = await self.count(self.output)
        await self._streams.update_stream(name=self.output, subjects=[self.output], max_msgs=limit, discard="new")

    async def read(self, name, first=0):
        """Each message's body, and the time in milliseconds at which the broker stored it."""
        count, messages = await self.count(name) - first, []
        start = {"deliver_policy": "by_start_sequence", "opt_start_seq": first + 1}
        await self._streams.add_consumer(name, durable_name="reader", ack_policy="none", **start)
        # The client's own `fetch` sets a timer for each message, and takes longer than most contenders.
        inbox, arrived = self._client.new_inbox(), asyncio.Queue()
        await self._client.subscribe(inbox, cb=arrived.put)
        while batch := min(5000, count - len(messages)):
            await self._client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{name}.reader", b"%d" % batch, reply=inbox)
            async with asyncio.timeout(30):
                messages += [await arrived.get() for _ in range(batch)]
        return [(message.data, int(message.reply.split(".")[-2]) / 1e6) for message in messages]


class Topics(Pipe):
    """With a `relay`, the contender reaches the broker through it, and its output can be blocked."""

    def __init__(self, broker, relay=None):
        self._broker, self._relay = broker, relay

    async def __aenter__(self):
        self.input = await self._broker.topic(message_timestamp_type="LogAppendTime")
        self.output = await self._broker.topic(message_timestamp_type="LogAppendTime")
        address = (self._relay or self._broker).address
        self.env = {"BENCH_URL": address, "BENCH_INPUT": self.input, "BENCH_OUTPUT": self.output}
        self._producer = await self._broker.producer(max_batch_size=256 * 1024).__aenter__()
        self._consumer = await self._broker.consumer().__aenter__()
        return self

    async def __aexit__(self, *_):
        await self._producer.stop()
        await self._consumer.stop()

    async def _publish(self, bodies):
        for start in range(0, len(bodies), 500):
            batch = self._producer.create_batch()
            for body in bodies[start : start + 500]:
                batch.append(key=None, value=body, timestamp=None)
            await self._producer.send_batch(batch, self.input, partition=0)

    async def count(self, name):
        return sum((await self._consumer.end_offsets([TopicPartition(name, 0)])).values())

    async def acked(self):
        """The committed offset."""
        return (await self._broker.committed(self.input, self.input)).get(0, 0)

    async def is_worked_off(self):
        # Commits follow a timer, which would only add idle time. That they catch up is checked after each run.
        return await self.has_all_results()

    async def block_output(self):
        self._relay.holds_writes = True

    async def read(self, name, first=0):
        count, records, partition = await self.count(name) - first, [], TopicPartition(name, 0)
        self._consumer.assign([partition])
        self._consumer.seek(partition, first)
        while len(records) < count:
            records += (await self._consumer.getmany(timeout_ms=1000)).get(partition, [])
        return [(record.value, record.timestamp) for record in records]
