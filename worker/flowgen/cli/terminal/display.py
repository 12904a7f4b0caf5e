"""Shows the progress of one worker, and then its summary."""

import contextlib
import time

from flowgen.cli.terminal.progress import Progress
from flowgen.cli.terminal.status_line import status_line
from flowgen.cli.terminal.summary import summary
from flowgen.runtime.logs import write_among_logs
from flowgen.runtime.worker import Worker


def display(worker: Worker) -> contextlib.ExitStack:
    """Closing the result removes the progress line, and prints the summary."""
    began, progress, flows = time.monotonic(), Progress(), worker.watched.values

    def summarize() -> None:
        if flows():
            write_among_logs(summary(flows(), time.monotonic() - began))

    stack = contextlib.ExitStack()
    stack.callback(summarize)
    stack.enter_context(status_line(lambda: progress.parts(flows())))
    return stack
