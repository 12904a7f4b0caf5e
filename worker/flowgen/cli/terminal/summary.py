"""The closing summary of a run."""

from collections.abc import Iterable

from flowgen.cli.terminal.wording import counted, duration
from flowgen.observability.figures import Figures, figures_of
from flowgen.observability.watched_flow import WatchedFlow
from flowgen.runtime.logs import one_line


def summary(flows: Iterable[WatchedFlow], seconds: float) -> str:
    lines, took = [], f"{seconds:.1f}s" if seconds < 60 else duration(seconds)
    for flow in flows:
        steps = flow.running.steps if flow.running else []
        if not any(step.stats.received for step in steps) and (flow.start_error or not flow.running):
            cause = flow.start_error or "it was stopped while it waited for its store"
            lines.append(f"{flow.name} did not start: {cause}")
            continue
        tasks = figures_of(steps)
        width = max(map(len, tasks))
        lines.append(f"Summary of {flow.name}, after {took}:")
        lines += (f"  {task:{width}}  {_in_words(figures)}" for task, figures in tasks.items())
    return "\n".join(["", *map(one_line, lines)])


def _in_words(figures: Figures) -> str:
    def with_rows(name: str, noun: str, rows: str) -> str:
        return f"{name} {counted(figures[name], noun)}" + (
            f" ({counted(figures[rows], 'row')})" if rows in figures else ""
        )

    if "read" in figures:
        parts = [with_rows("read", "message", "rows_emitted"), f"{figures.get('delivered', 0):,} delivered"]
        parts.append(f"{figures.get('failed', 0):,} failed")
    else:
        parts = [with_rows(next(iter(figures)), "event", "rows")]
        parts += [with_rows("emitted", "event", "rows_emitted")] if "emitted" in figures else []
        parts += (f"{figures[name]:,} {name}" for name in ("filtered", "failed") if name in figures)
    if "retries" in figures:
        parts.append(counted(figures["retries"], "retry", "retries"))
    if "dead_letters" in figures:
        parts.append(counted(figures["dead_letters"], "dead letter"))
    if "dropped" in figures:
        parts.append(f"{figures['dropped']:,} given up")
    return ", ".join(parts)
