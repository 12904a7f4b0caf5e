"""Child processes, free ports and waiting, for test servers and the cluster rig."""

import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
Argument = str | int | Path

_ports_given: set[int] = set()


class CommandFailed(Exception):
    """A command ended badly. The message holds what it printed."""


def run(*command: Argument, **options: Any) -> str:
    """Runs a command to its end and returns its standard output. Options are those of `subprocess.run`."""
    arguments = [str(part) for part in command]
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    if result.returncode:
        raise CommandFailed(f"{shlex.join(arguments)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return str(result.stdout)


def free_port() -> int:
    """A loopback port that nothing listens on, and that this process has not been given before."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def port_is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.1) -> T:
    """Returns the first true value of `condition`. A failed command or connection in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        last: object
        try:
            if value := condition():
                return value
            last = value
        except (CommandFailed, OSError) as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}. Last result: {last}")
        time.sleep(interval)


def freeze(pid: int) -> None:
    """Stops a process, and its group if it leads one. The signal takes a while, so this waits for every thread."""
    _signal_with_group(pid, signal.SIGSTOP)
    wait_for(lambda: not _has_running_thread(pid), f"process {pid} to stop", interval=0.001)


def thaw(pid: int) -> None:
    _signal_with_group(pid, signal.SIGCONT)


def _signal_with_group(pid: int, number: int) -> None:
    (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)


def _has_running_thread(pid: int) -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended
            if pid not in (int(process.name), os.getpgid(int(process.name))):
                continue
            for thread in (process / "task").iterdir():
                with suppress(OSError):
                    if (thread / "stat").read_bytes().rpartition(b")")[2].split()[0] not in b"TtZX":
                        return True
    return False


class Process:
    """A server in a process group of its own, with its output appended to `log`.

    `start` returns once `ready` is true. `env` is added to this process's environment. As a context manager it starts
    on entry and is killed on exit.
    """

    def __init__(
        self,
        command: Sequence[Argument],
        log: Path,
        *,
        ready: Callable[[], object] = lambda: True,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = 60,
    ) -> None:
        self.command = [str(part) for part in command]
        self.name = Path(self.command[0]).name
        self.log = log
        self._ready = ready
        self._env = env or {}
        self._cwd = cwd
        self._timeout = timeout
        self._log_start = 0

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        """What the process has printed since it last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self) -> Self:
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **self._env},
                cwd=self._cwd,
                start_new_session=True,
            )
        try:
            self.wait_until(self._ready, f"{self.name} to be ready")
        except BaseException:
            self.kill()
            raise
        return self

    def wait_until(self, condition: Callable[[], T | None], what: str) -> T:
        """Like `wait_for`, but gives up as soon as the process exits, and shows the end of its output."""

        def check() -> T | None:
            exited = not self.running
            try:
                value = condition()
            except (CommandFailed, OSError):
                if not exited:
                    raise
                value = None
            if exited and not value:
                raise RuntimeError(f"{self.name} exited with {self._child.returncode} while we waited for {what}")
            return value

        try:
            return wait_for(check, what, self._timeout)
        except (RuntimeError, TimeoutError) as error:
            error.add_note(f"End of {self.log}:\n{self.output()[-4000:]}")
            raise

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output(), f"{self.name} to print {text!r}")

    def wait(self, timeout: float | None = 60) -> int:
        return self._child.wait(timeout)

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def freeze(self) -> None:
        """Returns once the process and its children do nothing more, as if they hung."""
        freeze(self.pid)

    def thaw(self) -> None:
        thaw(self.pid)

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM, then SIGKILL after `timeout`. Returns the exit code, negative if a signal ended it."""
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        return self.kill()

    def kill(self) -> int:
        """Ends the process and its children without warning, as a crash would."""
        # Once the leader has been reaped its id may belong to a stranger.
        if self._child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        return self._child.wait()

    def restart(self) -> None:
        self.stop()
        self.start()
