"""The chart's alert rules with their default thresholds, under `promtool`. A series has one value for each minute."""

import json
import re

import pytest
import yaml

from flowgen.observability.health import REASONS
from tests.chart.support import rendered
from tests.monitoring.support import MONITORING, alerts_of, rule_file
from tests.support.prometheus import promtool
from tools.chart import CHART
from tools.programs import ROOT

UNHEALTHY, DEGRADED, BACKLOG = "FlowgenFlowUnhealthy", "FlowgenFlowDegraded", "FlowgenBacklogGrowing"
OVERDUE, ABSENT = "FlowgenScheduleOverdue", "FlowgenOperatorAbsent"
LOSSES = {"dead_letters": "FlowgenDeadLetters", "dropped": "FlowgenMessagesDropped", "gaps": "FlowgenSourceGap"}
ALWAYS = "1x240"
LONG_AGO = "-86400x240"


def selector(name, **labels):
    return name + "{" + ", ".join(f"{label}={json.dumps(value)}" for label, value in labels.items()) + "}"


def of_pod(name, values, pod="a", **labels):
    return {selector(name, namespace="shop", pod=pod, flowgen_io_flow="orders", **labels): values}


def of_flow(name, values, pod="a", flow="orders", **labels):
    return of_pod(f"flowgen_{name}", values, pod, flow=flow, **labels)


def of_source(name, values, pod="a", task="in"):
    return of_flow(name, values, pod, task=task, task_type="any")


def worker(pod="a", ready=ALWAYS, started=LONG_AGO, flow="orders"):
    return of_flow("flow_ready", ready, pod, flow) | of_pod("process_start_time_seconds", started, pod)


def verdict(reason, values=ALWAYS, pod="a", flow="orders"):
    return of_flow("flow_unhealthy_reason", values, pod, flow, reason=reason, task="send")


def of_operator(name, values, pod="first", **labels):
    return {selector(f"flowgen_operator_{name}", namespace="home", pod=pod, **labels): values}


def condition(kind, reason, values, pod="first"):
    return of_operator(
        "flow_condition", values, pod, flow_namespace="shop", flow="orders", condition=kind, reason=reason
    )


def not_ready(reason):
    return condition("Ready", reason, "0x240")


def degraded(reason):
    return condition("Degraded", reason, ALWAYS)


def each_minute(value):
    return " ".join(str(value(minute)) for minute in range(241))


def backlog(value, pod="a", task="in"):
    return of_source("source_backlog", each_minute(value), pod, task)


def due(value, pod="a"):
    return of_source("schedule_due_timestamp_seconds", each_minute(lambda minute: value(minute) * 60), pod)


AVAILABLE = condition("Ready", "Available", ALWAYS)
NO_PROBLEMS = condition("Degraded", "NoProblems", "0x240")
WELL = worker() | AVAILABLE | NO_PROBLEMS
STOPPED = of_operator("flow_stopped", ALWAYS, flow_namespace="shop", flow="orders")

# For each case its series, and each alert that fires with its first and last minute, or None if it does not end.
CASES = {
    "an idle flow": (
        WELL | backlog(lambda _: 0) | of_flow("flow_last_success_timestamp_seconds", LONG_AGO),
        {},
    ),
    **{f"a flow that is {reason}": (WELL | verdict(reason, "1x19 stale"), {UNHEALTHY: (5, 19)}) for reason in REASONS},
    "a short outage": (WELL | verdict("CannotConnect", "1x3 stale"), {}),
    "replicas and the operator that all report trouble": (
        worker() | worker("b") | verdict("Failing") | verdict("Stalled", pod="b") | AVAILABLE | degraded("Failing"),
        {UNHEALTHY: (5, None)},
    ),
    "a reason that changes": (
        WELL | verdict("Failing", "1x2 stale") | verdict("Stalled", "_x3 1x240"),
        {UNHEALTHY: (5, None)},
    ),
    "a flow whose name is not its Flow's": (
        worker(flow="Sales") | verdict("Failing", flow="Sales") | AVAILABLE | degraded("Failing"),
        {UNHEALTHY: (5, None)},
    ),
    "a verdict that only the operator has": (worker() | AVAILABLE | degraded("Stalled"), {UNHEALTHY: (5, None)}),
    "no pod for want of a Secret": (not_ready("MissingSecret") | degraded("MissingSecret"), {UNHEALTHY: (5, None)}),
    "a pod that never starts": (not_ready("Progressing") | NO_PROBLEMS, {UNHEALTHY: (5, None)}),
    "a crash loop in which the worker is ready now and then": (
        worker(ready=each_minute(lambda minute: minute % 2), started=each_minute(lambda minute: minute // 2 * 120))
        | AVAILABLE
        | degraded("OOMKilled"),
        {UNHEALTHY: (5, None)},
    ),
    "a refused edit while the last revision runs on": (
        worker() | not_ready("InvalidFlow") | degraded("InvalidFlow"),
        {DEGRADED: (15, None)},
    ),
    "a rollout": (
        worker() | condition("Ready", "Progressing", "0x9 stale") | condition("Ready", "Available", "_x10 1x240"),
        {},
    ),
    "a suspended Flow": (STOPPED | not_ready("Suspended") | NO_PROBLEMS, {}),
    "a suspended Flow with an invalid spec": (STOPPED | not_ready("InvalidFlow") | degraded("InvalidFlow"), {}),
    "a Flow that is scaled to zero": (STOPPED | condition("Ready", "ScaledToZero", ALWAYS) | NO_PROBLEMS, {}),
    "a broken Flow that is deleted": (condition("Degraded", "MissingSecret", "1x19 stale"), {UNHEALTHY: (5, 20)}),
    "a growing backlog": (
        WELL | backlog(lambda m: 2000 + 50 * m) | backlog(lambda m: 50 * m, "b"),
        {BACKLOG: (30, None)},
    ),
    "a backlog that grows in steps": (WELL | backlog(lambda m: 2000 * (m // 10)), {BACKLOG: (30, None)}),
    "a backlog that grows beside one that drains": (
        WELL | backlog(lambda m: 2000 + 50 * m) | backlog(lambda m: 900_000 - 500 * m, task="other"),
        {BACKLOG: (30, None)},
    ),
    "a small backlog that grows": (WELL | backlog(lambda m: m), {}),
    "a steady backlog": (WELL | backlog(lambda m: 50_000 + m * 7919 % 3000), {}),
    "a steady backlog and more and more replicas": (
        WELL
        | {k: v for n in range(9) for k, v in of_source("source_backlog", f"_x{5 * n + 1} 5000x240", str(n)).items()},
        {},
    ),
    "a burst that drains slowly": (WELL | backlog(lambda m: 0 if m < 30 else 1_000_000 - 10 * m), {}),
    "an hourly schedule": (WELL | due(lambda m: (m - 10) // 60 * 60 + 60), {}),
    "an hourly schedule with one failed run": (WELL | due(lambda m: 0 if m < 70 else (m - 10) // 60 * 60 + 60), {}),
    "a weekly schedule": (WELL | due(lambda _: 7 * 24 * 60), {}),
    "a schedule that is always in a run": (WELL | due(lambda m: m - 1), {}),
    "a schedule that stops succeeding": (WELL | due(lambda m: 60 if m < 200 else 240), {OVERDUE: (151, 199)}),
    "a CronJob that stops succeeding, with no pod": (
        condition("Ready", "Scheduled", ALWAYS)
        | NO_PROBLEMS
        | of_operator("flow_schedule_due_timestamp_seconds", "3600x199 14400x41", flow_namespace="shop", flow="orders"),
        {OVERDUE: (151, 199)},
    ),
    "a CronJob whose last run failed": (
        condition("Ready", "Scheduled", ALWAYS) | degraded("RunFailed"),
        {UNHEALTHY: (5, None)},
    ),
    "a standby replica": (
        WELL | due(lambda m: m + 1) | worker("b") | of_flow("flow_leader", "0x240", "b"),
        {},
    ),
    "an operator that is gone": (WELL | of_operator("leader", "1x9 stale"), {ABSENT: (15, None)}),
    "operators of which none leads": (of_operator("leader", "0x240"), {ABSENT: (5, None)}),
    "only another release's operator": (
        of_operator("leader", "_") | {'flowgen_operator_leader{namespace="other"}': ALWAYS},
        {ABSENT: (5, None)},
    ),
    "an operator's failover, which neither raises an alert nor ends one": (
        of_operator("leader", "1x9 stale")
        | of_operator("leader", "0x10 1x240", "second")
        | condition("Degraded", "MissingSecret", "1x9 stale")
        | condition("Degraded", "MissingSecret", "_x11 1x240", "second"),
        {UNHEALTHY: (5, None)},
    ),
}
for counter, alert in LOSSES.items():
    metric = f"source_{counter}_total"
    CASES |= {
        f"{counter} in two replicas": (
            WELL | worker("b") | of_source(metric, "0x19 1x240") | of_source(metric, "4x19 9x240", "b"),
            {alert: (20, 33)},
        ),
        f"{counter} from before Prometheus began": (WELL | of_source(metric, "7x240"), {}),
        f"{counter} before a worker's first scrape": (
            worker(started="_x20 1190x240") | of_source(metric, "_x20 1x240"),
            {alert: (20, 39)},
        ),
        f"{counter} in a worker that is scraped only once": (
            worker(ready="_x20 1 stale", started="_x20 1190 stale") | of_source(metric, "_x20 1 stale"),
            {alert: (20, 25)},
        ),
        f"{counter} that a restart sets back to 0": (
            worker(started="-86400x19 1190x240") | of_source(metric, "7x19 0x240"),
            {},
        ),
        f"{counter} that are as many again after a restart": (
            worker(started="-86400x19 1190x240") | of_source(metric, "1x240"),
            {alert: (20, 39)},
        ),
    }


@pytest.fixture(scope="module")
def rules():
    return rule_file()


def run_promtool(folder, rules, series, **checks):
    """A leading operator is there unless the series say otherwise."""
    series = of_operator("leader", ALWAYS) | series
    test = {"interval": "1m", "input_series": [{"series": name, "values": each} for name, each in series.items()]}
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test | checks]}))
    promtool("test", "rules", folder / "test.yaml")


def assert_firing(folder, rules, series, expected):
    """Compares all alerts that fire, by their full labels, at each minute of an hour, or of four for a schedule."""
    minutes = set(range(240 if any("schedule" in name for name in series) else 60))
    # Prometheus 2 counts a sample at the very start of a range, and Prometheus 3 does not.
    minutes -= {last + 1 for _, last in expected.values() if last}

    def firing(name, minute):
        first, last = expected[name]
        subject = {"namespace": "home"} if name == ABSENT else {"namespace": "shop", "flow": "orders"}
        labels = subject | alerts_of(rules)[name]["labels"] | {"alertname": name, "alertstate": "firing"}
        return [{"labels": selector("ALERTS", **labels), "value": 1}] if first <= minute <= (last or minute) else []

    checks = [
        {
            "expr": 'ALERTS{alertstate="firing"}',
            "eval_time": f"{minute}m",
            "exp_samples": [sample for name in expected for sample in firing(name, minute)],
        }
        for minute in sorted(minutes)
    ]
    run_promtool(folder, rules, series, promql_expr_test=checks)


@pytest.mark.parametrize("case", CASES)
def test_alerts_fire_once_for_each_flow_and_only_while_they_should(rules, case, tmp_path):
    assert_firing(tmp_path, rules, *CASES[case])


def test_an_unhealthy_flows_alert_names_each_reason_and_task(rules, tmp_path):
    series, _ = CASES["replicas and the operator that all report trouble"]
    alert = {
        "exp_labels": {"namespace": "shop", "flow": "orders", "severity": "critical"},
        "exp_annotations": {
            "summary": "The Flow shop/orders is not delivering.",
            "description": "Failing in the task send. Stalled in the task send. "
            "See: kubectl -n shop describe flow orders",
            "runbook_url": "docs/production/alerts.md#flowgenflowunhealthy",
        },
    }

    run_promtool(
        tmp_path, rules, series, alert_rule_test=[{"alertname": UNHEALTHY, "eval_time": "5m", "exp_alerts": [alert]}]
    )


@pytest.mark.parametrize(("namespaces", "fires"), [(["billing", "shop"], True), (["billing", "sho"], False)])
def test_a_release_alerts_only_for_its_own_namespaces(namespaces, fires, tmp_path):
    series = worker() | verdict("Failing") | backlog(lambda m: 2000 + 50 * m) | due(lambda _: 0)
    series |= of_source("source_dropped_total", "0+1x240")
    expected = {UNHEALTHY: (5, None), BACKLOG: (30, None), OVERDUE: (91, None), LOSSES["dropped"]: (1, None)}

    assert_firing(tmp_path, rule_file({"namespaces": namespaces}), series, expected if fires else {})


def test_thresholds_labels_and_links_follow_the_values(tmp_path):
    settings = {
        "labels": {"release": "metrics"},
        "alertLabels": {"team": "data: #1", "severity": "none"},
        "manualUrl": "https://git.example.com/flowgen/docs/",
        "alerts": {
            UNHEALTHY: {"for": "1m", "labels": {"severity": "page"}},
            DEGRADED: {"enabled": False},
            BACKLOG: {"minMessages": 2_000_000, "for": "20m"},
            OVERDUE: {"overdueMinutes": 10},
            LOSSES["gaps"]: {"windowMinutes": 60},
        },
    }
    resource = rendered(MONITORING | {"prometheusRule": {"enabled": True, **settings}})["PrometheusRule", "flowgen"]
    alerts = alerts_of(resource["spec"])
    series = worker() | verdict("Failing") | backlog(lambda m: 20_000 * m) | due(lambda _: 0)
    series |= of_source("source_gaps_total", "0x19 1x240")

    assert resource["metadata"]["labels"]["release"] == "metrics"
    assert DEGRADED not in alerts
    assert alerts[UNHEALTHY]["labels"] == {"severity": "page", "team": "data: #1"}
    assert alerts[BACKLOG]["labels"] == {"severity": "warning", "team": "data: #1"}
    link = "https://git.example.com/flowgen/docs/production/alerts.md#flowgenbackloggrowing"
    assert alerts[BACKLOG]["annotations"]["runbook_url"] == link
    expected = {UNHEALTHY: (1, None), BACKLOG: (120, None), OVERDUE: (11, None), LOSSES["gaps"]: (20, 78)}
    assert_firing(tmp_path, resource["spec"], series, expected)


def test_promtool_accepts_the_rules_and_each_alert_has_a_case_that_fires_it(rules, tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    listed = yaml.safe_load((CHART / "values.yaml").read_text())["prometheusRule"]["alerts"]

    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", tmp_path / "rules.yaml")
    assert set(alerts_of(rules)) == set(listed) == {name for _, fired in CASES.values() for name in fired}


def test_each_alert_links_to_its_section_of_the_manual(rules):
    for name, alert in alerts_of(rules).items():
        page, _, anchor = alert["annotations"]["runbook_url"].partition("#")
        sections = re.findall(r"^#+ (\w+)$", (ROOT / page).read_text(), re.MULTILINE)

        assert {section.lower(): section for section in sections}[anchor] == name
        assert set(REASONS) <= set(sections)


@pytest.mark.parametrize("values", [{}, {"prometheusRule": None}], ids=["defaults", "values of an older release"])
def test_there_are_no_rules_unless_they_are_asked_for(values):
    assert "PrometheusRule" not in {kind for kind, _ in rendered(values)}
