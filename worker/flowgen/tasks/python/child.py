"""The program of a child process, which handles one event at a time. Its arguments are two file descriptors."""

import asyncio
import fcntl
import os
import signal
import socket
import sys
import threading
from typing import Any

from flowgen.errors import FlowgenError
from flowgen.tasks.python import wire
from flowgen.tasks.python.arguments import Output
from flowgen.tasks.python.function import Ending, Function


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._reader = self._socket.makefile("rb")
        # The user's code may log and ask from threads of its own.
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    def send(self, *message: Any) -> None:
        with self._sending:
            self._socket.sendall(wire.pack(*message))

    def receive(self) -> tuple[Any, ...]:
        if not (header := self._reader.read(wire.HEADER.size)):
            os._exit(0)
        return wire.unpack(self._reader.read(*wire.HEADER.unpack(header)))

    def ask(self, call: "_Call", request: str, *arguments: Any) -> Any:
        with self._asking:
            if call.has_ended:  # the answer would be mistaken for the next event
                raise RuntimeError("this call has ended, so its ctx can no longer be used")
            self.send(request, *(map(_portable, arguments) if request == "emit" else arguments))
            (answer,) = self.receive()
        if isinstance(answer, FlowgenError):
            raise answer
        return answer

    def end(self, call: "_Call", ending: Ending) -> None:
        with self._asking:
            call.has_ended = True
            self.send("end", ending._replace(output=ending.output and _portable(ending.output)))


class _Call:
    def __init__(self, channel: _Channel) -> None:
        self._channel = channel
        self.has_ended = False

    def ask(self, *request: Any) -> Any:
        return self._channel.ask(self, *request)

    async def ask_async(self, *request: Any) -> Any:
        return self.ask(*request)


def _portable(output: Output) -> Any:
    return wire.portable(output[0]), *output[1:]


def _die_with_the_worker(lifeline: int) -> None:
    """The kernel signals this process group when the pipe's other end closes, even while a call holds the GIL."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(channel_descriptor: int, lifeline: int) -> None:
    _die_with_the_worker(lifeline)
    # A supervisor may signal all of a service's processes, and the worker still needs this one while it drains.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    os.set_inheritable(channel_descriptor, False)
    channel = _Channel(channel_descriptor)
    channel.send("alive")  # a worker that died before the lifeline was set up makes this fail
    code, sys.path[:] = channel.receive()
    function = Function(code, lambda *line: channel.send("log", *line))
    with asyncio.Runner() as loop:
        ending = function.load()
        if ending.error is None:
            ending = loop.run(function.set_up_async()) if function.has_async_setup else function.set_up()
        channel.end(_Call(channel), ending)
        while ending.error is None:
            (event,) = channel.receive()
            call = _Call(channel)
            if function.is_async:
                channel.end(call, loop.run(function.call_async(event, call.ask_async)))
            else:
                channel.end(call, function.call(event, call.ask))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
