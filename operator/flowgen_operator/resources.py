"""The resources of a Flow, read from the ConfigMaps that `resourcesFrom` names."""

import base64
from dataclasses import dataclass
from pathlib import PurePosixPath

from flowgen.clients.text_files import text_of_file
from flowgen.flows.resource import RESOURCES_ROLE, ROLE_LABEL
from flowgen_operator.api import Api
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.names import Body, Key


@dataclass(frozen=True)
class Bundle:
    """The entries of one ConfigMap. An entry's resource key is `prefix` and then its name."""

    config_map: str
    prefix: str
    data: dict[str, str]
    binary_data: dict[str, str]

    def paths(self) -> dict[str, str]:
        return {name: self.prefix + name for name in sorted({*self.data, *self.binary_data})}


def sources_of(flow: Body) -> list[Key]:
    return [Key(flow["metadata"]["namespace"], item["configMap"]) for item in flow["spec"].get("resourcesFrom", [])]


async def read_bundles(api: Api, flow: Body) -> list[Bundle]:
    bundles = []
    for key, source in zip(sources_of(flow), flow["spec"].get("resourcesFrom", []), strict=True):
        found = await api.get("ConfigMap", key)
        if found is None:
            raise Blocked(Reason.RESOURCES_UNAVAILABLE, f"The ConfigMap '{key.name}' of resourcesFrom does not exist.")
        if found["metadata"].get("labels", {}).get(ROLE_LABEL) != RESOURCES_ROLE:
            raise Blocked(
                Reason.RESOURCES_UNAVAILABLE,
                f"The ConfigMap '{key.name}' lacks the label that lets the operator see its edits. Add it: "
                f"kubectl label configmap {key.name} -n {key.namespace} {ROLE_LABEL}={RESOURCES_ROLE}",
            )
        bundles.append(Bundle(key.name, source.get("prefix", ""), found.get("data", {}), found.get("binaryData", {})))
    _refuse_clashes(bundles)
    return [bundle for bundle in bundles if bundle.paths()]


def texts_of(bundles: list[Bundle]) -> dict[str, str | None]:
    """Each resource as a worker would read it from its file, or None if it is not text."""
    texts: dict[str, str | None] = {}
    for bundle in bundles:
        for name, path in bundle.paths().items():
            texts[path] = (
                bundle.data[name].removeprefix("\ufeff") if name in bundle.data else _text(bundle.binary_data[name])
            )
    return texts


def _text(encoded: str) -> str | None:
    """kubectl puts a UTF-16 file among the binary data."""
    try:
        return text_of_file(base64.b64decode(encoded))
    except UnicodeDecodeError:
        return None


def _refuse_clashes(bundles: list[Bundle]) -> None:
    origins: dict[str, str] = {}
    for bundle in bundles:
        for path in bundle.paths().values():
            if path in origins:
                both = f"'{origins[path]}' and '{bundle.config_map}'"
                raise Blocked(Reason.INVALID_FLOW, f"The resource '{path}' comes from both the ConfigMaps {both}.")
            origins[path] = bundle.config_map
    for path in origins:
        for folder in map(str, PurePosixPath(path).parents):
            if folder in origins:
                raise Blocked(Reason.INVALID_FLOW, f"'{folder}' is both a resource and the folder of '{path}'.")
