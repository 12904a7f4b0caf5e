"""What an owner sees in the metrics, on the real clock. The outages run side by side, since each takes a while."""

import asyncio
import contextlib
import shutil
import time

import aiohttp
from aiohttp import web

from tests.health.support import metric, watched
from tests.nats.broker import Broker
from tests.support.flows import eventually, running
from tests.support.nats import NatsServer
from tests.support.servers import free_port

THROWS = {"script": {"name": "check", "code": 'if ctx.cache.get("mended") == () { throw "no such field" } event.data'}}
SINK = {"probe": {"name": "sink"}}
TICK = {"generate": {"name": "tick", "interval": "200ms"}}
ENDPOINT = {"http_endpoint": {"name": "source", "endpoint": "/in", "method": "POST"}}


async def turns(flow, reason, task, saying=""):
    assert metric(flow, "flowgen_flow_healthy") == 1
    await eventually(
        lambda: metric(flow, "flowgen_flow_unhealthy_reason", reason=reason, task=task), 30, f"{reason} {task}"
    )
    assert metric(flow, "flowgen_flow_healthy") == 0 and metric(flow, "flowgen_flow_ready") == 1
    assert saying in watched(flow).health.verdict.message and not flow.worker.obstacles()


async def recovers(flow):
    await eventually(lambda: metric(flow, "flowgen_flow_healthy"), 40)
    assert metric(flow, "flowgen_flow_unhealthy_reason") is None


async def mend(flow):
    await flow.runner.context.state.cache.put("mended", b"1")
    await recovers(flow)
    assert metric(flow, "flowgen_flow_last_success_timestamp_seconds") > time.time() - 20


@contextlib.asynccontextmanager
async def own_broker(folder):
    with NatsServer(folder) as server:
        broker = Broker(server)
        await broker.connect()
        await broker.js.add_stream(name="IN", subjects=["in.>"])
        yield broker
        await broker.client.close()


@contextlib.asynccontextmanager
async def again_and_again(action):
    async def repeat():
        while True:
            await action()
            await asyncio.sleep(0.2)

    repeating = asyncio.create_task(repeat())
    try:
        yield
    finally:
        repeating.cancel()


async def a_script_that_throws_on_every_message(folder):
    async with own_broker(folder) as broker, running([broker.subscriber(backoff=["1s"]), THROWS]) as flow:
        await broker.publish(range(50))
        await turns(flow, "Failing", "check", "no such field")
        assert metric(flow, "flowgen_flow_last_success_timestamp_seconds") is None
        await mend(flow)


async def a_flow_that_dead_letters_everything(folder):
    async with own_broker(folder) as broker:
        tasks = {"tasks": [broker.subscriber(), THROWS], "dead_letter": {"after": 1, "tasks": [SINK]}}
        async with running(tasks) as flow, again_and_again(lambda: broker.publish([1])):
            await turns(flow, "DeadLettering", "check", "no such field")
            await mend(flow)


async def an_endpoint_that_answers_only_500(folder):
    async with running([ENDPOINT, THROWS]) as flow, aiohttp.ClientSession() as session:

        async def call():
            (await session.post(flow.url("/in"), json={})).release()

        async with again_and_again(call):
            await turns(flow, "Failing", "check")
            await mend(flow)


async def a_failing_schedule(folder):
    async with running([TICK, THROWS]) as flow:
        await turns(flow, "Failing", "check", "The last run failed")
        assert metric(flow, "flowgen_schedule_due_timestamp_seconds") < time.time() - 9
        await mend(flow)
        assert metric(flow, "flowgen_schedule_due_timestamp_seconds") > time.time() - 9


async def a_sink_that_answers_503_under_default_retries(folder):
    status, port = 503, free_port()

    async def answer(request):
        return web.json_response({}, status=status)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    post = {"http_request": {"name": "post", "endpoint": f"http://127.0.0.1:{port}/"}}
    async with own_broker(folder) as broker, running([broker.subscriber(), post]) as flow:
        await broker.publish([1])
        await turns(flow, "Failing", "post", "503")
        assert flow.stats("post").failed == 0
        status = 200
        await recovers(flow)
    await runner.cleanup()


async def a_broker_that_goes_silent(folder):
    async with own_broker(folder) as broker, running([broker.subscriber(), SINK]) as flow:
        await eventually(lambda: metric(flow, "flowgen_source_backlog") == 0)
        broker.freeze()
        try:
            await turns(flow, "CannotConnect", "source")
            assert (metric(flow, "flowgen_source_connected"), metric(flow, "flowgen_source_backlog")) == (0, None)
        finally:
            broker.thaw()
        await recovers(flow)
        assert (metric(flow, "flowgen_source_connected"), metric(flow, "flowgen_source_backlog")) == (1, 0)


async def a_publisher_whose_server_comes_back_empty(folder):
    async with own_broker(folder) as broker:
        publisher = broker.publisher(stream={"name": "OUT", "create_or_update": True})
        async with running([{"feed": {"name": "in"}}, publisher]) as flow:
            await broker.stop()
            await turns(flow, "CannotConnect", "publish")
            shutil.rmtree(folder / "jetstream")
            await broker.start()
            await recovers(flow)
            assert (await flow["in"].send(1)).failure is None and await broker.count() == 1


async def a_sink_that_never_answers(folder):
    async with asyncio.timeout(80):
        callers = []
        server = await asyncio.start_server(lambda reader, writer: callers.append(writer), "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        async with running([TICK, {"http_request": {"name": "post", "endpoint": url, "timeout": "none"}}]) as flow:
            await turns(flow, "Stalled", "post")
            callers[0].write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
            await recovers(flow)
        server.close()


async def test_each_outage_shows_within_half_a_minute_and_clears_on_recovery(tmp_path):
    outages = [
        a_script_that_throws_on_every_message,
        a_flow_that_dead_letters_everything,
        an_endpoint_that_answers_only_500,
        a_failing_schedule,
        a_sink_that_answers_503_under_default_retries,
        a_broker_that_goes_silent,
        a_publisher_whose_server_comes_back_empty,
        a_sink_that_never_answers,
    ]
    async with asyncio.TaskGroup() as group:
        for outage in outages:
            group.create_task(outage(tmp_path / outage.__name__))
