"""A revision: one version of a Flow with a copy of its resources, in immutable ConfigMaps named by hash.

Its main ConfigMap holds the manifest that workers run, and a record of all else that their pods are built from. So the
operator can keep running, scaling and repairing a revision after the Flow has been edited into something invalid.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel, Field

from flowgen.flows.resource import API_VERSION, KIND, ROLE_LABEL
from flowgen_operator.names import REVISION_ROLE, Body, child_metadata, digest, key_of
from flowgen_operator.resources import Bundle

MANIFEST_FILE = "flow.yaml"
_RECORD_FILE = "revision.json"


class JobPlan(BaseModel, frozen=True):
    """How a flow with `runAs: Job` runs. Without a schedule, it is a Job."""

    # A hash of the flow and its identity. Neither an image nor a setting makes a finished count new work.
    work: str
    schedule: str | None = None
    time_zone: str = "UTC"
    deadline_seconds: int = 0


class Needs(BaseModel, frozen=True):
    """What a checked flow asks of its pods."""

    # By the name of the listener in the app config.
    ports: dict[str, int]
    health_port: int
    grace_seconds: int
    sources: list[str]
    config_map_store: bool = False
    # Left out when unset, so that the revisions of other Flows keep their hashes.
    job: JobPlan | None = Field(None, exclude_if=lambda job: job is None)


class Record(BaseModel, frozen=True):
    version: int = 1
    needs: Needs
    state_id: str | None = None
    worker: Body
    credentials: list[Body]
    # For each copy of a resource ConfigMap, the resource key of each entry.
    resources: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Revision:
    id: str
    config_map: str
    record: Record

    def config_maps(self) -> list[str]:
        return [self.config_map, *self.record.resources]


def build_revision(flow: Body, config: Body, needs: Needs, bundles: list[Bundle]) -> tuple[Revision, list[Body]]:
    """`config` is the app config for a pod. `replicas`, `suspend` and `keepState` are left out, and roll nothing."""
    metadata, spec = flow["metadata"], flow["spec"]
    copies: dict[str, Body] = {}
    resources: dict[str, dict[str, str]] = {}
    for bundle in bundles:
        name = _name(flow, digest([metadata["uid"], bundle.prefix, bundle.data, bundle.binary_data]))
        copies[name] = _config_map(flow, name, data=bundle.data, binaryData=bundle.binary_data)
        resources[name] = bundle.paths()
    record = Record(
        needs=needs,
        state_id=spec.get("stateId"),
        worker=spec.get("worker", {}),
        credentials=spec.get("credentials", []),
        resources=resources,
    )
    manifest = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {key: metadata[key] for key in ("name", "namespace", "uid")},
        "spec": {key: spec[key] for key in ("flow", "stateId") if key in spec} | {"config": config},
    }
    data = {
        # JSON is YAML, and unlike a YAML library's output it stays the same from release to release.
        MANIFEST_FILE: json.dumps(manifest, indent=1, sort_keys=True),
        _RECORD_FILE: json.dumps(record.model_dump(), sort_keys=True),
    }
    revision_id = digest(data)
    name = _name(flow, revision_id)
    stored = Revision(revision_id, name, Record.model_validate_json(data[_RECORD_FILE]))
    return stored, [*copies.values(), _config_map(flow, name, data=data)]


def stored_revision(flow: Body, revision_id: str | None, config_maps: Mapping[str, Body]) -> Revision | None:
    name = _name(flow, revision_id or "")
    if not revision_id or name not in config_maps:
        return None
    return Revision(revision_id, name, Record.model_validate_json(config_maps[name]["data"][_RECORD_FILE]))


def stored_revisions(flow: Body, config_maps: Mapping[str, Body]) -> list[Revision]:
    """A revision's main ConfigMap is named after the hash of its data, and a copy of resources is not."""
    found = []
    for name, config_map in config_maps.items():
        if digest(config_map.get("data")) == (revision_id := name.rpartition("-")[2]):
            found.append(stored_revision(flow, revision_id, config_maps))
    return list(filter(None, found))


def identity_of(flow: Body, revision: Revision) -> str:
    return revision.record.state_id or str(key_of(flow))


def _name(flow: Body, content_hash: str) -> str:
    return f"{flow['metadata']['name']}-{content_hash}"


def _config_map(flow: Body, name: str, **content: dict[str, str]) -> Body:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": child_metadata(flow, name, {ROLE_LABEL: REVISION_ROLE}),
        "immutable": True,
        **{field: entries for field, entries in content.items() if entries},
    }
