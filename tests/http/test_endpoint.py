import asyncio
import gzip
import json
import socket
import zlib

import brotli
import pytest
from structlog.testing import capture_logs

from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes, Json
from flowgen.serving import routes
from tests.http.rig import echo, endpoint, status_of, step
from tests.support.flows import eventually
from tests.support.servers import port_is_open

FORM = "application/x-www-form-urlencoded"
BOM = b"\xef\xbb\xbf"


def says(value):
    return step(lambda task, event: task.output(event, Json(value)))


async def test_parameters_query_and_chosen_headers_reach_meta(rig):
    await rig.flow(endpoint("/shops/{shop}/orders/{id}", "GET", headers={"X-Trace": None, "X-Absent": ""}), echo())
    headers = [("X-Trace", "first"), ("X-Trace", "second"), ("X-Other", "no")]
    seen = await rig.result("/shops/caf%C3%A9/orders/a%2Fb?tag=a&tag=b+c&n=1&blank=", "GET", headers=headers)
    assert seen["data"] is None
    assert seen["meta"]["params"] == {"shop": "café", "id": "a/b"}
    assert seen["meta"]["query"] == {"tag": ["a", "b c"], "n": "1", "blank": ""}
    assert seen["meta"]["headers"] == {"x-trace": "first"}
    assert await rig.status("/shops//orders/1", "GET") == 404
    assert await rig.status("/shops/%FF/orders/1", "GET") == 400
    assert await rig.status("/shops/a/orders/1?x=%FF", "GET") == 400


async def test_a_header_that_is_not_utf8_is_read_as_latin1(rig):
    await rig.flow(endpoint(headers=["X-Name"], response="result"), echo())
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(b"POST /in HTTP/1.1\r\nHost: t\r\nX-Name: caf\xe9\r\nConnection: close\r\n\r\n")
    assert '"x-name":"café"' in (await reader.read()).decode()
    writer.close()


@pytest.mark.parametrize(
    ("content_type", "body", "data"),
    [
        ("application/json", b'{"a": 1}\r\n', {"a": 1}),
        ("application/json", BOM + b'{"a": 1}', {"a": 1}),
        ("application/json; charset=utf-16", '{"a": "é"}'.encode("utf-16"), {"a": "é"}),
        ("application/json", b"", None),
        ("application/octet-stream", b"[1]", [1]),
        (FORM, b'{"a": "b=c&d"}', {"a": "b=c&d"}),
        (FORM, BOM + b" [1]\n", [1]),
        (FORM, b"42", 42),
        (FORM, BOM + b"a=1&b=x+%C3%A9&a=2&c=\r\n", {"a": ["1", "2"], "b": "x é", "c": ""}),
        ("text/plain", BOM + b"[warn] hello", "[warn] hello"),
        ("text/plain", b"007", "007"),
        ("text/plain; charset=UTF-8", b'{"a": 1}', {"a": 1}),
        ("text/csv; charset=latin-1", b"a,\xe9", "a,é"),
        ("application/soap+xml", b"<a/>", "<a/>"),
    ],
)
async def test_bodies(rig, content_type, body, data):
    await rig.flow(endpoint(response="result"), echo())
    assert (await rig.result(data=body, headers={"Content-Type": content_type}))["data"] == data


@pytest.mark.parametrize(
    ("content_type", "body", "status", "cause"),
    [
        ("application/json", b'{"a": ', 400, "not valid JSON"),
        (FORM, b'{"a": "b=c"', 400, "not valid JSON"),
        (FORM, b"hello", 400, "not valid JSON"),
        (FORM, b"a=1&" * 10_001, 413, "10,000 fields"),
        ("application/json", b"[" * 129 + b"]" * 129, 400, "nested"),
        ("application/json", b"[" * 500_000, 400, ""),
        ("text/plain", b"[" * 200 + b"]" * 200, 400, "nested"),
        ("text/plain", b"\xff", 400, "charset"),
        ("text/plain; charset=nope", b"a", 415, "charset"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bad_bodies_never_enter_the_flow(rig, content_type, body, status, cause):
    flow = await rig.flow(endpoint(), echo())
    response = await rig.call(data=body, headers={"Content-Type": content_type})
    assert response.status == status
    assert cause in (await response.json())["error"]
    assert flow.inlet.stats.received == 0


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress)]
)
async def test_compressed_bodies_are_limited_by_their_real_size(rig, encoding, compress):
    await rig.flow(endpoint(response="result", max_body_bytes=1000), echo())
    headers = {"Content-Encoding": encoding, "Content-Type": "text/plain"}
    assert (await rig.result(data=compress(b"a" * 1000), headers=headers))["data"] == "a" * 1000
    assert await rig.status(data=compress(b"a" * 1001), headers=headers) == 413
    assert await rig.status(data=compress(b"a" * 500_000), headers=headers) == 413
    assert await rig.status(data=compress(b"cut short")[:-3], headers=headers) == 400
    assert await rig.status(data=b"1", headers={"Content-Encoding": "rot13"}) == 415


async def test_an_oversized_body_is_refused_before_it_is_sent(rig):
    await rig.flow(endpoint(max_body_bytes=100), echo())
    reader, _ = await rig.begin(10**12)
    assert await status_of(reader) == 413

    async def chunks():
        for _ in range(20):
            yield b" " * 10

    assert await rig.status(data=chunks()) == 413
    assert await rig.status(data=b"1" + b" " * 99) == 200
    assert await rig.status(data=b"1" + b" " * 100) == 413


async def test_a_caller_that_asks_first_is_told_to_continue(rig):
    await rig.flow(endpoint(), echo())
    reader, writer = await rig.begin(2, headers="Expect: 100-continue\r\n")
    assert await status_of(reader) == 100
    writer.write(b"{}")
    assert await status_of(reader) == 200


@pytest.mark.parametrize(
    ("method", "response", "body"),
    [("GET", None, b'"hi"'), ("POST", None, b""), ("POST", "result", b'"hi"'), ("GET", "empty", b"")],
)
async def test_response_modes(rig, method, response, body):
    await rig.flow(endpoint(method=method, response=response), says("hi"))
    answer = await rig.call(method=method)
    assert (answer.status, answer.content_bytes) == (200, body)


async def test_several_results_come_together_in_order(rig):
    async def last_finishes_first(task, event):
        for _ in range(50 - event.data * 10):
            await asyncio.sleep(0)
        return event

    split = step(lambda task, event: (task.output(event, Json(item)) for item in event.data))
    await rig.flow(endpoint(response="result"), split, step(last_finishes_first, max_in_flight=8))
    assert await rig.result(json=[1, 2, 3, 4]) == [1, 2, 3, 4]
    nothing = await rig.call(json=[])
    assert (nothing.status, nothing.content_bytes) == (200, b"")


async def test_too_many_results_are_an_error_and_not_a_part(rig):
    split = step(lambda task, event: (task.output(event, Json(item)) for item in range(10_001)))
    await rig.flow(endpoint(response="result"), split)
    assert await rig.status() == 500


async def test_bytes_are_returned_raw(rig):
    await rig.flow(endpoint(method="GET"), step(lambda task, event: task.output(event, Bytes(b"\x00\xff"))))
    answer = await rig.call(method="GET")
    assert (answer.content_type, answer.content_bytes) == ("application/octet-stream", b"\x00\xff")


async def test_a_failure_tells_the_caller_nothing_of_its_cause(rig):
    def fail(task, event):
        raise PermanentError("table payroll is locked")

    await rig.flow(endpoint(response="result"), step(fail))
    answer = await rig.call()
    assert (answer.status, await answer.json()) == (500, {"error": "the flow failed"})
    assert answer.headers["Server"] == "flowgen"


@pytest.mark.parametrize(
    ("prefix", "found"),
    [(None, {"", "/api/flowgen/workers/v1"}), ("/v2/", {"/v2"}), ("/", {""})],
)
async def test_routes_lie_under_the_servers_path(rig, prefix, found):
    rig.server = {"path": prefix}
    await rig.flow(endpoint("/in"), echo())
    await rig.flow(endpoint("/in/{id}"), echo())
    for start in ("", "/api/flowgen/workers/v1", "/v2"):
        for path in ("/in", "/in/1"):
            assert await rig.status(start + path) == (200 if start in found else 404)


async def test_methods_share_a_path_and_a_fixed_step_wins(rig):
    await rig.flow(endpoint("/o/{id}", "GET"), says("get"), name="a")
    await rig.flow(endpoint("/o/{key}", "PUT", response="result"), says("put"), name="b")
    await rig.flow(endpoint("/o/new", "GET"), says("new"), name="c")
    assert await rig.result("/o/1", "GET") == "get"
    assert await rig.result("/o/new", "GET") == await rig.result("/o/%6Eew", "GET") == "new"
    assert await rig.result("/o/new", "PUT") == "put"
    refused = await rig.call("/o/1", "DELETE")
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, PUT")
    with pytest.raises(PermanentError, match="already answered by task 'in' of flow 'a'"):
        await rig.flow(endpoint("/o/{other}", "GET"), says("clash"), name="d")


async def test_statuses_come_in_order(rig, tmp_path):
    (tmp_path / "in.json").write_text('{"bearer_auth": "right"}')
    flow = rig.build(endpoint(credentials_path="in.json", max_body_bytes=5), echo())
    await flow.start()
    right = {"Authorization": "Bearer right"}
    assert await rig.status("/other", "PUT", data=b"not json") == 404
    assert await rig.status("/in", "PUT", data=b"not json") == 405
    assert await rig.status(data=b"not json") == 503
    await flow.run()
    assert await rig.status(data=b"not json") == 401
    assert await rig.status(data=b"not json", headers=right) == 413
    assert await rig.status(data=b"not", headers=right) == 400
    assert await rig.status(data=b"1", headers=right) == 200
    await flow.stop_pulling()
    assert await rig.status(data=b"not json") == 503


async def test_a_route_outlives_a_restart_and_then_goes(rig, monkeypatch):
    first = await rig.flow(endpoint(method="GET"), says("old"))
    await first.close()
    assert await rig.status(method="GET") == 503
    second = await rig.flow(endpoint(method="GET"), says("new"))
    assert await rig.result(method="GET") == "new"
    await second.close()
    monkeypatch.setattr(routes, "VACANCY_SECONDS", 0)
    assert await rig.status(method="GET") == 404


async def test_copies_take_turns_and_a_stopping_one_is_passed_over(rig):
    copies = [await rig.flow(endpoint(method="GET"), says(number)) for number in range(3)]
    assert sorted([await rig.result(method="GET") for _ in range(6)]) == [0, 0, 1, 1, 2, 2]
    await copies[1].stop_pulling()
    assert sorted([await rig.result(method="GET") for _ in range(4)]) == [0, 0, 2, 2]


async def test_the_address_is_logged_with_the_real_port(rig):
    with capture_logs() as logs:
        await rig.flow(endpoint(), echo())
    assert rig.port > 0
    assert f"Listening on POST http://127.0.0.1:{rig.port}/in" in [line["event"] for line in logs]


async def test_a_port_in_use_is_explained(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.server = {"port": taken.getsockname()[1]}
        with pytest.raises(PermanentError, match=r"port is in use.*http_server\.port"):
            await rig.flow(endpoint(), echo())


async def test_a_server_that_is_switched_off_is_explained(rig):
    rig.server = {"enabled": False}
    with pytest.raises(PermanentError, match="enabled: false"):
        await rig.flow(endpoint(), echo())


async def test_shutdown_closes_connections_and_finishes_answers(rig):
    arrived, release = asyncio.Event(), asyncio.Event()

    async def slow(task, event):
        if event.data:
            arrived.set()
            await release.wait()
        return task.output(event, Json("x" * event.data))

    await rig.flow(endpoint(response="result"), step(slow))
    assert "Connection" not in (await rig.call(json=0)).headers
    rig.listeners.announce_shutdown()
    assert (await rig.call(json=0)).headers["Connection"] == "close"
    assert (await rig.call("/other")).headers["Connection"] == "close"

    call = asyncio.create_task(rig.call(json=8_000_000))
    await arrived.wait()
    closing = asyncio.create_task(rig.listeners.close())
    await eventually(lambda: not port_is_open(rig.port))
    release.set()
    assert len(json.loads((await call).content_bytes)) == 8_000_000
    await closing
