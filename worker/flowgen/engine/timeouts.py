"""`ack_timeout`: finds out why a message is late, and stops the work that its source no longer waits for."""

import math
from logging import WARNING
from time import perf_counter

from flowgen.engine.acks import Ack
from flowgen.engine.processing import Job, ProcessorNode
from flowgen.engine.supervisor import Supervisor
from flowgen.events.event import Failure

# An attempt that is under way may still reach its service, so cancelling it could let it land after newer ones.
# It is left to its task's own timeouts, and cancelled only as a last resort.
SECONDS_OF_GRACE = 60.0
_SECONDS_BETWEEN_LOOKS = 1.0
# A message is late by its own fault only if one task had it for this much of its time. Else it waited behind others.
_SHARE_IN_ONE_TASK = 0.9


class Timeouts:
    """One for each graph. It looks at all jobs once for all the messages that are abandoned in a turn of the loop."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.nodes: list[ProcessorNode] = []
        self._supervisor = supervisor
        self._cancel_at: dict[Ack, float] = {}
        self._jobs_of: dict[Ack, list[Job]] | None = None
        self._sweep_is_due = False
        self._watching = False

    def explain(self, message: Ack, source: str, seconds: float, began: float) -> Failure:
        text = f"the flow did not finish within ack_timeout ({seconds:g}s)"
        if not message.abandoned:
            return Failure(source, text, False, timed_out=True)
        if self._jobs_of is None:  # until the sweep that follows
            self._jobs_of = {}
            for job in self._jobs():
                self._jobs_of.setdefault(job.event.ack, []).append(job)
        slack = seconds * (1 - _SHARE_IN_ONE_TASK)
        was_held_up = perf_counter() > began + seconds + slack  # the whole worker stood still, so the timer came late
        for job in () if was_held_up else self._jobs_of.get(message, ()):
            is_excused = job.is_queued or job.node.context.is_held_up
            if not job.ended and not job.emitted and job.began <= began + slack and not is_excused:
                patient = job.node.task.config.retry.max_attempts is None
                return Failure(source, text, False, singled_out=job.singled_out, timed_out=True, cut_short=patient)
        return Failure(source, text, False, alone=False, timed_out=True)

    def stop_retries(self, message: Ack) -> None:
        """Call it once the message counts as abandoned."""
        self._cancel_at[message] = perf_counter() + SECONDS_OF_GRACE
        self._watch_later()
        if not self._sweep_is_due:
            self._sweep_is_due = True
            self._supervisor.soon(self._sweep)

    def _sweep(self) -> None:
        self._sweep_is_due, self._jobs_of = False, None
        for job in self._jobs():
            if job.waits and job.event.ack.abandoned:
                job.give_up("its source no longer waits for it")

    def _watch_later(self) -> None:
        if self._cancel_at and not self._watching:
            self._watching = True
            self._supervisor.later(min(_SECONDS_BETWEEN_LOOKS, SECONDS_OF_GRACE), self._cancel_overdue)

    def _cancel_overdue(self) -> None:
        now, cancel_at = perf_counter(), self._cancel_at
        for job in self._jobs():
            is_hung = not job.emitted and job.began < now - SECONDS_OF_GRACE
            if is_hung and all(cancel_at.get(message, math.inf) < now for message in job.event.ack.messages()):
                why = "it went on long after its source gave up on it"
                job.node.context.log_failure("Cancelled an attempt", why, WARNING)
                job.give_up("it was cancelled")
        self._cancel_at = {message: at for message, at in cancel_at.items() if message.ended_well is None}
        self._watching = False
        self._watch_later()

    def _jobs(self) -> list[Job]:
        return [job for node in self.nodes for job in node.jobs.values()]
