"""The commands of `flowgen state`. Each imports its body when it is called, and reaches a store through `opening`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgen.cli.parameters import Config, Credentials, Resources

commands = typer.Typer(help="Work on a flow's cursors and cache.", no_args_is_help=True)

Flow = Annotated[Path, typer.Argument(metavar="FLOW", help="A flow file or a Flow manifest.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace or delete whatever differs in the flow's state at the destination.")
]
TakeOver = Annotated[
    str | None, typer.Option(metavar="UID", help="Copy although the Flow with this uid has used the destination.")
]


@commands.command()
def copy(
    flow: Flow,
    to: Annotated[Path, typer.Option(metavar="CONFIG", help="An app config whose `cache` is the destination.")],
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    overwrite: Overwrite = False,
    take_over: TakeOver = None,
) -> None:
    """Copy a stopped flow's cursors and cache to another store.

    The source is left as it is, and an interrupted copy can be repeated.
    """
    from flowgen.cli.state import copying as body

    raise typer.Exit(body.copy(flow, to, config, resources, credentials, overwrite, take_over))
