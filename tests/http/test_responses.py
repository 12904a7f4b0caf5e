"""`meta.response`, `accept_status` and raw payloads."""

import pytest
from aiohttp import web

from flowgen.events.payloads import Bytes, Text
from tests.support.flows import Failed, through


def call(server, **fields):
    return through({"http_request": {"endpoint": server.url, **fields}})


async def test_listed_headers_reach_the_meta(rig):
    headers = [("ETag", "v7"), ("X-Many", "a"), ("x-many", "b"), ("Set-Cookie", "secret")]
    server = await rig.receiver(lambda _: web.json_response({}, status=201, headers=headers))
    async with call(server, response_headers=["ETAG", "X-Many", "X-Absent"]) as send:
        [event] = await send(meta={"kept": 1})
    assert event.meta["response"] == {"status": 201, "headers": {"etag": "v7", "x-many": "a, b"}}
    assert event.meta["kept"] == 1


@pytest.mark.parametrize("fields", [{}, {"records": "."}])
async def test_other_tasks_leave_the_response_key_alone(rig, fields):
    async with call(await rig.receiver(lambda _: web.json_response([1])), **fields) as send:
        [event] = await send(meta={"response": "mine"})
    assert event.meta["response"] == "mine"


@pytest.mark.parametrize("status", [302, 404, 503])
async def test_an_accepted_status_is_a_whole_result(rig, status):
    body = {"why": "x" * 500_000}
    server = await rig.receiver(lambda _: web.json_response(body, status=status, headers={"Location": "/moved"}))
    async with call(server, accept_status=[status]) as send:
        [event] = await send()
    assert (event.data, event.meta["response"]["status"], len(server.requests)) == (body, status, 1)


async def test_other_statuses_still_fail(rig):
    async with call(await rig.receiver(lambda _: web.Response(status=403)), accept_status=[404]) as send:
        with pytest.raises(Failed, match="status 403"):
            await send()


async def test_into_with_no_records_still_tells_the_status(rig):
    server = await rig.receiver(lambda _: web.json_response({"error": "none"}, status=404))
    async with call(server, accept_status=[404], records="data", into="orders") as send:
        [event] = await send({"id": 1})
    assert (event.data, event.meta["response"]["status"]) == ({"id": 1, "orders": []}, 404)


@pytest.mark.parametrize(
    ("data", "payload", "body", "content_type"),
    [
        ('a,"é"\n', {"from_event": True}, 'a,"é"\n'.encode(), "text/plain; charset=utf-8"),
        (Text(b"\xef\xbb\xbfa"), {"from_event": True}, b"\xef\xbb\xbfa", "text/plain; charset=utf-8"),
        (Bytes(b"\xff\x00"), {"from_event": True}, b"\xff\x00", "application/octet-stream"),
        ({"n": 'a"'}, {"input": "<n>{{event.data.n}}</n>"}, b'<n>a"</n>', "text/plain; charset=utf-8"),
    ],
)
async def test_raw_payloads(rig, data, payload, body, content_type):
    server = await rig.receiver()
    await (await rig.caller(server.url, method="POST", payload={**payload, "send_as": "raw"})).send(data)
    assert (server.last.body, server.last.headers["Content-Type"]) == (body, content_type)


async def test_a_raw_payload_keeps_its_content_type_and_refuses_a_map(rig):
    server = await rig.receiver()
    payload = {"from_event": True, "send_as": "raw"}
    flow = await rig.caller(server.url, method="POST", payload=payload, headers={"Content-Type": "text/csv"})
    await flow.send("a,b")
    assert "needs text or bytes, not an object" in (await flow.send({"a": 1})).message
    assert [request.headers["Content-Type"] for request in server.requests] == ["text/csv"]
