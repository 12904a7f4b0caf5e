"""Applying Flows, and waiting for what the operator says of them."""

import re

import yaml

from tools.processes import wait_for


def flow(name, tasks, **spec):
    body = {"flow": {"tasks": tasks}, **spec}
    return {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": {"name": name}, "spec": body}


def ready_condition(namespace, name):
    """The Ready condition of the Flow's present spec, or an empty one while the status lags."""
    found = namespace.get("flow", name)
    wanted = {"type": "Ready", "observedGeneration": found["metadata"]["generation"]}
    conditions = found.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if wanted.items() <= condition.items()), {})


def wait_until_ready(namespace, name):
    wait_for(lambda: ready_condition(namespace, name).get("status") == "True", f"{name} to be Ready", 120, 0.5)
    return namespace.get("flow", name)["status"]


def apply_and_wait(namespace, manifest):
    """Takes YAML text or an object. Gives the Flow's status once it is Ready for this very manifest."""
    manifest = yaml.safe_load(manifest) if isinstance(manifest, str) else manifest
    namespace.apply(manifest)
    return wait_until_ready(namespace, manifest["metadata"]["name"])


def table_row(namespace, name):
    """What `kubectl get flows` shows of it, by column."""
    head, line = namespace.kubectl("get", "flows", name).splitlines()
    return {found[1]: line[found.start() : found.end()].strip() for found in re.finditer(r"(\S+) *", head)}


def warnings(namespace, name):
    """The messages of its Warning Events."""
    about = f"--field-selector=involvedObject.kind=Flow,involvedObject.name={name},type=Warning"
    return [event["message"] for event in namespace.get("events", about)["items"]]
