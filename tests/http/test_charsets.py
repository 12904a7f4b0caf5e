"""Bytes become the right text, or stay bytes."""

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from flowgen.events.payloads import Bytes
from tests.http.rig import echo, endpoint, request

FORM = "application/x-www-form-urlencoded"
TEXTS = [
    ("application/json; charset=gb2312", '{"t": "镕"}'.encode("gbk"), {"t": "镕"}),
    ("application/json", '{"t": "ü"}'.encode("utf-16"), {"t": "ü"}),
    ("application/json", '\ufeff{"t": "ü"}'.encode("utf-16-be"), {"t": "ü"}),
    ("application/json; charset=iso-8859-1", '["ü"]'.encode("utf-8-sig"), ["ü"]),
    ("text/csv", "a,b\n1,ü".encode("utf-16"), "a,b\n1,ü"),
    ("text/html; charset=ISO-8859-1", b"5 \x80 \x81", "5 € \x81"),
    ("text/plain; charset=latin-1", b"5 \x80", "5 €"),
    ('text/plain; charset="Shift_JIS"', "①".encode("cp932"), "①"),
    ("text/plain; charset=gbk", "€ 𠮷".encode("gb18030"), "€ 𠮷"),
    ("text/plain; charset=cp850", "ü".encode("cp850"), "ü"),
    ("text/plain; charset=utf-32", "ü".encode("utf-32"), "ü"),
    ("text/plain; charset=iso-2022-kr", "한".encode("iso-2022-kr"), "한"),
]
NOT_TEXTS = [
    ("application/json", b'{"name": "S\xf8ren"}'),
    ("image/png", b"\x89PNG\r\n\x1a\n\xff"),
    ("text/csv", "a,b".encode("utf-16")[:-1]),
    ("text/plain; charset=shift_jis", b"\x81"),
    ("text/plain; charset=binary", b"abc"),
    ("text/plain; charset=base64", b"abcd"),
    ("text/plain; charset=punycode", b"a-b"),
    ("text/plain; charset=unicode_escape", b"C:\\new"),
]


async def serving(rig, content_type, body):
    return await rig.receiver(lambda received: web.Response(body=body, headers={"Content-Type": content_type}))


@pytest.mark.parametrize(("content_type", "body", "data"), TEXTS)
async def test_answers_and_requests_are_read_by_their_mark_or_label(rig, content_type, body, data):
    server = await serving(rig, content_type, body)
    assert (await (await rig.caller(server.url)).send()).view() == data
    await rig.flow(endpoint(response="result"), echo())
    assert (await rig.result(data=body, headers={"Content-Type": content_type}))["data"] == data


@pytest.mark.parametrize(("content_type", "body"), NOT_TEXTS)
async def test_an_answer_that_is_not_text_goes_on_as_bytes_unless_text_was_asked_for(rig, content_type, body):
    server = await serving(rig, content_type, body)
    with capture_logs() as logs:
        flow = await rig.caller(server.url, method="POST")
        results = [await flow.send(), await flow.send()]
    assert [(type(result), result.content) for result in results] == [(Bytes, body)] * 2
    assert len(server.requests) == 2
    assert [line["log_level"] for line in logs if "not text" in line["event"]] == ["warning"]
    for kind in ("text", "json"):
        failure = await (await rig.caller(server.url, response_type=kind)).send()
        assert failure.permanent
        assert "set response_encoding to its charset, or response_type: bytes" in failure.message
    assert (await (await rig.caller(server.url, response_type="bytes")).send()).content == body


@pytest.mark.parametrize("content_type", ["application/json", "application/json; charset=utf8mb4"])
async def test_response_encoding_mends_a_missing_or_wrong_label(rig, content_type):
    server = await serving(rig, content_type, b'{"name": "S\xf8ren"}')
    flow = await rig.caller(server.url, response_type="json", response_encoding="windows-1252")
    assert (await flow.send()).view() == {"name": "Søren"}
    with pytest.raises(ValueError, match="'klingon' is not a charset"):
        request(server.url, response_encoding="klingon")


@pytest.mark.parametrize(
    ("content_type", "body"), [("application/json", b'{"a": "\xf8"}'), ("text/csv", b"\xf8"), (FORM, b"a=%F8")]
)
async def test_a_request_that_is_not_text_is_refused_with_advice_that_works(rig, content_type, body):
    await rig.flow(endpoint(response="result"), echo())
    refusal = await rig.call(data=body, headers={"Content-Type": content_type})
    assert refusal.status == 400
    assert "; charset=windows-1252" in (await refusal.json())["error"]
    seen = await rig.result(data=body, headers={"Content-Type": f"{content_type}; charset=windows-1252"})
    assert seen["data"] in ("ø", {"a": "ø"})


@pytest.mark.parametrize(
    ("label", "body"),
    [("; charset=iso-8859-1", b"a=%80"), ("", "a=%E2%82%AC".encode("utf-16")), ("", "a=€".encode("utf-16"))],
)
async def test_forms(rig, label, body):
    await rig.flow(endpoint(response="result"), echo())
    assert (await rig.result(data=body, headers={"Content-Type": FORM + label}))["data"] == {"a": "€"}


async def test_json_that_is_sent_as_a_form_is_utf8_whatever_its_label(rig):
    await rig.flow(endpoint(response="result"), echo())
    headers = {"Content-Type": f"{FORM}; charset=ISO-8859-1"}
    for charset in ("utf-8", "latin-1"):
        assert (await rig.result(data='{"a": "é"}'.encode(charset), headers=headers))["data"] == {"a": "é"}


@pytest.mark.parametrize(("label", "charset"), [("iso-8859-1", "utf-8"), ("iso-8859-1", "latin-1"), ("utf-16",) * 2])
async def test_an_error_page_shows_no_secret_in_any_charset(rig, label, charset):
    page, headers = "bad key sésame-1234".encode(charset), {"Content-Type": f"text/plain; charset={label}"}
    server = await rig.receiver(lambda received: web.Response(status=403, body=page, headers=headers))
    failure = await (await rig.caller(server.url, headers={"X-Key": "sésame-1234"})).send()
    assert "bad key" in failure.message
    assert "same-1234" not in failure.message
