"""The ConfigMaps that workers write to, and the account and Role that let them."""

from collections.abc import Iterable

from flowgen.flows.resource import GROUP, ROLE_LABEL
from flowgen.store.configmap_format import IDENTITY_ANNOTATION, STATUS_PART, object_name
from flowgen_operator.names import STATE_ROLE, STATUS_ROLE, Body, child_metadata

# The uid of the Flow that used the object last. A kept object has no owner reference to say so.
USER_ANNOTATION = f"{GROUP}/flow-uid"
_RBAC = "rbac.authorization.k8s.io"


def access_name(flow: Body) -> str:
    """Of the ServiceAccount, the Role and the RoleBinding."""
    return f"{flow['metadata']['name']}-flowgen-worker"


def build_state_object(flow: Body, identity: str, part: str, rights: Body | None = None) -> Body:
    """It has no data, which is the workers' alone. `rights` is the workers' Role, once there is one."""
    role = STATUS_ROLE if part == STATUS_PART else STATE_ROLE
    metadata = child_metadata(flow, object_name(identity, part), {ROLE_LABEL: role})
    metadata["annotations"] = {IDENTITY_ANNOTATION: identity, USER_ANNOTATION: flow["metadata"]["uid"]}
    # A kept lease makes the pods of a later Flow wait for a leader that is still draining.
    if role == STATE_ROLE and flow["spec"].get("keepState", True):
        metadata["ownerReferences"] = []
    elif role == STATE_ROLE and rights:
        # An object goes with its last owner, and the Role outlasts the workers' drain.
        owner = {field: rights["metadata"][field] for field in ("name", "uid")}
        metadata["ownerReferences"].append({"apiVersion": f"{_RBAC}/v1", "kind": "Role", **owner})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def build_service_account(flow: Body) -> Body:
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _access_metadata(flow)}


def build_role(flow: Body, config_maps: Iterable[str]) -> Body:
    names = sorted(config_maps)
    assert names, "a rule with no names would cover every ConfigMap"
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "Role",
        "metadata": _access_metadata(flow),
        "rules": [{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": names, "verbs": ["get", "patch"]}],
    }


def build_role_binding(flow: Body, accounts: Iterable[str]) -> Body:
    namespace = flow["metadata"]["namespace"]
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": _access_metadata(flow),
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": access_name(flow)},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace} for name in sorted(accounts)],
    }


def _access_metadata(flow: Body) -> Body:
    metadata = child_metadata(flow, access_name(flow))
    del metadata["ownerReferences"]
    return metadata
