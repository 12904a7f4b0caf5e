"""Refuses code that has no sandbox when it comes from NATS, unless `flows.cache.allow_python` is set."""

from collections.abc import Collection, Iterator
from typing import Any

from flowgen.api import FieldPath, Finding
from flowgen.store.resources import python_refusal

_UNSANDBOXED = ("python", "plugin")


def refused_tasks(flow: Any) -> Iterator[Finding]:
    """For a flow from NATS. It reads the flow as written, because checking a `plugin` task would import the plugin."""
    for path, kind, _ in _tasks(flow):
        if kind in _UNSANDBOXED:
            yield Finding(python_refusal(f"this {kind} task"), path)


def refused_resources(flow: Any, from_nats: Collection[str]) -> Iterator[Finding]:
    for path, kind, fields in _tasks(flow):
        match kind, fields:
            case "python", {"code": {"resource": str(key)}} if key in from_nats:
                message = python_refusal(f"the Python code '{key}' is not in the folder of resources, so it")
                yield Finding(message, (*path, "code", "resource"))


def _tasks(holder: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str, Any]]:
    if isinstance(holder, dict):
        tasks = holder.get("tasks")
        for index, task in enumerate(tasks if isinstance(tasks, list) else ()):
            for kind, fields in task.items() if isinstance(task, dict) else ():
                yield (*path, "tasks", index, kind), kind, fields
        if not path:
            yield from _tasks(holder.get("dead_letter"), ("dead_letter",))
