"""The `flow` of a flow file. Each task is checked against its own model, which the catalogue finds."""

from typing import Annotated, Any, Literal

from flowgen.settings import VERBATIM, OptionalDuration, Settings, option, required

MAX_TASKS = 128


class DeadLetterSettings(Settings):
    """Where a message goes that keeps failing."""

    after: int = option(3, "The deliveries that a message may fail on its own.", ge=1)
    during_outage: Literal["letter", "wait"] = option(
        "letter", "With wait, a transient failure counts only while its task works for other messages."
    )
    tasks: Annotated[list[Any], VERBATIM] = required(
        "The chain that takes its letter, written like the flow's tasks.", min_length=1, max_length=MAX_TASKS
    )


class FlowSettings(Settings):
    """A graph of tasks."""

    tasks: Annotated[list[Any], VERBATIM] = required(
        "The tasks, each a map with one key: its type.", min_length=1, max_length=MAX_TASKS
    )
    name: str | None = option(None, "The name in logs and metrics; by default the file's or the Flow's.")
    labels: Annotated[dict[str, Any], VERBATIM] = option({}, "Free-form notes, such as a description and tags.")
    require_leader_election: bool | None = option(
        None,
        "True runs every source but the serving ones on one replica, false runs all on each replica; "
        "unset, only sources that would repeat themselves run on one.",
    )
    dead_letter: DeadLetterSettings | None = option(None, "Where a message goes that keeps failing.")
    parallel_instances: int = option(1, "Copies of the graph in each worker.", ge=1, le=256)
    shutdown_timeout: OptionalDuration = option(None, "How long a stop may take; by default the app's.")
