import decimal
import json

import pyarrow
import pytest

from flowgen.delivery import dead_letter_format
from flowgen.delivery.dead_letter_format import Message, Verdict
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Failure
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Text
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow

VERSION_1 = """{"version": 1, "flow": "shop/orders", "source": "orders", "failed_task": "total", "error": "bad",
"deliveries": 3, "failed_at": "2026-03-01T08:00:00.000Z", "subject": "orders.eu", "id": "orders-0-7",
"timestamp": 1772352000000000, "meta": {"key": "ada"}, "format": "json", "data": {"id": "A-1"}}"""


@pytest.mark.parametrize(
    "payload",
    [
        Json.parse(b'{"price":12345678901234567890.10,"big":123456789012345678901234567890}'),
        Json(None),
        Json.parse(b"[" * 127 + b"]" * 127),
        Text("naïve".encode()),
        Bytes(bytes(range(256))),
        Avro('{"type": "record", "name": "a", "fields": [{"name": "n", "type": "long"}]}', b"\x02"),
        Arrow(pyarrow.record_batch({"price": [decimal.Decimal("0.10"), None]})),
    ],
    ids=lambda payload: payload.format,
)
def test_a_letter_gives_back_the_message_as_it_came(payload):
    message = Message(payload, "orders.eu", "7", {"key": "ada"}, 1234)
    letter = dead_letter_format.write("shop", "orders", message, Verdict(Failure("total", "bad", True), 3))
    _, again = dead_letter_format.read(json_codec.loads(letter.json()))
    assert (type(again.payload), again.payload.json(), again[1:]) == (type(payload), payload.json(), message[1:])


def test_version_1_is_read():
    letter, message = dead_letter_format.read(json.loads(VERSION_1))
    assert (letter.flow, letter.source, message.payload.view()) == ("shop/orders", "orders", {"id": "A-1"})
    assert message[1:] == ("orders.eu", "orders-0-7", {"key": "ada"}, 1772352000000000)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version"),
        ({"source": None}, "source"),
        ({"format": "bytes"}, "missing or damaged"),
        ({"format": "arrow", "base64": "AAAA"}, "missing or damaged"),
    ],
)
def test_a_damaged_letter_says_why(change, cause):
    with pytest.raises(PermanentError, match=cause):
        dead_letter_format.read(json.loads(VERSION_1) | change)


READ = {"name": "read", "topic": "orders"}
SHOW = {"log": {"name": "show"}}


@pytest.mark.parametrize(
    ("source", "chain", "said"),
    [
        ({"kafka_subscribe": READ | {"max_deliver": 2}}, [SHOW], "max_deliver would drop"),
        ({"kafka_subscribe": READ}, [{"log": {"name": "read"}}], "already a task named 'read'"),
        ({"kafka_subscribe": READ}, [{"log": {"name": "show", "depends_on": ["read"]}}], "read"),
        ({"kafka_subscribe": READ}, [{"generate": {"name": "tick", "count": 1}}, SHOW], "has no source"),
        ({"kafka_subscribe": READ}, [{"script": {"name": "shape", "code": "let"}}], "line 1"),
        ({"kafka_subscribe": READ}, [], "at least 1"),
        ({"http_endpoint": {"name": "hook", "endpoint": "/"}}, [SHOW], "no effect"),
    ],
)
def test_lint_checks_the_chain(source, chain, said):
    flow = {"tasks": [source, {"log": {"name": "main"}}], "dead_letter": {"tasks": chain}}
    assert said in " ".join(problem.message for problem in check_flow(flow, AppConfig(), None, {}).problems)
