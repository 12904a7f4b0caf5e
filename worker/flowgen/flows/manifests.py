"""Turns a flow file into a Flow with its ConfigMaps, and works out what else it needs from a cluster."""

import base64
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter

from flowgen.errors import PermanentError
from flowgen.events import templates
from flowgen.flows.loading import LoadedFlow
from flowgen.flows.resource import (
    API_VERSION,
    CREDENTIALS_DIRECTORY,
    KIND,
    MAX_NAME_LENGTH,
    MAX_RESOURCE_SOURCES,
    RESOURCES_ROLE,
    ROLE_LABEL,
)
from flowgen.flows.schemas import flow_schema
from flowgen.flows.structural import INT_OR_STRING, Schema, structural
from flowgen.settings import VERBATIM, Settings, template_mode
from flowgen.store.resources import DirectoryResources, NotText

_CONFIG_MAP_BYTES = 2**20
# Without --server-side, kubectl copies each object into an annotation, and those may hold 256 KiB.
_ANNOTATION_BYTES = 240_000
_ENTRY_NAME = re.compile(r"(?!\.\.)[-._a-zA-Z0-9]{1,253}")
_SCALARS: dict[str, type] = {"integer": int, "number": float, "boolean": bool}
# A Secret mounted on one of these would hide what the worker itself needs.
_IN_SECRETS = ("credentials_path", "ca_certificate_path")
_SYSTEM_FOLDERS = {"/", "/etc", "/etc/flowgen", "/opt", "/usr", "/var", "/run", "/tmp"}


@dataclass
class Shipment:
    objects: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def ship(flow: LoadedFlow, resources: Path | None) -> Shipment:
    shipment = Shipment()
    name = _object_name(flow.file.stem)
    spec = {"flow": _conform(flow.checked.raw, structural(flow_schema()), "flow")}
    named = _named_resources(flow, resources)
    if sources := _add_config_maps(shipment, name, named | _other_resources(shipment, flow, resources)):
        spec["resourcesFrom"] = sources
    values = [item for task in flow.checked.tasks for item in _templated_values(task.config)]
    paths = {value for field_name, value in values if field_name in _IN_SECRETS and value}
    if credentials := _credentials(shipment, name, sorted(paths)):
        spec["credentials"] = credentials
    texts = templates.sources_in([*(value for _, value in values), *named.values()])
    if variables := sorted({variable for text in texts for variable in templates.variables_in(text)}):
        shipment.notes.append(f"Set these variables in spec.worker.env or envFrom: {', '.join(variables)}")
    shipment.objects.append({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec})
    if _holds_null(spec) or any(_json_size(body) > _ANNOTATION_BYTES for body in shipment.objects):
        harm = "drops the nulls in this flow" if _holds_null(spec) else "refuses objects this large"
        shipment.notes.append(f"Apply this with `kubectl apply --server-side`: a plain apply {harm}.")
    return shipment


def _object_name(text: str) -> str:
    name = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    return (name if name[:1].isalpha() else f"flow-{name}")[:MAX_NAME_LENGTH].rstrip("-")


def _conform(value: Any, schema: Schema, place: str) -> Any:
    """A flow file may say "5" for 5 and 5 for "5". The API server wants each value in its declared type."""
    kind = schema.get("type")
    if kind == "array":
        return [_conform(item, schema["items"], f"{place}[{index}]") for index, item in enumerate(value)]
    if kind == "object" and isinstance(value, dict):
        members = {key: schema.get("properties", {}).get(key, schema.get("additionalProperties")) for key in value}
        return {
            key: item if members[key] is None else _conform(item, members[key], f"{place}.{key}")
            for key, item in value.items()
            if item is not None or members[key] is None
        }
    if kind is None and INT_OR_STRING not in schema:
        return value
    if isinstance(value, str) and "{{" in value and (kind != "string" or "enum" in schema):
        raise PermanentError(f"{place}: in a Flow, only a field of free text can hold a placeholder; write the value")
    if kind == "string":
        return value if isinstance(value, str) else json.dumps(value)
    if kind is None and isinstance(value, str) and re.search(schema.get("pattern", ""), value):
        return value
    return TypeAdapter(_SCALARS[kind or "integer"]).validate_python(value)


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict):
        return any(item is None or _holds_null(item) for item in value.values())
    return isinstance(value, list) and any(map(_holds_null, value))


def _json_size(value: object) -> int:
    # kubectl spells each of these as a six-character escape.
    text = json.dumps(value, ensure_ascii=False)
    return len(text.encode()) + 5 * sum(map(text.count, "<>&"))


def _named_resources(flow: LoadedFlow, folder: Path | None) -> dict[str, str | bytes]:
    keys = sorted({key for task in flow.checked.tasks for key in task.config.resource_keys(task.checking)})
    if folder is None:
        if keys:
            raise PermanentError(f"the flow needs the resource '{keys[0]}'; name its folder with --resources")
        return {}
    return {str(PurePosixPath(key)): _content(DirectoryResources(folder), key) for key in keys}


def _content(resources: DirectoryResources, key: str) -> str | bytes:
    try:
        return resources.read(key) or ""
    except NotText:
        return resources.read_bytes(key) or b""


def _other_resources(shipment: Shipment, flow: LoadedFlow, folder: Path | None) -> dict[str, str]:
    """The whole folder, if a task picks resources while it runs."""
    if not any(task.config.reads_any_resource(task.checking) for task in flow.checked.tasks):
        return {}
    if folder is None:
        raise PermanentError("the flow reads resources while it runs; name their folder with --resources")
    texts = {}
    for key in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()):
        if any(part.startswith(".") for part in key.split("/")):
            continue
        try:
            _check_fits(key, text := DirectoryResources(folder).read(key) or "")
            texts[key] = text
        except PermanentError as error:
            shipment.notes.append(f"Left out, since {error}.")
    return texts


def _check_fits(key: str, text: str | bytes) -> None:
    name = key.rpartition("/")[2]
    if not _ENTRY_NAME.fullmatch(name):
        raise PermanentError(f"the resource '{key}' cannot be in a ConfigMap, whose names have only A-Z a-z 0-9 - _ .")
    if len(name) + len(text.encode() if isinstance(text, str) else text) > _CONFIG_MAP_BYTES:
        raise PermanentError(f"the resource '{key}' is larger than the 1 MiB that a ConfigMap holds")


def _add_config_maps(shipment: Shipment, flow_name: str, texts: dict[str, str | bytes]) -> list[dict[str, str]]:
    """One for each folder, or more where a plain `kubectl apply` would find one too large."""
    folders: dict[tuple[str, str], dict[str, str]] = {}
    for key, text in sorted(texts.items()):
        _check_fits(key, text)
        folder, slash, entry = key.rpartition("/")
        section, value = ("data", text) if isinstance(text, str) else ("binaryData", base64.b64encode(text).decode())
        folders.setdefault((folder + slash, section), {})[entry] = value
    sources = []
    taken: set[str] = set()
    for (prefix, section), entries in folders.items():
        for data in _packed(entries):
            name = _unused(f"{flow_name}-{_object_name(prefix or 'resources')}", taken)
            metadata = {"name": name, "labels": {ROLE_LABEL: RESOURCES_ROLE}}
            shipment.objects.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, section: data})
            sources.append({"configMap": name, "prefix": prefix} if prefix else {"configMap": name})
    if len(sources) > MAX_RESOURCE_SOURCES:
        raise PermanentError(f"the resources need {len(sources)} ConfigMaps; a Flow takes {MAX_RESOURCE_SOURCES}")
    return sources


def _packed(entries: dict[str, str]) -> Iterator[dict[str, str]]:
    data: dict[str, str] = {}
    room = _ANNOTATION_BYTES - 1000
    for name, text in entries.items():
        size = _json_size({name: text})
        if data and size > room:
            yield data
            data, room = {}, _ANNOTATION_BYTES - 1000
        data[name] = text
        room -= size
    yield data


def _unused(name: str, taken: set[str]) -> str:
    candidates = (name if number == 1 else f"{name}-{number}" for number in range(1, len(taken) + 2))
    taken.add(chosen := next(candidate for candidate in candidates if candidate not in taken))
    return chosen


def _templated_values(value: Any) -> Iterator[tuple[str, Any]]:
    """The name and value of each field, at any depth, in which a placeholder counts."""
    if isinstance(value, Settings):
        for name, item in value:
            if template_mode(type(value), name) == VERBATIM:
                yield from _templated_values(item)
            else:
                yield name, item
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _templated_values(item)


def _credentials(shipment: Shipment, flow_name: str, paths: Iterable[str]) -> list[dict[str, str]]:
    """One Secret for each folder that holds credentials files. A path that ends with a slash is such a folder."""
    folders: dict[PurePosixPath, list[str]] = {}
    for written in paths:
        path = PurePosixPath(CREDENTIALS_DIRECTORY, written)
        unplaceable = "{{" in written or written.startswith("~") or ".." in path.parts
        folder, file = (path, "") if written.endswith("/") else (path.parent, path.name)
        if unplaceable or str(folder) in _SYSTEM_FOLDERS or not _ENTRY_NAME.fullmatch(path.name):
            shipment.notes.append(f"Mount the file {written} yourself, or use a credentials_path like api/login.json.")
        else:
            folders.setdefault(folder, []).append(file)
    sources = []
    taken: set[str] = set()
    for folder, files in folders.items():
        name = _object_name(folder.name)
        if folder == PurePosixPath(CREDENTIALS_DIRECTORY, name):
            sources.append({"secret": name})
        else:
            name = _unused(f"{flow_name}-{name}", taken)
            sources.append({"secret": name, "mountPath": str(folder)})
        local = folder.relative_to(CREDENTIALS_DIRECTORY) if folder.is_relative_to(CREDENTIALS_DIRECTORY) else folder
        options = shlex.join(f"--from-file={local / file}" for file in files)
        shipment.notes.append(f"Create the Secret '{name}': kubectl create secret generic {name} {options}")
    return sources
