"""Requests that reach the worker in the same turn of the event loop."""

import asyncio
import gc
import gzip
import json
import socket
import time

import pytest

from flowgen.events.payloads import Json
from flowgen.serving.dispatch import Request
from tests.http.rig import Stall, echo, endpoint, step, until


def post(body, path="/in", headers=""):
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{headers}\r\n".encode() + body


async def connect(rig, count):
    """Connections that the listener has accepted, and has answered once."""
    sockets = [rig.cleanup.enter_context(socket.create_connection(("127.0.0.1", rig.port))) for _ in range(count)]
    for one in sockets:
        one.setblocking(False)
        one.sendall(post(b"", "/nowhere"))
        assert (await answer_on(one))[0] == 404
    return sockets


async def burst(rig, requests):
    sockets = await connect(rig, len(requests))
    for one, request in zip(sockets, requests, strict=True):
        one.sendall(request)
    return sockets


async def answer_on(one):
    async with asyncio.timeout(10):
        head, _, body = (await asyncio.get_running_loop().sock_recv(one, 65536)).partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body or "null")


async def statuses(sockets):
    return [(await answer_on(one))[0] for one in sockets]


def numbers(count):
    return [post(b"%d" % number) for number in range(count)]


def recording(seen):
    def process(task, event):
        seen.append(event.data)
        return task.output(event, Json(1 / event.data if event.data == 0 else event.data))

    return step(process)


async def test_each_gets_its_own_outcome_and_the_flow_sees_them_in_order(rig):
    seen, large = [], "a" * 5000
    flow = await rig.flow(endpoint(response="result"), recording(seen))
    packed = post(gzip.compress(b"3"), headers="Content-Encoding: gzip\r\n")
    requests = [post(b"1"), post(b"{"), post(b'"%b"' % large.encode()), post(b"0"), b"\0\r\n\r\n", packed, post(b"4")]
    sockets = await burst(rig, requests)
    assert b" 400 " in await asyncio.get_running_loop().sock_recv(sockets.pop(4), 100)
    answers = [await answer_on(one) for one in sockets]
    assert [status for status, _ in answers] == [200, 400, 200, 500, 200, 200]
    assert [body for status, body in answers if status == 200] == [1, large, 3, 4]
    assert seen == [1, large, 0, 3, 4]
    assert dict(flow.inlet.stats.refused) == {400: 1}


async def test_a_flow_that_answers_at_once_refuses_none_for_a_small_window(rig):
    await rig.flow(endpoint(max_in_flight=1), echo())
    assert await statuses(await burst(rig, numbers(8))) == [200] * 8


@pytest.mark.parametrize("limits", [{"max_in_flight": 3}, {"max_bytes": 1, "max_body_bytes": 2000}])
async def test_those_beyond_a_limit_are_refused(rig, limits):
    sink, fitting = Stall(), limits.get("max_in_flight", 9)
    flow = await rig.flow(endpoint(**limits), sink.step)
    sockets = await burst(rig, [post(b"%2000d" % number) for number in range(12)])
    assert await statuses(sockets[fitting:]) == [503] * (12 - fitting)
    sink.released.set()
    assert await statuses(sockets[:fitting]) == [200] * fitting
    assert sink.seen == list(range(fitting))
    assert dict(flow.inlet.stats.refused) == {503: 12 - fitting}


@pytest.mark.parametrize("stream", [False, True])
async def test_they_go_to_the_instances_that_have_room(rig, stream):
    sink = Stall()
    flows = [await rig.flow(endpoint(max_in_flight=window, stream=stream), sink.step) for window in (1, 5)]
    await burst(rig, numbers(6))
    await until(lambda: [flow.inlet.unfinished for flow in flows] == [1, 5])


async def test_callers_that_hang_up_at_once_are_served_in_order(rig):
    seen = []
    await rig.flow(endpoint(), recording(seen))
    sockets = await burst(rig, numbers(6)[1:])
    for one in sockets[1::2]:
        one.close()
    assert await statuses(sockets[::2]) == [200] * 3
    assert seen == [1, 2, 3, 4, 5]


async def test_callers_that_leave_are_withdrawn_if_they_had_to_queue(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(), sink.step)
    sockets = await burst(rig, numbers(5))
    for one in sockets[1:4]:
        one.close()
    await until(lambda: flow.inlet.stats.received == 5 and flow.inlet.unfinished == 2)
    sink.released.set()
    assert await statuses(sockets[::4]) == [200, 200]
    assert sink.seen == [0, 4]


async def test_an_answer_does_not_wait_for_the_slow_work_of_later_requests(rig):
    answered = []

    def process(task, event):
        if event.data:
            answered.append(sockets[event.data - 1].recv(12))
        time.sleep(0.01)

    await rig.flow(endpoint(), step(process))
    sockets = await burst(rig, numbers(3))
    assert await statuses(sockets[2:]) == [200]
    assert answered == [b"HTTP/1.1 200"] * 2


async def test_requests_are_freed_without_the_garbage_collector(rig):
    def held():
        return sum(type(one) is Request for one in gc.get_objects())

    await rig.flow(endpoint(response="result"), echo())
    sockets = await connect(rig, 2)
    gc.collect()
    gc.disable()
    try:
        before = held()
        for body, status in [(b"1", 200), (b"{", 400)] * 10:
            sockets[0].sendall(post(body))
            assert await statuses(sockets[:1]) == [status]
        assert held() <= before
    finally:
        gc.enable()
