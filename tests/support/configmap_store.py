"""Lets a worker that is a plain process use the `configmap` store, with just the rights that its pod would have."""

import hashlib
import shutil
from pathlib import Path

from flowgen.clients.kubernetes import ACCOUNT_VARIABLE
from flowgen.store.configmap_format import PARTS, STATUS_PART
from flowgen_operator.builders import state


def configmap_store(control_plane, identity, folder):
    """Creates the state objects and the Role in the namespace `default`. Returns a worker's app config and variables.

    Workers that share state share one result. Each test needs an identity of its own, since the objects stay.
    """
    name = flow_name(identity)
    flow = {"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": {}}
    account = state.access_name(flow)
    config_maps = [state.build_state_object(flow, identity, part) for part in (*PARTS, STATUS_PART)]
    objects = [
        state.build_service_account(flow),
        state.build_role(flow, [item["metadata"]["name"] for item in config_maps]),
        state.build_role_binding(flow, [account]),
        *config_maps,
    ]
    for item in objects:
        item["metadata"].pop("ownerReferences", None)  # there is no such Flow
    control_plane.clients.apply(*objects)
    return {"cache": {"type": "configmap"}}, pod_environment(control_plane, "default", account, folder)


def flow_name(identity):
    return f"test-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"


def pod_environment(control_plane, namespace, account, folder):
    """Writes the files that the kubelet gives a pod of this ServiceAccount, and returns the variables to find them."""
    files = Path(folder) / f"account-{account}"
    files.mkdir(parents=True, exist_ok=True)
    (files / "token").write_text(control_plane.clients.within(namespace).kubectl("create", "token", account))
    (files / "namespace").write_text(namespace)
    shutil.copy(control_plane.ca_certificate, files / "ca.crt")
    return {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(control_plane.port),
        ACCOUNT_VARIABLE: str(files),
    }
