import pytest

from flowgen_operator.checks import check_spec

SHARED = {"cache": {"type": "nats", "url": "nats://shared:4222", "credentials_path": "shared/login.json"}}


@pytest.mark.parametrize(
    ("own", "login"),
    [
        ({}, "shared/login.json"),
        ({"url": "nats://shared:4222"}, "shared/login.json"),
        ({"url": "nats://mine:4222"}, None),
        ({"url": "nats://mine:4222", "credentials_path": "mine/login.json"}, "mine/login.json"),
    ],
)
def test_the_shared_servers_login_goes_to_no_other_server(own, login):
    spec = {"flow": {"tasks": [{"generate": {"name": "tick", "count": 1}}]}, "config": {"cache": own}}
    assert check_spec(spec, {}, SHARED).config["cache"].get("credentials_path") == login


@pytest.mark.parametrize(("own", "domain"), [({}, "hub"), ({"url": "nats://other:4222"}, None)])
def test_the_shared_servers_domain_goes_to_no_other_server(own, domain):
    spec = {"flow": {"tasks": [{"generate": {"name": "tick", "count": 1}}]}, "config": {"cache": own}}
    assert check_spec(spec, {}, {"cache": SHARED["cache"] | {"domain": "hub"}}).config["cache"].get("domain") == domain
