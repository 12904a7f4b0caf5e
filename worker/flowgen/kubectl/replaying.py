"""`kubectl flowgen replay`."""

import os
from pathlib import Path

from flowgen.cli.replay import SCHEMES
from flowgen.errors import PermanentError
from flowgen.kubectl.commanding import run_command
from flowgen.kubectl.flow import ClusterFlow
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
    return run_command(flow, ["replay"], [*options, "--", *files, *there], files, new_pod, patience)


def _name_in_pod(path: Path) -> str:
    """Its own path, so that a letter that fails again is named as the user knows it. It stays below the folder."""
    whole = path.resolve() if ".." in path.parts else path
    return whole.relative_to(whole.anchor).as_posix()
