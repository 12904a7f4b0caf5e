"""Makes log lines of what a user's code prints in the worker, where raw text would break the JSON logs."""

import contextvars
import sys
import threading
from collections.abc import Iterable
from typing import Any, TextIO

from flowgen.tasks.python.arguments import WriteLog

LONGEST_LINE = 64 * 2**10

_printer: contextvars.ContextVar["Printer"] = contextvars.ContextVar("printer")


class Printer:
    """Takes what is printed inside `context`, or a copy of it."""

    def __init__(self, write_log: WriteLog) -> None:
        self._write_log = write_log
        self.unfinished: dict[int, str] = {}  # by thread, since `print` writes a line in pieces
        self.context = contextvars.Context()
        self.context.run(_printer.set, self)
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Diverted):
                setattr(sys, name, _Diverted(stream))

    def write(self, text: str) -> None:
        *lines, rest = (self.unfinished.pop(threading.get_ident(), "") + text).split("\n")
        if len(rest) > LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self.unfinished[threading.get_ident()] = rest
        for line in filter(None, lines):
            contextvars.Context().run(self._write_log, "info", line, {})

    def end_line(self) -> None:
        if self.unfinished:
            self.write("\n")


class _Diverted:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if (printer := _printer.get(None)) is None:
            return self._stream.write(text)
        printer.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
