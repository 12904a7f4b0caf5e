"""What `flowgen run --once` asks of a worker's `generate` tasks."""

from dataclasses import dataclass, field


@dataclass
class Once:
    """One for the whole worker. Without `--once` it is empty."""

    # By the flow's identity and the task's name: whether that task has done what was asked.
    done: dict[tuple[str, str], bool] = field(default_factory=dict)
    # In a pod that a CronJob started on schedule, the time that the run is for.
    scheduled_time: float | None = None
    # A Job makes all of its counted runs, also those that an interval or a cron spaces out.
    finishes_counts: bool = False
