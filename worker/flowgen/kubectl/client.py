"""The user's own kubectl. Everything reaches it as an argument or on its standard input, never through a shell."""

import json
import re
import subprocess
from collections.abc import Mapping
from typing import Any

from flowgen.errors import PermanentError

# A Kubernetes object, or a part of one, as JSON.
Body = dict[str, Any]

_FORBIDDEN = re.compile(r'User "(.*?)" cannot (\w+) resource "(.*?)" in API group "(.*?)" in the namespace "(.*?)"')


class Kubectl:
    """`flags` choose the cluster and the namespace."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        self._flags = [f"--{name}={value}" for name, value in flags.items()]
        self._namespace = flags.get("namespace")

    def namespace(self) -> str:
        return self._namespace or self.run("config", "view", "--minify", "--output=jsonpath={..namespace}") or "default"

    def start(self, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(["kubectl", *self._flags, *arguments], **streams)
        except OSError as error:
            raise PermanentError(f"cannot run kubectl, which must be on the PATH: {error.strerror}") from None

    def run(self, *arguments: str, sent: Body | None = None) -> str:
        pipe = subprocess.PIPE
        # With nothing to send, a login helper of kubectl's may use the terminal.
        with self.start(*arguments, stdin=pipe if sent else None, stdout=pipe, stderr=pipe) as process:
            try:
                output, errors = process.communicate(json.dumps(sent).encode() if sent else None)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise explained(errors.decode(errors="replace"))
        return output.decode()

    def get(self, kind: str, name: str) -> Body | None:
        found: Body | None = json.loads(self.run("get", kind, name, "--ignore-not-found", "--output=json") or "null")
        return found

    def find(self, kind: str, selector: str) -> list[Body]:
        return list(json.loads(self.run("get", kind, f"--selector={selector}", "--output=json"))["items"])


def explained(errors: str) -> PermanentError:
    """What kubectl printed when it failed."""
    if found := _FORBIDDEN.search(errors.replace('\\"', '"')):
        user, verb, resource, group, namespace = found.groups()
        kind = f"{resource}.{group}" if group else resource
        return PermanentError(f"{user} needs the right to '{verb}' {kind} in the namespace {namespace}")
    if 'have a resource type "flows"' in errors:
        return PermanentError("this cluster has no Flows; is Flowgen installed, and is this the right --context?")
    lines = [line for line in errors.splitlines() if line.strip() and not re.match(r"[EWI]\d{4} ", line)]
    return PermanentError("kubectl: " + (" ".join(lines).removeprefix("error: ") or "it failed, and gave no reason"))
