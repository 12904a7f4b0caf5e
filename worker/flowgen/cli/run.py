"""`flowgen run`, and `flowgen --config`."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import structlog
import uvloop

from flowgen.cli.lasting_listener import LastingListener
from flowgen.cli.lint import show
from flowgen.cli.state_file import use_state_file
from flowgen.clients import lean_imports
from flowgen.errors import PermanentError, describe
from flowgen.flows.app_config import AppConfig
from flowgen.flows.loading import Loader
from flowgen.flows.statefulness import tasks_with_positions
from flowgen.observability import masking
from flowgen.observability.notices import Notice
from flowgen.runtime.logs import is_read_by_a_person, keep_below_logs, set_up_logs
from flowgen.runtime.worker import Worker
from flowgen.serving.config import HealthSettings

if TYPE_CHECKING:
    from flowgen.tasks.core.once import Once

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# Not its subfolders: in a home folder, say, that would start every flow that the user has.
_FLOWS_HERE = Path("*.y*ml")


class Options(NamedTuple):
    paths: list[Path]
    config: Path | None
    resources: Path | None = None
    credentials: Path | None = None
    ui: bool = False
    watch: bool = False
    once: bool = False
    env_files: Sequence[Path] = ()
    state: Path | None = None


def run(options: Options) -> int:
    # Events die young and hold no cycles, so collecting every 700 objects would only rescan those in flight.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    set_up_logs()
    use_state_file(options.state)
    if options.once and (options.ui or options.watch):
        raise PermanentError("--once exits when it is done, so it cannot go with --ui or --watch")
    if not options.paths and options.config is None and not _app_config_names_flows():
        options = options._replace(paths=[_FLOWS_HERE])
    loaded = _load(options)
    if loaded.loader is None and not options.watch:
        return 1
    once = None
    if options.once and loaded.loader:
        from flowgen.cli.once import plan_once

        once = plan_once(loaded.loader, os.environ)
    uvloop.run(_Session(options, once).serve(loaded))
    return 1


def _app_config_names_flows() -> bool:
    """With no file, variables can still do that."""
    flows = Loader(None, None, os.environ).app.flows
    return bool(flows.path or flows.stored)


class _Loaded(NamedTuple):
    loader: Loader | None  # None if the files were refused
    errors: list[str]


def _load(options: Options) -> _Loaded:
    """It also prints what is wrong."""
    loader, paths = Loader(options.config, options.resources, os.environ), options.paths
    # Of the flows that the app config points at, a bad one is skipped. One that was asked for by name is not.
    skip_bad = loader.ok and not paths
    if not paths and loader.app.flows.path:
        paths = [Path(loader.app.flows.path)]
    if not paths and loader.ok and not loader.app.flows.stored:
        raise PermanentError("name a flow file or a folder, or set flows.path or flows.cache in the app config")
    if loader.ok and loader.app.health is not None and loader.app.health.enabled:
        lean_imports.import_aiohttp()  # the probes need it, and a task's library would import it first
    loader.load(paths, among_other_files=paths == [_FLOWS_HERE])
    loader.check_together()
    has_flows = bool(loader.flows or loader.app.flows.stored)
    errors = [f"{found.place}: {found.message}" for found in loader.diagnostics if not found.warning]
    if not loader.ok and not (skip_bad and has_flows):
        show(loader.diagnostics, err=True)
        return _Loaded(None, errors)
    log = structlog.get_logger()
    for found in loader.diagnostics:
        (log.warning if found.warning else log.error)(found.message, file=found.place)
    if not has_flows and paths == [_FLOWS_HERE]:
        raise PermanentError("there are no flows in this folder. Name a flow file or a folder, or run `flowgen init`")
    if not has_flows:
        raise PermanentError(f"there are no flows in {', '.join(map(str, paths))}")
    _mention_state_file(loader)
    return _Loaded(loader, errors)


def _mention_state_file(loader: Loader) -> None:
    """Only where memory is the store by default, and not by choice."""
    if loader.app.cache.model_fields_set & {"type", "enabled"}:
        return
    for flow in loader.flows:
        if tasks := tasks_with_positions(flow.checked):
            structlog.get_logger().info(
                "The position is kept in memory, so a restart forgets it. Add --state state.db to keep it",
                flow=flow.name,
                task=", ".join(tasks),
            )


def _reload(options: Options) -> _Loaded:
    """After an edit with errors, the running version keeps its variables."""
    from flowgen.cli import env_files

    keep_below_logs("")  # errors are printed, not logged
    before = env_files.apply(env_files.read(options.env_files))
    loaded = _Loaded(None, [])
    try:
        use_state_file(options.state)  # it wins over the files
        loaded = _load(options)
    finally:
        if loaded.loader is None:
            env_files.apply(before)
    set_up_logs()
    masking.secrets_of_environment.cache_clear()
    return loaded


class _Session:
    """One worker or, with --watch, one after another."""

    def __init__(self, options: Options, once: "Once | None" = None) -> None:
        self._options = options
        self._once = once
        self._signal = signal.SIGTERM
        self._worker: Worker | None = None
        self._listener = LastingListener(lambda: self._worker)
        self._stopping = asyncio.Event()
        self._is_outdated = False
        self._display = contextlib.ExitStack()
        self._opening: asyncio.Task[bool] | None = None
        self._log = structlog.get_logger()

    async def serve(self, loaded: _Loaded) -> NoReturn:
        loop = asyncio.get_running_loop()

        def interrupted() -> None:
            self._signal = signal.SIGINT
            self._stop()
            loop.add_signal_handler(signal.SIGINT, interrupted_again)

        def interrupted_again() -> None:
            self._display.close()
            _exit(130)

        loop.add_signal_handler(signal.SIGTERM, self._stop)
        loop.add_signal_handler(signal.SIGINT, interrupted)
        loader, errors = loaded
        went_well = await (self._run(loader, errors) if loader and not self._options.watch else self._watch(loaded))
        if self._once and not all(self._once.done.values()):
            if self._stopping.is_set():
                self._log.warning("Stopped before the runs were done")
                _exit(128 + self._signal)
            went_well = False
        _exit(0 if went_well else 1)

    def _stop(self) -> None:
        self._stopping.set()
        self._stop_worker()

    def _stop_worker(self) -> None:
        self._is_outdated = True
        if self._worker:
            self._worker.stop()

    async def _run(self, loader: Loader, skipped: list[str]) -> bool:
        options, self._worker = self._options, None
        self._listener.notices = [Notice("Some flow files have errors, and were skipped.", skipped)] if skipped else []
        try:
            app = await self._listen(loader.app)
            worker = self._worker = Worker(app, loader.flows, loader.resources, options.credentials, loader.fresh)
            worker.is_served_by_owner, worker.outlasts_failures = self._listener.port is not None, options.ui
            if self._once:
                from flowgen.cli.once import run_only_once

                run_only_once(worker, self._once)
            if self._is_outdated:  # while the listener was opening
                worker.stop()
            if is_read_by_a_person():
                from flowgen.cli.terminal.display import display

                self._display = display(worker)
            with self._display:
                return await worker.run() and loader.ok
        except PermanentError as error:
            self._log.error("The worker cannot start", error=describe(error))
            self._listener.notices = [Notice("The worker cannot start.", [describe(error)])]
            return False

    async def _listen(self, app: AppConfig) -> AppConfig:
        """Returns the config as --ui changes it."""
        if self._options.ui:
            health = (app.health or HealthSettings()).model_copy(update={"enabled": True})
            app = app.model_copy(update={"health": health, "stay_up": True})
        await self._listener.follow(app)
        if self._listener.port is not None:
            self._open_browser(self._listener.port)
        return app

    async def _watch(self, loaded: _Loaded) -> bool:
        from flowgen.cli.watching import Watcher
        from flowgen.runtime.waiting import first_of

        options, (loader, errors) = self._options, loaded
        settings = Loader(options.config, options.resources, os.environ)
        watcher = Watcher(
            options.paths or [Path(settings.app.flows.path or ".")],
            list(filter(None, [options.config, *options.env_files])),
            settings.resources_for,
            settings.app.cache.path,
        )
        running = asyncio.create_task(self._run(loader, errors)) if loader else None
        if loader is None:
            self._refuse(errors)
            try:
                await self._listen(settings.app)
            except PermanentError as error:
                self._log.error(str(error))
        while True:
            await first_of(watcher.changed(), self._stopping.wait())
            if self._stopping.is_set():
                return running is not None and await running
            try:
                loader, errors = _reload(options)
            except PermanentError as error:
                self._log.error(str(error))
                loader, errors = None, [str(error)]
            if loader is None:
                self._log.warning("The edit has errors, so nothing is reloaded")
                self._refuse(errors)
                continue
            self._log.info("Reloading")
            self._listener.notices = []  # the old version may drain for a long time
            if running:
                self._stop_worker()
                await running
            if not self._stopping.is_set():
                self._is_outdated = False
                running = asyncio.create_task(self._run(loader, errors))

    def _refuse(self, errors: list[str]) -> None:
        kept = "The edit has errors, so nothing was reloaded. This is still the version before it."
        self._listener.notices = [Notice(kept if self._worker else "The files have errors, so nothing runs.", errors)]

    def _open_browser(self, port: int) -> None:
        if self._options.ui and self._opening is None:
            import webbrowser

            url = f"http://127.0.0.1:{port}/"
            self._log.info(f"The live view is at {url}")
            self._opening = asyncio.create_task(asyncio.to_thread(webbrowser.open, url))


def _exit(code: int) -> NoReturn:
    # All that matters is settled. A normal exit would wait for threads that are stuck in a driver or a script.
    os._exit(code)
