from tests.support.crashing import crash_loop
from tests.support.flows import eventually


async def test_the_message_that_kills_its_worker_is_named_and_becomes_a_letter(broker, tmp_path):
    await broker.publish(range(60))
    async with crash_loop(tmp_path, broker.subscriber(ack_wait="1s"), broker.url, deadly=33) as loop:
        await loop.run_until(lambda: loop.sink.has(set(range(60)) - {33}) and loop.worker.logs("Dead-lettered"))
        [letter] = loop.saved()
        assert (letter["data"], letter["deliveries"], loop.kills) == ({"n": 33}, 2, 4)
        assert "crashed 2 times" in letter["error"]
        assert any("crashed while message 34 of the stream 'IN'" in line["message"] for line in loop.logs)

        await broker.publish(range(100, 140))
        await eventually(lambda: loop.sink.has(range(100, 140)))
        assert max(body["batch_size"] for body in loop.sink.bodies if body["batch"][0]["n"] >= 100) > 1
        assert await loop.worker.terminate() == 0
    bucket = await broker.js.key_value("flowgen_system")
    await bucket.put("other", b"")
    assert not [key for key in await bucket.keys() if "crashes" in key]


async def test_stops_in_the_middle_of_the_same_messages_blame_nobody(broker, tmp_path):
    await broker.publish(range(5))
    async with crash_loop(tmp_path, broker.subscriber(ack_wait="1s"), broker.url) as loop:
        loop.sink.open.clear()
        for _ in range(4):
            await eventually(lambda: loop.sink.held, 60)
            assert await loop.worker.terminate() == 1
            await eventually(lambda: not loop.sink.held)
            loop.worker.start()
        loop.sink.open.set()
        await eventually(lambda: loop.sink.has(range(5)), 60)
        assert (loop.saved(), loop.worker.logs("crashed")) == ([], [])
