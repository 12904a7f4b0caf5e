"""`flowgen state copy`."""

import asyncio
import os
import signal
from pathlib import Path

import typer
import uvloop

from flowgen.cli.state.opening import exit_unless_sound, load_flow, opened, require_lasting_store, tell
from flowgen.cli.state_file import variables_for
from flowgen.errors import PermanentError
from flowgen.flows.loading import Loader
from flowgen.runtime.logs import one_line, set_up_logs
from flowgen.store.config import CacheSettings, real_path
from flowgen.store.copying import Copied, StateCopy, refuse_another_flows


def copy(
    path: Path,
    to: Path | None,
    to_state: Path | None,
    config: Path | None,
    resources: Path | None,
    credentials: Path | None,
    overwrite: bool,
    take_over: str | None,
) -> int:
    set_up_logs()
    flow = load_flow(path, config, resources)
    # Those variables describe the store that the flow has now.
    env = {name: text for name, text in os.environ.items() if not _sets_the_store(name)}
    loader = Loader(to, resources, env | (variables_for(to_state) if to_state else {}))
    exit_unless_sound(loader)
    require_lasting_store(flow.app, "so name the flow's present store with --config or --state")
    require_lasting_store(loader.app, f"so set cache.type in {to}")
    if _are_the_same(flow.app.cache, loader.app.cache):
        raise PermanentError("the destination is the store that the flow has now")

    async def run() -> Copied:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with (
            opened(flow.identity, flow.app, credentials, "source", "read") as source,
            opened(flow.identity, loader.app, credentials, "destination") as destination,
        ):
            await refuse_another_flows(source, destination, flow.incarnation, take_over)
            return await StateCopy(source, destination, overwrite, tell).run()

    try:
        done = uvloop.run(run())
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise PermanentError("the copy was interrupted; run it again to finish it") from None
    typer.echo(
        one_line(
            f"Copied and checked the state of '{flow.identity}'. Cursors: {done.cursors:,}. "
            f"Cache entries: {done.cache:,}. Written now: {done.written:,}. Deleted: {done.deleted:,}."
        )
    )
    return 0


def _sets_the_store(variable: str) -> bool:
    return variable.upper().partition("__")[0] == "APP_CACHE"


def _are_the_same(one: CacheSettings, other: CacheSettings) -> bool:
    if one.type == other.type == "sqlite":
        return real_path(str(one.path)) == real_path(str(other.path))
    return one == other or one.type == other.type == "configmap"
