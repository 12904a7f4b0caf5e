"""`flowgen replay`."""

import contextlib
import os
from pathlib import Path

import typer
import uvloop
from pydantic import TypeAdapter, ValidationError

from flowgen.cli.lint import show
from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError
from flowgen.flows.loading import LoadedFlow, Loader
from flowgen.replay import stores
from flowgen.replay.replaying import Replay, short_name
from flowgen.runtime.logs import is_read_by_a_person, keep_below_logs, one_line, set_up_logs
from flowgen.store.config import Domain

SCHEMES = ("nats:", "tls:", "ws://", "wss://")


def replay(
    path: Path,
    letters: list[str],
    config: Path | None,
    resources: Path | None,
    credentials: Path | None,
    from_flow: str | None,
    domain: str | None = None,
) -> int:
    set_up_logs()
    loader = Loader(config, resources, os.environ)
    loader.load([path])
    if not loader.ok:
        show(loader.diagnostics, err=True)
        return 1
    if len(loader.flows) != 1:
        raise PermanentError(f"a replay runs one flow, and {path} has {len(loader.flows)}")
    (flow,) = loader.flows
    work = Replay(flow, from_flow, _tell)
    subjects = [_subject(text, flow, domain) for text in letters if text.startswith(SCHEMES)]
    files = stores.files_in([Path(text) for text in letters if not text.startswith(SCHEMES)])

    async def run() -> None:
        if files:
            await work.run(stores.from_files(files), loader.resources, credentials)
        folder = Credentials(credentials or Path(flow.app.credentials.path or "."))
        for subject in subjects:
            async with stores.from_jetstream(subject, folder, short_name(from_flow or flow.name)) as saved:
                await work.run(saved, loader.resources, credentials)

    async def run_with_progress() -> None:
        with _progress(work) if is_read_by_a_person() else contextlib.nullcontext():
            await run()

    uvloop.run(run_with_progress())
    for name, count in work.of_other_flows.items():
        typer.echo(one_line(f"Passed over {count:,} of the flow '{name}'; --from-flow {name} would take them."))
    typer.echo(f"{work.delivered:,} delivered, {work.failed:,} failed.")
    return 1 if work.failed or (work.of_other_flows and not work.delivered) else 0


def _tell(line: str) -> None:
    keep_below_logs("")
    typer.echo(one_line(line))


def _progress(work: Replay) -> contextlib.AbstractContextManager[None]:
    from flowgen.cli.terminal.status_line import Rate, status_line
    from flowgen.cli.terminal.wording import rate

    pace = Rate()
    return status_line(
        lambda: [
            f"{work.delivered:,} delivered",
            f"{work.failed:,} failed",
            rate(pace.of(work.delivered + work.failed)),
        ]
    )


def _subject(text: str, flow: LoadedFlow, domain: str | None) -> stores.Subject:
    """The login, and the server and domain unless named, are those with which the flow publishes its letters."""
    chain = flow.checked.tasks[len(flow.checked.main_tasks()) :]
    publishers = [dict(task.config) for task in chain if task.type.name == "nats_jetstream_publisher"]
    try:
        domain = TypeAdapter(Domain | None).validate_python(domain) or (publishers[0]["domain"] if publishers else None)
    except ValidationError:
        raise PermanentError("--domain must be a name without spaces, dots, * or >") from None
    scheme, _, rest = text.partition(":")
    if not rest.startswith("//"):
        if not publishers:
            raise PermanentError(f"the flow publishes no letters to NATS, so name the server: nats://HOST:4222/{rest}")
        return stores.Subject(publishers[0]["url"], rest, publishers[0]["credentials_path"], domain)
    server, _, name = rest[2:].partition("/")
    if not name:
        raise PermanentError("name a subject after the server, as in nats://localhost:4222/dead.orders")
    return stores.Subject(
        f"{scheme}://{server}", name, publishers[0]["credentials_path"] if publishers else None, domain
    )
