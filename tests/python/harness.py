"""Short ways to push an event through a `python` task."""

from textwrap import dedent

import pytest

from tests.support.flows import Failed, through

MODES = ["loop", "thread", "process"]
in_every_mode = pytest.mark.parametrize("run_in", MODES)
off_the_loop = pytest.mark.parametrize("run_in", MODES[1:])
QUICK_RETRIES = {"max_attempts": 5, "initial_backoff": "5ms", "max_backoff": "10ms"}


def python(code, run_in="thread", **fields):
    return {"python": {"code": dedent(code).lstrip("\n"), "run_in": run_in, **fields}}


async def data_of(sending):
    return [event.data for event in await sending]


async def failure_of(sending):
    with pytest.raises(Failed) as raised:
        await sending
    return raised.value


async def result_of(code, data=None, **fields):
    async with through(python(code, **fields)) as send:
        [event] = await send(data)
        return event
