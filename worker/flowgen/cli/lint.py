"""`flowgen lint`."""

import os
from collections.abc import Iterator
from pathlib import Path

import typer

from flowgen.api.config import resource_references
from flowgen.events.templates import sources_in, variables_in
from flowgen.flows.loading import Diagnostic, LoadedFlow, Loader
from flowgen.settings import per_event_templates


def lint(paths: list[Path], config: Path | None, resources: Path | None, with_environment: bool = False) -> int:
    loader = Loader(config, resources, os.environ if with_environment else None)
    loader.shares_a_process = False
    loader.load(paths or [Path()], among_other_files=not paths)
    if with_environment:
        loader.diagnostics += (found for flow in loader.flows for found in _missing_variables(flow))
    if not loader.flows_seen and loader.ok:
        loader.diagnostics.append(Diagnostic(", ".join(map(str, paths)) or ".", "there are no flows here"))
    show(loader.diagnostics)
    warnings = sum(diagnostic.warning for diagnostic in loader.diagnostics)
    counts = {"flow": loader.flows_seen, "error": len(loader.diagnostics) - warnings, "warning": warnings}
    flows, *found = (f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
    typer.echo(f"Checked {flows}: {', '.join(found)}.")
    return 0 if loader.ok else 1


def _missing_variables(flow: LoadedFlow) -> Iterator[Diagnostic]:
    """Loading does not fill in resources, nor the fields that are rendered for each event."""
    for task in flow.checked.tasks:
        resources = [task.checking.text_of(reference) for _, reference in resource_references(task.config)]
        names = (
            name
            for source in (*per_event_templates(task.config), *sources_in(resources))
            for name in variables_in(source)
        )
        for name in dict.fromkeys(names):
            if name not in os.environ:
                message = f"the task '{task.config.name}' uses {{{{env.{name}}}}}, but the environment has no {name}"
                yield Diagnostic(str(flow.file), message, warning=True)


def show(diagnostics: list[Diagnostic], err: bool = False) -> None:
    for found in diagnostics:
        severity = typer.style("warning", "yellow") if found.warning else typer.style("error", "red")
        typer.echo(f"{typer.style(found.place, bold=True)}: {severity}: {found.message}", err=err)
