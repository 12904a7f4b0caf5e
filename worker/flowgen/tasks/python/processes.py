"""Runs a user's function in child processes. Each has one event at a time, so a crash fails only that event."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from subprocess import DEVNULL, PIPE, STDOUT
from typing import cast

from flowgen.api import Event, PermanentError, TransientError
from flowgen.errors import FlowgenError
from flowgen.tasks.python import wire
from flowgen.tasks.python.arguments import WriteLog
from flowgen.tasks.python.attempt import Attempt
from flowgen.tasks.python.function import Code, Ending
from flowgen.tasks.python.printing import LONGEST_LINE

_COMMAND = (sys.executable, "-P", "-u", "-X", "faulthandler", "-m", "flowgen.tasks.python.child")
_SECONDS_TO_EXIT = 1.0


class Processes:
    """Starts one at first, and more as events come at once. The task's slots bound their number."""

    def __init__(self, code: Code, write_log: WriteLog) -> None:
        self._code = code
        self._write_log = write_log
        self._idle: list[_Child] = []
        self._all: set[_Child] = set()

    async def start(self) -> None:
        self._idle.append(await self._spawn())

    async def call(self, attempt: Attempt) -> Ending:
        event = attempt.event
        is_large = event.payload.is_slow_to_read()
        message = await asyncio.to_thread(_packed, event) if is_large else _packed(event)
        child = await self._take()
        attempt.start_clock()
        try:
            ending = await child.exchange(message, attempt)
        except BaseException:
            child.kill()
            raise
        self._idle.append(child)
        return ending

    async def close(self) -> None:
        children = list(self._all)
        for child in children:
            child.kill()
        await asyncio.gather(*(child.ended() for child in children))

    async def _take(self) -> "_Child":
        while self._idle:
            if (child := self._idle.pop()).is_alive:
                return child
            child.kill()
        try:
            return await self._spawn()
        except PermanentError as error:  # it has started before, and this is not the event's fault
            raise TransientError(f"another process cannot start: {error}") from None

    async def _spawn(self) -> "_Child":
        child = _Child(self._write_log)
        try:
            await child.start()
            self._all.add(child)
            child.gone.add_done_callback(lambda _: self._all.discard(child))
            if error := (await child.exchange(wire.pack(self._code, sys.path), None)).error:
                raise error
        except BaseException:
            child.kill()
            raise
        return child


class _Child(asyncio.SubprocessProtocol):
    def __init__(self, write_log: WriteLog) -> None:
        self._write_log = write_log
        self._held = contextlib.ExitStack()
        self._lifeline = self._held.enter_context(contextlib.ExitStack())
        self._unfinished_line = b""
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_alive(self) -> bool:
        return self._process.get_returncode() is None and not self._reader.at_eof()

    async def start(self) -> None:
        with contextlib.ExitStack() as theirs:
            channel, their_channel = socket.socketpair()
            theirs.enter_context(their_channel)
            self._reader, self._writer = await asyncio.open_unix_connection(sock=channel, limit=2**20)
            self._held.callback(self._writer.transport.abort)
            their_lifeline, lifeline = os.pipe()
            theirs.callback(os.close, their_lifeline)
            self._lifeline.callback(os.close, lifeline)
            passed = (their_channel.fileno(), their_lifeline)
            # In a session of its own, Ctrl-C does not reach it, and what it starts can be killed with it.
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *_COMMAND,
                *map(str, passed),
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=STDOUT,
                pass_fds=passed,
                start_new_session=True,
            )
        self._held.callback(self._kill_group)

    async def exchange(self, message: bytes, attempt: Attempt | None) -> Ending:
        """Sends the code or an event, and serves the child until it has ended its work on that."""
        self._writer.write(message)
        while True:
            try:
                (length,) = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
                request, *arguments = wire.unpack(await self._reader.readexactly(length))
            except (asyncio.IncompleteReadError, ConnectionError):
                raise PermanentError(f"the function's process {await self._how_it_ended()}") from None
            if request == "end":
                ending: Ending = arguments[0]
                return ending
            if request == "log":
                self._write_log(*arguments)
            elif attempt is not None:
                try:
                    answer = await attempt.answer(request, *arguments)
                except FlowgenError as error:
                    answer = error
                self._writer.write(wire.pack(answer))

    def kill(self) -> None:
        self._held.close()

    async def ended(self) -> None:
        await asyncio.wait([self.gone], timeout=_SECONDS_TO_EXIT)

    def _kill_group(self) -> None:
        if self._process.get_returncode() is None:  # after that the id may be another's; the lifeline sees to the rest
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.get_pid(), signal.SIGKILL)

    async def _how_it_ended(self) -> str:
        await self.ended()
        if (code := self._process.get_returncode()) is None:
            return "closed its connection to the worker"
        if code == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        return f"exited with code {code}" if code >= 0 else f"crashed: {signal.strsignal(-code)}"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, rest = (self._unfinished_line + data).split(b"\n")
        if len(rest) > LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._unfinished_line = rest
        for line in filter(None, lines):
            self._write_log("info", line.decode(errors="backslashreplace"), {})

    def process_exited(self) -> None:
        """Ends what it forked, such as a pool, which would hold its connection open and so hide the crash."""
        self._lifeline.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pipe_data_received(1, b"\n")
        self._process.close()
        self.gone.set_result(None)


def _packed(event: Event) -> bytes:
    return wire.pack(wire.portable_event(event))
