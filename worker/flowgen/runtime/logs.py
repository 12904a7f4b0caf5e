"""Logs go to standard error: readable on a terminal, JSON lines otherwise."""

import contextvars
import datetime
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Mapping
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.known_secrets import hidden_in_fields

_LEVELS = {"trace": "debug", "warn": "warning", "off": "critical"}
_COLOURS = {"debug": "2", "info": "32", "warning": "33", "error": "31", "critical": "31"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ERASE_LINE = "\r\x1b[K"
_SHOWN_IN_FULL = ("data", "meta")


def set_up_logs(env: Mapping[str, str] = os.environ) -> None:
    """`LOG_FORMAT` is `compact` or `json`. `LOG_LEVEL`, or else `RUST_LOG`, sets the level."""
    terminal = sys.stderr.isatty()
    compact = _is_compact(env)
    level = _level(env.get("LOG_LEVEL") or env.get("RUST_LOG") or "info")
    structlog.configure(
        processors=[
            structlog.processors.format_exc_info,
            lambda logger, level, fields: hidden_in_fields(fields),
            _Readable(terminal, colours=terminal and "NO_COLOR" not in env) if compact else _json_line,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *names: _WRITER,
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[_LibraryLogs()], force=True)
    logging.captureWarnings(True)


def _is_compact(env: Mapping[str, str]) -> bool:
    return env.get("LOG_FORMAT", "compact" if sys.stderr.isatty() else "json").lower() == "compact"


def is_read_by_a_person() -> bool:
    """Whether standard error may also have a progress line and a summary."""
    return sys.stderr.isatty() and _is_compact(os.environ)


def _level(setting: str) -> int:
    # RUST_LOG is a list such as "warn,flowgen=debug". Only entries for everything or for Flowgen apply.
    entries = [entry.strip().lower().rpartition("=") for entry in setting.split(",")]
    names = [name for target, _, name in sorted(entries) if not target or target.startswith("flowgen")]
    levels = logging.getLevelNamesMapping()
    return levels.get(_LEVELS.get(names[-1], names[-1]).upper(), logging.INFO) if names else logging.INFO


class _Writer:
    """The engine logs from inside its own calls, which a failed write must not interrupt."""

    def __init__(self) -> None:
        self._last_line = ""
        self._lock = threading.RLock()  # tasks log from threads too

    def msg(self, line: str) -> None:
        with self._lock:
            self._write(f"{_ERASE_LINE}{line}\n{self._last_line}" if self._last_line else line + "\n")

    def keep_below(self, line: str) -> None:
        with self._lock:
            if line != self._last_line:
                self._last_line = line
                self._write(_ERASE_LINE + line)

    def _write(self, text: str) -> None:
        try:
            # In a new context, since what is written in that of a `python` task is made a log line in turn.
            contextvars.Context().run(sys.stderr.write, text)
        except BrokenPipeError:
            signal.raise_signal(signal.SIGTERM)  # the reader has gone, as with `| head`
        except OSError:
            pass

    debug = info = warning = error = critical = msg


_WRITER = _Writer()
write_among_logs = _WRITER.msg
# The line stays the last one on the terminal, until it is replaced. An empty one removes it.
keep_below_logs = _WRITER.keep_below


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        structlog.get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)


def _json_line(logger: Any, level: str, fields: EventDict) -> str:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    line = {"time": now, "level": level, "message": fields.pop("event"), **fields}
    try:
        return json_codec.dumps(line).decode()
    except PermanentError:
        return orjson.dumps({key: ascii(value) for key, value in line.items()} | {"time": now, "level": level}).decode()


class _Readable:
    def __init__(self, terminal: bool, colours: bool) -> None:
        self._terminal = terminal
        self._colours = colours

    def __call__(self, logger: Any, level: str, fields: EventDict) -> str:
        fields.pop("task_type", None)
        if self._terminal and fields["event"] == "Flow stopped":
            fields.pop("summary", None)  # it follows in words
        where = "/".join(fields.pop(key) for key in ("flow", "task") if key in fields)
        trace = fields.pop("exception", None)
        blocks = [json_codec.pretty(fields.pop(key)) for key in _SHOWN_IN_FULL if key in fields]
        parts = [
            self._paint("2", datetime.datetime.now().strftime("%H:%M:%S")),
            self._paint(_COLOURS.get(level, "0"), f"{level.removesuffix('ing').upper():<5}"),
            self._paint("36", one_line(where)) if where else "",
            one_line(fields.pop("event")),
            *(self._paint("2", f"{key}=") + one_line(value) for key, value in fields.items() if value is not None),
        ]
        return "\n".join([" ".join(filter(None, parts)), *blocks, *filter(None, [trace])])

    def _paint(self, colour: str, text: str) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self._colours else text


def one_line(value: Any) -> str:
    """Event text must not be able to forge a line or drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))
