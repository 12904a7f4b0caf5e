"""Reads successes and failures from the counters of one source or one task, and says when the failures prevail."""

from collections.abc import Sequence

from flowgen.api.config import SourceConfig
from flowgen.api.task import Batcher
from flowgen.engine.graph import Step
from flowgen.engine.processing import ProcessorNode
from flowgen.observability.running_flow import RunningFlow, backlog_of, copies_of, schedules_of
from flowgen.observability.tally import SECONDS_OF_PATIENCE, Tally

Found = tuple[str, str]  # the task at fault, and what to tell the flow's owner

# What one failure adds to a streak with no success, which counts once it reaches 1. Ten permanent failures are needed
# where they may well be the fault of the input, as with a few bad callers.
_OF_TWO, _OF_THREE, _OF_TEN = 0.5, 0.34, 0.1
# A task that has had nothing to do for this long is cleared by a success elsewhere in the flow.
_SECONDS_TO_FORGET = 60.0
_SECONDS_OF_A_STEADY_SCHEDULE = 5.0
# With a backlog of no more than this, messages that fail again and again hold up nothing.
_FEW_STRAGGLERS = 5


def _almost_all() -> Tally:
    return Tally(share=0.95, share_to_clear=0.9)


def _most() -> Tally:
    return Tally(share=0.5, share_to_clear=0.4)


class SourceOutcomes:
    def __init__(self, step: Step) -> None:
        assert isinstance(step.config, SourceConfig)
        self._step = step
        self._serves = step.config.listener is not None
        self._failures, self._losses = _almost_all(), _most()
        self._seen = (0, 0, 0, 0, 0)
        self._overtaken = 0
        self._is_schedule = False

    def count(self, now: float, flow: RunningFlow) -> bool:
        """Returns whether a message has been delivered since the last time."""
        stats = self._step.stats
        counts = (stats.acked, stats.nacked, stats.failed_transiently, stats.dead_lettered, stats.dropped)
        if counts == self._seen and self._failures.is_at_rest and self._losses.is_at_rest:
            return False
        acked, failed, transient, letters, dropped = (new - old for new, old in zip(counts, self._seen, strict=True))
        self._seen = counts
        delivered = acked - letters
        schedules = schedules_of(flow, self._step)
        self._is_schedule |= bool(schedules)
        if self._is_schedule:
            # Only its last run counts.
            has_failed = failed > 0 and any(schedule.last_run_failed for schedule in schedules)
            self._failures.add(now, delivered, 0, 0.0)
            self._failures.add(now, 0, 0, float(has_failed))
        elif self._serves:
            self._failures.add(now, delivered, failed, transient * _OF_THREE + (failed - transient) * _OF_TEN)
        else:
            failed -= self._count_stragglers(flow)
            # A message that has become a letter, or was dropped, has stopped failing.
            self._failures.add(now, acked + dropped, failed, failed * _OF_TWO)
            self._losses.add(now, delivered, letters + dropped, (letters + dropped) * _OF_THREE)
        return delivered > 0

    def is_rare_schedule(self, flow: RunningFlow) -> bool:
        """Whether each of its runs is news. A schedule that runs every second or so is only a steady flow."""
        return any(schedule.period > _SECONDS_OF_A_STEADY_SCHEDULE for schedule in schedules_of(flow, self._step))

    def forget_if_handed_over(self, now: float, flow: RunningFlow) -> bool:
        """Where another replica has taken over what failed here, no success of this one's would ever follow."""
        inlets = [inlet for _, inlet in copies_of(flow, self._step)]
        if any(inlet.unfinished for inlet in inlets):
            return False
        if flow.leader is not None and all(inlet.exhausted for inlet in inlets):
            self._losses = _most()
        elif now - self._failures.last_bad_at < SECONDS_OF_PATIENCE or backlog_of(flow, self._step) != 0:
            return False
        self._failures = _almost_all()
        return True

    def losing(self) -> Found | None:
        stats = self._step.stats
        if not self._losses.is_bad or stats.last_loss is None:
            return None
        fate = "become dead letters" if stats.dead_lettered >= stats.dropped else "are dropped"
        return stats.last_loss.task, f"Most messages {fate}: {stats.last_loss.message}"

    def failing(self) -> Found | None:
        if not self._failures.is_bad or (failure := self._step.stats.last_failure) is None:
            return None
        what = "The last run failed" if self._is_schedule else "Requests fail" if self._serves else "Messages fail"
        return failure.task, f"{what}: {failure.message}"

    def _count_stragglers(self, flow: RunningFlow) -> int:
        """Failures of the odd bad message that others have passed. In a quiet flow they would outnumber the rest."""
        overtaken, self._overtaken = self._step.stats.overtaken - self._overtaken, self._step.stats.overtaken
        backlog = backlog_of(flow, self._step) if overtaken else None
        return overtaken if backlog is not None and backlog <= _FEW_STRAGGLERS else 0


class TaskOutcomes:
    """It sees what a source cannot: attempts that are retried, and a sink that fails behind a filter."""

    def __init__(self, steps: Sequence[Step], index: int) -> None:
        self._step, self._index = steps[index], index
        self.name = self._step.config.name
        self._attempts = _almost_all()
        self._seen = (0, 0, 0)

    def count(self, now: float, flow: RunningFlow, resolved: int, flow_has_delivered: bool) -> None:
        """`resolved` is how many of its failures a handler, a dead letter or a drop has put an end to."""
        step, attempts = self._step, self._attempts
        stats = step.stats
        if not (stats.failed or stats.retries):
            self._seen = (self._ended(), 0, 0)
            return
        transient = stats.retries + stats.failed_transiently
        # A script that refuses some events is doing its job. Its source tells whether too many fail.
        permanent = stats.failed - stats.failed_transiently if step.config.reaches_outside else 0
        counts = (self._ended() - stats.failed + resolved, transient, permanent)
        good, transient, permanent = (max(new - old, 0) for new, old in zip(counts, self._seen, strict=True))
        self._seen = counts
        if flow_has_delivered and now - attempts.last_bad_at > _SECONDS_TO_FORGET and not self._is_retrying(flow):
            good += attempts.is_bad
        attempts.add(now, good, transient + permanent, transient * _OF_TWO + permanent * _OF_TEN)

    def failing(self) -> Found | None:
        return (self.name, f"Attempts fail: {self._step.stats.last_error}") if self._attempts.is_bad else None

    def forget(self) -> None:
        self._attempts = _almost_all()

    def _ended(self) -> int:
        stats = self._step.stats
        return stats.received if issubclass(self._step.task_class, Batcher) else sum(stats.durations) - stats.cancelled

    def _is_retrying(self, flow: RunningFlow) -> bool:
        nodes = (graph.outlets.get(self._index) for graph in flow.graphs)
        return any(job.attempts > 1 for node in nodes if isinstance(node, ProcessorNode) for job in node.jobs.values())
