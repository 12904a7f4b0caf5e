"""What a Flow's workers report, each pod in its own entry of a status ConfigMap."""

from pydantic import ValidationError

from flowgen.flows.resource import PodReport, ReportedProblem
from flowgen_operator.api import Api
from flowgen_operator.names import Body, key_of
from flowgen_operator.pods import is_live


async def collect_reports(api: Api, status_objects: list[Body], pods: list[Body]) -> dict[str, PodReport]:
    """By pod. Removes the reports of pods that are gone, so `pods` must have been listed after they were read."""
    live = {pod["metadata"]["name"] for pod in pods if is_live(pod)}
    found: dict[str, PodReport] = {}
    for status in status_objects:
        reports = status.get("data", {})
        if gone := reports.keys() - live:
            await api.merge("ConfigMap", key_of(status), {"data": dict.fromkeys(gone)})
        found |= {name: _parsed(reports[name]) for name in reports.keys() & live}
    return found


def _parsed(report: str) -> PodReport:
    try:
        return PodReport.model_validate_json(report)
    except ValidationError:
        message = "the operator cannot read this worker's report; run both of the same release"
        return PodReport(problems=[ReportedProblem(task="", reason="UnreadableReport", message=message)])
