"""`flowgen eval`: runs a flow of one `script` task on one event."""

import codecs
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import structlog
import typer
import uvloop
from structlog.typing import EventDict

from flowgen.api import Delivery
from flowgen.cli.lint import show
from flowgen.engine.preloading import Sender
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Json
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow
from flowgen.flows.loading import Diagnostic, LoadedFlow
from flowgen.runtime.injection import injecting, with_injected_sources
from flowgen.store.resources import DirectoryResources

_FAILED, _COULD_NOT_RUN = 1, 2
_SOURCE = "eval"
_OWN_KEY = "the-evaluated-script"
_CANNOT_START = "The flow cannot start: task 'script': "
_MOST_BYTES = 64 * 2**20


class Input(NamedTuple):
    """As it was typed."""

    data: str
    meta: str
    subject: str | None
    id: str | None


def evaluate(code: str, given: Input, resources: Path | None, returns: str, full: bool) -> int:
    structlog.configure(processors=[_only_what_is_printed], logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    try:
        if [code, given.data, given.meta].count("-") > 1:
            raise PermanentError("only one of the script, --data and --meta can come from standard input")
        data, meta = _json_of("--data", given.data), _json_of("--meta", given.meta)
        if not isinstance(meta, dict):
            raise PermanentError("--meta must be a JSON object")
        given = given._replace(subject=_typed("--subject", given.subject), id=_typed("--id", given.id))
        if (flow := _checked_flow(code, resources, returns)) is None:
            return _COULD_NOT_RUN
        events, failure = uvloop.run(_run(flow, Json(data), meta, given))
    except PermanentError as error:
        typer.echo(f"error: {str(error).removeprefix(_CANNOT_START)}", err=True)
        return _COULD_NOT_RUN
    if failure is not None:
        typer.echo(f"error: {failure.message}", err=True)
        return _FAILED
    for event in events:
        whole = {"data": event.data, "subject": event.subject, "id": event.id, "meta": event.meta}
        typer.echo(json_codec.dumps(whole if full else event.data))
    if not events:
        typer.echo("The script returned no event, so a flow would filter this one out.", err=True)
    return 0


def _only_what_is_printed(logger: Any, level: str, fields: EventDict) -> str:
    """`print` and `debug` are the task's only log lines at these levels."""
    if fields.get("task_type") != "script" or level not in ("debug", "info"):
        raise structlog.DropEvent
    return str(fields["event"])


def _checked_flow(code: str, resources: Path | None, returns: str) -> LoadedFlow | None:
    """It also prints what lint would. A file is treated as a resource, so it is a template as it would be in a flow."""
    file = Path(code[1:]) if code.startswith("@") else None
    own: dict[str, str | bytes] = {_OWN_KEY: (text := _text_of("the script", code))}
    if resources and not resources.is_dir():
        raise PermanentError(f"there is no folder of resources {resources}")
    folder = resources or _usual_resources(file)

    def read(key: str) -> str | None:
        return text if key == _OWN_KEY else DirectoryResources(folder).read(key) if folder else None

    script = {"name": "script", "code": {"resource": _OWN_KEY} if file else text, "returns": returns}
    tasks = [{"generate": {"name": _SOURCE, "count": 1}}, {"script": script | {"retry": {"max_attempts": 1}}}]
    app = AppConfig.model_validate({"shutdown_timeout": "1s"})
    checked = check_flow({"tasks": tasks}, app, read, os.environ)
    for found in checked.problems:
        is_imported = folder and found.resource not in (None, _OWN_KEY)
        name = f"{folder}/{found.resource}" if is_imported else str(file or "script")
        show([Diagnostic(name, found.message, found.line, found.column, found.warning)], err=True)
    if not checked.ok:
        return None
    flow = LoadedFlow(file or Path(), _SOURCE, _SOURCE, checked, app, bundled_resources=own, resources=folder)
    return with_injected_sources(flow, checked.tasks)


def _usual_resources(file: Path | None) -> Path | None:
    """The `resources` folder that holds the script, or else the one in the working directory."""
    around = [folder for folder in file.absolute().parents if folder.name == "resources"] if file else []
    return next((Path(os.path.relpath(folder)) for folder in (*around, Path("resources")) if folder.is_dir()), None)


async def _run(flow: LoadedFlow, data: Json, meta: dict[str, Any], given: Input) -> tuple[list[Event], Failure | None]:
    events: list[Event] = []
    settled: list[Delivery] = []
    async with injecting(flow, None) as injection:
        (script,) = injection.graph.nodes
        send = script.send

        def sending(event: Event, sender: Sender) -> bool:
            events.append(event)
            return send(event, sender)

        script.send = sending
        injection.inlet(_SOURCE).submit(data, settled.append, None, given.subject, given.id, meta)
    return events, settled[0].failure


def _json_of(option: str, argument: str) -> Any:
    try:
        return json_codec.loads(_text_of(option, argument).encode())
    except json_codec.InvalidJson as error:
        raise PermanentError(f"{option}: {error}") from None


def _text_of(what: str, argument: str) -> str:
    """The argument itself, the file after an @, or standard input for a dash."""
    if argument == "@":
        raise PermanentError(f"{what} needs a file's name after the @")
    try:
        if argument == "-":
            content = sys.stdin.buffer.read(_MOST_BYTES + 1)
        elif argument.startswith("@"):
            with Path(argument[1:]).open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        else:
            content = os.fsencode(argument)
        if len(content) > _MOST_BYTES:
            raise PermanentError(f"{what} is over the limit of 64 MiB")
        return _decoded(what, content.removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise PermanentError(f"cannot read {what} from {argument[1:]}: {error.strerror}") from None


def _typed(option: str, argument: str | None) -> str | None:
    return argument and _decoded(option, os.fsencode(argument))


def _decoded(what: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise PermanentError(f"{what} is not UTF-8 text. Save it as UTF-8") from None
