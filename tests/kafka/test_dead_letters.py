"""Dead letters, replays and traces on a real partition."""

import asyncio
import json

import yaml

from tests.support.collector import TRACE, TRACEPARENT, collecting
from tests.support.flows import WorkerProcess, eventually, example, flowgen, running
from tests.support.receiver import Receiver

GOOD = {"id": "A-1", "quantity": 2, "cents_each": 100}
POISON = {"id": "A-2", "quantity": "3", "cents_each": 100}


async def totalling(kafka):
    source, target = await kafka.topic(), await kafka.topic()
    await kafka.send(source, map(json.dumps, (GOOD, POISON, GOOD | {"id": "A-3"})), key=b"ada")
    reading = {"topic": source, "group_id": source, "backoff": ["20ms"], "brokers": kafka.address}
    flow = example("kafka/dead_letters.yaml", orders=reading, totals={"topic": target, "brokers": kafka.address})
    return flow, source, target


async def test_a_poison_record_is_saved_and_passed_then_replayed_after_a_fix(kafka, tmp_path):
    flow, source, target = await totalling(kafka)

    async def totals():
        return [json.loads(record.value) for record in await kafka.records(target)]

    async def moved_on():
        return await kafka.committed(source, source) == {0: 3}

    def replay():
        return flowgen("replay", worker.file, tmp_path / "letters", env={"DATA": str(tmp_path)})

    with WorkerProcess(tmp_path, flow, env={"DATA": str(tmp_path)}) as worker:
        await worker.ready()
        await eventually(moved_on, 60)
        assert worker.metric("flowgen_source_dead_letters_total", task="orders") == 1
        assert await worker.terminate() == 0
    assert [total["order"] for total in await totals()] == ["A-1", "A-3"]
    (saved,) = (tmp_path / "letters").rglob("*.json")
    letter = json.loads(saved.read_text())
    assert (letter["data"], letter["failed_task"], letter["deliveries"]) == (POISON, "total", 3)
    assert "Function not found" in letter["error"]
    assert (letter["meta"]["offset"], letter["meta"]["key"]) == (1, "ada")

    unfixed = await asyncio.to_thread(replay)
    assert (unfixed.returncode, unfixed.stdout.splitlines()[-1]) == (1, "0 delivered, 1 failed."), unfixed.stderr
    assert list((tmp_path / "letters").rglob("*.json")) == [saved]

    script = flow["tasks"][1]["script"]
    script["code"] = script["code"].replace("event.data.quantity", "parse_int(`${event.data.quantity}`)")
    worker.file.write_text(yaml.safe_dump({"flow": flow}))
    fixed = await asyncio.to_thread(replay)
    assert (fixed.returncode, fixed.stdout) == (0, "1 delivered, 0 failed.\n"), fixed.stderr
    assert (await totals())[2:] == [{"order": "A-2", "cents": 300}]
    assert await moved_on()


async def test_nothing_is_acked_while_the_letter_cannot_be_saved(kafka):
    flow, source, _ = await totalling(kafka)
    flow["tasks"][0]["kafka_subscribe"]["max_deliver"] = 3
    receiver = Receiver()
    post = receiver.task(retry={"max_attempts": 1}, payload={"object": {"n": "{{event.data.meta.offset}}"}})
    flow["dead_letter"]["tasks"] = [post]

    async def committed(offset):
        return await kafka.committed(source, source) == {0: offset}

    async with running(flow) as first:
        await eventually(lambda: first.stats("sink").failed > 5)
    assert await committed(1)

    async with receiver, running(flow):
        await eventually(lambda: committed(3), 60)
    assert receiver.bodies == [{"n": 1}]


async def test_a_trace_passes_through_kafka(kafka):
    source, target = await kafka.topic(), await kafka.topic()
    await kafka.send(source, [b"{}"], headers=[("traceparent", TRACEPARENT.encode())])
    read = {"name": "read", "brokers": kafka.address, "topic": source, "start_offset": "earliest"}
    tasks = [{"kafka_subscribe": read}, {"kafka_produce": {"name": "write", "brokers": kafka.address, "topic": target}}]
    async with collecting() as collector, running(tasks, collector.config) as flow:
        await eventually(lambda: flow.stats("read").acked)
    (record,) = await kafka.records(target)
    assert collector.parents() == {"read": "caller", "write": "read"}
    assert dict(record.headers)["traceparent"].decode().startswith(f"00-{TRACE}-{collector.id_of('write')}-")
