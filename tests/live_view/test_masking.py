import json

import pytest

from flowgen.events.event import Event, Origin
from flowgen.events.payloads import Json, Text
from flowgen.observability.masking import Mask
from flowgen.observability.previews import MAX_META_BYTES, MAX_SHOWN_BYTES
from flowgen.observability.taps import shown
from tests.live_view.viewing import address_of, get, script
from tests.support.flows import WorkerProcess, eventually


def line_of(payload, **meta):
    return shown(Event(payload, "subject", None, meta, 0, Origin(0, "feed"), None)).decode()


@pytest.mark.parametrize(
    "text",
    [
        "GET https://api.example/v1?page=2&token=%s failed",
        "https://store.example/a?sv=1&sig=%s",
        "cannot reach amqp://ann:%s@broker/",
        "Server=db;User=ann;Password=%s;Encrypt=true",
        'the body was {"client_secret": "%s", "n": 1}',
        r'{"body": "{\"password\":\"%s\"}"}',
        "{'api_key': '%s'}",
        "it sent Bearer %s twice",
        "X-Api-Key: %s",
        "eyJhbGciOiJIUzI1NiJ9.%s.abc",
        "-----BEGIN RSA PRIVATE KEY-----%s-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_in_text_are_hidden(text):
    masked = Mask().text(text % "s3cr3t-v4lue")
    assert ("s3cr3t" in masked, "***" in masked) == (False, True)


@pytest.mark.parametrize(
    "text",
    [
        "unexpected token: }",
        "cannot read the secret: no such file",
        "Basic authentication failed",
        "http://db:80/?page=2",
    ],
)
def test_ordinary_errors_stay(text):
    assert Mask().text(text) == text


def test_fields_are_hidden_by_name_at_any_depth_and_everyday_ones_stay():
    plain = {"key": "A-1", "author": "ann", "max_tokens": 5, "passenger": "bo", "code": "NO", "password": None}
    secret = {"accessToken": "a", "db_password": 1234, "credentials": {"user": "c"}, "Set-Cookie": ["d"]}
    assert Mask().value({"rows": [plain | secret]}) == {"rows": [plain | dict.fromkeys(secret, "***")]}
    assert Mask().value({"query": {"key": "k", "page": "2"}}) == {"query": {"key": "***", "page": "2"}}


@pytest.mark.parametrize("filler", ['é\n"', [1.5, None, {"a": True}]])
def test_a_secret_is_hidden_wherever_a_large_event_is_cut(filler):
    for shift in range(30):
        for near in (MAX_SHOWN_BYTES, 2 * MAX_SHOWN_BYTES):
            data = {"a": "x" * (near - 30 - shift), "secrets": {"db": "s3cr3t" * 9}, "b": filler * 9000}
            event = json.loads(line_of(Json(data)))
            assert (event["truncated"], "s3c" in event["data"]) == (True, False)
        assert json.loads(line_of(Json({"x" * shift: filler * 9000})))["truncated"]
    assert "s3cr3t" not in line_of(Text(b"password=s3cr3t\n" * 10**5))


def test_a_large_meta_is_cut_and_keeps_its_small_values():
    headers = {"X-Auth": "s3cr3t", "Big": "h" * 5000}
    many = {f"key{number}": number for number in range(10**4)}
    line = line_of(Json(1), blob="m" * 2**21, order=7, token="s3cr3t" * 999, headers=headers, **many)
    event = json.loads(line)
    assert (event["meta"]["order"], event["meta_truncated"], "s3cr3t" in line) == (7, True, False)
    assert len(line) < MAX_META_BYTES + 500


async def test_the_value_of_a_secret_variable_is_hidden(tmp_path):
    tasks = [{"generate": {"name": "tick", "interval": "50ms"}}, script("check", 'throw "no opensesame in eu-north-1"')]
    with WorkerProcess(tmp_path, tasks, env={"CRM_TOKEN": "opensesame", "REGION": "eu-north-1"}) as worker:
        address = await address_of(worker)
        await eventually(lambda: worker.logs("Task failed"))
        (flow,) = (await get(f"{address}/ui/state"))["flows"]
    assert "no *** in eu-north-1" in flow["tasks"][1]["last_error"]
    assert "opensesame" not in str(flow)
