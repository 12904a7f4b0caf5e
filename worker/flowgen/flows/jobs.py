"""Whether a flow can run as a Job or a CronJob, and on which schedule."""

from collections.abc import Iterator

from flowgen.api import Finding
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import CheckedFlow
from flowgen.tasks.core.config import GenerateConfig
from flowgen.tasks.core.cron import Cron

_INSTEAD = "or use runAs: Deployment"


def job_findings(flow: CheckedFlow, app: AppConfig, replicas: int) -> Iterator[Finding]:
    """For a sound flow with `runAs: Job`."""
    sources = flow.sources()
    if len(sources) != 1 or not isinstance(source := sources[0], GenerateConfig):
        named = ", ".join(f"'{task.config.name}' ({task.type.label})" for task in flow.tasks if task.config in sources)
        yield Finding(f"runAs: Job needs a flow whose one source is generate, and this has {named}", ("tasks",))
        return
    place = ("tasks", [task.config for task in flow.tasks].index(source), "generate")
    if not source.count:
        yield from (Finding(message, (*place, field)) for field, message in _schedule_errors(source))
    if replicas > 1:
        yield Finding(f"runAs: Job runs one pod at a time, so replicas: {replicas} has no effect", warning=True)
    # In a pod, the default is not memory.
    if not app.cache.enabled or (app.cache.type == "memory" and "type" in app.cache.model_fields_set):
        message = "with its state in memory, each pod of this Job starts afresh, and no lease keeps two runs apart"
        yield Finding(message, warning=True)


def _schedule_errors(source: GenerateConfig) -> Iterator[tuple[str, str]]:
    if not source.cron:
        yield "interval", f"a CronJob cannot keep an interval; write it as cron, add a count, {_INSTEAD}"
    elif variables := [name for name in ("cron", "timezone", "catch_up") if "{{" in str(getattr(source, name))]:
        yield variables[0], f"a CronJob's schedule cannot come from a variable; write the value, {_INSTEAD}"
    else:
        try:
            Cron(source.cron).for_kubernetes()
        except ValueError as error:
            yield "cron", f"a CronJob cannot express {error}; change the expression, {_INSTEAD}"
