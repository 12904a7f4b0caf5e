"""Finds a plugin among the installed packages, and imports it. Only a flow that names one comes here."""

import contextlib
import functools
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NamedTuple, get_args

from flowgen.api import Batcher, Processor, ProcessorConfig, Source, SourceConfig, Task, TaskConfig
from flowgen.errors import PermanentError, describe, did_you_mean
from flowgen.flows.catalogue import TASK_TYPES

GROUP = "flowgen.tasks"


class Plugin(NamedTuple):
    task: type[Task[Any]]
    model: type[TaskConfig]


@contextlib.contextmanager
def contained(trouble: str) -> Iterator[None]:
    """For a plugin's code while a flow loads. It can neither end the process nor print into a command's output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_machinery(frame.filename)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        cause = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else describe(error)
        raise PermanentError(f"{trouble}: {' '.join(cause.split())}{place}") from None


def _is_machinery(file: str) -> bool:
    return file in (__file__, contextlib.__file__) or "importlib" in file or "/flowgen/flows/" in file


@functools.cache  # a failure is not kept, so that --watch finds a plugin that has since been installed or mended
def load(name: str) -> Plugin:
    entry = _entry_point(name)
    who = f"the plugin '{name}' of {_package(entry)}"
    with contained(f"{who} cannot be imported"):
        task = entry.load()
    if not (isinstance(task, type) and issubclass(task, Source | Processor | Batcher)):
        raise PermanentError(f"{who} is broken: {entry.value} must be a subclass of flowgen.api.Source or Processor")
    if inspect.isabstract(task):
        raise PermanentError(f"{who} is broken: {entry.value} lacks {', '.join(sorted(task.__abstractmethods__))}")
    kind, base = ("Source", SourceConfig) if issubclass(task, Source) else ("Processor", ProcessorConfig)
    model = _model_of(task)
    if model is None or not issubclass(model, base) or issubclass(model, SourceConfig) != (base is SourceConfig):
        raise PermanentError(
            f"{who} is broken: {entry.value} must name its model, a subclass of {base.__name__}, "
            f"as in `class {task.__name__}({kind}[{task.__name__}Config])`"
        )
    if issubclass(model, SourceConfig) and model.listener is not None:
        raise PermanentError(
            f"{who} answers on {model.listener}, which a plugin may not: the operator could not know to give it a "
            "Service. Put an http_endpoint before a plugin's processor instead"
        )
    return Plugin(task, model)


def _entry_point(name: str) -> metadata.EntryPoint:
    importlib.invalidate_caches()
    with contained("cannot read the entry points of the installed packages"):
        installed = metadata.entry_points(group=GROUP)
    found = list(installed.select(name=name))
    if len(found) > 1:
        packages = " and ".join(sorted(map(_package, found)))
        raise PermanentError(f"{packages} each have a plugin named '{name}'; uninstall all but one")
    if not found:
        raise PermanentError(f"there is no plugin '{name}'.{_advice(name, sorted(installed.names))}")
    return found[0]


def _advice(name: str, installed: list[str]) -> str:
    if name in TASK_TYPES:
        return f" That is a built-in task, so write `- {name}:` instead of `- plugin:`."
    listed = f" The installed ones are {', '.join(installed)}." if installed else ""
    where = " Install its package beside Flowgen; for a Flow, in the image that spec.worker.image names."
    return did_you_mean(name, installed) or listed + where


def _package(entry: metadata.EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def _model_of(task: type) -> type[TaskConfig] | None:
    """The type argument of the nearest base that has one."""
    bases = (base for ancestor in task.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    arguments = (argument for base in bases for argument in get_args(base))
    return next((one for one in arguments if isinstance(one, type) and issubclass(one, TaskConfig)), None)
