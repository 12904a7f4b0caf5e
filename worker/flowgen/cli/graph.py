"""`flowgen graph`."""

import textwrap
from pathlib import Path

from flowgen.api import RedeliveringConfig, SourceConfig
from flowgen.cli.lint import show
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.errors import PermanentError
from flowgen.flows.loading import LoadedFlow, Loader

_LONGEST_LABEL = 80


def graph(path: Path, resources: Path | None) -> int:
    loader = Loader(None, resources)
    loader.load([path])
    if not loader.ok:
        show(loader.diagnostics, err=True)
        return 1
    if not loader.flows:
        raise PermanentError(f"there are no flows in {path}")
    lines = ["flowchart TD"]
    for number, flow in enumerate(loader.flows):
        if len(loader.flows) == 1:
            lines += (f"  {line}" for line in _lines(flow, "t"))
        else:
            title = _escaped(flow.name)
            lines += (
                f'  subgraph f{number}["{title}"]',
                *(f"    {line}" for line in _lines(flow, f"f{number}t")),
                "  end",
            )
    print("\n".join(lines))
    return 0


def _lines(flow: LoadedFlow, prefix: str) -> list[str]:
    """Nodes are numbered, since a task may be called `end`, which Mermaid reserves."""
    tasks, nodes = flow.checked.tasks, []
    edges: list[str] = []
    for index, task in enumerate(tasks):
        into, when = getattr(task.config, "into", None), getattr(task.config, "when", None)
        label = f'"{task.config.name}<br>{_escaped(task.type.label)}{f" into {_escaped(into)}" if into else ""}"'
        arrow = f'-->|"{_escaped(textwrap.shorten(when, _LONGEST_LABEL, placeholder=" ..."))}"|' if when else "-->"
        nodes.append(
            f"{prefix}{index}([{label}])" if isinstance(task.config, SourceConfig) else f"{prefix}{index}[{label}]"
        )
        edges += (f"{prefix}{parent} {arrow} {prefix}{index}" for parent in task.parents)
        if isinstance(task.config, DeadLetterConfig):
            senders = (other for other, sender in enumerate(tasks) if isinstance(sender.config, RedeliveringConfig))
            edges += (f"{prefix}{sender} -.-> {prefix}{index}" for sender in senders)
    return nodes + edges


def _escaped(text: str) -> str:
    return "".join(letter if letter.isalnum() or letter in " /_-." else f"#{ord(letter)};" for letter in text)
