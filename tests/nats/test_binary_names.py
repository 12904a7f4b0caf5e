"""Subjects and headers that are not UTF-8, which a server passes on as they are."""

import asyncio
import base64

from flowgen.clients import nats
from flowgen.clients.credentials import Credentials
from tests.support.flows import eventually, running


async def publish(broker, subject, *headers):
    """nats-py sends only text."""
    block = b"\r\n".join([b"NATS/1.0", *headers, b"", b""])
    reader, writer = await asyncio.open_connection("127.0.0.1", broker.server.port)
    writer.write(b'CONNECT {"headers":true,"verbose":false}\r\n')
    writer.write(b"HPUB %b %d %d\r\n%b1\r\nPING\r\n" % (subject, len(block), len(block) + 1, block))
    await reader.readuntil(b"PONG\r\n")
    writer.close()


async def test_no_byte_of_a_subject_or_a_header_is_lost(broker):
    await publish(broker, b"in.\xc3\xa9\xff", b"Nats-Msg-Id: \xff", b"A: caf\xe9", b"A: second", b"B\xe9: \xc3\xa9")
    await publish(broker, b"in.\xc3\xa9\xfe", b"Nats-Msg-Id: \xfe")
    await publish(broker, b"in.a", "A: \u00a0é\u00a0 ".encode())
    async with running([broker.subscriber(), {"probe": {"name": "sink"}}]) as flow:
        await eventually(lambda: len(flow["sink"].events) == 3)
        first, second, third = flow["sink"].events
    assert [(event.subject, event.id) for event in (first, second)] == [(r"in.é\xff", "/w=="), (r"in.é\xfe", "/g==")]
    assert base64.b64decode(first.meta["subject_base64"]) == b"in.\xc3\xa9\xff"
    assert first.meta["headers"] == {"Nats-Msg-Id": {"$base64": "/w=="}, "A": {"$base64": "Y2Fm6Q=="}, r"B\xe9": "é"}
    assert third.meta["headers"] == {"A": "\u00a0é\u00a0"}
    assert "subject_base64" not in third.meta


async def test_the_connection_of_a_bucket_or_a_replay_reads_on_after_such_a_subject(broker, tmp_path):
    client = await nats.connect(broker.url, Credentials(tmp_path), None, "test")
    try:
        subscription = await client.subscribe("other.>")
        await client.flush()
        await publish(broker, b"other.\xff")
        await publish(broker, b"other.a")
        assert [(await subscription.next_msg(10)).subject for _ in range(2)] == [r"other.\xff", "other.a"]
    finally:
        await nats.close(client)
