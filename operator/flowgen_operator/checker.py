"""Checks Flows in a child process with capped memory and time, so that no Flow can take the operator down."""

import asyncio
import math
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import orjson

from flowgen_operator.checks import Verdict
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.names import Body, Key, digest

_LONGEST_ANSWER = 2**26
_SECONDS_TO_START = 120


class _Outcome(NamedTuple):
    fingerprint: str
    result: Verdict | str  # or how the check failed
    expires: float


class Checker:
    """The child serves one check at a time and is reused, since starting it costs far more than a check."""

    def __init__(self, seconds: float, mebibytes: int) -> None:
        self._seconds = seconds
        self._mebibytes = mebibytes
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._outcomes: dict[Key, _Outcome] = {}

    async def check(
        self, key: Key, spec: Body, resources: dict[str, str | None], app_defaults: Body | None = None
    ) -> Verdict:
        spec = {field: value for field, value in spec.items() if field not in ("replicas", "suspend")}
        request = {"spec": spec, "resources": resources, "app_defaults": app_defaults}
        fingerprint = digest(request)
        known = self._outcomes.get(key)
        if known is None or known.fingerprint != fingerprint or known.expires < time.monotonic():
            async with self._turn:
                result = await self._ask(request)
            # A check that failed is tried again, but seldom: while it runs, every other Flow waits.
            keep = math.inf if isinstance(result, Verdict) else self._seconds * 10
            known = self._outcomes[key] = _Outcome(fingerprint, result, time.monotonic() + keep)
        if isinstance(known.result, str):
            raise Blocked(Reason.CHECK_FAILED, f"Checking the flow {known.result}. Try `flowgen lint` on it.")
        return known.result

    def forget(self, key: Key) -> None:
        self._outcomes.pop(key, None)

    async def close(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    async def _ask(self, request: Body) -> Verdict | str:
        try:
            child = await self._running_child()
            assert child.stdin and child.stdout
            async with asyncio.timeout(self._seconds):
                child.stdin.write(orjson.dumps(request) + b"\n")
                return Verdict.model_validate_json(await child.stdout.readuntil())
        except TimeoutError:
            cause = f"took longer than {self._seconds:g} s"
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            cause = f"crashed or needed more than {self._mebibytes} MiB"
        await self.close()
        return cause

    async def _running_child(self) -> asyncio.subprocess.Process:
        if self._child is None or self._child.returncode is not None:
            self._child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "flowgen_operator.checks", str(self._mebibytes)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=_LONGEST_ANSWER,
                # Ctrl-C is for the operator, which then ends the child.
                start_new_session=True,
            )
            assert self._child.stdout
            async with asyncio.timeout(_SECONDS_TO_START):
                await self._child.stdout.readuntil()
        return self._child
