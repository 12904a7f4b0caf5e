import subprocess
import sys

import pytest
from pydantic import ValidationError

from flowgen.api import Checking
from flowgen.serving.config import HttpServerSettings
from tests.http.rig import endpoint, request
from tests.support.flows import load


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"path": "orders"}, "starts with /"),
        ({"path": "/orders?x=1"}, "meta.query"),
        ({"path": "/orders/{id}.json"}, "whole step"),
        ({"path": "/{id}/{id}"}, "two parameters"),
        ({"headers": ["no spaces"]}, "name of a header"),
        ({"credentials_path": ""}, "at least 1 character"),
        ({"ack_timeout": "0s"}, "longer than zero"),
    ],
)
def test_an_endpoint_that_cannot_work_does_not_load(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        endpoint(**fields)


def test_user_auth_that_could_check_nothing_does_not_load():
    with pytest.raises(ValidationError, match="jwt needs secret or"):
        HttpServerSettings.model_validate({"auth": {"type": "jwt", "audience": "shop"}})


def test_routes_that_match_the_same_requests_are_equal():
    assert endpoint("/o/{id}")[2].route() == endpoint("/o/{key}")[2].route() == "POST /o/{}"


@pytest.mark.parametrize(
    ("url", "fields", "cause"),
    [
        ("example.test/x", {}, "http://"),
        ("{{event.data.base}}/x", {}, "triple braces"),
        ("http://h.test", {"headers": {"Content-Length": "1"}}, "worked out"),
        ("http://h.test", {"method": "POST", "payload": {"send_as": "json"}}, "needs one of"),
        ("http://h.test", {"method": "POST", "payload": {"input": "{"}}, "not valid JSON"),
        ("http://h.test", {"method": "POST", "payload": {"from_event": True, "input": "1"}}, "no effect"),
        ("http://h.test", {"payload": {"from_event": True}}, "method: POST"),
    ],
)
def test_lint_explains_a_request_that_cannot_work(url, fields, cause):
    [finding] = request(url, **fields)[2].check(Checking())
    assert cause in finding.message


@pytest.mark.parametrize("url", ["{{env.BASE}}/x", "{{event.data.url}}", "{{{event.data.base}}}/x", "HTTPS://h.test"])
def test_lint_accepts(url):
    assert not list(request(url)[2].check(Checking()))


def test_the_models_load_no_http_library():
    code = "import sys, flowgen.tasks.http.config, flowgen.serving.config; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_max_concurrent_requests_is_an_older_spelling_of_max_in_flight():
    flow = load(
        [{"http_endpoint": {"name": "in", "endpoint": "/in", "max_concurrent_requests": 7}}, {"log": {"name": "l"}}]
    )
    assert flow.checked.tasks[0].config.max_in_flight == 7
