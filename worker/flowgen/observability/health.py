"""One verdict for each flow: whether it is delivering, and if not, why.

It is drawn from the engine's counters about once a second, so events pay nothing for it.
"""

import time
from collections import Counter, deque
from typing import Literal, NamedTuple

import structlog

from flowgen.api.config import SourceConfig
from flowgen.api.context import CANNOT_CONNECT, DISCONNECTED, Problem
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.observability.masking import Mask
from flowgen.observability.outcomes import SourceOutcomes, TaskOutcomes
from flowgen.observability.running_flow import RunningFlow
from flowgen.observability.stalls import Stall
from flowgen.observability.tally import SECONDS_OF_PATIENCE

Reason = Literal["CannotConnect", "DeadLettering", "Failing", "Stalled"]
REASONS: tuple[Reason, ...] = ("CannotConnect", "DeadLettering", "Failing", "Stalled")

_LOST_SERVICE = (CANNOT_CONNECT, DISCONNECTED, "CannotWrite", "StoreUnreachable")
# Finding out that a connection is dead has already taken some seconds.
_SECONDS_WITHOUT_SERVICE = 6.0
_RESTARTS_OF_A_LOOP, _SECONDS_OF_A_LOOP = 3, 60.0
_LONGEST_MESSAGE = 1000


class Verdict(NamedTuple):
    reason: Reason
    task: str  # empty for the flow as a whole
    message: str  # it quotes the last error


class Health:
    def __init__(self, name: str) -> None:
        self.verdict: Verdict | None = None  # None while the flow is healthy
        self.since = time.time()  # when the reason last changed
        self.last_success: float | None = None
        self.last_success_was_scheduled = False
        self._log = structlog.get_logger().bind(flow=name)
        self._now = 0.0
        self._sources: list[tuple[SourceOutcomes, Stall]] = []
        self._tasks: list[TaskOutcomes] = []
        self._problems_since: dict[tuple[str, str], float] = {}
        self._restarts = 0
        self._restarted_at: deque[float] = deque(maxlen=_RESTARTS_OF_A_LOOP)

    def look(
        self, seconds: float, flow: RunningFlow | None, store_problem: str | None, start_error: str | None
    ) -> None:
        self._now += seconds
        problems = dict(flow.context.problems) if flow else {}
        if store_problem is not None:
            problems["", CANNOT_CONNECT] = Problem("", CANNOT_CONNECT, f"The flow {store_problem}")
        self._problems_since = {key: self._problems_since.get(key, self._now) for key in problems}
        if flow is not None:
            self._count(flow, seconds)
        if start_error is not None:
            self._decide(Verdict("Failing", "", f"The flow cannot start: {start_error}"))
        else:
            self._decide(self._lost_service(problems) or self._restart_loop(flow) or self._trouble())

    def _count(self, flow: RunningFlow, seconds: float) -> None:
        if not self._sources:
            for index, step in enumerate(flow.steps):
                if not isinstance(step.config, SourceConfig):
                    self._tasks.append(TaskOutcomes(flow.steps, index))
                elif not isinstance(step.config, DeadLetterConfig):
                    self._sources.append((SourceOutcomes(step), Stall(flow.steps, index)))
        has_delivered = False
        for outcomes, stall in self._sources:
            if outcomes.count(self._now, flow):
                has_delivered = True
                self.last_success, self.last_success_was_scheduled = time.time(), outcomes.is_rare_schedule(flow)
            stall.look(seconds, flow)
        resolved = sum((step.stats.resolved for step in flow.steps if step.stats.resolved), _NONE_RESOLVED)
        for task in self._tasks:
            task.count(self._now, flow, resolved[task.name], has_delivered)
        if self._trouble():
            self._forget_what_is_handed_over(flow)

    def _forget_what_is_handed_over(self, flow: RunningFlow) -> None:
        stalls = [stall for outcomes, stall in self._sources if outcomes.forget_if_handed_over(self._now, flow)]
        for stall in stalls:
            stall.forget()
        if len(stalls) == len(self._sources):
            for task in self._tasks:
                task.forget()

    def _lost_service(self, problems: dict[tuple[str, str], Problem]) -> Verdict | None:
        for key, (task, reason, message) in problems.items():
            if reason in _LOST_SERVICE and self._now - self._problems_since[key] >= _SECONDS_WITHOUT_SERVICE:
                return Verdict("CannotConnect", task, message)
        return None

    def _restart_loop(self, flow: RunningFlow | None) -> Verdict | None:
        if flow is None or flow.last_death is None:
            return None
        self._restarted_at.extend([self._now] * (flow.restarts - self._restarts))
        self._restarts = flow.restarts
        is_down = not flow.ready and not flow.stopping and self._now - self._restarted_at[-1] >= SECONDS_OF_PATIENCE
        is_looping = (
            len(self._restarted_at) == _RESTARTS_OF_A_LOOP and self._now - self._restarted_at[0] < _SECONDS_OF_A_LOOP
        )
        is_still_so = self.verdict is not None and ("", "TaskDied") in flow.context.problems
        if is_down or is_still_so or (is_looping and self._now - self._restarted_at[-1] < 2 * SECONDS_OF_PATIENCE):
            return Verdict("Failing", "", f"The flow keeps restarting: {flow.last_death}")
        return None

    def _trouble(self) -> Verdict | None:
        for outcomes, _ in self._sources:
            if found := outcomes.losing():
                return Verdict("DeadLettering", *found)
        for outcomes, _ in self._sources:
            if found := outcomes.failing():
                return Verdict("Failing", *found)
        for task in self._tasks:
            if found := task.failing():
                return Verdict("Failing", *found)
        for _, stall in self._sources:
            if stall.found:
                return Verdict("Stalled", *stall.found)
        return None

    def _decide(self, verdict: Verdict | None) -> None:
        before = self.verdict
        self.verdict = verdict and verdict._replace(message=Mask().text(verdict.message, _LONGEST_MESSAGE))
        if (before and before.reason) == (verdict and verdict.reason):
            return
        now = time.time()
        if self.verdict is None:
            self._log.info("The flow is healthy again", after=f"{now - self.since:.0f}s")
        else:
            reason, task, message = self.verdict
            self._log.error("The flow is not healthy", reason=reason, **({"task": task} if task else {}), error=message)
        self.since = now


_NONE_RESOLVED: Counter[str] = Counter()
