"""`kubectl flowgen state copy`: from the store that a Flow remembers to the operator's present one."""

import copy
import json
from pathlib import PurePosixPath

from flowgen.errors import PermanentError
from flowgen.flows.resource import CREDENTIALS_DIRECTORY, STORE_ANNOTATION
from flowgen.kubectl.client import Body
from flowgen.kubectl.executing import WRONG_USAGE, execute, flow_arguments
from flowgen.kubectl.flow import ClusterFlow, has_ended
from flowgen.kubectl.temporary_pod import temporary_pod

_CONFIG = "next-store.yaml"
_VOLUME = "flowgen-next-store"
_LOGIN_DIRECTORY = "/etc/flowgen/next-store"


def copy_state(flow: ClusterFlow, overwrite: bool, take_over: str | None, patience: float) -> int:
    if "nextStore" not in flow.status:
        raise PermanentError(f"the Flow '{flow.name}' has no store to move to: its status has no nextStore")
    patch = f"kubectl -n {flow.body['metadata']['namespace']} patch flow {flow.name} --type=merge -p"
    # A worker with no lease still writes to the cache.
    if not flow.spec.get("suspend"):
        raise PermanentError(f"""suspend the Flow first: {patch} '{{"spec":{{"suspend":true}}}}'""")
    if left := [pod["metadata"]["name"] for pod in flow.pods() if not has_ended(pod)]:
        raise PermanentError(f"workers may still write state, so wait until these have gone: {', '.join(left)}")

    template, cache = _with_login(flow.pod_template(), flow.status["nextStore"])
    arguments = ["state", "copy", *flow_arguments(template["spec"]), f"--to={_CONFIG}", *["--overwrite"] * overwrite]
    arguments += [f"--take-over={take_over}"] if take_over else []
    with temporary_pod(flow, template, "copy", patience) as pod:
        code = execute(flow.kubectl, pod, arguments, {_CONFIG: json.dumps({"cache": cache}).encode()})
    if code == WRONG_USAGE:
        raise PermanentError("the Flow's worker image has no `flowgen state copy`; give it a newer one first")
    if code == 0:
        print(f"Now annotate the Flow with {STORE_ANNOTATION}=current, and resume it.")
    return code


def _with_login(template: Body, store: Body) -> tuple[Body, Body]:
    """The template with the store's Secret in a folder of its own, and the `cache` section that points there."""
    template, cache = copy.deepcopy(template), dict(store["cache"])
    if login := store.get("credentials"):
        secret = login["secret"]
        usual = login.get("mountPath", f"{CREDENTIALS_DIRECTORY}/{secret}")
        folder = PurePosixPath(_LOGIN_DIRECTORY, secret)
        file = PurePosixPath(CREDENTIALS_DIRECTORY, cache["credentials_path"])
        cache["credentials_path"] = str(folder / file.relative_to(usual))
        # Optional, so that a missing Secret fails at once with its name, and does not hold up the pod.
        template["spec"]["volumes"].append({"name": _VOLUME, "secret": {"secretName": secret, "optional": True}})
        for container in template["spec"]["containers"]:
            container["volumeMounts"].append({"name": _VOLUME, "mountPath": str(folder), "readOnly": True})
    return template, cache
