"""Whether a flow would notice if its store were swapped for an empty one."""

from flowgen.flows.checking import CheckedFlow

# The first two record what they have synced. What the code of the others does cannot be told for certain.
_STATEFUL_TYPES = ("git_sync", "oci_sync", "python", "plugin")


def tasks_with_positions(flow: CheckedFlow) -> list[str]:
    """Those that would repeat or skip work if they forgot their place. A schedule just starts again."""
    return [
        task.config.name
        for task in flow.tasks
        if task.config.position_key_prefix()
        or (task.type.name != "generate" and getattr(task.config, "runs_once", False))
    ]


def keeps_state(flow: CheckedFlow) -> bool:
    assert flow.settings is not None
    return (
        bool(flow.settings.require_leader_election)
        or any(source.runs_once for source in flow.sources())
        or any(
            task.type.name in _STATEFUL_TYPES
            or task.config.writes_cache(task.checking)
            or getattr(task.config, "incremental", None) is not None
            or getattr(task.config, "start_at", None) == "new"
            for task in flow.tasks
        )
    )
