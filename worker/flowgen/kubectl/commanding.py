"""Chooses where a command of `flowgen` runs for a Flow: in a ready worker, or else in a pod of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from flowgen.kubectl.executing import execute, flow_arguments
from flowgen.kubectl.flow import ClusterFlow, is_ready
from flowgen.kubectl.temporary_pod import temporary_pod


def run_command(
    flow: ClusterFlow,
    command: Sequence[str],
    given: Sequence[str],
    files: Mapping[str, Path],
    new_pod: bool,
    patience: float,
) -> int:
    """The Flow's manifest and folders go between `command` and `given`. Gives the exit code."""
    ready = [] if new_pod else list(filter(is_ready, flow.pods()))
    # The pod of a Job may end in the middle of the command.
    if pod := next((pod for pod in ready if pod["spec"]["restartPolicy"] == "Always"), None):
        return execute(flow.kubectl, pod["metadata"]["name"], [*command, *flow_arguments(pod["spec"]), *given], files)
    template = flow.pod_template()
    with temporary_pod(flow, template, command[0], patience) as name:
        return execute(flow.kubectl, name, [*command, *flow_arguments(template["spec"]), *given], files)
