"""The tasks over `ws://`."""

import asyncio

import pytest

from tests.support.flows import eventually, running
from tests.support.nats import NatsServer
from tests.support.servers import free_port


@pytest.fixture
def nats_server(tmp_path):
    port = free_port()
    with NatsServer(tmp_path / "nats", f'websocket {{listen: "127.0.0.1:{port}", no_tls: true}}') as server:
        server.websocket = f"ws://127.0.0.1:{port}"
        yield server


async def test_pulls_publishes_and_acks_do_not_wait_for_a_ping_even_after_a_reconnection(broker):
    """One message at a time, 50 would take minutes if each step went out only with other traffic."""
    url = broker.server.websocket
    async with running([broker.subscriber(url=url, max_in_flight=1), broker.publisher(url=url)]) as flow:
        await broker.publish(range(50))
        await eventually(lambda: flow.stats("source").acked >= 50)
        await broker.stop()
        await broker.start()
        await broker.publish(range(50))
        await eventually(lambda: flow.stats("source").acked >= 100)
    assert await broker.count() >= 100


async def test_large_messages_that_are_sent_together_arrive_whole(broker):
    bodies = [letter * 900_000 for letter in "abcdefghijklmnopqrst"]
    async with running([{"feed": {"name": "feed"}}, broker.publisher(url=broker.server.websocket)]) as flow:
        sent = await asyncio.gather(*map(flow["feed"].send, bodies))
    assert not any(delivery.failure for delivery in sent)
    assert sorted(message.data.decode().strip('"') for message in await broker.stored()) == bodies
