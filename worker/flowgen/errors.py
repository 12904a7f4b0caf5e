"""The errors that tasks raise. Their text is shown to users, so it names the cause and holds no secret."""

import difflib
import errno
import re
from collections.abc import Iterable, Mapping
from typing import Any

from flowgen.known_secrets import hidden_in_text

_SHORTAGES = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOSPC)
_MOST_CAUSES = 16


class FlowgenError(Exception):
    """An error that is fully explained by its message, and so is shown without a traceback.

    `status` is the HTTP status that a service answered with, if it gave one.
    """

    status: int | None = None
    meta: Mapping[str, object] = {}  # added to the meta of the event that it fails
    trace: str | None = None  # a traceback of the user's own code, which is logged with the failure

    def __init__(self, *args: object, status: int | None = None) -> None:
        super().__init__(*args)
        self.status = status


class PermanentError(FlowgenError):
    """Trying again cannot help: bad data, a script error, most 4xx answers."""


class InvalidData(PermanentError):
    """Its message holds none of the data's values, so an endpoint may pass it to the caller who sent them."""


class TransientError(FlowgenError):
    """Trying again may help. `retry_after` is the least wait that the other side asked for, in seconds."""

    # Set by a task whose attempt got further than the last, and whose retry goes on from there. Attempts count anew.
    after_progress = False

    def __init__(self, message: str, retry_after: float = 0.0, *, status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.retry_after = retry_after


def missing_extra(needed_by: str, extra: str, error: ImportError) -> PermanentError:
    return PermanentError(
        f"{needed_by} needs the '{extra}' extra ({error.name} is missing). "
        f"In a pod, use the full worker image. {how_to_install(extra)}"
    )


def how_to_install(extra: str) -> str:
    # No package is published, so the advice never names one: an index could answer with somebody else's.
    return f"With Flowgen's wheel, run: pip install 'FILE.whl[{extra}]'. In its checkout, run: pip install '.[{extra}]'"


def is_transient(error: BaseException) -> bool:
    return isinstance(error, TransientError | OSError) or is_shortage(error)


def is_shortage(error: BaseException) -> bool:
    """Whether the worker ran out of memory, threads, files or disk. That is never the fault of a message."""
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, OSError) and cause.errno in _SHORTAGES)
        or (isinstance(cause, RuntimeError) and str(cause) == "can't start new thread")
        for cause in _causes(error)
    )


def status_of(error: BaseException) -> int | None:
    """The status of the error, or of the one that it rewords."""
    return next((cause.status for cause in _causes(error) if isinstance(cause, FlowgenError) and cause.status), None)


def _causes(error: BaseException) -> list[BaseException]:
    # Tasks reword errors with `from None`, which keeps the context.
    causes = [error]
    while len(causes) < _MOST_CAUSES and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause)
    return causes


def describe(error: BaseException) -> str:
    if isinstance(error, FlowgenError):
        return hidden_in_text(str(error))
    return hidden_in_text(f"{type(error).__name__}: {error}".removesuffix(": "))


def traceback_fields(error: BaseException | None) -> dict[str, Any]:
    """For the error's log line. One that its message explains has no traceback, unless it is of the user's code."""
    if isinstance(error, FlowgenError):
        return {"exception": error.trace} if error.trace else {"exc_info": None}
    return {"exc_info": error}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    candidates = difflib.get_close_matches(word.lower(), by_lowercase, n=5)
    close = next((choice for choice in candidates if _is_a_slip(word.lower(), choice)), None)
    return f" Did you mean '{by_lowercase[close]}'?" if close else ""


def _is_a_slip(written: str, meant: str) -> bool:
    """Judges the words that differ, since a shared `timestamp_` makes any two names look alike."""
    ours, theirs = re.split(r"[_./]", written), re.split(r"[_./]", meant)
    one = "".join(word for word in ours if word not in theirs)
    other = "".join(word for word in theirs if word not in ours)
    return (
        one.startswith(other)
        or other.startswith(one)
        or sorted(one) == sorted(other)
        or (len(one) == len(other) and sum(a != b for a, b in zip(one, other, strict=True)) == 1)
        or difflib.SequenceMatcher(None, one, other).ratio() >= 0.7
    )
