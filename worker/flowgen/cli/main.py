"""The command line. Each command imports its body when it is called, so that a worker starts quickly."""

import importlib.metadata
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from flowgen.cli.parameters import Config, Credentials, Domain, EnvFiles, FromFlow, Paths, Resources, State, Task
from flowgen.cli.state import commands as state_commands
from flowgen.cli.state_file import use_state_file
from flowgen.clients import lean_imports
from flowgen.errors import FlowgenError

app = typer.Typer(
    help="Runs and checks flows of tasks.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(state_commands, name="state")


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", metavar="FILE", envvar="CONFIG_PATH", help="With no command: run this app config's flows."
        ),
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    context.obj = config
    if "NO_COLOR" in os.environ:
        context.color = False
    if version:
        print(f"flowgen {importlib.metadata.version('flowgen-operator')}")
        raise typer.Exit
    if context.invoked_subcommand is not None:
        return
    if config is None:
        print(context.get_help())
        raise typer.Exit(2)
    from flowgen.cli import run as body

    raise typer.Exit(body.run(body.Options([], config)))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write to.")] = Path(),
    template: Annotated[str, typer.Option("--template", "-t", metavar="NAME", help="What to start from.")] = "starter",
    list_them: Annotated[bool, typer.Option("--list", help="List the templates instead.")] = False,
) -> None:
    """Write a working flow with its test.

    It also writes a resources folder and the schema for your editor. It replaces no file.
    """
    from flowgen.cli import init as body

    raise typer.Exit(body.list_templates() if list_them else body.init(folder, template))


@app.command()
def run(
    context: typer.Context,
    paths: Paths = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    ui: Annotated[bool, typer.Option("--ui", help="Open the live view, and keep running.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Start afresh whenever one of its files is saved.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Run each schedule once, now, and exit.")] = False,
    state: State = None,
    env_files: EnvFiles = None,
) -> None:
    """Run flows until they finish or are stopped.

    With no path and no app config, it runs the YAML files of the current folder, but not those of its subfolders.

    Exits with 1 if a flow could not start, a source gave up on a message, or draining ran out of time.
    """
    from flowgen.cli import run as body

    options = body.Options(
        paths or [], config or context.obj, resources, credentials, ui, watch, once, env_files or [], state
    )
    raise typer.Exit(body.run(options))


@app.command()
def lint(paths: Paths = None, resources: Resources = None, config: Config = None, env_files: EnvFiles = None) -> None:
    """Check flows without connecting to anything.

    Prints every problem in their fields, wiring, templates and scripts, and exits with 1 if any is an error.

    With --env-file, it also fills in each {{env.X}} and checks the value, as `run` would.
    """
    from flowgen.cli import lint as body

    raise typer.Exit(body.lint(paths or [], config, resources, with_environment=bool(env_files)))


@app.command()
def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="*.test.yaml files, their flows, or folders; by default this folder."),
    ] = None,
    resources: Resources = None,
    config: Config = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the flows' logs.")] = False,
    env_files: EnvFiles = None,
) -> None:
    """Run flow tests, with no server.

    Exits with 1 if any fails.
    """
    from flowgen.cli import test as body

    raise typer.Exit(body.test(paths or [Path()], config, resources, junit, verbose))


@app.command("eval")
def evaluate(
    code: Annotated[str, typer.Argument(metavar="CODE", help="A Rhai script, or @FILE.")],
    data: Annotated[str, typer.Option(metavar="JSON", help="The event's data, @FILE, or - for standard input.")] = "{}",
    meta: Annotated[str, typer.Option(metavar="JSON", help="The event's meta, or @FILE.")] = "{}",
    subject: Annotated[str | None, typer.Option(metavar="TEXT", help="The event's subject.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="TEXT", help="The event's id.")] = None,
    events: Annotated[bool, typer.Option("--events", help="Run it as a task with `returns: events` would.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Print subject, id and meta along with the data.")] = False,
    resources: Resources = None,
    env_files: EnvFiles = None,
) -> None:
    """Run a script on one event, and print the result as JSON.

    It prints a line for each event that the script returns, and none if the event is filtered out.

    Exits with 1 if the script fails on the event, and with 2 if it does not compile or an argument is wrong.
    """
    from flowgen.cli import eval as body

    given = body.Input(data, meta, subject, id)
    raise typer.Exit(body.evaluate(code, given, resources, "events" if events else "data", full))


@app.command()
def tap(
    url: Annotated[str, typer.Argument(metavar="URL", help="A worker's health listener, such as localhost:8081.")],
    task: Task,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Its flow, if several have such a task.")] = None,
    count: Annotated[int | None, typer.Option("--count", "-n", metavar="N", min=1, help="Stop after N events.")] = None,
) -> None:
    """Print a sample of the events that a running task emits, as JSON lines."""
    from flowgen.cli import tap as body

    raise typer.Exit(body.tap(url, task, flow, count))


@app.command()
def graph(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A flow file, or a folder.")], resources: Resources = None
) -> None:
    """Print a flow's tasks as a Mermaid diagram."""
    from flowgen.cli import graph as body

    raise typer.Exit(body.graph(path, resources))


@app.command()
def replay(
    flow: Annotated[Path, typer.Argument(metavar="FLOW", help="The flow, as it is now.")],
    letters: Annotated[
        list[str],
        typer.Argument(metavar="LETTERS...", help="Files, folders, nats:SUBJECT or nats://HOST:PORT/SUBJECT."),
    ],
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    from_flow: FromFlow = None,
    domain: Domain = None,
    state: State = None,
    env_files: EnvFiles = None,
) -> None:
    """Feed dead letters back in at their source.

    Exits with 1 if any fails again.
    """
    from flowgen.cli import replay as body

    use_state_file(state)
    raise typer.Exit(body.replay(flow, letters, config, resources, credentials, from_flow, domain))


@app.command()
def schema(crd: Annotated[bool, typer.Option("--crd", help="Print the Flow CRD instead.")] = False) -> None:
    """Print the JSON Schema of a flow file."""
    from flowgen.cli import schema as body

    print(body.crd_text() if crd else body.schema_text(), end="")


@app.command()
def manifest(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A flow file.")], resources: Resources = None
) -> None:
    """Print a flow file as a Flow, with its ConfigMaps."""
    from flowgen.cli import manifest as body

    raise typer.Exit(body.manifest(path, resources))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # JSON and YAML are UTF-8 in any locale
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    lean_imports.import_structlog()
    try:
        app(prog_name="flowgen")
    except FlowgenError as error:
        sys.exit(f"error: {error}")
