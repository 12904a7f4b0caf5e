import asyncio
import contextlib

import pytest
from playwright.async_api import expect

from tests.support.flows import running


@pytest.fixture(autouse=True)
def patience():
    expect.set_options(timeout=30_000)


@pytest.fixture
def busy():
    """Runs a flow with a health listener at `flow.health`, and keeps feeding `data` to its source `in`."""

    async def feed(source, data, fields):
        while True:
            await source.inlet.wait_for_room()
            source.send(data, **fields)
            await asyncio.sleep(0.002)

    @contextlib.asynccontextmanager
    async def busy(tasks, data=None, **fields):
        async with running([{"feed": {"name": "in"}}, *tasks], {"health": {"port": 0}}) as flow:
            flow.health = f"http://127.0.0.1:{flow.worker.health.port}"
            feeding = asyncio.create_task(feed(flow["in"], {"n": 1} if data is None else data, fields))
            try:
                yield flow
            finally:
                feeding.cancel()

    return busy
