"""The commands of `flowgen state`. Each imports its body when it is called, and reaches a store through `opening`."""

from pathlib import Path
from typing import Annotated

import typer

from flowgen.cli.parameters import Config, Credentials, EnvFiles, Resources, State
from flowgen.cli.state_file import use_state_file

commands = typer.Typer(help="Work on a flow's cursors and cache.", no_args_is_help=True)

Flow = Annotated[Path, typer.Argument(metavar="FLOW", help="A flow file or a Flow manifest.")]
Prefix = Annotated[str, typer.Argument(metavar="[PREFIX]", help="Only the keys that start with this.")]
Key = Annotated[str, typer.Argument(metavar="KEY", help="A key, as `list` prints it.")]
Keys = Annotated[list[str], typer.Argument(metavar="KEY...", help="Keys, as `list` prints them.")]
Value = Annotated[str, typer.Argument(metavar="VALUE", help="Text. Put -- before one that starts with a hyphen.")]
Cursors = Annotated[bool, typer.Option("--cursors", help="Work on the sources' cursors instead of the cache.")]
Ttl = Annotated[str | None, typer.Option(metavar="DURATION", help="Let the key expire after this long, such as 1h.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace or delete whatever differs in the flow's state at the destination.")
]
TakeOver = Annotated[
    str | None, typer.Option(metavar="UID", help="Write although the Flow with this uid has used the store.")
]


@commands.command("list")
def list_keys(
    flow: Flow,
    prefix: Prefix = "",
    cursors: Cursors = False,
    state: State = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    env_files: EnvFiles = None,
) -> None:
    """Print a flow's cache keys or cursors, one to a line."""
    from flowgen.cli.state import editing as body

    use_state_file(state)
    body.list_keys(body.Target(flow, cursors, config, resources, credentials), prefix)


@commands.command()
def get(
    flow: Flow,
    key: Key,
    cursors: Cursors = False,
    state: State = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    env_files: EnvFiles = None,
) -> None:
    """Print the stored text of a cache key or a cursor.

    Exits with 1 if there is none.
    """
    from flowgen.cli.state import editing as body

    use_state_file(state)
    body.get(body.Target(flow, cursors, config, resources, credentials), key)


@commands.command("set")
def set_value(
    flow: Flow,
    key: Key,
    value: Value,
    cursors: Cursors = False,
    ttl: Ttl = None,
    state: State = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    env_files: EnvFiles = None,
    take_over: TakeOver = None,
) -> None:
    """Store text under a cache key, or move a cursor.

    For a cursor, give what `get` prints, or only the fields of its position that change, such as '{"count": 2}'. The
    flow must be stopped for that.
    """
    from flowgen.cli.state import editing as body

    use_state_file(state)
    body.set_value(body.Target(flow, cursors, config, resources, credentials, take_over), key, value, ttl)


@commands.command()
def delete(
    flow: Flow,
    keys: Keys,
    cursors: Cursors = False,
    state: State = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    env_files: EnvFiles = None,
    take_over: TakeOver = None,
) -> None:
    """Delete cache keys, or a stopped flow's cursors.

    With --cursors, a task's name stands for all of that task's cursors.
    """
    from flowgen.cli.state import editing as body

    use_state_file(state)
    body.delete(body.Target(flow, cursors, config, resources, credentials, take_over), keys)


@commands.command()
def copy(
    flow: Flow,
    to: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="An app config whose `cache` is the destination.")
    ] = None,
    to_state: Annotated[Path | None, typer.Option(metavar="FILE", help="A SQLite file as the destination.")] = None,
    state: State = None,
    config: Config = None,
    resources: Resources = None,
    credentials: Credentials = None,
    env_files: EnvFiles = None,
    overwrite: Overwrite = False,
    take_over: TakeOver = None,
) -> None:
    """Copy a stopped flow's cursors and cache to another store.

    The source is left as it is, and an interrupted copy can be repeated.
    """
    from flowgen.cli.state import copying as body

    if (to is None) == (to_state is None):
        raise typer.BadParameter("name the destination with either --to CONFIG or --to-state FILE")
    use_state_file(state)
    raise typer.Exit(body.copy(flow, to, to_state, config, resources, credentials, overwrite, take_over))
