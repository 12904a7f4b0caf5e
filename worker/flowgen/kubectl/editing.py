"""`kubectl flowgen state list`, `get`, `set` and `delete`."""

from collections.abc import Mapping, Sequence

from flowgen.errors import PermanentError
from flowgen.kubectl.commanding import run_command
from flowgen.kubectl.executing import WRONG_USAGE
from flowgen.kubectl.flow import ClusterFlow


def state_command(
    flow: ClusterFlow,
    verb: str,
    arguments: Sequence[str],
    options: Mapping[str, str | bool | None],
    new_pod: bool,
    patience: float,
) -> int:
    """An option that is None or False is left out."""
    flags = [
        name if value is True else f"{name}={value}" for name, value in options.items() if value not in (None, False)
    ]
    code = run_command(flow, ["state", verb], [*flags, "--", *arguments], {}, new_pod, patience)
    if code == WRONG_USAGE:
        raise PermanentError(f"the Flow's worker image has no `flowgen state {verb}`; give it a newer one first")
    return code
