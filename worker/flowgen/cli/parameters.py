"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
FromFlow = Annotated[str | None, typer.Option(metavar="NAME", help="Take the letters of a flow of this name.")]
Domain = Annotated[
    str | None, typer.Option(metavar="NAME", help="The JetStream domain, if not that of the flow's publisher.")
]
