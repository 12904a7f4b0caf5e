"""Why a flow cannot be autoscaled as its spec asks."""

from collections.abc import Iterator

from flowgen.api import SourceConfig
from flowgen.flows.checking import CheckedFlow
from flowgen.flows.resource import SCALING_SOURCES
from flowgen_operator.names import Body


def unfit_for_autoscaling(flow: CheckedFlow, spec: Body) -> Iterator[str]:
    if (settings := spec.get("autoscaling")) is None:
        return
    if spec.get("runAs") == "Job":
        yield "spec.autoscaling: a Flow with runAs: Job has no replicas to scale; remove one of the two"
        return
    sources = [task for task in flow.main_tasks() if isinstance(task.config, SourceConfig)]
    others = [task for task in sources if task.type.name not in SCALING_SOURCES]
    named = ", ".join(f"'{task.config.name}' ({task.type.label})" for task in others)
    if len(others) == len(sources):
        yield (
            f"spec.autoscaling: it needs the backlog of a {' or '.join(SCALING_SOURCES)} task, and this flow's "
            f"sources are {named}; use spec.replicas instead"
        )
    elif others and settings.get("minReplicas") == 0:
        yield f"spec.autoscaling.minReplicas: must be at least 1, since a worker has to be running for {named}"
    if flow.settings and flow.settings.require_leader_election and settings["maxReplicas"] > 1:
        yield "spec.autoscaling.maxReplicas: must be 1, since with require_leader_election only one worker reads"
