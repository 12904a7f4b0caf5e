"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def _apply_env_files(files: list[Path] | None) -> list[Path] | None:
    if files:
        from flowgen.cli import env_files

        env_files.apply(env_files.read(files))
    return files


# The variables are set before the command is called, so a command only has to declare this.
EnvFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--env-file",
        metavar="FILE",
        callback=_apply_env_files,
        help="Read NAME=value lines. Variables that are already set win. May be repeated.",
    ),
]
Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH...", help="Flow files, Flow manifests, or folders of them; by default this folder."),
]
Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The app config.")]
Resources = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder of resources; by default `resources` beside the flow, or here."),
]
Credentials = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder that a relative credentials_path is found in.")
]
State = Annotated[
    Path | None,
    typer.Option("--state", metavar="FILE", help="Keep cursors and the cache in this SQLite file."),
]
Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
FromFlow = Annotated[str | None, typer.Option(metavar="NAME", help="Take the letters of a flow of this name.")]
Domain = Annotated[
    str | None, typer.Option(metavar="NAME", help="The JetStream domain, if not that of the flow's publisher.")
]
