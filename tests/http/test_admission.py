import asyncio

import aiohttp

from tests.http.rig import Stall, echo, endpoint, status_of, until


async def offer(rig, flow, **options):
    """Starts a request, and returns once the flow has it."""
    before = flow.inlet.stats.received
    call = asyncio.create_task(rig.status(**options))
    await until(lambda: flow.inlet.stats.received > before)
    return call


async def test_ack_timeout_is_500_once_started_and_503_if_never_taken(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(ack_timeout="200ms"), sink.step)
    calls = [await offer(rig, flow, json=number) for number in range(4)]
    assert await asyncio.gather(*calls) == [500, 503, 503, 503]
    sink.released.set()
    assert await rig.status(json="later") == 200
    assert sink.seen == [0, "later"]
    assert flow.inlet.unfinished == 0


async def test_callers_that_leave_are_withdrawn(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(), sink.step)
    calls = [await offer(rig, flow, json=number) for number in range(5)]
    for call in calls[:4]:
        call.cancel()
    await until(lambda: flow.inlet.unfinished == 2)
    sink.released.set()
    assert await calls[4] == 200
    assert sink.seen == [0, 4]


async def test_requests_beyond_the_window_are_refused_at_once(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(max_in_flight=3), sink.step)
    calls = [await offer(rig, flow, json=number) for number in range(3)]
    refused = await rig.call(json=3)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    sink.released.set()
    assert await asyncio.gather(*calls) == [200] * 3
    assert await rig.status(json=4) == 200
    assert sink.seen == [0, 1, 2, 4]


async def test_bytes_are_bounded_and_the_inlet_is_told(rig):
    rig.server = {"max_pending_bytes": 100_000}
    sink = Stall()
    flow = await rig.flow(endpoint(max_body_bytes=50_000), sink.step)
    first = await offer(rig, flow, json="a" * 40_000)
    assert not flow.inlet.full
    second = await offer(rig, flow, json="b" * 40_000)
    assert flow.inlet.full
    assert await rig.status(json="c" * 40_000) == 503
    sink.released.set()
    assert await asyncio.gather(first, second) == [200, 200]
    assert not flow.inlet.full
    assert await rig.status(json="d" * 40_000) == 200


async def test_a_request_that_timed_out_counts_while_the_flow_holds_it(rig):
    rig.server = {"max_pending_bytes": 70_000}
    sink = Stall()
    flow = await rig.flow(endpoint(max_body_bytes=50_000, ack_timeout="20ms"), sink.step)
    assert await rig.status(json="a" * 40_000) == 500
    assert await rig.status(json="b" * 40_000) == 503
    assert flow.inlet.stats.received == 1


async def test_a_large_body_that_had_to_queue_arrives_whole(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(), sink.step)
    bodies = [{"n": number, "rows": list(range(2000))} for number in range(4)]
    calls = [await offer(rig, flow, json=body) for body in bodies]
    sink.released.set()
    assert await asyncio.gather(*calls) == [200] * 4
    assert sink.seen == bodies


async def status_becomes(rig, status, **options):
    async with asyncio.timeout(10):
        while await rig.status(**options) != status:
            await asyncio.sleep(0.005)


async def test_slow_uploads_count_until_their_callers_leave(rig):
    rig.server = {"max_pending_bytes": 100_000}
    await rig.flow(endpoint(max_body_bytes=80_000), echo())
    _, writer = await rig.begin(80_000, b" " * 70_000)
    await status_becomes(rig, 503, json="a" * 40_000)
    writer.close()
    await status_becomes(rig, 200, json="a" * 40_000)


async def test_an_announced_body_holds_little_until_it_comes(rig):
    rig.server = {"max_pending_bytes": 100_000}
    await rig.flow(endpoint(max_body_bytes=80_000), echo())
    reader, _ = await rig.begin(80_000, headers="Expect: 100-continue\r\n")
    assert await status_of(reader) == 100
    assert await rig.status(json="a" * 40_000) == 200


async def test_an_upload_that_stalls_gets_408(rig):
    rig.server = {"upload_timeout": "50ms"}
    await rig.flow(endpoint(), echo())
    reader, _ = await rig.begin(10, b"[")
    assert await status_of(reader) == 408


async def test_stopping_refuses_uploads_and_finishes_what_was_taken(rig):
    sink = Stall()
    flow = await rig.flow(endpoint(), sink.step)
    calls = [await offer(rig, flow, json=number) for number in range(3)]
    reader, _ = await rig.begin(10, headers="Expect: 100-continue\r\n")
    assert await status_of(reader) == 100
    await flow.stop_pulling()
    assert await status_of(reader) == 503
    sink.released.set()
    assert await asyncio.gather(*calls) == [200] * 3


async def test_callers_of_an_aborted_flow_are_told_to_try_again(rig):
    flow = await rig.flow(endpoint(), Stall().step)
    calls = [await offer(rig, flow, json=number) for number in range(3)]
    await flow.close()
    assert await asyncio.gather(*calls) == [503] * 3


async def test_an_upload_within_the_limit_is_taken_although_its_file_grows_past_it(rig):
    rig.server = {"max_pending_bytes": 1}
    await rig.flow(endpoint(max_body_bytes=100_000), echo())
    form = aiohttp.FormData()
    form.add_field("file", b"\xff" * 99_000, filename="scan.bin")
    assert await rig.status(data=form) == 200
