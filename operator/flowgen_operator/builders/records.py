"""The record of the image and defaults that a Flow runs, in a ConfigMap of its own."""

import dataclasses
from collections.abc import Mapping

from pydantic import BaseModel

from flowgen.flows.resource import ROLE_LABEL
from flowgen_operator.builders.deployments import CONTAINER_FIELDS, POD_FIELDS, build_deployment, merge_worker
from flowgen_operator.builders.revisions import Revision
from flowgen_operator.defaults import Defaults
from flowgen_operator.names import DEFAULTS_ROLE, Body, child_metadata

_FILE = "defaults.json"


class Turn(BaseModel, frozen=True):
    """A Flow has taken new defaults, and its pods have yet to turn ready on them."""

    # Only a Flow that was ready before can halt the rollout.
    was_ready: bool
    # The reason of Ready, once that has been a failure.
    failure: str | None = None


class DefaultsRecord(BaseModel, frozen=True):
    version: int = 1
    defaults: Defaults
    turn: Turn | None = None
    # What `spec.config.cache` said of the store, which tells an edit from a change of defaults.
    own_cache: Body = {}
    # Whether any revision has kept state.
    keeps_state: bool = False
    # The annotation allows one move, so that one left in place does not allow the next by surprise.
    annotation_is_spent: bool = False
    # Whether an earlier Flow of its identity has run on the store.
    is_inherited: bool = False
    # A digest of what was last noted for a later Flow, which saves reading that note.
    noted: str = ""


def record_name(flow: Body) -> str:
    return f"{flow['metadata']['name']}-flowgen-defaults"


def build_record(flow: Body, record: DefaultsRecord) -> Body:
    metadata = child_metadata(flow, record_name(flow), {ROLE_LABEL: DEFAULTS_ROLE})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": record_data(record)}


def record_data(record: DefaultsRecord) -> dict[str, str]:
    return {_FILE: record.model_dump_json()}


def stored_record(config_map: Body | None) -> DefaultsRecord | None:
    """None also for one that was damaged by hand."""
    try:
        return DefaultsRecord.model_validate_json((config_map or {}).get("data", {}).get(_FILE, ""))
    except ValueError:
        return None


def derive_worker_defaults(flow: Body, revision: Revision, deployment: Body, present: Body) -> Body:
    """Those from which the Deployment's pod template would be built again as it is.

    Where the Flow's own settings hide a default, the `present` one stands in.
    """
    own = revision.record.worker
    live = _settings_in(deployment)
    bare = dataclasses.replace(revision, record=revision.record.model_copy(update={"worker": {}}))
    built_in = _settings_in(build_deployment(flow, bare, {}))
    derived = {field: present[field] for field in own.keys() & present.keys()}
    for field, value in live.items():
        if field in ("podLabels", "podAnnotations", "nodeSelector"):
            others = own.get(field, {}) | built_in.get(field, {})
            derived[field] = {key: text for key, text in value.items() if key not in others and "kubectl." not in key}
        elif field in ("env", "volumes", "volumeMounts", "imagePullSecrets"):
            names = {item["name"] for item in built_in.get(field, [])}
            derived[field] = _before_own(field, [item for item in value if item["name"] not in names], own)
        elif field not in own and value != built_in.get(field):
            derived[field] = value
    return {field: value for field, value in derived.items() if value}


def derive_app_defaults(config: Body, own: Body) -> Body:
    """`cache` stays whole, since which of its defaults apply depends on its url."""
    return _without(config, own) | {"cache": config.get("cache", {})}


def _settings_in(deployment: Body) -> Body:
    template = deployment["spec"]["template"]
    pod = template["spec"]
    container = next(item for item in pod["containers"] if item["name"] == "worker")
    return {
        **{field: pod[field] for field in (*POD_FIELDS, "volumes", "serviceAccountName") if field in pod},
        **{field: container[field] for field in (*CONTAINER_FIELDS, "env", "volumeMounts") if field in container},
        "podLabels": template["metadata"]["labels"],
        "podAnnotations": template["metadata"].get("annotations", {}),
    }


def _before_own(field: str, items: list[Body], own: Body) -> list[Body]:
    """The fewest of the first items to which the Flow's own add the rest, in this order."""
    names = [item["name"] for item in items]
    for count in range(len(items)):
        if [item["name"] for item in merge_worker({field: items[:count]}, own)[field]] == names:
            return items[:count]
    return items


def _without(whole: Body, part: Mapping[str, object]) -> Body:
    rest = {key: value for key, value in whole.items() if key not in part}
    for key, inner in part.items():
        if isinstance(inner, dict) and isinstance(whole.get(key), dict):
            rest[key] = _without(whole[key], inner)
    return rest
