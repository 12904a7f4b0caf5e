"""The checks that only the operator can make. Run as a module, this is the child process that `checker` talks to."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import orjson
from pydantic import BaseModel

from flowgen.api import Finding, SourceConfig
from flowgen.flows.app_config import AppConfig, merged
from flowgen.flows.catalogue import TASK_TYPES
from flowgen.flows.checking import CheckedFlow, check_flow
from flowgen.flows.jobs import job_findings
from flowgen.flows.pod_disks import disk_findings
from flowgen.flows.replicas import replica_warnings
from flowgen.flows.resource import FlowSpec
from flowgen.flows.statefulness import keeps_state
from flowgen.flows.validation import validate
from flowgen.serving.config import HealthSettings
from flowgen.store.resources import NotText
from flowgen.tasks.core.config import GenerateConfig
from flowgen.tasks.core.cron import Cron
from flowgen_operator.autoscaling_checks import unfit_for_autoscaling
from flowgen_operator.builders.revisions import JobPlan, Needs
from flowgen_operator.names import Body, digest

_POD_CONFIG = {"host": "0.0.0.0", "health": {"port": 8081}, "stay_up": True}
# Until every node has stopped sending requests to a pod that is going.
_SERVING_CONFIG = {"shutdown_delay": "5s"}
_SECONDS_TO_EXIT = 5
# Kubernetes warns that it may never start a CronJob whose deadline is shorter.
_SHORTEST_STARTING_DEADLINE = 10


class Verdict(BaseModel):
    """`needs` and `config`, the app config for a pod, are set only when there are no errors."""

    errors: list[str]
    warnings: list[str]
    needs: Needs | None = None
    config: Body = {}
    keeps_state: bool = False


def pod_config(app_defaults: Body, own: Body) -> Body:
    config = merged(merged(_POD_CONFIG, app_defaults), own)
    default_cache, own_cache = app_defaults.get("cache", {}), own.get("cache", {})
    if own_cache.get("url", default_cache.get("url")) != default_cache.get("url"):
        for field in {"credentials_path", "domain"} - own_cache.keys():
            config["cache"].pop(field, None)  # the shared server's login and domain must not go to another
    # A url with no type is left for validation to explain; a default type would have it ignored.
    return config if "url" in config.get("cache", {}) else merged({"cache": {"type": "configmap"}}, config)


def check_spec(spec: Body, resources: dict[str, str | None], app_defaults: Body | None = None) -> Verdict:
    """A resource that is not text is None."""

    def read_resource(key: str) -> str | None:
        key = str(PurePosixPath(key))  # in the pod it is a path, so ./a.rhai finds a.rhai
        if resources.get(key, "") is None:
            raise NotText(key)
        return resources.get(key)

    config = pod_config(app_defaults or {}, spec.get("config", {}))
    validated = validate(FlowSpec, spec | {"flow": {"tasks": [None]}, "config": config})
    app = validate(AppConfig, config).value
    flow = check_flow(spec["flow"], app or AppConfig(), read_resource, imports_plugins=False)
    if flow.ok and (valid := validated.value):
        most = valid.autoscaling.max_replicas if valid.autoscaling else valid.replicas
        flow.problems += replica_warnings(flow, most) if most > 1 else ()
        flow.problems += disk_findings(flow, valid.worker)
    if flow.ok and app and validated.value and validated.value.run_as == "Job":
        flow.problems += job_findings(flow, app, validated.value.replicas)
    found = [(finding, _describe(finding, spec)) for finding in validated.findings]
    found += [(finding, _describe(finding, spec, ("flow",))) for finding in flow.problems]
    verdict = Verdict(
        errors=[text for finding, text in found if not finding.warning],
        warnings=[text for finding, text in found if finding.warning],
    )
    if verdict.errors:
        return verdict
    if any(source.listener for source in flow.sources()):
        config = merged(_SERVING_CONFIG, config)
        app = validate(AppConfig, config).value
    assert app is not None
    verdict.errors += _unfit_for_a_pod(flow, app)
    verdict.errors += unfit_for_autoscaling(flow, spec)
    verdict.warnings += _cache_warnings(flow, app)
    if not verdict.errors:
        verdict.needs, verdict.config = _needs(flow, app), config
        verdict.keeps_state = keeps_state(flow)
        if spec.get("runAs") == "Job":
            verdict.needs = verdict.needs.model_copy(update={"job": _job_plan(flow, spec)})
    return verdict


def _job_plan(flow: CheckedFlow, spec: Body) -> JobPlan:
    [source], work = flow.sources(), digest([spec["flow"], spec.get("stateId")])
    assert isinstance(source, GenerateConfig)
    if source.count or not source.cron:
        return JobPlan(work=work)
    return JobPlan(
        work=work,
        schedule=Cron(source.cron).for_kubernetes(),
        time_zone=source.timezone,
        deadline_seconds=max(math.ceil(source.catch_up), _SHORTEST_STARTING_DEADLINE),
    )


def _ports(flow: CheckedFlow, app: AppConfig) -> dict[str, int]:
    return {source.listener: app.servers()[source.listener].port for source in flow.sources() if source.listener}


def _stop_times(flow: CheckedFlow, app: AppConfig) -> list[float]:
    assert flow.settings is not None
    own = flow.settings.shutdown_timeout
    return [app.shutdown_delay, app.shutdown_timeout if own is None else own]


def _unfit_for_a_pod(flow: CheckedFlow, app: AppConfig) -> Iterator[str]:
    health = app.health or HealthSettings()
    if app.host not in ("0.0.0.0", "::"):
        yield "spec.config.host: a pod's probes and callers reach only 0.0.0.0 or ::; leave it unset"
    if health.enabled is not True:
        yield "spec.config.health.enabled: a pod's probes need this listener"
    owners: dict[int, str] = {}
    for section, port in {"health": health.port, **_ports(flow, app)}.items():
        if not isinstance(port, int) or not port:
            yield f"spec.config.{section}.port: a pod needs a fixed port"
        elif owners.setdefault(port, section) != section:
            yield f"spec.config.{section}.port: {port} is already the port of {owners[port]}"
    if any(isinstance(seconds, str) for seconds in _stop_times(flow, app)):
        yield "shutdown_delay and shutdown_timeout set the pod's grace period, so they cannot come from a variable"


def _uses_config_maps(app: AppConfig) -> bool:
    return bool(app.cache.enabled) and app.cache.type == "configmap"


def _cache_warnings(flow: CheckedFlow, app: AppConfig) -> Iterator[str]:
    for task in flow.tasks if _uses_config_maps(app) else ():
        if task.config.writes_cache(task.checking):
            yield (
                f"Task '{task.config.name}' writes to ctx.cache, which is kept in a ConfigMap: under 1 MiB, and a few "
                "writes a second. For a busy or growing cache, set spec.config.cache.type to nats."
            )


def _needs(flow: CheckedFlow, app: AppConfig) -> Needs:
    return Needs(
        ports=_ports(flow, app),
        health_port=(app.health or HealthSettings()).port,
        grace_seconds=math.ceil(sum(_stop_times(flow, app))) + _SECONDS_TO_EXIT,
        sources=sorted({task.type.label for task in flow.main_tasks() if isinstance(task.config, SourceConfig)}),
        config_map_store=_uses_config_maps(app),
    )


def _describe(finding: Finding, spec: Body, root: tuple[str, ...] = ()) -> str:
    """A Flow has no line numbers, so the place is a field path, and the task's name where there is one."""
    path = (*root, *finding.field)
    place = "spec" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    details = []
    if path[:2] == ("flow", "tasks") and len(path) > 3:
        task: Any = spec["flow"]["tasks"][path[2]][path[3]]
        details.append(f"task '{task['name']}'")
    if finding.resource:
        details.append(f"resource '{finding.resource}'")
    if finding.line and f"line {finding.line}" not in finding.message:
        details.append(f"line {finding.line}" + (f", column {finding.column}" if finding.column else ""))
    return f"{place} ({', '.join(details)}): {finding.message}" if details else f"{place}: {finding.message}"


def _serve(mebibytes: int) -> None:
    """Says when it is ready, then answers each line of JSON with another."""
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    os.dup2(2, 1)  # a library's print must not pass for an answer
    for task_type in TASK_TYPES.values():
        task_type.config_class()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # elsewhere this limit is refused or ignored
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))
    print("ready", file=answers)
    for line in sys.stdin.buffer:
        print(check_spec(**orjson.loads(line)).model_dump_json(), file=answers)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
