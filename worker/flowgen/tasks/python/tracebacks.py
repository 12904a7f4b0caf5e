"""Turns whatever a user's code raised into a failure that shows their lines, and none of ours."""

import traceback
from pathlib import Path
from typing import Any

import flowgen
from flowgen.errors import FlowgenError, PermanentError, TransientError

_OURS = (f"{Path(flowgen.__file__).parent}/", "<frozen importlib")
_LONGEST_MESSAGE = 2000
_LONGEST_TRACE = 16_000


def as_failure(error: BaseException, own_files: str, doing: str = "") -> FlowgenError:
    """`own_files` is what the names of the user's files start with, as opposed to those of their libraries."""
    whole, error = _without_our_frames(error), _deciding(error)
    described = _without_our_frames(error)
    text = str(described)[:_LONGEST_MESSAGE]
    if isinstance(error, SyntaxError):
        text = str(error)
    if not isinstance(error, FlowgenError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    frames = [frame for frame in described.stack if frame.filename.startswith(own_files)] or described.stack
    place = f" ({frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name})" if frames else ""
    message = _encodable(f"{doing}{text}{place}")
    failure: FlowgenError = PermanentError(message)
    if isinstance(error, TransientError):
        failure = TransientError(message, _seconds(getattr(error, "retry_after", 0)))
    if isinstance(error, FlowgenError) and isinstance(error.status, int):
        failure.status = int(error.status)
    failure.trace = _formatted(whole) if frames else None
    return failure


def trace_of(error: BaseException) -> str:
    return _formatted(_without_our_frames(error))


def _deciding(error: BaseException) -> BaseException:
    """A TaskGroup wraps its tasks' errors in a group, which a retry may cure only if it may cure them all."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = [_deciding(member) for member in error.exceptions]
    return next((member for member in members if not isinstance(member, TransientError)), members[0])


def _seconds(retry_after: Any) -> float:
    """It is often a Retry-After header as it came: digits, a date or None."""
    try:
        return max(0.0, float(retry_after))
    except (TypeError, ValueError, OverflowError):
        return 0.0


def _without_our_frames(error: BaseException) -> traceback.TracebackException:
    described = traceback.TracebackException.from_exception(error, compact=True)
    pending = [described]
    while pending:
        one = pending.pop()
        one.stack[:] = [frame for frame in one.stack if not frame.filename.startswith(_OURS)]
        pending += filter(None, (one.__cause__, one.__context__, *(one.exceptions or ())))
    return described


def _formatted(described: traceback.TracebackException) -> str:
    parts = (
        part if len(part) <= _LONGEST_MESSAGE else f"{part[:_LONGEST_MESSAGE]}...\n" for part in described.format()
    )
    return _encodable("".join(parts).rstrip()[-_LONGEST_TRACE:])


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
