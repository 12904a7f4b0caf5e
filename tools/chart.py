"""The generated parts of the Helm chart, and the plain manifests that are rendered from it."""

import json
import re
from typing import Any

from flowgen.flows.crd import crd
from tools.control_plane import KUBERNETES
from tools.processes import run
from tools.programs import ROOT, find

CHART = ROOT / "charts/flowgen"
Schema = dict[str, Any]

_PEER = {
    "type": "object",
    "additionalProperties": False,
    "properties": {key: {"type": "object"} for key in ("namespaceSelector", "podSelector", "ipBlock")},
}
_KEPT = """\
  # Deleting the CRD would delete every Flow.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
"""
_MANIFESTS_HEAD = """\
# The operator for every namespace, with the chart's default values. Apply crds/ first.
# Written by `make generate` from charts/flowgen.
apiVersion: v1
kind: Namespace
metadata:
  name: flowgen-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
"""


def crd_template(plain: str) -> str:
    """A template, because Helm never upgrades what is in a chart's crds/."""
    text = plain.replace("{{", "{{`{{`}}").replace("\nmetadata:\n", f"\nmetadata:\n{_KEPT}", 1)
    return "{{- /* Written by `make generate`. */ -}}\n{{- if .Values.crd.install -}}\n" + text + "{{- end }}\n"


def plain_manifests() -> str:
    helm = find("helm", KUBERNETES)
    text = run(helm, "template", "flowgen", CHART, "--namespace=flowgen-system", "--set=crd.install=false")
    return _MANIFESTS_HEAD + re.sub(r"^(# Source: .*)?\n", "", text, flags=re.MULTILINE)


def values_schema() -> str:
    """The defaults for Flows are typed as in the CRD, so Helm refuses a misspelt one before the operator meets it."""
    spec = _closed(crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])["properties"]
    worker = spec["worker"]["properties"]
    text, flag = {"type": "string"}, {"type": "boolean"}
    image = _text(r"\S+")
    name = "[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
    namespaces = _set_of(_text("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"))
    duration = _text("([0-9]+(ms|s|m|h))+")
    pod = {field: worker[field] for field in ("resources", "nodeSelector", "tolerations", "affinity")}
    pod["priorityClassName"] = _text(f"({name})?")
    schema = _section(
        images=_section(
            operator=image, worker=image, pullPolicy=worker["imagePullPolicy"], pullSecrets=_set_of(_text(name))
        ),
        namespaces=namespaces,
        crd=_section(install=flag),
        operator=_section(
            replicas={"type": "integer", "minimum": 0},
            resync=duration,
            checkTimeout=duration,
            checkMemoryMiB={"type": "integer", "minimum": 1},
            **{field: worker[field] for field in ("env", "podLabels", "podAnnotations")},
            **pod,
        ),
        rollout=_section(maxConcurrent={"type": "integer", "minimum": 0}),
        workerDefaults=_section(**{field: each for field, each in worker.items() if field != "image"}),
        appDefaults=spec["config"],
        # No user or password in the URL: it is shown to everyone who may read pods.
        cache=_section(url=_text("[^@]*"), secret=_text(f"({name})?")),
        nats=_section(
            enabled=flag,
            image=image,
            persistence=_section(enabled=flag, size=_text("[0-9.]+[KMGT]i?"), storageClass=text),
            accounts=namespaces,
            keepDefaultAccount=flag,
            config=text,
            **pod,
        ),
        networkPolicy=_section(enabled=flag, metricsFrom={"type": "array", "items": _PEER}),
        podMonitor=_section(enabled=flag, interval=duration, labels=worker["podLabels"]),
        prometheusRule=_prometheus_rule(
            worker["podLabels"] | {"description": "Labels by which Prometheus selects it."}
        ),
        # Helm hands this to a chart that is another's dependency.
        **{"global": {"type": "object"}},
    )
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": "Written by `make generate`."}
    return json.dumps(head | schema, indent=2) + "\n"


def _prometheus_rule(object_labels: Schema) -> Schema:
    flag, count = {"type": "boolean"}, {"type": "integer", "minimum": 1}
    labels = {
        "type": "object",
        "propertyNames": _text("[a-zA-Z_][a-zA-Z0-9_]*"),
        "additionalProperties": {"type": "string"},
    }
    # Prometheus takes the units only in this order.
    wait = {"for": _text("([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?")}
    # One scrape in the window would show no rise.
    window = {"windowMinutes": {"type": "integer", "minimum": 2}}
    thresholds: dict[str, dict[str, Schema]] = {
        "FlowgenFlowUnhealthy": wait,
        "FlowgenFlowDegraded": wait,
        "FlowgenBacklogGrowing": wait | {"minMessages": count},
        "FlowgenDeadLetters": window,
        "FlowgenMessagesDropped": window,
        "FlowgenSourceGap": window,
        "FlowgenScheduleOverdue": {"overdueMinutes": count},
        "FlowgenOperatorAbsent": wait,
    }
    return _section(
        enabled=flag,
        labels=object_labels,
        alertLabels=labels,
        # Prometheus would read braces as a template.
        manualUrl=_text(r"[^\s{}#]+"),
        alerts=_section(**{name: _section(enabled=flag, labels=labels, **own) for name, own in thresholds.items()}),
    )


def _section(**fields: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": fields}


def _text(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$"}


def _set_of(items: Schema) -> Schema:
    return {"type": "array", "uniqueItems": True, "items": items}


def _closed(schema: Schema) -> Schema:
    """Turns a CRD's schema, in which unknown fields are refused without saying so, into JSON Schema."""
    closed = {key: value for key, value in schema.items() if not key.startswith("x-kubernetes-")}
    if "properties" in schema:
        closed["properties"] = {field: _closed(each) for field, each in schema["properties"].items()}
        closed["additionalProperties"] = schema.get("x-kubernetes-preserve-unknown-fields", False)
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    return closed
