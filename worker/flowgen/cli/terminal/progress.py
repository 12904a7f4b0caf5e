"""Says how far a worker has got, from the counters that its tasks keep anyway."""

import time
from collections import defaultdict
from collections.abc import Iterable

from flowgen.api.stats import Measure
from flowgen.api.task import Source
from flowgen.cli.terminal.status_line import Rate
from flowgen.cli.terminal.wording import counted, duration, rate, size
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.engine.graph import Step
from flowgen.observability.figures import figures_of
from flowgen.observability.running_flow import RunningFlow, backlog_of
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.tasks.core.config import GenerateConfig


class Progress:
    def __init__(self) -> None:
        self._rates: defaultdict[str, Rate] = defaultdict(Rate)
        self._first_seen: dict[Measure, tuple[float, int]] = {}
        self._busy_since = time.monotonic()

    def parts(self, watched: Iterable[WatchedFlow]) -> list[str]:
        """Empty while the flows only wait, or keep up with a stream that has no end."""
        started = [(flow.running, flow.finished) for flow in watched if flow.running and not flow.start_error]
        flows = [flow for flow, finished in started if not finished]
        steps = [step for flow in flows for step in flow.steps]
        measures = [measure for step in steps for measure in step.stats.measures]
        waiting = sum(backlog_of(flow, step) or 0 for flow in flows for step in filter(_is_source, flow.steps))
        if not (measures or waiting or any(map(_is_in_a_run, steps))):
            self._busy_since = time.monotonic()
            return []
        parts = self._share(measures[0]) if measures else []
        parts += self._counts([flow for flow, _ in started])  # the counts must not fall when a flow finishes
        parts += [f"{waiting:,} waiting"] if waiting else []
        return [*parts, f"{duration(time.monotonic() - self._busy_since)} so far"]

    def _share(self, measure: Measure) -> list[str]:
        now, done, total = time.monotonic(), min(measure.done(), measure.total), measure.total
        began, done_then = self._first_seen.get(measure, (now, done))
        if done < done_then:  # a file is read a second time
            began, done_then = now, done
        self._first_seen = {measure: (began, done_then)}
        amount = size(total) if measure.unit == "byte" else counted(total, measure.unit)
        parts = [f"{min(100 * done // max(total, 1), 99)}% of {amount}"]
        if done > done_then:
            parts.append(f"{duration((total - done) * (now - began) / (done - done_then))} left")
        return parts

    def _counts(self, flows: list[RunningFlow]) -> list[str]:
        steps = [step for flow in flows for step in flow.steps]
        tasks = [figures for flow in flows for figures in figures_of(flow.steps).values()]
        sinks = [figures for figures in tasks if "read" not in figures and "handled" not in figures]
        # One message may stand for a whole file or all pages of a pull, so this follows the task that emits the most.
        rows = sum(max((step.stats.rows_emitted for step in flow.steps), default=0) for flow in flows)
        events = sum(max((step.stats.emitted for step in flow.steps), default=0) for flow in flows)
        read, noun = (rows, "row") if rows else (events, "event")
        rows_delivered = sum(sink.get("rows", 0) for sink in sinks)
        delivered = (
            counted(rows_delivered, "row")
            if rows_delivered
            else counted(sum(sink["delivered"] for sink in sinks), "event")
        )
        trouble = (
            (sum(step.stats.failed for step in steps), "failure", None),
            (sum(step.stats.retries for step in steps), "retry", "retries"),
            (sum(step.stats.dead_lettered for step in steps), "dead letter", None),
        )
        return [
            f"{counted(read, noun)} read",
            *(counted(*each) for each in trouble if each[0]),
            rate(self._rates[noun].of(read)),
            f"{delivered} delivered",
        ]


def _is_source(step: Step) -> bool:
    return issubclass(step.task_class, Source) and not isinstance(step.config, DeadLetterConfig)


def _is_in_a_run(step: Step) -> bool:
    return isinstance(step.config, GenerateConfig) and step.stats.received > step.stats.acked + step.stats.nacked
