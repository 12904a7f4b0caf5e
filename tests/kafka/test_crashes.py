from tests.support.crashing import crash_loop
from tests.support.nats import nats_server

__all__ = ["nats_server"]


async def test_the_record_that_kills_its_worker_becomes_a_letter(kafka, nats_server, tmp_path):
    topic = await kafka.topic()
    await kafka.send(topic, [b'{"n":%d}' % number for number in range(600)])
    fields = {"brokers": kafka.address, "topic": topic, "session_timeout": "3s", "start_offset": "earliest"}
    async with crash_loop(tmp_path, {"kafka_subscribe": {"name": "source", **fields}}, nats_server.url, 500) as loop:
        await loop.run_until(lambda: loop.sink.has(set(range(600)) - {500}) and loop.worker.logs("Dead-lettered"))
        assert [(letter["data"], letter["id"]) for letter in loop.saved()] == [({"n": 500}, f"{topic}-0-500")]
        assert await loop.worker.terminate() == 0
