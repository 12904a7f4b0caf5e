"""A way to a Kafka broker on which writes can be left unanswered.

One broker cannot be told to refuse a topic's records for a while, and a final refusal lets a client skip the record.
"""

import asyncio
from contextlib import closing, suppress

from tests.support.kafka import Kafka
from tools.processes import free_port

_PRODUCE = b"\0\0"  # the API key, with which each request begins


class RelayedKafka(Kafka):
    """It has one more listener, which gives clients the relay's address as its own."""

    def __init__(self, folder):
        super().__init__(folder)
        self.relay = Relay()

    def _properties(self):
        properties = super()._properties()
        properties["listeners"] += f",RELAYED://127.0.0.1:{self.relay.broker_port}"
        properties["advertised.listeners"] += f",RELAYED://{self.relay.address}"
        properties["listener.security.protocol.map"] += ",RELAYED:PLAINTEXT"
        return properties


class Relay:
    def __init__(self):
        self._port, self.broker_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.holds_writes = False

    async def listen(self):
        return await asyncio.start_server(self._serve, "127.0.0.1", self._port)

    async def _serve(self, requests, client):
        answers, broker = await asyncio.open_connection("127.0.0.1", self.broker_port)
        answering = asyncio.create_task(self._pass_answers(answers, client))
        with closing(client), closing(broker), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size = await requests.readexactly(4)
                request = await requests.readexactly(int.from_bytes(size))
                if not (self.holds_writes and request.startswith(_PRODUCE)):
                    broker.write(size + request)
        await answering

    async def _pass_answers(self, answers, client):
        with closing(client), suppress(ConnectionError):
            while (data := await answers.read(2**16)) and not client.is_closing():
                client.write(data)
