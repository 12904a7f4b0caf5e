"""Finds a flow's identity and store as a worker would, and opens its state."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import typer

from flowgen.cli.lint import show
from flowgen.clients.credentials import Credentials
from flowgen.errors import FlowgenError, PermanentError
from flowgen.flows.app_config import AppConfig
from flowgen.flows.loading import LoadedFlow, Loader
from flowgen.runtime.logs import one_line
from flowgen.store.backends import make_backend
from flowgen.store.interface import Access, FlowState


def load_flow(path: Path, config: Path | None, resources: Path | None) -> LoadedFlow:
    loader = Loader(config, resources, os.environ)
    loader.load([path])
    exit_unless_sound(loader)
    if len(loader.flows) != 1:
        raise PermanentError(f"name one flow; {path} has {len(loader.flows)}")
    return loader.flows[0]


def exit_unless_sound(loader: Loader) -> None:
    if not loader.ok:
        show(loader.diagnostics, err=True)
        raise typer.Exit(1)


def require_lasting_store(app: AppConfig, advice: str) -> None:
    if not app.cache.enabled or app.cache.type == "memory":
        raise PermanentError(f"state in memory lasts only as long as its worker, {advice}")


def tell(line: str) -> None:
    typer.echo(one_line(line), err=True)


@contextlib.asynccontextmanager
async def opened(
    identity: str, app: AppConfig, credentials: Path | None, role: str, access: Access = "create"
) -> AsyncIterator[FlowState]:
    """`role` is what an error calls the store."""
    backend = make_backend(app.cache, Credentials(credentials or Path(app.credentials.path or ".")), access)
    try:
        try:
            state = await backend.open(identity)
        except FlowgenError as error:
            raise PermanentError(f"cannot open the {role}: {error}") from None
        yield state
    finally:
        await backend.close()
