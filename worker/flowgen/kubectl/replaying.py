"""`kubectl flowgen replay`."""

import os
from pathlib import Path

from flowgen.cli.replay import SCHEMES
from flowgen.errors import PermanentError
from flowgen.kubectl.executing import execute, flow_arguments
from flowgen.kubectl.flow import ClusterFlow, is_ready
from flowgen.kubectl.temporary_pod import temporary_pod
from flowgen.replay.stores import files_in

# A file that is in the pod already, as on a volume that the flow writes its letters to.
_IN_POD = "pod:"


def replay(flow: ClusterFlow, letters: list[str], options: list[str], new_pod: bool, patience: float) -> int:
    there = [text.removeprefix(_IN_POD) for text in letters if text.startswith((*SCHEMES, _IN_POD))]
    here = files_in([Path(text) for text in letters if not text.startswith((*SCHEMES, _IN_POD))])
    for path in here:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise PermanentError(f"{path} is not a file that can be read")
    files = {_name_in_pod(path): path for path in here}
    if len(files) < len(here):
        raise PermanentError("two of the files would have one name in the pod; name each file once, by its full path")
    given = [*options, "--", *files, *there]

    ready = [] if new_pod else list(filter(is_ready, flow.pods()))
    # The pod of a Job may end in the middle of the replay.
    if pod := next((pod for pod in ready if pod["spec"]["restartPolicy"] == "Always"), None):
        return execute(flow.kubectl, pod["metadata"]["name"], ["replay", *flow_arguments(pod["spec"]), *given], files)
    template = flow.pod_template()
    with temporary_pod(flow, template, "replay", patience) as name:
        return execute(flow.kubectl, name, ["replay", *flow_arguments(template["spec"]), *given], files)


def _name_in_pod(path: Path) -> str:
    """Its own path, so that a letter that fails again is named as the user knows it. It stays below the folder."""
    whole = path.resolve() if ".." in path.parts else path
    return whole.relative_to(whole.anchor).as_posix()
