"""Tells whoever ran `kubectl rollout undo` on a Flow's Deployment that it did not last, and what to do instead."""

from datetime import UTC, datetime

from flowgen_operator import events
from flowgen_operator.api import Api
from flowgen_operator.names import Body, key_of


async def explain_undone_edit(api: Api, flow: Body, before: Body | None, after: Body) -> None:
    """`before` and `after` are the Deployment on either side of the operator's apply."""
    if before is None or before["spec"]["template"] == after["spec"]["template"]:
        return
    if not _set_by_kubectl(before) or _set_by_kubectl(before) == _set_by_kubectl(after):
        return
    key = key_of(flow)
    message = (
        f"The pod template of the Deployment '{key.name}' was changed with kubectl, as by `kubectl rollout undo`, "
        "and has been put back, since it is built from the Flow. To roll back, apply the Flow's earlier spec, or "
        f"revert its commit. To make another change: kubectl -n {key.namespace} edit flow {key.name}"
    )
    for subject in (flow, after):
        await events.post(api, subject, events.Event("Warning", "EditUndone", message), datetime.now(UTC))


def _set_by_kubectl(deployment: Body) -> list[Body]:
    entries = deployment["metadata"].get("managedFields", [])
    specs = [entry["fieldsV1"].get("f:spec", {}) for entry in entries if entry["manager"].startswith("kubectl")]
    return [spec["f:template"] for spec in specs if "f:template" in spec]
