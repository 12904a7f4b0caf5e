"""Runs a command of `flowgen` in a pod, with the Flow's own manifest, resources and credentials."""

import contextlib
import inspect
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from flowgen.errors import PermanentError
from flowgen.kubectl import in_pod
from flowgen.kubectl.client import Body, Kubectl, explained
from flowgen.kubectl.flow import WORKER, worker_of

WRONG_USAGE = 2  # the exit code of an image that is too old for a command
_FOLDER_OPTIONS = ("--resources", "--credentials")
_ENDED = re.compile(in_pod.ENDED.encode() + rb"(-?\d+)\s*")
_FROM_KUBECTL = (b"Error from server", b"error: unable to upgrade connection", b"error: Internal error occurred")


def python_command(mode: str) -> list[str]:
    return ["python", "-I", "-c", inspect.getsource(in_pod), mode]


def flow_arguments(pod_spec: Body) -> list[str]:
    """Those with which the worker finds its manifest and folders."""
    given = worker_of(pod_spec)["args"]
    manifest = next(argument for argument in given[1:] if argument.endswith(".yaml"))
    return [manifest, *(f"{name}={given[given.index(name) + 1]}" for name in _FOLDER_OPTIONS if name in given)]


def execute(kubectl: Kubectl, pod_name: str, arguments: Sequence[str], files: Mapping[str, Path | bytes]) -> int:
    """The command finds `files` in its working directory. Gives its exit code."""
    sizes = {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in files.items()}
    command = ("exec", "--stdin", f"--container={WORKER}", pod_name, "--", *python_command("run"))
    process = kubectl.start(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdin is not None and process.stderr is not None
    try:
        with contextlib.suppress(BrokenPipeError):  # kubectl says why
            process.stdin.write(json.dumps({"arguments": arguments, "files": sizes}).encode() + b"\n")
            for name, file in files.items():
                _send(file, sizes[name], process.stdin)
            process.stdin.flush()
        code = None
        for line in process.stderr:
            if line.startswith(_FROM_KUBECTL):
                raise explained(line.decode(errors="replace"))
            if ended := _ENDED.fullmatch(line):
                code = int(ended[1])
            else:
                sys.stderr.buffer.write(line)
                sys.stderr.buffer.flush()
        process.wait()
        if code is None:
            raise PermanentError(f"lost the connection to the pod {pod_name} before the command ended")
        if code < 0:
            raise PermanentError(f"signal {-code} ended the command in the pod; 9 usually means too little memory")
        return code
    finally:
        process.kill()
        process.wait()
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()


def _send(file: Path | bytes, size: int, pipe: IO[bytes]) -> None:
    if isinstance(file, bytes):
        pipe.write(file)
        return
    with file.open("rb") as content:
        while left := size - content.tell():
            if not pipe.write(content.read(min(left, 1024 * 1024))):
                raise PermanentError(f"{file} shrank while it was being sent")
