import asyncio
import gzip
import json
import socket
import ssl
import subprocess
import time
from decimal import Decimal
from email.utils import formatdate

import brotli
import pytest
from aiohttp import web
from structlog.testing import capture_logs

from flowgen.clients.http import Answer
from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes
from tests.http.rig import endpoint, request

ORDER = {"id": 7, "name": 'A "b" & é', "tags": ["x", "y"], "paid": True, "note": None}
ORDER_FORM = "id=7&name=A+%22b%22+%26+%C3%A9&tags=x&tags=y&paid=true"


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD"])
async def test_methods(rig, method):
    server = await rig.receiver()
    result = await (await rig.caller(server.url, method=method)).send(ORDER)
    assert (server.last.method, server.last.body) == (method, b"")
    assert result.view() == ("" if method == "HEAD" else {"ok": True})


@pytest.mark.parametrize(
    ("payload", "sent"),
    [
        ({"from_event": True, "object": {"unused": 1}}, ORDER),
        ({"object": {"n": "{{event.data.id}}", "in": ["#{{event.data.id}}", 1]}}, {"n": 7, "in": ["#7", 1]}),
        ({"object": "{{event.data.tags}}"}, ["x", "y"]),
        ({"object": {}}, {}),
        ({"input": '{"fixed": 1}'}, {"fixed": 1}),
        ({"input": "{{event.data}}"}, ORDER),
        (
            {"input": '{"a": "\\"{{event.data.name}}", "b": {{event.data.tags}}, "c": {{event.data.note}}}'},
            {"a": '"' + ORDER["name"], "b": ["x", "y"], "c": None},
        ),
    ],
)
async def test_json_payloads(rig, payload, sent):
    server = await rig.receiver()
    await (await rig.caller(server.url, method="POST", payload=payload)).send(ORDER)
    assert json.loads(server.last.body) == sent
    assert server.last.headers["Content-Type"] == "application/json"


async def test_event_text_cannot_add_to_a_json_input(rig):
    server = await rig.receiver()
    flow = await rig.caller(server.url, method="POST", payload={"input": '{"n": {{event.data}} }'})
    assert "needs quotes" in (await flow.send('1, "admin": true')).message
    assert not server.requests


async def test_forms_and_queries(rig):
    server = await rig.receiver()
    form = await rig.caller(server.url, method="POST", payload={"from_event": True, "send_as": "urlencoded"})
    await form.send(ORDER)
    assert server.last.body.decode() == ORDER_FORM
    assert server.last.headers["Content-Type"] == "application/x-www-form-urlencoded"
    query = await rig.caller(server.url + "/a%2Fb?k=%2F", payload={"from_event": True, "send_as": "queryparams"})
    await query.send(ORDER)
    assert (server.last.target, server.last.body) == ("/a%2Fb?k=%2F&" + ORDER_FORM.replace("+", "%20"), b"")
    assert "'a' is nested" in (await form.send({"a": {"b": 1}})).message
    assert "not an array" in (await query.send([1])).message


@pytest.mark.parametrize(
    "number", ["9007199254740993", "0.1234567890123456789012345", "123456789012345678901234567890"]
)
@pytest.mark.parametrize("send_as", ["json", "urlencoded", "queryparams"])
async def test_numbers_keep_every_digit_there_and_back(rig, number, send_as):
    server = await rig.receiver(lambda received: web.Response(text=f"[{number}]"))
    payload = {"object": {"n": "{{event.data.n}}"}, "send_as": send_as}
    call = request(server.url + "/{{event.data.n}}", method="POST", payload=payload, headers={"N": "{{event.data.n}}"})
    await rig.flow(endpoint(response="result"), call)
    answer = await rig.call(data=f'{{"n": {number}}}'.encode())
    assert json.loads(answer.content_bytes, parse_float=Decimal) == [Decimal(number)]
    assert server.last.headers["N"] == number
    assert (server.last.target, server.last.body.decode()) == {
        "json": (f"/{number}", f'{{"n":{number}}}'),
        "urlencoded": (f"/{number}", f"n={number}"),
        "queryparams": (f"/{number}?n={number}", ""),
    }[send_as]


async def test_headers(rig, monkeypatch):
    monkeypatch.setenv("KEY", "from-a-file\n")
    server = await rig.receiver()
    headers = {
        "Content-Type": "application/merge-patch+json",
        "X-Key": "{{env.KEY}}",
        "X-Flag": True,
        "X-Count": 3,
        "X-Lone": "{{event.data}}",
        "X-Inside": "<{{event.data}}>",
    }
    flow = await rig.caller(server.url, method="PATCH", headers=headers, payload={"from_event": True})
    await flow.send("é")
    assert [server.last.headers.getall(name) for name in headers] == [
        [text] for text in ("application/merge-patch+json", "from-a-file", "true", "3", "é", "<é>")
    ]
    await flow.send(None)
    assert "X-Lone" not in server.last.headers
    for text in ("a\r\nX-Admin: 1", "a\nb", "a\0b"):
        failure = await flow.send(text)
        assert failure.permanent
        assert "line break" in failure.message
    assert len(server.requests) == 2


async def test_an_unset_variable_stops_the_start(rig):
    with pytest.raises(PermanentError, match="no FLOWGEN_UNSET"):
        await rig.caller("{{env.FLOWGEN_UNSET}}")
    with pytest.raises(PermanentError, match="no FLOWGEN_UNSET"):
        await rig.caller("http://127.0.0.1", headers={"X-Key": "{{env.FLOWGEN_UNSET}}"})


@pytest.mark.parametrize(
    ("response_type", "body", "headers", "data"),
    [
        ("json", b'\xef\xbb\xbf{"a": 1}', {}, {"a": 1}),
        ("json", b"plain", {}, "plain"),
        ("json", b"", {}, ""),
        ("json", b'["\xe9"]', {"Content-Type": "application/json; charset=latin-1"}, ["é"]),
        ("json", gzip.compress(b"[1]", mtime=0), {"Content-Encoding": "gzip"}, [1]),
        ("json", brotli.compress(b"[1]"), {"Content-Encoding": "br"}, [1]),
        ("text", b"[1]", {}, "[1]"),
        ("text", b"\xe9", {"Content-Type": "text/html; charset=latin-1"}, "é"),
        ("bytes", b"\x00\xff", {}, b"\x00\xff"),
    ],
)
async def test_response_types(rig, response_type, body, headers, data):
    server = await rig.receiver(lambda received: web.Response(body=body, headers=headers))
    result = await (await rig.caller(server.url, response_type=response_type)).send()
    assert (result.content if isinstance(result, Bytes) else result.view()) == data


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"a" * 1001, {}, "max_response_bytes"),
        (gzip.compress(b"a" * 500_000), {"Content-Encoding": "gzip"}, "max_response_bytes"),
        (b"[" * 200 + b"]" * 200, {}, "nested"),
    ],
    ids=["plain", "compressed", "deep"],
)
async def test_responses_are_limited(rig, body, headers, cause):
    server = await rig.receiver(lambda received: web.Response(body=body, headers=headers))
    failure = await (await rig.caller(server.url, max_response_bytes=1000)).send()
    assert failure.permanent
    assert cause in failure.message


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (401, 1), (404, 1), (408, 3), (429, 3), (500, 3), (503, 3)])
async def test_which_statuses_are_retried(rig, status, tries):
    server = await rig.receiver(lambda received: web.Response(status=status, text="out of\nstock"))
    flow = await rig.caller(server.url + "/orders", retry={"max_attempts": 3, "initial_backoff": "1ms"})
    failure = await flow.send()
    assert len(server.requests) == tries
    assert f"GET {server.url}/orders: status {status}: out of stock" in failure.message


async def test_retry_after_is_waited_for(rig):
    times = []

    def respond(received):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}) if len(times) == 1 else web.json_response(1)

    server = await rig.receiver(respond)
    flow = await rig.caller(server.url, retry={"initial_backoff": "1ms"})
    assert (await flow.send()).view() == 1
    assert times[1] - times[0] > 0.95


def test_retry_after_as_a_date_or_nonsense():
    def wait(text):
        return Answer(503, {"Retry-After": text}, None, b"").error("busy").retry_after

    assert 50 < wait(formatdate(time.time() + 60, usegmt=True)) <= 60
    assert wait("soon") == wait("-1") == wait(formatdate(0, usegmt=True)) == 0


async def test_a_slow_server_is_a_transient_failure(rig):
    server = await rig.receiver(lambda received: asyncio.Event().wait())
    failure = await (await rig.caller(server.url, timeout="50ms")).send()
    assert not failure.permanent
    assert "timeout (0.05s)" in failure.message


async def test_connect_timeout_covers_a_handshake_that_is_never_answered(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        failure = await (await rig.caller(url, timeout="none", connect_timeout="50ms")).send()
    assert not failure.permanent
    assert "connect_timeout (0.05s)" in failure.message


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (None, "Connection refused"),
        (b"", "connection was lost"),
        (b"nonsense\r\n\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[1]", "cut short"),
    ],
)
async def test_connection_errors_are_transient_and_hold_no_secret(rig, monkeypatch, reply, cause):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    monkeypatch.setenv("HOOK", "s3cret-path")
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        if reply is None:
            server.close()
        flow = await rig.caller(f"http://me:s3cret@127.0.0.1:{port}/{{{{env.HOOK}}}}?key=s3cret")
        failure = await flow.send()
    assert not failure.permanent
    assert cause in failure.message
    assert "s3cret" not in failure.message


async def test_an_untrusted_certificate_is_refused(rig, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = await rig.receiver(ssl=context)
    assert "not trusted: self" in (await (await rig.caller(f"https://localhost:{server.port}")).send()).message
    assert not server.requests


@pytest.mark.parametrize("whole_url_in_variable", [False, True])
async def test_secrets_that_a_server_quotes_stay_out_of_errors_and_logs(rig, monkeypatch, whole_url_in_variable):
    def quote_everything(received):
        quoted = [received.target, received.headers["Authorization"], received.headers["X-Key"], received.body.decode()]
        return web.json_response({"error": "no such hook", "request": quoted}, status=500)

    server = await rig.receiver(quote_everything)
    url = f"http://someone:s3cret1@127.0.0.1:{server.port}/hooks/{{{{env.TOKEN}}}}?key=s3cret%2F2"
    monkeypatch.setenv("TOKEN", "T0/s3cret3")
    monkeypatch.setenv("PASSWORD", "s3cret 4!")
    monkeypatch.setenv("URL", url.replace("{{env.TOKEN}}", "T0/s3cret3"))
    with capture_logs() as logs:
        flow = await rig.caller(
            "{{env.URL}}" if whole_url_in_variable else url,
            method="POST",
            headers={"X-Key": "s3cret5"},
            payload={"object": {"password": "{{env.PASSWORD}}"}, "send_as": "urlencoded"},
            retry={"max_attempts": 2, "initial_backoff": "1ms"},
        )
        failure = await flow.send()
    login = server.last.headers["Authorization"].removeprefix("Basic ")
    assert (server.last.target, login) == ("/hooks/T0/s3cret3?key=s3cret%2F2", "c29tZW9uZTpzM2NyZXQx")
    for text in (failure.message, repr(logs)):
        assert "no such hook" in text
        assert "s3cret" not in text
        assert login not in text


async def test_one_events_cookie_is_not_sent_with_the_next(rig):
    server = await rig.receiver(lambda received: web.Response(headers={"Set-Cookie": "session=a; Path=/"}))
    # A host name, since a cookie jar would ignore an IP address anyway.
    flow = await rig.caller(f"http://localhost:{server.port}/")
    await flow.send()
    await flow.send()
    assert [seen.headers.get("Cookie") for seen in server.requests] == [None, None]


def redirects(status, location):
    return lambda received: web.Response(
        status=status if received.target == "/" else 200, headers={"Location": location}
    )


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (307, "POST", b"1")])
async def test_a_redirect_within_the_origin_keeps_credentials(rig, status, method, body):
    server = await rig.receiver(redirects(status, "/a%2Fb?sig=%7E%2F"))
    flow = await rig.caller(server.url, method="POST", payload={"from_event": True}, headers={"X-Key": "k"})
    await flow.send(1)
    seen = server.last
    assert (seen.method, seen.target, seen.body, seen.headers["X-Key"]) == (method, "/a%2Fb?sig=%7E%2F", body, "k")


async def test_a_redirect_to_another_origin_carries_no_credentials(rig, tmp_path):
    (tmp_path / "login.json").write_text('{"bearer_auth": "s3cret"}')
    other = await rig.receiver()
    server = await rig.receiver(redirects(307, other.url))
    headers = {"X-Api-Key": "s3cret", "Cookie": "a=s3cret", "Accept": "text/csv"}
    flow = await rig.caller(server.url, headers=headers, credentials_path="login.json")
    assert (await flow.send()).view() == {"ok": True}
    assert repr(server.last.headers).count("s3cret") == 3
    assert "s3cret" not in repr(other.last.headers)
    assert other.last.headers["Accept"] == "text/csv"


@pytest.mark.parametrize(
    ("status", "location", "cause"),
    [
        (307, "/", "more than 10 redirects"),
        (301, "/new", "has moved"),
        (302, "mailto:a", "no http"),
        (302, "", "no http"),
    ],
)
async def test_redirects_that_cannot_deliver_fail_the_event(rig, status, location, cause):
    server = await rig.receiver(redirects(status, location))
    failure = await (await rig.caller(server.url, method="POST", payload={"from_event": True})).send(1)
    assert failure.permanent
    assert cause in failure.message


async def test_proxy_variables_are_honoured(rig, monkeypatch):
    proxy, server = await rig.receiver(), await rig.receiver()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "localhost")
    await (await rig.caller(f"{server.url}/far")).send()
    await (await rig.caller(f"http://localhost:{server.port}/near")).send()
    assert [seen.target for seen in proxy.requests] == [f"{server.url}/far"]
    assert [seen.target for seen in server.requests] == ["/near"]


@pytest.mark.parametrize(("no_proxy", "is_direct"), [("10.0.0.0/8, 127.0.0.0/8", True), ("127.0.1.0/24", False)])
async def test_no_proxy_takes_ranges(rig, monkeypatch, no_proxy, is_direct):
    proxy, server = await rig.receiver(), await rig.receiver()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    await (await rig.caller(server.url)).send()
    assert (len(server.requests), len(proxy.requests)) == (is_direct, not is_direct)
