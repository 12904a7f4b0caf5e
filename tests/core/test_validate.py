import json
from decimal import Decimal

import aiohttp
import pytest

from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from tests.support.flows import Failed, running, through

ORDER = {
    "required": ["items"],
    "properties": {
        "items": {"items": {"$ref": "parts/item.json"}},
        "at": {"format": "date-time"},
        "note": {"const": {"$ref": "no reference"}},
    },
}
FILES = {
    "schemas/order.json": ORDER,
    "schemas/parts/item.json": {
        "$id": "https://shop.example/item",
        "properties": {"cents": {"$ref": "../money.json#/$defs/cents"}},
    },
    "schemas/money.json": {"$defs": {"cents": {"$ref": "#/$defs/whole"}, "whole": {"type": "integer", "minimum": 0}}},
}


@pytest.fixture
def resources(tmp_path):
    for key, schema in FILES.items():
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_text(json.dumps(schema))
    return tmp_path


@pytest.mark.parametrize(
    "schema", [{"resource": "schemas/order.json"}, {"$ref": "schemas/order.json"}, '{"$ref": "schemas/order.json"}']
)
async def test_valid_data_passes_unchanged_and_the_rest_names_its_path_and_rule(resources, schema):
    async with through({"validate": {"schema": schema}}, resources=resources) as send:
        for data in ({"items": [{"cents": Decimal(10**30)}], "at": "2026-01-01T00:00:00Z"}, {"items": [{}] * 5000}):
            (event,) = await send(data, id="i", subject="s")
            assert (event.data, event.id, event.subject) == (data, "i", "s")
        for data, error in (
            ({"x": 1}, "'items' is a required property"),
            ({"items": [{}, {"cents": -77}]}, "/items/1/cents: must satisfy minimum: 0"),
            ({"items": [], "at": "yesterday"}, '/at: must satisfy format: "date-time"'),
        ):
            with pytest.raises(Failed) as failed:
                await send(data)
            assert (str(failed.value), failed.value.permanent) == (error, True)


def checked(schema):
    tasks = [{"generate": {"name": "in", "count": 1}}, {"validate": {"name": "check", "schema": schema}}]
    return check_flow({"tasks": tasks}, AppConfig(), lambda key: json.dumps(FILES[key]) if key in FILES else None)


def test_the_resources_behind_references_are_shipped():
    task = checked({"resource": "schemas/order.json"}).tasks[1]
    assert sorted(task.config.resource_keys(task.checking)) == sorted(FILES)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "strnig"}, "not a valid JSON Schema"),
        ({"$ref": "gone.json"}, "no resource 'gone.json'"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "refers to #/$defs/gone, which is not part of it"),
        ({"allOf": [True], "items": {"$ref": "#/allOf/first"}}, "refers to #/allOf/first"),
        ({"$ref": "https://shop.example/order"}, "not fetched"),
        ("order.json", "is not JSON"),
    ],
)
def test_lint_refuses(schema, message):
    assert message in checked(schema).problems[0].message


@pytest.mark.parametrize(
    ("between", "status"),
    [
        ([{"script": {"name": "shape", "code": "event.data"}}], 422),
        ([{"probe": {"name": "service"}}], 500),
        ([{"buffer": {"name": "batch", "size": 1}}], 500),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_only_a_fault_of_the_request_itself_is_told_to_the_caller(between, status, stream):
    endpoint = {"http_endpoint": {"name": "in", "endpoint": "/", "method": "POST", "stream": stream}}
    tasks = [endpoint, *between, {"validate": {"name": "check", "schema": {"required": ["id"]}}}]
    async with running(tasks) as flow, aiohttp.request("POST", flow.url("/"), json={}) as answer:
        assert answer.status == (200 if stream and status == 500 else status)
        assert ("'id' is a required" in await answer.text()) == (status == 422)


@pytest.mark.parametrize(
    ("schema", "good", "bad", "error"),
    [
        ({"multipleOf": 0.01}, [19.99, 0.07, 3, "text", True], 19.995, "must satisfy multipleOf: 0.01"),
        ({"properties": {"a/b~": {"type": "null"}}}, [{}], {"a/b~": 1}, '/a~1b~0: must satisfy type: "null"'),
        ({"additionalProperties": {"type": "null"}}, [{}], {"k" * 9000: 1}, f'/{"k" * 100}: must satisfy type: "null"'),
        ({"not": {"required": ["a"]}}, [{}], {"a": 1}, 'must satisfy not: {"required":["a"]}'),
        ({"properties": {"admin": False}}, [{}], {"admin": "secret"}, "/admin: is not allowed"),
    ],
)
async def test_odd_rules_and_names(schema, good, bad, error):
    async with through({"validate": {"schema": schema}}) as send:
        for data in good:
            assert await send(data)
        with pytest.raises(Failed) as failed:
            await send(bad)
        assert str(failed.value) == error
