"""`flowgen lint`."""

import os
from pathlib import Path

import typer

from flowgen.flows.loading import Diagnostic, Loader


def lint(paths: list[Path], config: Path | None, resources: Path | None, with_environment: bool = False) -> int:
    loader = Loader(config, resources, os.environ if with_environment else None)
    loader.shares_a_process = False
    loader.load(paths)
    if not loader.flows_seen and loader.ok:
        loader.diagnostics.append(Diagnostic(", ".join(map(str, paths)), "there are no flows here"))
    show(loader.diagnostics)
    warnings = sum(diagnostic.warning for diagnostic in loader.diagnostics)
    counts = {"flow": loader.flows_seen, "error": len(loader.diagnostics) - warnings, "warning": warnings}
    flows, *found = (f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
    typer.echo(f"Checked {flows}: {', '.join(found)}.")
    return 0 if loader.ok else 1


def show(diagnostics: list[Diagnostic], err: bool = False) -> None:
    for found in diagnostics:
        severity = typer.style("warning", "yellow") if found.warning else typer.style("error", "red")
        typer.echo(f"{typer.style(found.place, bold=True)}: {severity}: {found.message}", err=err)
