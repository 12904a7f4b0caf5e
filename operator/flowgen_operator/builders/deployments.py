"""The Deployment of a Flow's workers.

Any change to the pod template restarts every flow in every cluster when the operator is upgraded, so a test pins it.
"""

from typing import Any

from flowgen.flows.resource import CREDENTIALS_DIRECTORY, STATUS_VARIABLE
from flowgen.store.configmap_format import STATUS_PART, object_name
from flowgen_operator.builders.revisions import MANIFEST_FILE, Revision, identity_of
from flowgen_operator.builders.services import port_name
from flowgen_operator.builders.state import access_name
from flowgen_operator.names import REVISION_LABEL, Body, child_metadata, labels, selector

_FLOW_DIRECTORY = "/etc/flowgen/flow"
_RESOURCES_DIRECTORY = "/etc/flowgen/resources"
_WORKER_GROUP = 65532
CONTAINER_FIELDS = ("image", "imagePullPolicy", "resources", "envFrom")
POD_FIELDS = (
    "imagePullSecrets",
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
)


def wanted_replicas(flow: Body) -> int:
    return 0 if flow["spec"].get("suspend") else int(flow["spec"].get("replicas", 1))


def account_of(flow: Body, revision: Revision, worker_defaults: Body) -> str:
    return str((worker_defaults | revision.record.worker).get("serviceAccountName", access_name(flow)))


def build_deployment(flow: Body, revision: Revision, worker_defaults: Body) -> Body:
    worker = merge_worker(worker_defaults, revision.record.worker)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": child_metadata(flow),
        "spec": {
            "replicas": wanted_replicas(flow),
            "paused": False,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": selector(flow)},
            # No old pod goes before a new one is ready.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
            "template": {
                "metadata": {
                    "labels": worker.get("podLabels", {}) | labels(flow) | {REVISION_LABEL: revision.id},
                    **({"annotations": worker["podAnnotations"]} if worker.get("podAnnotations") else {}),
                },
                "spec": _pod(flow, revision, worker, account_of(flow, revision, worker_defaults)),
            },
        },
    }


def merge_worker(defaults: Body, own: Body) -> Body:
    """Labels, annotations and lists of named items merge by name. Any other field of the Flow replaces the default."""
    merged = defaults | own
    for field in defaults.keys() & own.keys():
        if field in ("podLabels", "podAnnotations", "nodeSelector"):
            merged[field] = defaults[field] | own[field]
        elif field in ("env", "volumes", "imagePullSecrets"):
            merged[field] = _merged_by("name", defaults[field], own[field])
        elif field == "volumeMounts":
            merged[field] = _merged_by("mountPath", defaults[field], own[field])
    return merged


def _merged_by(key: str, first: list[Body], second: list[Body]) -> list[Body]:
    return list({item[key]: item for item in (*first, *second)}.values())


def _pod(flow: Body, revision: Revision, worker: Body, account: str) -> Body:
    volumes, mounts = _storage(revision, worker)
    security: Body = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if any(volume.keys() & {"persistentVolumeClaim", "ephemeral"} for volume in volumes):
        # A fresh disk belongs to root.
        security |= {"fsGroup": _WORKER_GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
    return {
        **_picked(worker, POD_FIELDS),
        "serviceAccountName": account,
        # Even if the account says otherwise: the worker needs the token for its state objects.
        "automountServiceAccountToken": True,
        # A Service named `nats` would otherwise set NATS_PORT and the like.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": revision.record.needs.grace_seconds,
        "securityContext": security,
        "containers": [_container(flow, revision, worker, mounts)],
        "volumes": volumes,
    }


def _container(flow: Body, revision: Revision, worker: Body, mounts: list[Body]) -> Body:
    needs = revision.record.needs
    ports = {"health": needs.health_port} | {port_name(listener): port for listener, port in needs.ports.items()}
    pod_name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}
    status = {"name": STATUS_VARIABLE, "value": object_name(identity_of(flow, revision), STATUS_PART)}
    return {
        "name": "worker",
        **_picked(worker, CONTAINER_FIELDS),
        "args": [
            *("run", f"{_FLOW_DIRECTORY}/{MANIFEST_FILE}"),
            *(("--resources", _RESOURCES_DIRECTORY) if revision.record.resources else ()),
            *("--credentials", CREDENTIALS_DIRECTORY),
        ],
        "env": _merged_by("name", [pod_name, status], worker.get("env", [])),
        "ports": [{"name": name, "containerPort": port, "protocol": "TCP"} for name, port in ports.items()],
        "startupProbe": _probe("/livez", periodSeconds=1, failureThreshold=300),
        "readinessProbe": _probe("/readyz", periodSeconds=2, failureThreshold=3),
        "livenessProbe": _probe("/livez", periodSeconds=10, failureThreshold=6),
        # A worker that cannot start logs why, and this puts that line into the pod's status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }


def _probe(path: str, **timing: int) -> Body:
    return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5, **timing}


def _storage(revision: Revision, worker: Body) -> tuple[list[Body], list[Body]]:
    volumes: list[Body] = []
    mounts: list[Body] = []

    def add(name: str, path: str, **source: Any) -> None:
        volumes.append({"name": f"flowgen-{name}", **source})
        mounts.append({"name": f"flowgen-{name}", "mountPath": path, "readOnly": "emptyDir" not in source})

    add("flow", _FLOW_DIRECTORY, configMap={"name": revision.config_map})
    if copies := revision.record.resources:
        sources = [
            {"configMap": {"name": name, "items": [{"key": key, "path": path} for key, path in paths.items()]}}
            for name, paths in copies.items()
        ]
        add("resources", _RESOURCES_DIRECTORY, projected={"sources": sources})
    for index, item in enumerate(revision.record.credentials):
        path = item.get("mountPath", f"{CREDENTIALS_DIRECTORY}/{item['secret']}")
        add(f"credentials-{index}", path, secret={"secretName": item["secret"]})
    if all(mount["mountPath"] != "/tmp" for mount in worker.get("volumeMounts", [])):
        add("tmp", "/tmp", emptyDir={})
    return volumes + worker.get("volumes", []), mounts + worker.get("volumeMounts", [])


def _picked(worker: Body, fields: tuple[str, ...]) -> Body:
    return {field: worker[field] for field in fields if worker.get(field)}
