"""Two ways to notice that something holds up the event loop."""

import asyncio
import contextlib
import os
import select
import socket
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Iterator
from types import FrameType
from typing import Any

_WAITING_FUNCTIONS = (time.sleep, select.select, os.system, os.waitpid, socket.gethostbyname)
_WAITING_METHODS = ("accept", "connect", "recv", "recv_into", "recvfrom", "send", "sendall")
_WAITING_CODE = (socket.getaddrinfo.__code__, threading.Condition.wait.__code__)


@contextlib.contextmanager
def blocking_calls() -> Iterator[set[str]]:
    """Collects this thread's calls that wait, however briefly. It cannot see into a driver that is not Python."""
    found: set[str] = set()

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _waits(function):
            found.add(f"{function.__name__} at {frame.f_code.co_filename}:{frame.f_lineno}")
        # A pool looks for an idle thread with a timeout of 0, which does not wait.
        elif event == "call" and frame.f_code in _WAITING_CODE and frame.f_locals.get("timeout") != 0:
            callers = [caller.f_code for caller, _ in traceback.walk_stack(frame)]
            if threading.Thread.start.__code__ not in callers:  # a pool waits for each new thread to begin
                found.add(" in ".join(code.co_qualname for code in callers[:4]))

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(previous)


def _waits(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, socket.socket):
        return function.__name__ in _WAITING_METHODS and owner.gettimeout() != 0
    return function in _WAITING_FUNCTIONS


async def longest_stall(work: Awaitable[object]) -> float:
    """The most seconds between two turns of the loop until `work` has ended."""
    working = asyncio.ensure_future(work)
    longest = 0.0
    while not working.done():
        began = time.perf_counter()
        await asyncio.wait([working], timeout=0.005)
        longest = max(longest, time.perf_counter() - began)
    working.result()
    return longest
