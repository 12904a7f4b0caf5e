"""`flowgen test`."""

import os
from collections.abc import Iterator
from pathlib import Path

import typer
import uvloop

from flowgen import environment
from flowgen.errors import PermanentError
from flowgen.runtime.logs import one_line, set_up_logs
from flowgen.testing import junit, suites
from flowgen.testing.judging import Outcome, judge

_COLOURS = {"-": "green", "+": "red", "@": "cyan"}


def test(paths: list[Path], config: Path | None, resources: Path | None, report: Path | None, verbose: bool) -> int:
    set_up_logs({**os.environ, "LOG_FORMAT": "compact", "LOG_LEVEL": "debug" if verbose else "off"})
    files = list(dict.fromkeys(suites.test_files(paths)))
    if not files:
        raise PermanentError(f"there are no *.test.yaml files in {', '.join(map(str, paths))}")
    outcomes = []
    for file in files:
        typer.secho(file, bold=True)
        for outcome in _run(file, config, resources):
            _show(outcome)
            outcomes.append(outcome)
    failed = sum(bool(outcome.complaints) for outcome in outcomes)
    typer.echo(f"{len(outcomes) - failed} passed, {failed} failed.")
    if report:
        try:
            report.parent.mkdir(parents=True, exist_ok=True)
            report.write_bytes(junit.report(outcomes))
        except OSError as error:
            raise PermanentError(f"cannot write {report}: {error.strerror}") from None
    return 1 if failed else 0


def _run(file: Path, config: Path | None, resources: Path | None) -> Iterator[Outcome]:
    try:
        loaded = suites.load(file, config, resources)
    except suites.Unusable as error:
        yield Outcome(str(file), "the file loads", 0.0, [str(error)], could_not_run=True)
        return
    before = dict(os.environ)
    os.environ.update({name: environment.as_held(text) for name, text in loaded.suite.env.items()})
    try:
        for index in range(len(loaded.suite.tests)):
            yield uvloop.run(judge(loaded, index))
    finally:
        os.environ.clear()
        os.environ.update(before)


def _show(outcome: Outcome) -> None:
    mark = typer.style("FAIL", "red") if outcome.complaints else typer.style("ok  ", "green")
    typer.echo(f"  {mark} {one_line(outcome.name)}")
    for line in (line for complaint in outcome.complaints for line in complaint.split("\n")):
        typer.secho(f"       {one_line(line)}", fg=_COLOURS.get(line[:1]))
