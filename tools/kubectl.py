"""kubectl and helm, bound to one cluster."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import yaml

from tools.processes import Argument, run, wait_for


@dataclass(frozen=True)
class Clients:
    """Each call returns what the program printed, or raises `CommandFailed` with its error."""

    kubectl_command: Sequence[Argument]
    helm_command: Sequence[Argument]
    namespace: str = "default"

    def within(self, namespace: str) -> Self:
        return replace(self, namespace=namespace)

    def kubectl(self, *arguments: Argument, input: str = "") -> str:
        return run(*self.kubectl_command, "--namespace", self.namespace, *arguments, input=input)

    def helm(self, *arguments: Argument) -> str:
        return run(*self.helm_command, "--namespace", self.namespace, *arguments)

    def apply(self, *objects: dict[str, Any]) -> str:
        return self.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(objects))

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def wait_until_established(self, *crds: str) -> None:
        """`kubectl wait` fails, rather than waits, on a CRD so new that its conditions are still null."""
        wait_for(lambda: self.kubectl("wait", "--for=condition=Established", *crds), "the CRDs to be established")
