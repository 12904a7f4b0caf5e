"""What autoscaling needs beside the backlog, which is reported coarsely and is mostly zero under a trickle."""

from flowgen.api.config import SourceConfig
from flowgen.flows.resource import SCALING_SOURCES, Work
from flowgen.observability.running_flow import RunningFlow, backlog_of, copies_of

_SECONDS_UNTIL_IDLE = 60.0


class Demand:
    def __init__(self) -> None:
        self._settled = 0
        self._has_worked = False
        self._quiet_since: float | None = None

    def fields(self, now: float, flows: list[RunningFlow]) -> dict[str, object]:
        """Of the pod's report."""
        sources = [(flow, step) for flow in flows for step in flow.steps if isinstance(step.config, SourceConfig)]
        scaling = [(flow, step) for flow, step in sources if step.task_type in SCALING_SOURCES]
        backlogs = [backlog_of(*pair) for pair in scaling]
        if not scaling or None in backlogs:
            self._quiet_since = None
            return {"work": None, "partitions": None}
        copies = [copy for pair in scaling for copy in copies_of(*pair)]
        settled = sum(step.stats.acked + step.stats.nacked for _, step in scaling)
        has_work = any(backlogs) or settled != self._settled or any(inlet.unfinished for _, inlet in copies)
        self._settled = settled
        partitions = max(getattr(source, "partition_count", 0) for source, _ in copies)
        # Any other source needs a worker at all times.
        return {"work": self._work(now, has_work or len(scaling) < len(sources)), "partitions": partitions or None}

    def _work(self, now: float, has_work: bool) -> Work:
        self._has_worked |= has_work
        if has_work or self._quiet_since is None:
            self._quiet_since = now
        if now - self._quiet_since >= _SECONDS_UNTIL_IDLE:
            self._has_worked = False
            return "idle"
        return "busy" if self._has_worked else "empty"
