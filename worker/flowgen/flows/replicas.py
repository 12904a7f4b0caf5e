"""Warns of what goes wrong only when several workers run a flow."""

import dataclasses
from collections.abc import Iterator

from flowgen.api import Finding, SourceConfig
from flowgen.flows.checking import CheckedFlow, CheckedTask


def replica_warnings(flow: CheckedFlow, replicas: int) -> Iterator[Finding]:
    elects = flow.settings and flow.settings.require_leader_election
    for index, task in enumerate(flow.main_tasks()):
        sources = [config for config in task.checking.upstream if isinstance(config, SourceConfig)]
        if all(source.listener is None and (source.runs_once if elects is None else elects) for source in sources):
            continue
        for found in task.type.findings(_check(task, replicas)):
            yield dataclasses.replace(found, field=("tasks", index, task.type.name, *found.field))


def _check(task: CheckedTask, replicas: int) -> Iterator[Finding]:
    yield from task.config.check_replicated(task.checking, replicas)
