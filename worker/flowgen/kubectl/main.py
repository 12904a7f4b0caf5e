"""The command line of `kubectl flowgen`. Each command imports its body when it is called."""

import argparse
import signal
import sys
from typing import Annotated, NoReturn

import typer

from flowgen.cli.parameters import Domain, FromFlow, Task
from flowgen.cli.state import Cursors, Key, Keys, Overwrite, Prefix, TakeOver, Ttl, Value
from flowgen.errors import FlowgenError, PermanentError
from flowgen.kubectl.client import Kubectl
from flowgen.kubectl.flow import ClusterFlow
from flowgen.runtime.logs import one_line

_FLAGS = "Every command takes kubectl's -n or --namespace, --context and --kubeconfig."

app = typer.Typer(
    help="Looks at and works on Flows in a cluster.",
    epilog=_FLAGS,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
state = typer.Typer(help="Work on a Flow's cursors and cache.", no_args_is_help=True)
app.add_typer(state, name="state")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The Flow's name.")]
Pod = Annotated[str | None, typer.Option(metavar="NAME", help="One of its pods, instead of the leader.")]
NewPod = Annotated[bool, typer.Option("--new-pod", help="Use a pod of its own even if a worker is ready.")]
Patience = Annotated[
    int, typer.Option("--pod-timeout", metavar="SECONDS", min=1, help="How long a new pod may take to start.")
]


@app.command(epilog=_FLAGS)
def status(context: typer.Context, name: Name) -> None:
    """Show a Flow's health, its store and its pods."""
    from flowgen.kubectl.status import show_status

    show_status(ClusterFlow(context.obj, name))


@app.command(epilog=_FLAGS)
def view(
    context: typer.Context,
    name: Name,
    pod: Pod = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The local port; 0 is any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Serve the live view of one of a Flow's pods on 127.0.0.1."""
    from flowgen.kubectl import looking

    looking.view(ClusterFlow(context.obj, name), pod, port, browser)


@app.command(epilog=_FLAGS)
def tap(
    context: typer.Context,
    name: Name,
    task: Task,
    pod: Pod = None,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after N events.")] = None,
) -> None:
    """Print a sample of the events that a task emits, as JSON lines."""
    from flowgen.kubectl import looking

    raise typer.Exit(looking.tap(ClusterFlow(context.obj, name), task, pod, count))


@app.command(epilog=_FLAGS)
def run(context: typer.Context, name: Name) -> None:
    """Start a scheduled Flow with `runAs: Job` now."""
    from flowgen.kubectl.running import run_now

    run_now(ClusterFlow(context.obj, name))


@app.command(epilog=_FLAGS)
def replay(
    context: typer.Context,
    name: Name,
    letters: Annotated[
        list[str],
        typer.Argument(
            metavar="LETTERS...", help="Files or folders here, pod:PATH, nats:SUBJECT or nats://HOST:PORT/SUBJECT."
        ),
    ],
    from_flow: FromFlow = None,
    domain: Domain = None,
    new_pod: NewPod = False,
    patience: Patience = 120,
) -> None:
    """Feed dead letters back in at their source, inside the cluster.

    Exits with 1 if any fails again.
    """
    from flowgen.kubectl import replaying

    options = [f"{flag}={value}" for flag, value in (("--from-flow", from_flow), ("--domain", domain)) if value]
    raise typer.Exit(replaying.replay(ClusterFlow(context.obj, name), letters, options, new_pod, patience))


@state.command("list", epilog=_FLAGS)
def list_keys(
    context: typer.Context,
    name: Name,
    prefix: Prefix = "",
    cursors: Cursors = False,
    new_pod: NewPod = False,
    patience: Patience = 120,
) -> None:
    """Print a Flow's cache keys or cursors, one to a line."""
    from flowgen.kubectl.editing import state_command

    flow, options = ClusterFlow(context.obj, name), {"--cursors": cursors}
    raise typer.Exit(state_command(flow, "list", [prefix], options, new_pod, patience))


@state.command(epilog=_FLAGS)
def get(
    context: typer.Context,
    name: Name,
    key: Key,
    cursors: Cursors = False,
    new_pod: NewPod = False,
    patience: Patience = 120,
) -> None:
    """Print the stored text of a cache key or a cursor."""
    from flowgen.kubectl.editing import state_command

    flow, options = ClusterFlow(context.obj, name), {"--cursors": cursors}
    raise typer.Exit(state_command(flow, "get", [key], options, new_pod, patience))


@state.command("set", epilog=_FLAGS)
def set_value(
    context: typer.Context,
    name: Name,
    key: Key,
    value: Value,
    cursors: Cursors = False,
    ttl: Ttl = None,
    take_over: TakeOver = None,
    new_pod: NewPod = False,
    patience: Patience = 120,
) -> None:
    """Store text under a cache key, or move a suspended Flow's cursor."""
    from flowgen.kubectl.editing import state_command

    flow, options = ClusterFlow(context.obj, name), {"--cursors": cursors, "--ttl": ttl, "--take-over": take_over}
    raise typer.Exit(state_command(flow, "set", [key, value], options, new_pod, patience))


@state.command(epilog=_FLAGS)
def delete(
    context: typer.Context,
    name: Name,
    keys: Keys,
    cursors: Cursors = False,
    take_over: TakeOver = None,
    new_pod: NewPod = False,
    patience: Patience = 120,
) -> None:
    """Delete cache keys, or a suspended Flow's cursors."""
    from flowgen.kubectl.editing import state_command

    flow, options = ClusterFlow(context.obj, name), {"--cursors": cursors, "--take-over": take_over}
    raise typer.Exit(state_command(flow, "delete", keys, options, new_pod, patience))


@state.command(epilog=_FLAGS)
def copy(
    context: typer.Context,
    name: Name,
    overwrite: Overwrite = False,
    take_over: TakeOver = None,
    patience: Patience = 120,
) -> None:
    """Copy a suspended Flow's state from the store that it remembers to the operator's present one."""
    from flowgen.kubectl.moving import copy_state

    raise typer.Exit(copy_state(ClusterFlow(context.obj, name), overwrite, take_over, patience))


def _take_kubectl_flags(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """As with kubectl, they may stand anywhere. Gives them, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names in (("--namespace", "-n"), ("--context",), ("--kubeconfig",)):
        parser.add_argument(*names)
    try:
        found, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise PermanentError(str(error)) from None
    return {name: value for name, value in vars(found).items() if value is not None}, others


def _leave(number: int, _: object) -> NoReturn:
    """By an exception, so that pods and forwarded ports are cleaned up."""
    sys.exit(128 + number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    try:
        flags, arguments = _take_kubectl_flags(sys.argv[1:])
        app(arguments, prog_name="kubectl flowgen", obj=Kubectl(flags))
    except FlowgenError as error:
        sys.exit(f"error: {one_line(str(error))}")
