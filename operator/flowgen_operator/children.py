"""Bringing one of a Flow's objects to its wanted state, with no write when it is there already."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from kubernetes.utils import parse_quantity

from flowgen.flows.resource import GROUP
from flowgen_operator.api import Api, ApiError
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.names import ACCESS_KINDS, MANAGER, Body, digest, is_labelled_for, key_of, owns

# Shows that a field was dropped from the wanted object, which comparing the remaining ones cannot.
_APPLIED = f"{GROUP}/applied"
_QUANTITIES = ("requests", "limits", "sizeLimit", "divisor")


def refuse_foreign(flow: Body, kind: str, live: Body | None) -> None:
    if live is not None and not owns(flow, live) and not (kind in ACCESS_KINDS and is_labelled_for(flow, live)):
        raise Blocked(
            Reason.NAME_TAKEN,
            f"A {kind} named '{live['metadata']['name']}' exists and does not belong to this Flow. "
            "Delete it, or give the Flow another name.",
        )


@contextmanager
def explaining_refusal(wanted: Body) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        # An unknown field, a malformed quantity and a broken admission webhook are all answered with 500.
        if error.status in (400, 403, 413, 422, 500):
            what = f"{wanted['kind']} '{wanted['metadata']['name']}'"
            raise Blocked(Reason.APPLY_FAILED, f"The API server refused the {what}: {error}") from None
        raise


async def ensure(api: Api, flow: Body, wanted: Body, live: Body | None) -> Body:
    """`live` is the object of that name as just read, if there is one. Returns it as it is afterwards."""
    kind, key = wanted["kind"], key_of(wanted)
    refuse_foreign(flow, kind, live)
    metadata = wanted["metadata"] | {"annotations": {_APPLIED: digest(wanted)}}
    wanted = wanted | {"metadata": metadata}
    with explaining_refusal(wanted):
        if live is not None:
            if hand_edits := _hand_edits(live):
                await api.patch(kind, key, _claim(live, hand_edits))
            # Items of a list come without their kind.
            elif contains({"apiVersion": wanted["apiVersion"], "kind": kind} | live, wanted):
                return live
            metadata["uid"] = live["metadata"]["uid"]
        # Unforced, the apply fails on a stranger's object that has appeared since we looked.
        applied = await api.apply(wanted, force=live is not None)
    if live is None or applied["metadata"]["resourceVersion"] != live["metadata"]["resourceVersion"]:
        structlog.get_logger().info("Applied", flow=str(key_of(flow)), kind=kind, name=key.name)
    return applied


def contains(live: Any, wanted: Any, *, quantity: bool = False) -> bool:
    """Whether all of `wanted` is in `live`, to which the server and other controllers may have added."""
    if live is None:
        # The server leaves out empty values. Zero is not one: `replicas: 0` is always there.
        return wanted is False or wanted in (None, "", [], {})
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            contains(live.get(key), value, quantity=quantity or key in _QUANTITIES) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        if all(isinstance(item, dict) and "name" in item for item in wanted):
            return all(any(contains(candidate, item) for candidate in live) for item in wanted)
        return len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted) or (quantity and _same_quantity(live, wanted))


def _same_quantity(live: object, wanted: object) -> bool:
    try:
        return bool(parse_quantity(str(live)) == parse_quantity(str(wanted)))
    except ValueError:
        return False


def _hand_edits(live: Body) -> list[Body]:
    """The records of spec fields that kubectl set. `kubectl rollout restart` and other controllers keep theirs."""
    return [
        entry
        for entry in live["metadata"].get("managedFields", [])
        if entry["manager"].startswith("kubectl")
        and entry["manager"] != "kubectl-rollout"
        and "subresource" not in entry
        and "f:spec" in entry["fieldsV1"]
    ]


def _claim(live: Body, hand_edits: list[Body]) -> list[Body]:
    """A patch that makes those fields ours. An apply removes only fields that are ours and no longer wanted."""
    fields: Body = {}
    entries = []
    for entry in live["metadata"]["managedFields"]:
        if entry["manager"] == MANAGER and entry["operation"] == "Apply":
            fields = _union(fields, entry["fieldsV1"])
        elif entry in hand_edits:
            fields = _union(fields, {"f:spec": entry["fieldsV1"]["f:spec"]})
        else:
            entries.append(entry)
    ours = hand_edits[0] | {"manager": MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [
        # Replaced rather than tested, so that a race is answered as a conflict.
        {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
        {"op": "replace", "path": "/metadata/managedFields", "value": [ours, *entries]},
    ]


def _union(first: Body, second: Body) -> Body:
    return {key: _union(first.get(key, {}), second.get(key, {})) for key in first | second}
