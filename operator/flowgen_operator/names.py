"""What the operator's objects are called and labelled, and how they point to their Flow."""

import hashlib
import json
from typing import Any, NamedTuple

from flowgen.flows.resource import API_VERSION, GROUP, KIND

# A Kubernetes object, or a part of one, as JSON.
Body = dict[str, Any]

MANAGER = "flowgen-operator"
FLOW_LABEL = f"{GROUP}/flow"
REVISION_LABEL = f"{GROUP}/revision"
DEFAULTS_ROLE = "defaults"
REVISION_ROLE = "revision"
STATE_ROLE = "state"
STATUS_ROLE = "status"
# The workers' rights. They outlast their Flow, so a label and no owner reference says whose they are.
ACCESS_KINDS = ("ServiceAccount", "Role", "RoleBinding")


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def key_of(body: Body) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def selector(flow: Body) -> dict[str, str]:
    return {FLOW_LABEL: flow["metadata"]["name"]}


def selector_text(flow: Body) -> str:
    return f"{FLOW_LABEL}={flow['metadata']['name']}"


def labels(flow: Body) -> dict[str, str]:
    # None of the Flow's own labels: Argo CD would take a child with its tracking label for one of its own.
    return {"app.kubernetes.io/name": "flowgen-worker", "app.kubernetes.io/managed-by": MANAGER, **selector(flow)}


def child_metadata(flow: Body, name: str | None = None, more_labels: dict[str, str] | None = None) -> Body:
    owner = flow["metadata"]
    return {
        "name": name or owner["name"],
        "namespace": owner["namespace"],
        "labels": labels(flow) | (more_labels or {}),
        "ownerReferences": [
            {
                "apiVersion": API_VERSION,
                "kind": KIND,
                "name": owner["name"],
                "uid": owner["uid"],
                "controller": True,
                "blockOwnerDeletion": True,
            }
        ],
    }


def is_labelled_for(flow: Body, child: Body) -> bool:
    return labels(flow).items() <= dict(child["metadata"].get("labels", {})).items()


def owns(flow: Body, child: Body) -> bool:
    return any(owner["uid"] == flow["metadata"]["uid"] for owner in child["metadata"].get("ownerReferences", []))
