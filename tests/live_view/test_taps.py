import asyncio
import json

import aiohttp
import pytest

from flowgen.errors import PermanentError
from flowgen.observability.taps import MAX_SHOWN_BYTES
from flowgen.serving.live_view import MAX_TAPS
from tests.live_view.viewing import get
from tests.support.flows import eventually, flowgen
from tests.support.servers import free_port

TASKS = [{"script": {"name": "double", "code": "#{ n: event.data.n * 2 }"}}, {"probe": {"name": "sink"}}]


async def tap(*arguments):
    return await asyncio.to_thread(flowgen, "tap", *arguments)


async def test_the_command_prints_what_a_task_emits_without_secret_headers(busy):
    async with busy(TASKS, meta={"headers": {"X-Api-Key": "s3cret", "accept": "text/csv"}}) as flow:
        result = await tap(flow.health.removeprefix("http://"), "double", "-n", 2)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, [event["data"] for event in events]) == (0, [{"n": 2}] * 2)
    assert events[0]["meta"]["headers"] == {"X-Api-Key": "***", "accept": "text/csv"}


async def test_a_large_event_is_shortened(busy):
    async with busy(TASKS[1:], "x" * 10**5) as flow:
        event = json.loads((await tap(flow.health, "sink", "-n", 1)).stdout)
    assert (event["truncated"], len(event["data"])) == (True, MAX_SHOWN_BYTES)


async def test_samples_come_from_all_over_a_burst_and_end_when_nobody_asks(busy):
    async with busy([{"iterate": {"name": "each"}}], list(range(50))) as flow:
        outlet = flow.runner.graphs[0].outlets[1]
        untapped, url = outlet.send, f"{flow.health}/ui/samples?task=each"

        async def are_varied():
            return len({sample["event"]["data"] for sample in (await get(url))["samples"]}) > 3

        await eventually(are_varied)
        newest = (await get(url))["samples"][0]["at"]
        assert all(sample["at"] > newest for sample in (await get(f"{url}&after={newest}"))["samples"])
        await eventually(lambda: outlet.send == untapped)


async def test_mistakes_are_explained(busy):
    async with busy(TASKS) as flow:
        assert "Did you mean 'double'" in (await tap(flow.health, "dubble")).stderr
    assert "cannot reach" in (await tap(f"127.0.0.1:{free_port()}", "double")).stderr


async def test_readers_that_never_read_hold_nothing_up_and_leave_nothing_behind(busy):
    async with busy(TASKS) as flow, aiohttp.ClientSession() as session:
        outlet = flow.runner.graphs[0].outlets[1]
        untapped, url = outlet.send, f"{flow.health}/ui/tap?task=double"
        *readers, extra = [await session.get(url) for _ in range(MAX_TAPS + 1)]
        assert ({reader.status for reader in readers}, extra.status) == ({200}, 429)
        enough = flow.stats("in").acked + 200
        await eventually(lambda: flow.stats("in").acked > enough)
        for reader in readers:
            reader.close()

        async def has_room():
            async with session.get(url) as reader:
                return reader.status == 200

        await eventually(has_room)
        await eventually(lambda: outlet.send == untapped)


@pytest.mark.parametrize(
    ("address", "headers"),
    [
        ("127.0.0.2", {}),
        ("127.0.0.1", {"Host": "shop.example"}),
        ("127.0.0.1", {"X-Forwarded-For": "192.0.2.1"}),
        ("127.0.0.1", {"X-Forwarded-Proto": "https"}),
        ("127.0.0.1", {"X-Real-IP": "192.0.2.1"}),
        ("127.0.0.1", {"Via": "1.1 edge"}),
    ],
)
async def test_only_loopback_sees_events_and_errors(busy, logs, address, headers):
    def refuse(event):
        raise PermanentError("card 4242")

    connector = aiohttp.TCPConnector(local_addr=(address, 0))
    async with busy(TASKS) as flow, aiohttp.ClientSession(connector=connector, headers=headers) as session:
        flow["sink"].behave = refuse
        await eventually(lambda: flow.stats("sink").failed)
        for route in ("tap", "samples", "failures"):
            assert (await session.get(f"{flow.health}/ui/{route}?task=sink")).status == 403
        flow.worker.watched["test"].start_error = "card 4242"
        flow.worker.watched["test"].look(0)
        state = await (await session.get(f"{flow.health}/ui/state")).text()
        assert "sink" in state
        assert "4242" not in state
        async with aiohttp.request("GET", f"{flow.health}/ui/state") as local:
            assert "4242" in await local.text()
