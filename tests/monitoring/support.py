"""The chart's rules, and the labels that its PodMonitors give."""

import re

from tests.chart.support import rendered

MONITORING = {"podMonitor.enabled": True, "prometheusRule.enabled": True}


def rule_file(values=None):
    """The Prometheus Operator makes a rule file of a PrometheusRule's spec as it stands."""
    return rendered(MONITORING | (values or {}))["PrometheusRule", "flowgen"]["spec"]


def alerts_of(rules):
    return {rule["alert"]: rule for group in rules["groups"] for rule in group["rules"] if "alert" in rule}


def target_labels(monitor, namespace, name, pod):
    """What the Prometheus Operator has Prometheus add to the series of a pod, which the monitor must select."""
    spec, labels, home = monitor["spec"], pod["metadata"]["labels"], monitor["metadata"]["namespace"]
    [endpoint], [container] = spec["podMetricsEndpoints"], pod["spec"]["containers"]
    namespaces = spec.get("namespaceSelector", {"matchNames": [home]})
    assert namespaces.get("any") or namespace in namespaces["matchNames"]
    assert spec["selector"]["matchLabels"].items() <= labels.items()
    assert endpoint["port"] in [port["name"] for port in container["ports"]]
    assert endpoint["path"] == "/metrics"
    return {
        "job": f"{home}/{monitor['metadata']['name']}",
        "namespace": namespace,
        "pod": name,
        "container": container["name"],
        "endpoint": endpoint["port"],
        **{re.sub(r"\W", "_", label): labels[label] for label in spec.get("podTargetLabels", [])},
    }
