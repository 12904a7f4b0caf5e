"""Every listener closes a connection whose header is late, and no other."""

import asyncio
import contextlib

import prometheus_client
import pytest

from flowgen.serving import connections
from flowgen.serving.health import HealthListener
from tests.http.rig import Stall, echo, endpoint, status_of, until

REQUEST = b"GET /livez HTTP/1.1\r\nHost: test\r\n\r\n"
HALF = REQUEST[:25]


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr(connections, "_SECONDS_FOR_HEADER", 0.5)


@pytest.fixture(params=["http_server", "health"])
async def port(request, rig):
    if request.param == "http_server":
        await rig.flow(endpoint("/livez", "GET"), echo())
        return rig.port
    health = HealthListener(list, prometheus_client.CollectorRegistry(), list)
    await health.start("127.0.0.1", 0)
    rig.cleanup.push_async_callback(health.close)
    return health.port


async def connect(rig, port, sent=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    rig.cleanup.callback(writer.close)
    writer.write(sent)
    return reader, writer


async def answered(reader):
    head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
    await reader.readexactly(int(head.partition(b"Content-Length:")[2].split()[0]))
    return head.startswith(b"HTTP/1.1 200")


async def closed(reader):
    with contextlib.suppress(ConnectionError):
        return await asyncio.wait_for(reader.read(), 10) == b""
    return True


async def outlast_the_timeout(rig, port):
    for _ in range(2):
        reader, _ = await connect(rig, port)
        assert await closed(reader)


@pytest.mark.parametrize("sent", [b"", b"\r\n", HALF])
async def test_connections_that_send_no_whole_header_are_closed(rig, port, sent):
    opened = [await connect(rig, port, sent) for _ in range(100)]
    assert all([await closed(reader) for reader, _ in opened])


async def test_half_a_header_of_a_later_request_closes_the_connection(rig, port):
    reader, writer = await connect(rig, port, REQUEST)
    assert await answered(reader)
    writer.write(HALF)
    assert await closed(reader)


@pytest.mark.parametrize("earlier", [b"", REQUEST])
async def test_a_header_that_trickles_gains_no_time(rig, port, earlier):
    reader, writer = await connect(rig, port, earlier)
    assert not earlier or await answered(reader)
    writer.write(HALF)
    closing = asyncio.create_task(closed(reader))
    while not closing.done():
        writer.write(b"x")
        await asyncio.wait([closing], timeout=0.02)
    assert await closing


@pytest.mark.parametrize("stray", [b"", b"\r\n"])
async def test_a_connection_may_rest_between_requests(rig, port, stray):
    reader, writer = await connect(rig, port, REQUEST)
    assert await answered(reader)
    writer.write(stray)
    await outlast_the_timeout(rig, port)
    writer.write(REQUEST)
    assert await answered(reader)


async def test_a_header_in_two_pieces_leaves_no_timer_behind(rig, port):
    reader, writer = await connect(rig, port, REQUEST)
    assert await answered(reader)
    writer.write(HALF)
    other, _ = await connect(rig, port, REQUEST)
    assert await answered(other)  # so the first piece has been read
    writer.write(REQUEST.removeprefix(HALF))
    assert await answered(reader)
    await outlast_the_timeout(rig, port)
    writer.write(REQUEST)
    assert await answered(reader)


async def test_a_slow_body_is_not_taken_for_a_header(rig):
    await rig.flow(endpoint(), echo())
    reader, writer = await rig.begin(3, b"[")
    for piece in (b"1", b"]"):
        await outlast_the_timeout(rig, rig.port)
        writer.write(piece)
    assert await answered(reader)
    await outlast_the_timeout(rig, rig.port)
    writer.write(REQUEST)
    assert await status_of(reader) == 404


async def test_a_slow_answer_is_not_cut_by_half_a_header_behind_it(rig):
    stall = Stall()
    await rig.flow(endpoint(), stall.step)
    reader, writer = await rig.begin(2, b"[]")
    await until(lambda: stall.seen)
    writer.write(HALF)
    await outlast_the_timeout(rig, rig.port)
    stall.released.set()
    assert await answered(reader)
    assert await closed(reader)
