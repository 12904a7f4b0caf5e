"""What the chart renders and refuses, with no cluster."""

import json
import shutil
import socket

import pytest
import yaml

from flowgen.flows.crd import crd
from flowgen_operator.options import parse_options
from tests.chart.support import flags, helm, operator_environment, render, rendered
from tests.support.nats import NatsServer
from tools import chart
from tools.chart import CHART
from tools.processes import CommandFailed

EVERYTHING = {
    "nats.enabled": True,
    "nats.accounts": ["shop", "123"],
    "networkPolicy.enabled": True,
    "podMonitor.enabled": True,
    "prometheusRule.enabled": True,
    "namespaces": ["shop", "123"],
}


@pytest.fixture
def options(monkeypatch):
    """What the operator makes of these values."""

    def parse(values):
        for name, value in operator_environment(rendered(values)["Deployment", "flowgen-operator"]).items():
            monkeypatch.setenv(name, value)
        return parse_options([])

    return parse


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_chart_lints_and_renders_the_same_each_time(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, *flags(values))
    assert render(values) == render(values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"namespace": ["shop"]}, "'namespace' not allowed"),
        ({"nats.enable": True}, "'enable' not allowed"),
        ({"nats.enabled": "yes"}, "/nats/enabled"),
        ({"namespaces": ["shop,billing"]}, "/namespaces/0"),
        ({"nats.enabled": True, "nats.accounts": ["shop}"]}, "/nats/accounts/0"),
        ({"networkPolicy.metricsFrom": [{"namespace": "monitoring"}]}, "'namespace' not allowed"),
        ({"operator.resync": "often"}, "/operator/resync"),
        ({"workerDefaults.hostNetwork": True}, "'hostNetwork' not allowed"),
        ({"appDefaults.retry.max_atempts": 3}, "'max_atempts' not allowed"),
        ({"cache.url": "nats://me:secret@nats:4222"}, "/cache/url"),
        ({"nats.enabled": True, "cache.url": "nats://nats:4222"}, "not both"),
        ({"nats.enabled": True, "cache.secret": ""}, "needs cache.secret"),
        ({"prometheusRule.alerts.FlowgenDeadLetter.enabled": False}, "'FlowgenDeadLetter' not allowed"),
        ({"prometheusRule.alerts.FlowgenFlowUnhealthy.for": "30s5m"}, "/FlowgenFlowUnhealthy/for"),
        ({"prometheusRule.alerts.FlowgenSourceGap.windowMinutes": 0}, "/FlowgenSourceGap/windowMinutes"),
        ({"prometheusRule.alertLabels": {"on-call": "data"}}, "on-call"),
        ({"prometheusRule.manualUrl": "{{ $labels.flow }}"}, "/prometheusRule/manualUrl"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    with pytest.raises(CommandFailed) as refusal:
        render(values)

    assert named in str(refusal.value).split("exited with")[1]


def test_the_crd_is_the_models_and_fits_a_client_side_apply():
    text = helm("template", CHART, "--show-only=templates/crd.yaml")
    body = yaml.load(text, yaml.CSafeLoader)

    assert body["spec"] == crd()["spec"]
    assert len(json.dumps(body, separators=(",", ":"))) < 0.9 * 262_144


def test_braces_in_the_crd_are_not_read_as_a_template(tmp_path):
    copy = shutil.copytree(CHART, tmp_path / "flowgen")
    description = "Such as {{event.data.id}}, or {{{raw}}}."
    (copy / "templates/crd.yaml").write_text(chart.crd_template(f"kind: Test\ndescription: {description}\n"))

    assert yaml.safe_load(helm("template", copy, "--show-only=templates/crd.yaml"))["description"] == description


def test_defaults_reach_the_operator_as_written_beside_the_charts_own(options):
    price = {"name": "PRICE", "value": "$$5 in $(FLOWGEN_WORKER_IMAGE)\n{{env.X}}"}
    found = options(
        {
            "images": {"worker": "example.com/worker:2", "pullSecrets": ["registry"]},
            "namespaces": ["shop", "123"],
            "cache": {"url": "tls://nats.example.com:4222", "secret": "login"},
            "workerDefaults": {"env": [price]},
            "appDefaults": {"retry": {"max_attempts": 1_000_000}, "cache": {"replicas": 3}},
        }
    )

    url, login = "tls://nats.example.com:4222", "/etc/flowgen/secrets/login/login.json"
    assert (found.namespaces, found.lease_namespace) == (["123", "shop"], "home")
    assert found.app_defaults == {
        "retry": {"max_attempts": 1_000_000},
        "cache": {"type": "nats", "url": url, "credentials_path": login, "replicas": 3},
    }
    worker = found.worker_defaults
    assert (worker["image"], worker["imagePullSecrets"]) == ("example.com/worker:2", [{"name": "registry"}])
    assert worker["env"] == [{"name": "NATS_URL", "value": url}, {"name": "NATS_CREDENTIALS", "value": login}, price]
    assert worker["volumes"][0]["secret"]["secretName"] == "login"


def test_a_listed_namespace_gets_its_own_login_as_if_it_were_the_charts(options):
    values = {"nats.enabled": True, "workerDefaults.env": [{"name": "REGION", "value": "eu"}]}
    shared = options(values).defaults_for("shop")
    own = options(values | {"cache.secret": "flowgen-nats-shop"}).defaults_for("shop")

    found = options(values | {"nats.accounts": ["shop"]})

    assert (found.defaults_for("shop"), found.defaults_for("billing")) == (own, shared)
    assert own != shared


def test_an_accounts_login_does_not_replace_one_that_the_defaults_name(options):
    cache = {"url": "nats://other:4222", "credentials_path": "other/login.json"}

    found = options({"nats.enabled": True, "nats.accounts": ["shop"], "appDefaults.cache": cache})

    assert cache.items() <= found.defaults_for("shop").app["cache"].items()


def test_values_that_are_reused_from_an_earlier_release_may_lack_the_later_sections():
    earlier = {"nats.enabled": True, "networkPolicy": None, "nats.accounts": None, "nats.keepDefaultAccount": None}

    assert rendered(earlier) == rendered({"nats.enabled": True})


def test_a_server_without_a_login_needs_no_secret(options):
    found = options({"cache": {"url": "nats://nats:4222", "secret": ""}})

    assert found.app_defaults == {"cache": {"type": "nats", "url": "nats://nats:4222"}}
    assert "volumes" not in found.worker_defaults


def test_the_nats_server_admits_only_the_login_in_its_secret(tmp_path):
    config = rendered({"nats.enabled": True})["ConfigMap", "flowgen-nats"]["data"]["nats.conf"]
    server = NatsServer(tmp_path, config[config.index("authorization {") :])
    (tmp_path / "login").mkdir()

    def answer(**login):
        with socket.create_connection(("127.0.0.1", server.port), 10) as client, client.makefile() as lines:
            lines.readline()
            client.sendall(f"CONNECT {json.dumps(login)}\r\n".encode())
            return lines.readline().strip()

    (tmp_path / "login/login.json").write_text('{"user": "flowgen", "password": "12e4ab"}\n')
    with server:
        assert answer(user="flowgen", verbose=True, **{"pass": "12e4ab"}) == "+OK"
        assert "Authorization Violation" in answer(user="flowgen", **{"pass": "wrong"})
        assert "Authorization Violation" in answer()

    (tmp_path / "login/login.json").write_text("{}")
    with pytest.raises(AssertionError, match="requires a user"):
        server.start()
