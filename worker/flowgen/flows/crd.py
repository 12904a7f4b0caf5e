"""The CustomResourceDefinition of a Flow, made from the same models that check a flow file."""

from collections.abc import Iterable
from typing import Any

from flowgen.flows.resource import GROUP, KIND, MAX_NAME_LENGTH, NAME_PATTERN, VERSION, FlowSpec, FlowStatus
from flowgen.flows.schemas import flow_schema
from flowgen.flows.structural import FREE_FORM, Schema, structural

_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS: list[Schema] = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Replicas", "type": "integer", "jsonPath": ".status.readyReplicas"},
    {"name": "Source", "type": "string", "jsonPath": ".status.source"},
    {"name": "Health", "type": "string", "jsonPath": ".status.health"},
    {"name": "Reason", "type": "string", "jsonPath": ".status.reason"},
    {"name": "Backlog", "type": "integer", "jsonPath": ".status.backlog"},
    {"name": "Last-Success", "type": "date", "jsonPath": ".status.lastSuccessTime"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Affected", "type": "integer", "jsonPath": ".status.affectedReplicas", "priority": 1},
    {"name": "Revision", "type": "string", "jsonPath": ".status.revision", "priority": 1},
    {"name": "Address", "type": "string", "jsonPath": ".status.address", "priority": 1},
]


def crd() -> dict[str, Any]:
    name = {"type": "string", "pattern": NAME_PATTERN, "maxLength": MAX_NAME_LENGTH}
    schema = {
        "description": "A flow of tasks, which the Flowgen operator runs in worker pods.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object", "properties": {"name": name}},
            "spec": spec_schema(),
            "status": structural(FlowStatus.model_json_schema()),
        },
    }
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"flows.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "listKind": f"{KIND}List", "plural": "flows", "singular": "flow"},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}, "scale": scale},
                    "additionalPrinterColumns": [dict(column) for column in _COLUMNS],
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def spec_schema() -> Schema:
    spec = structural(FlowSpec.model_json_schema())
    fields = spec["properties"]
    fields["flow"] = structural(flow_schema()) | {"description": fields["flow"]["description"]}
    # The scale subresource cannot read a Flow that has no `replicas`.
    fields["replicas"]["default"] = FlowSpec.model_fields["replicas"].default
    # A second typed list would pass the size that kubectl can apply. The operator checks this one.
    fields["flow"]["properties"]["dead_letter"]["properties"]["tasks"]["items"] = {"type": "object", FREE_FORM: True}
    add_wiring_rules(fields["flow"]["properties"]["tasks"])
    return spec


def add_wiring_rules(tasks: Schema) -> None:
    types = list(tasks["items"]["properties"])
    tasks["items"]["x-kubernetes-validations"] = [
        {
            "rule": f"[{', '.join(f'has(self.{name})' for name in types)}].exists_one(given, given)",
            "message": "a task is a map with one key, a known task type, and its fields are indented under that key",
        }
    ]
    name = _choose(((f"has(t.{name})", f"t.{name}.name") for name in types), "''")
    parents = _choose(((f"has(t.{name}) && has(t.{name}.depends_on)", f"t.{name}.depends_on") for name in types), "[]")
    # A list of one item stands in for a variable. Without it the names would be worked out again at every use.
    names = f"[self.map(t, {name})]"
    repeated = f"{names}.map(n, n.filter(a, a != '' && n.indexOf(a) != n.lastIndexOf(a)))[0]"
    # Splitting stands in for a slice, which older servers lack. An indexOf for each parent would pass the cost limit.
    earlier = f"[all.split(',', n.indexOf({name}) + 1)]"
    strays = f"self.map(t, {earlier}.map(earlier, ({parents}).filter(d, !(d in earlier)))[0]).filter(s, size(s) > 0)"
    unknown = f"{names}.map(n, [n.join(',') + ','].map(all, {strays})[0])[0]"
    tasks["x-kubernetes-validations"] = [
        {
            "rule": f"size({repeated}) == 0",
            "message": "task names must be unique",
            "messageExpression": f"'there is more than one task named \"%s\"'.format([{repeated}[0]])",
        },
        {
            "rule": f"size({unknown}) == 0",
            "message": "depends_on may name only earlier tasks",
            "messageExpression": f"'depends_on names \"%s\", which is not an earlier task'.format([{unknown}[0][0]])",
        },
    ]


def _choose(cases: Iterable[tuple[str, str]], otherwise: str) -> str:
    return "".join(f"{condition} ? {value} : " for condition, value in cases) + otherwise
