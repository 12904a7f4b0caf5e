import asyncio
import json
import time

import pytest
from aiohttp import web
from structlog.testing import capture_logs
from yarl import URL

from flowgen.api import Checking
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from tests.http.rig import request
from tests.support.flows import Failed, eventually, through

PAGES = [[1, 2], [3, 4], [5]]
CURSOR = {"type": "cursor", "from": "next", "param": "at"}
RETRY = {"max_attempts": 2, "initial_backoff": "1ms"}


def query(received):
    return URL(received.target, encoded=True).query


def api(received):
    """Five records, two at a time whatever is asked for, with every way of naming the next page."""
    asked = query(received)
    at = 2 * (int(asked["page"]) - 1) if "page" in asked else int(asked.get("at", 0))
    following = at + 2 if at + 2 < 5 else None
    url = following and f"/list?at={following}&sig=a%2Fb,c"
    headers = {"Link": f'</>; rel="first"; title="a, <b>; rel=next", <{url}>; REL="x next"', "X-Next": str(following)}
    data = [{"n": n} for n in range(1, 6)][at : at + 2]
    body = {"data": data, "next": following, "@odata.nextLink": url, "more": bool(url), "meta": {"total": 5}}
    return web.json_response(body, headers=headers if url else {})


def pull(url, pagination, **fields):
    return through({"http_request": {"endpoint": url, "records": "data", "pagination": pagination, **fields}})


def numbers(events):
    return [[record["n"] for record in event.data] for event in events]


@pytest.mark.parametrize(
    ("pagination", "queries"),
    [
        ({"type": "link_header"}, ["k=%2F", "at=2&sig=a%2Fb,c", "at=4&sig=a%2Fb,c"]),
        ({"type": "next_url", "from": "@odata.nextLink"}, ["k=%2F", "at=2&sig=a%2Fb,c", "at=4&sig=a%2Fb,c"]),
        (CURSOR, ["k=%2F", "k=%2F&at=2", "k=%2F&at=4"]),
        ({"type": "cursor", "from_header": "x-next", "param": "at"}, ["k=%2F", "k=%2F&at=2", "k=%2F&at=4"]),
        ({**CURSOR, "from": "data.-1.n", "has_more": "more"}, ["k=%2F", "k=%2F&at=2", "k=%2F&at=4"]),
        ({"type": "page", "param": "page"}, [f"k=%2F&page={n}" for n in (1, 2, 3, 4)]),
        ({"type": "page", "param": "page", "total": "meta.total"}, [f"k=%2F&page={n}" for n in (1, 2, 3)]),
        ({"type": "offset", "param": "at", "size": 9, "size_param": "k"}, [f"k=9&at={n}" for n in (0, 2, 4, 5)]),
    ],
)
async def test_each_kind_fetches_every_page_and_a_retry_goes_on_at_the_one_that_failed(rig, pagination, queries):
    server = await rig.receiver(
        lambda received: web.Response(status=503) if len(server.requests) % 2 else api(received)
    )
    async with pull(server.url + "/list?k=%2F", pagination, retry=RETRY) as send:
        events = await send()
    assert numbers(events) == PAGES
    assert events[0].meta["response"] == {"status": 200, "headers": {}}
    assert [received.target for received in server.requests] == [f"/list?{q}" for q in queries for _ in range(2)]


async def test_a_page_that_keeps_failing_is_named(rig):
    server = await rig.receiver(lambda received: web.Response(status=503) if query(received) else api(received))
    async with pull(server.url, CURSOR, retry=RETRY) as send:
        with pytest.raises(Failed, match="page 2: status 503"):
            await send()
    assert len(server.requests) == 3


async def test_pages_wait_for_the_next_task(rig):
    server = await rig.receiver(lambda _: web.json_response({"data": [{"n": 1}], "next": len(server.requests)}))
    async with pull(server.url, {**CURSOR, "max_pages": 100}) as send:
        gate = send.flow["sink"].stall()
        sending = asyncio.create_task(send())
        await eventually(lambda: len(send.flow["sink"].events) == 64)
        await asyncio.sleep(0.1)
        assert len(server.requests) <= 66
        gate.set()
        assert len(await sending) == len(server.requests) == 100


async def test_pages_count_towards_the_rate_limit(rig):
    async with pull((await rig.receiver(api)).url, CURSOR, rate_limit="10/s") as send:
        began = time.monotonic()
        await send()
        assert time.monotonic() - began >= 0.17


@pytest.mark.parametrize("records", ["data", None])
async def test_into_joins_the_pages_across_a_retry(rig, records):
    server = await rig.receiver(lambda got: web.Response(status=503) if len(server.requests) == 2 else api(got))
    async with pull(server.url, CURSOR, records=records, into="all", retry=RETRY) as send:
        [event] = await send({"id": 1})
    found = event.data["all"] if records else [record for page in event.data["all"] for record in page["data"]]
    assert [record["n"] for record in found] == [1, 2, 3, 4, 5]
    assert event.meta["response"]["status"] == 200


async def test_a_cursor_in_the_body(rig):
    server = await rig.receiver(
        lambda got: web.json_response({"data": [], "next": None if b"c" in got.body else ["c"]})
    )
    pagination = {**CURSOR, "param": "v.after", "send_in": "body", "size": 5, "size_param": "v.n"}
    data = {"v": {"k": 1}}
    async with pull(server.url, pagination, method="POST", payload={"from_event": True}) as send:
        assert await send(data) == []
    assert [json.loads(got.body)["v"] for got in server.requests] == [
        {"k": 1, "n": 5},
        {"k": 1, "n": 5, "after": ["c"]},
    ]
    assert data == {"v": {"k": 1}}


async def test_an_accepted_status_ends_the_pages(rig):
    server = await rig.receiver(lambda got: web.Response(status=404) if query(got)["page"] == "3" else api(got))
    async with pull(server.url, {"type": "page", "param": "page"}, accept_status=[404]) as send:
        assert numbers(await send()) == PAGES[:2]


@pytest.mark.parametrize("login", ["file", "url"])
async def test_another_origin_gets_no_credentials(rig, tmp_path, login):
    (tmp_path / "login.json").write_text('{"bearer_auth": "token"}')
    other = await rig.receiver(lambda _: web.json_response({"data": [], "next": home.url + "/back"}))
    links = {"/": "/second", "/second": other.url, "/back": None}
    home = await rig.receiver(lambda got: web.json_response({"data": [], "next": links[got.target]}))
    fields = {"method": "POST", "payload": {"object": {"key": "k"}}, "headers": {"X-Key": "k", "Accept": "a/b"}}
    fields |= {"credentials_path": str(tmp_path / "login.json")} if login == "file" else {}
    url = home.url.replace("//", "//me:p%40ss@") if login == "url" else home.url
    async with pull(url, {"type": "next_url", "from": "next"}, **fields) as send:
        await send()
    first, second, back = home.requests
    assert (second.headers["Authorization"], second.body) == (first.headers["Authorization"], b'{"key":"k"}')
    for got in (other.last, back):
        assert (got.method, got.body, got.headers["Accept"]) == ("GET", b"", "a/b")
        assert "Authorization" not in got.headers
        assert "X-Key" not in got.headers


@pytest.mark.parametrize(
    ("pagination", "body", "cause"),
    [
        (CURSOR, {"data": [1], "next": "a"}, "page 2: pagination: the server gave the same cursor again"),
        ({"type": "next_url", "from": "next"}, {"data": [1], "next": "/a"}, "same next URL again"),
        ({"type": "next_url", "from": "next"}, {"data": [1], "next": "ftp://127.0.0.1/a"}, "not an http or https"),
        ({"type": "next_url", "from": "next"}, {"data": [1], "next": 2}, "is a number, not a URL"),
        ({"type": "page", "param": "p"}, {"data": [1]}, "same page again"),
        ({"type": "page", "param": "p", "total": "count"}, {"data": [1]}, "no count at 'count'"),
        (CURSOR, {"data": [1], "next": {"a": 1}}, "is an object, not a cursor"),
        ({**CURSOR, "has_more": "more"}, {"data": [1], "more": True}, "names no next page"),
        ({**CURSOR, "has_more": "hasmore"}, {"data": [1], "has_more": True}, "Did you mean 'has_more'"),
        (None, {"datas": []}, "has no 'data'. Did you mean 'datas'"),
        (None, {"data": {}}, "'data' is an object, not an array"),
        (None, "Please sign in", "not a JSON object or array"),
    ],
)
async def test_an_answer_that_cannot_be_paged_fails_with_its_cause(rig, pagination, body, cause):
    async with pull((await rig.receiver(lambda _: web.json_response(body))).url, pagination) as send:
        with pytest.raises(Failed, match=cause) as failed:
            await send()
    assert failed.value.permanent


async def test_a_long_circle_of_cursors_is_found(rig):
    server = await rig.receiver(lambda _: web.json_response({"data": [], "next": len(server.requests) % 1010}))
    async with pull(server.url, CURSOR) as send:
        with pytest.raises(Failed, match="same cursor again"):
            await send()


async def test_answers_with_no_records_emit_nothing(rig):
    answers = [web.json_response({"data": None}), web.json_response({}), web.Response(status=204)]
    async with pull((await rig.receiver(lambda _: answers.pop())).url, None, allow_missing_records=True) as send:
        assert [await send() for _ in range(3)] == [[], [], []]


@pytest.mark.parametrize(
    ("pagination", "status", "pages"),
    [
        (CURSOR, 200, PAGES),
        ({"type": "link_header"}, 200, PAGES),
        ({"type": "page", "param": "page", "total": "meta.total"}, 200, PAGES),
        ({"type": "offset", "param": "at", "has_more": "more"}, 200, PAGES),
        ({"type": "page", "param": "page"}, 200, PAGES[:1]),
        (CURSOR, 204, PAGES[:1]),
    ],
)
async def test_an_empty_body_is_retried_where_a_page_was_promised(rig, pagination, status, pages):
    server = await rig.receiver(lambda got: web.Response(status=status) if len(server.requests) == 2 else api(got))
    async with pull(server.url, pagination, retry=RETRY) as send:
        assert numbers(await send()) == pages


async def test_a_refusal_by_another_origin_says_that_it_got_no_credentials(rig):
    other = await rig.receiver(lambda _: web.Response(status=401))
    home = await rig.receiver(lambda _: web.json_response({"data": [], "next": other.url}))
    async with pull(home.url, {"type": "next_url", "from": "next"}) as send:
        with pytest.raises(Failed, match=r"page 2: status 401 .*no credentials were sent"):
            await send()


async def test_a_misspelt_path_is_pointed_out(rig):
    with capture_logs() as logs:
        flow = await rig.caller((await rig.receiver(api)).url, pagination={**CURSOR, "from": "nxt"})
        await flow.send()
    assert ["Did you mean 'next'" in line["cause"] for line in logs if "cause" in line] == [True]


SINCE = {"field": "at", "param": "since"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pagination": {"type": "cursor"}}, "needs from and param"),
        ({"pagination": {**CURSOR, "size": 5}}, "needs size_param"),
        ({"pagination": {**CURSOR, "from_header": "a"}}, "not both"),
        ({"pagination": {**CURSOR, "start": 1}}, "no effect with type cursor"),
        ({"pagination": {"type": "link_header", "from": "a"}}, "no effect with type link_header"),
        ({"pagination": {**CURSOR, "send_in": "body"}}, "needs a payload"),
        ({"pagination": CURSOR, "accept_status": [503]}, "an outage would cut a run short"),
        ({"records": "$.data"}, "keys with dots"),
        ({"records": "data", "response_type": "bytes"}, "must be json"),
        ({"pagination": {**CURSOR, "max_pages": 2}, "incremental": SINCE}, "ascending: true"),
        ({"pagination": {"type": "page", "param": "since"}, "incremental": SINCE}, "also pagination.param"),
        ({"incremental": SINCE, "headers": {"X-Tenant": "{{event.data.t}}"}}, "share one value"),
        ({"incremental": SINCE, "endpoint": "http://h.test?t={{event.timestamp}}"}, "change with every run"),
        ({"incremental": SINCE, "method": "POST", "payload": {"from_event": True}}, "change with every run"),
        ({"method": "POST", "payload": {"object": {"a": 1}, "send_as": "raw"}}, "sends text or bytes"),
    ],
)
def test_lint_explains_wrong_combinations(fields, cause):
    tick = {"generate": {"name": "tick", "interval": "1m", "payload": {"a": 1}}}
    tasks = [tick, {"http_request": {"name": "call", "endpoint": "http://h.test", **fields}}]
    [problem] = check_flow({"tasks": tasks}, AppConfig.model_validate({}), None, None).problems
    assert cause in problem.message


def test_lint_accepts_raw_text_that_is_not_json():
    config = request("http://h.test", method="POST", payload={"input": "<a/>", "send_as": "raw"})[2]
    assert not list(config.check(Checking()))


def test_lint_leaves_environment_values_for_later():
    pagination = {"type": "{{env.T}}", "param": "{{env.P}}", "size": "{{env.N}}", "size_param": "n"}
    fields = {"records": "{{env.R}}", "pagination": pagination, "incremental": {**SINCE, "initial": "{{env.I}}"}}
    call = {"name": "call", "endpoint": "http://h.test", "accept_status": ["{{env.S}}"], **fields}
    tasks = [{"generate": {"name": "tick", "interval": "1m"}}, {"http_request": call}]
    assert not check_flow({"tasks": tasks}, AppConfig.model_validate({}), None, None).problems
