"""A real Prometheus with the chart's rules scrapes the operator and a failing worker, and answers the dashboard."""

import json
import re
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from flowgen.flows.crd import crd
from tests.chart.support import example, rendered
from tests.monitoring.support import MONITORING, target_labels
from tests.operator.support import HOOK, SHOW, Namespace, Operator, flow, script, worker_of
from tests.support.nats import NatsServer
from tests.support.prometheus import Prometheus
from tests.support.servers import wait_for
from tools.programs import ROOT

NAMESPACE = "monitored"
AT_ONCE = {
    "prometheusRule.alerts.FlowgenFlowUnhealthy.for": "2s",
    "prometheusRule.alerts.FlowgenOperatorAbsent.for": "0s",
}
DASHBOARD = json.loads((ROOT / "deploy/grafana/flowgen.json").read_text())
TARGETS = {
    f"{panel['title']} {each['refId']}": each for panel in DASHBOARD["panels"] for each in panel.get("targets", [])
}


def failing_flow(nats_url):
    """One schedule feeds a stream and succeeds, while every message of that stream becomes a dead letter."""
    stream = {"url": nats_url, "subject": "orders", "stream": {"name": "ORDERS", "create_or_update": True}}
    body = flow(
        {"generate": {"name": "tick", "interval": "200ms", "payload": {"id": 1}}},
        {"nats_jetstream_publisher": {"name": "feed", **stream}},
        {"nats_jetstream_subscriber": {"name": "orders", **stream}},
        script('throw "no price";', name="price"),
        HOOK,
        SHOW,
        name="invoices",
    )
    body["spec"]["flow"]["dead_letter"] = {"after": 1, "tasks": [{"log": {"name": "letter"}}]}
    return body


def port_of(worker, listener):
    return int(worker.wait_until(lambda: re.search(rf"{listener}.*?127.0.0.1:(\d+)", worker.output()), listener)[1])


@pytest.fixture(scope="module")
def namespace(control_plane):
    control_plane.clients.apply(crd())
    control_plane.clients.wait_until_established("crd/flows.flowgen.io")
    namespace = Namespace(control_plane, NAMESPACE).create()
    yield namespace
    namespace.kubectl("delete", "flows", "--all")


@pytest.fixture(scope="module")
def operator(control_plane, namespace, tmp_path_factory):
    scope = [f"--namespaces={NAMESPACE}", f"--lease-namespace={NAMESPACE}"]
    with Operator(control_plane.kubeconfig, tmp_path_factory.mktemp("operator") / "log", *scope) as process:
        yield process


@pytest.fixture(scope="module")
def prometheus(control_plane, namespace, operator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    chart = rendered(MONITORING | AT_ONCE)
    with ExitStack() as stack:
        nats = stack.enter_context(NatsServer(folder / "nats"))
        namespace.run(failing_flow(nats.url))
        worker = stack.enter_context(worker_of(control_plane, namespace, folder))
        [pod] = namespace.all("pods")
        namespace.apply(flow(HOOK, script("let = ;"), name="invalid"))
        namespace.apply(flow(name="suspended", suspend=True), flow(name="at-zero", replicas=0))
        namespace.apply(flow(HOOK, script("let = ;"), name="suspended-and-invalid", suspend=True))
        namespace.apply(flow(HOOK, script("let = ;"), name="at-zero-and-invalid", replicas=0))
        namespace.apply(flow({"generate": {"name": "tick", "cron": "0 3 29 2 *"}}, SHOW, name="leap", runAs="Job"))
        operator_pod = chart["Deployment", "flowgen-operator"]["spec"]["template"]
        targets = {
            operator.port: target_labels(chart["PodMonitor", "flowgen-operator"], "home", "operator", operator_pod),
            port_of(worker, "Serving health"): target_labels(
                chart["PodMonitor", "flowgen-workers"], NAMESPACE, pod["metadata"]["name"], pod
            ),
        }
        server = stack.enter_context(
            Prometheus(folder / "prometheus", targets, chart["PrometheusRule", "flowgen"]["spec"])
        )
        worker.wait_for_output("Flow started")
        with suppress(urllib.error.HTTPError):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"http://127.0.0.1:{port_of(worker, 'Listening on')}/orders", b"{not json", timeout=10)
        wait_for(lambda: server.query("flowgen_flow_healthy == 0"), "the worker's verdict")
        yield server


def descriptions(prometheus):
    found = prometheus.firing()
    assert not [alert for alert in found if "<error" in str(alert["annotations"])]
    return {
        (alert["labels"]["alertname"], alert["labels"].get("flow")): alert["annotations"]["description"]
        for alert in found
    }


def as_grafana_sends(query, flow):
    for variable, value in {"namespace": NAMESPACE, "flow": flow, "__rate_interval": "1m", "__range": "1h"}.items():
        query = query.replace(f"${variable}", value)
    return query


def test_the_failing_flow_and_the_one_with_no_pod_raise_alerts_and_the_stopped_ones_do_not(prometheus):
    expected = {
        ("FlowgenFlowUnhealthy", "invoices"),
        ("FlowgenDeadLetters", "invoices"),
        ("FlowgenFlowUnhealthy", "invalid"),
    }
    verdict = 'flowgen:flow_condition{flow="invoices", reason="DeadLettering"} == 1'
    wait_for(lambda: prometheus.query(verdict), "the operator to report the same trouble as the worker")
    wait_for(lambda: len(prometheus.query('flowgen:flow_condition{condition="Ready"}')) == 7, "all Flows' conditions")
    wait_for(lambda: expected <= descriptions(prometheus).keys(), "the alerts")
    wait_for(lambda: not prometheus.query('ALERTS{flow=~"suspended.*|at-zero.*"}'), "no alert to be even pending")

    found = descriptions(prometheus)
    assert found.keys() == expected
    assert len(prometheus.firing()) == len(expected)
    assert found["FlowgenFlowUnhealthy", "invoices"].startswith("DeadLettering in the task price. See: kubectl")
    assert found["FlowgenFlowUnhealthy", "invalid"].startswith("InvalidFlow. See: kubectl")


def test_every_rule_runs_and_reads_only_metrics_that_are_exported(prometheus):
    [group] = prometheus.api("rules")["groups"]
    names = {
        name for rule in group["rules"] for name in re.findall(r"\b(?:flowgen_(?!io_)|process_)\w+", rule["query"])
    }

    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for name in names:
        wait_for(lambda: prometheus.query(name), name, timeout=15)  # noqa: B023


@pytest.mark.parametrize("target", TARGETS)
def test_each_dashboard_query_returns_data_with_the_labels_of_its_legend(prometheus, target):
    query = as_grafana_sends(TARGETS[target]["expr"], "invoices")
    found = wait_for(lambda: prometheus.query(query), query, timeout=15)

    for labels, _ in found:
        assert set(re.findall(r"\{\{(\w+)", TARGETS[target]["legendFormat"])) <= labels.keys()
    for metric in re.findall(r"\b(?:flowgen|process)_\w+", query):
        wait_for(lambda: prometheus.query(metric), metric, timeout=15)  # noqa: B023


def test_the_dashboard_offers_each_flow_whether_or_not_it_has_a_pod(prometheus):
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        query = as_grafana_sends(re.fullmatch(r"query_result\((.*)\)", variable["query"])[1], ".*")
        lines = [f'{{{label}="{value}"}}' for labels, _ in prometheus.query(query) for label, value in labels.items()]
        offered[variable["name"]] = {re.search(variable["regex"].strip("/"), line)[1] for line in lines}

    assert offered["namespace"] == {NAMESPACE}
    assert offered["flow"] >= {"invoices", "invalid", "suspended"}


def test_the_keda_query_gives_one_figure_for_its_flow(prometheus):
    [body, scaler] = example("keda.yaml")
    query = scaler["spec"]["triggers"][0]["metadata"]["query"]
    [subscriber, _] = body["spec"]["flow"]["tasks"]

    assert (body["metadata"]["name"], subscriber["nats_jetstream_subscriber"]["name"]) == ("invoices", "orders")
    assert len(prometheus.query(query.replace(f'"{body["metadata"]["namespace"]}"', f'"{NAMESPACE}"'))) == 1


# The last, since it stops the operator.
def test_an_operator_that_stops_raises_an_alert(prometheus, operator):
    assert ("FlowgenOperatorAbsent", None) not in descriptions(prometheus)

    operator.stop()

    wait_for(lambda: ("FlowgenOperatorAbsent", None) in descriptions(prometheus), "the alert")
