"""Notices a source whose work stands still for longer than the flow's buffers and timeouts explain."""

from collections.abc import Iterator, Sequence

from flowgen.api.config import ProcessorConfig
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.engine.batching import BatchNode
from flowgen.engine.graph import Step
from flowgen.engine.processing import ProcessorNode
from flowgen.engine.unfolding import unfolder_of
from flowgen.observability.outcomes import Found
from flowgen.observability.running_flow import RunningFlow, copies_of

_SECONDS_OF_SILENCE = 20.0


class Stall:
    def __init__(self, steps: Sequence[Step], index: int) -> None:
        self._found: Found | None = None
        self._source = steps[index]
        # A message may also be held up on its way to becoming a dead letter.
        heads = {index, *(at for at, step in enumerate(steps) if isinstance(step.config, DeadLetterConfig))}
        self._below: dict[int, Step] = {}
        for at, step in enumerate(steps):
            if any(parent in heads or parent in self._below for parent in step.parents):
                self._below[at] = step
        self._seconds = 0.0
        self._progress = self._delivered = 0
        self._hangs = [_Hang(step, at) for at, step in self._below.items()]

    @property
    def found(self) -> Found | None:
        return self._found or next((hang.found for hang in self._hangs if hang.found), None)

    def forget(self) -> None:
        self._found = None
        for hang in self._hangs:
            hang.found = None

    def look(self, seconds: float, flow: RunningFlow) -> None:
        copies = list(copies_of(flow, self._source))
        has_work = any(inlet.unfinished for _, inlet in copies)
        is_starved = not has_work and any(source.is_starved and not inlet.exhausted for source, inlet in copies)
        if not (has_work or is_starved or self.found):
            self._seconds = 0.0
            return
        for hang in self._hangs:
            hang.look(seconds, flow)
        progress, delivered = self._count_progress(), self._source.stats.acked
        has_moved, has_delivered = progress != self._progress, delivered != self._delivered
        self._progress, self._delivered = progress, delivered
        if has_moved:
            self._seconds = 0.0
            if has_delivered or self._is_streaming(flow):
                self._found = None
        elif has_work or is_starved:
            self._seconds += seconds
            if self._seconds >= _SECONDS_OF_SILENCE and not self._found:
                self._found = self._held_up(flow) if has_work else self._starved(flow)
        elif self._was_starved:
            self._found = None

    @property
    def _was_starved(self) -> bool:
        """Such a stall ends when the source reads again, though there may be nothing to read."""
        return self._found is not None and self._found[0] == self._source.config.name

    def _count_progress(self) -> int:
        """It changes whenever an event gets anywhere. New messages that only join a queue do not count."""
        stats = self._source.stats
        return stats.acked + stats.nacked + sum(s.stats.emitted + sum(s.stats.durations) for s in self._below.values())

    def _is_streaming(self, flow: RunningFlow) -> bool:
        """Whether a message that is far from its end, such as a large file, has begun to move again."""
        if any(inlet.unfinished and unfolder_of(inlet) for _, inlet in copies_of(flow, self._source)):
            return True
        return any(
            job.emitted
            for _, node in self._nodes(flow)
            if isinstance(node, ProcessorNode)
            for job in node.jobs.values()
        )

    def _nodes(self, flow: RunningFlow) -> Iterator[tuple[Step, object]]:
        return ((step, graph.outlets.get(at)) for at, step in self._below.items() for graph in flow.graphs)

    def _held_up(self, flow: RunningFlow) -> Found | None:
        holders = [(step, wait) for step, node in self._nodes(flow) if (wait := _explained_by(step, node)) is not None]
        if self._seconds < _SECONDS_OF_SILENCE + max((wait for _, wait in holders), default=0.0):
            return None
        # Work backs up before the task that is stuck, so that is the last one which holds any.
        step = holders[-1][0] if holders else self._source
        return (
            step.config.name,
            f"It holds work, and nothing has moved for more than {self._seconds:.0f}s{_last_error(step)}",
        )

    def _starved(self, flow: RunningFlow) -> Found | None:
        name = self._source.config.name
        if problems := [problem.message for problem in flow.context.problems.values() if problem.task == name]:
            return name, problems[0]
        # Another replica may hold the messages that everything waits for.
        if self._seconds < _SECONDS_OF_SILENCE + max(map(_longest_wait, self._below.values()), default=0.0):
            return None
        return name, f"Messages wait at the broker, which has handed out none for more than {self._seconds:.0f}s"


class _Hang:
    """One task that answers nothing, while new messages still move above it or beside it."""

    def __init__(self, step: Step, index: int) -> None:
        self.found: Found | None = None
        self._step, self._index = step, index
        self._seconds = 0.0
        self._outputs = self._attempts = 0

    def look(self, seconds: float, flow: RunningFlow) -> None:
        stats = self._step.stats
        outputs, attempts = stats.emitted + stats.filtered, sum(stats.durations) + stats.retries
        if outputs != self._outputs:
            self.found = None
        is_silent = (outputs, attempts) == (self._outputs, self._attempts) and self._is_at_work(flow)
        self._outputs, self._attempts = outputs, attempts
        self._seconds = self._seconds + seconds if is_silent else 0.0
        if is_silent and not self.found and self._seconds >= _SECONDS_OF_SILENCE + _longest_wait(self._step):
            why = f"It holds work, and has finished none for more than {self._seconds:.0f}s{_last_error(self._step)}"
            self.found = self._step.config.name, why

    def _is_at_work(self, flow: RunningFlow) -> bool:
        """A task that has begun to emit may only be waiting for the next one."""
        nodes = (graph.outlets.get(self._index) for graph in flow.graphs)
        jobs = [job for node in nodes if isinstance(node, ProcessorNode) for job in node.jobs.values()]
        return not (all(job.waits for job in jobs) or any(job.emitted for job in jobs))


def _explained_by(step: Step, node: object) -> float | None:
    """For how long the work that a task holds may stand still. None if it holds none."""
    if isinstance(node, BatchNode) and node.holding:
        return node.task.timeout
    if isinstance(node, ProcessorNode) and node.jobs:
        return node.context.pace.interval if all(job.waits for job in node.jobs.values()) else _longest_wait(step)
    return None


def _longest_wait(step: Step) -> float:
    if not isinstance(config := step.config, ProcessorConfig):
        return 0.0
    return config.longest_attempt() + (config.rate_limit.seconds / config.rate_limit.turns if config.rate_limit else 0)


def _last_error(step: Step) -> str:
    return f". Its last error was: {step.stats.last_error}" if step.stats.last_error else ""
