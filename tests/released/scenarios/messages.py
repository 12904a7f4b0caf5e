"""Avro and Arrow as they lie in NATS and Kafka, and the names under which a flow reads them."""

import json

from tests.released.releases import as_bytes, as_text
from tests.released.scenarios.workers import consumers_of, jetstream, messages_in, settled, show, shown, worker
from tests.support.flows import as_flow, eventually
from tests.support.kafka import Kafka
from tests.support.nats import NatsServer

_COLUMNS = {"account": "utf8", "amount": "decimal(20, 2)", "booked": "timestamp"}
_SCHEMA = json.dumps({"fields": [{"name": name, "type": kind} for name, kind in _COLUMNS.items()]})
WRITER = f"""
- generate:
    name: payments
    count: 1
    payload: [{{account: "00123", amount: "12345678901234567.89", booked: "2026-01-31T09:30:00Z"}}]
- convert: {{name: arrow, target_format: arrow, schema: '{_SCHEMA}'}}
- convert: {{name: avro, target_format: avro}}
- nats_jetstream_publisher: {{name: arrow_to_nats, depends_on: [arrow], url: "{{{{env.NATS}}}}", subject: in.arrow}}
- nats_jetstream_publisher: {{name: avro_to_nats, depends_on: [avro], url: "{{{{env.NATS}}}}", subject: in.avro}}
- kafka_produce:
    name: to_kafka
    depends_on: [arrow, avro]
    brokers: "{{{{env.KAFKA}}}}"
    topic: "{{{{env.TOPIC}}}}"
    message_key: "{{{{event.subject}}}}"
"""
READER = [
    *as_flow("""
    - nats_jetstream_subscriber: {name: nats, url: "{{env.NATS}}", subject: in.arrow}
    - nats_jetstream_subscriber:
        {name: a_name_so_long_that_the_name_of_its_consumer_has_to_be_cut_off, url: "{{env.NATS}}", subject: in.avro}
    - kafka_subscribe: {name: kafka, brokers: "{{env.KAFKA}}", topic: "{{env.TOPIC}}", start_offset: earliest}
    - nats_jetstream_publisher: {name: forward, url: "{{env.NATS}}", subject: out.all, max_in_flight: 1}
    """)["tasks"],
    show("nats_arrow", depends_on=["nats"]),
    show("nats_avro", depends_on=["a_name_so_long_that_the_name_of_its_consumer_has_to_be_cut_off"]),
    show("kafka_both", depends_on=["kafka"]),
]


async def record(release, checkout, folder):
    (folder / "kafka").mkdir()
    with Kafka(folder / "kafka") as kafka:
        recording = {"writer": WRITER, "reader": READER, "topic": f"payments-{release.name}"}
        recording["written"] = await write(WRITER, kafka, folder / "write")
        recording["read"] = await read(recording, kafka, folder / "read")
    release.write("messages.json", recording)


async def write(flow, kafka, folder):
    """The message of each format in each broker."""
    topic = await kafka.topic()
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "in") as js:
            with worker(folder, flow, {"NATS": server.url, "KAFKA": kafka.address, "TOPIC": topic}) as process:
                await settled(process, payments=1)
            in_nats = {one.subject.removeprefix("in."): as_text(one.data) for one in await messages_in(js, "in")}
    in_kafka = {
        one.key.decode(): {"value": as_text(one.value), "headers": {key: as_text(text) for key, text in one.headers}}
        for one in await kafka.records(topic)
    }
    return {"nats": in_nats, "kafka": in_kafka}


async def read(recording, kafka, folder):
    """What a flow makes of the recorded messages, and what it leaves at the brokers."""
    topic = await kafka.topic(name=recording["topic"])
    for key, one in sorted(recording["written"]["kafka"].items()):
        headers = [(name, as_bytes(text)) for name, text in one["headers"].items()]
        await kafka.send(topic, [as_bytes(one["value"])], key=key.encode(), headers=headers)
    await kafka.send(topic, [b'{"n":1}'])
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "in", "out") as js:
            for name, body in recording["written"]["nats"].items():
                await js.publish(f"in.{name}", as_bytes(body))
            env = {"NATS": server.url, "KAFKA": kafka.address, "TOPIC": topic}
            with worker(folder, recording["reader"], env) as process:
                await settled(process, nats=1, kafka=3)
                await eventually(lambda: "nats_avro" in shown(process))
                assert await process.terminate() == 0
            # The first is Arrow's, whose bytes and so its id may differ with the version of pyarrow.
            ids = [one.headers["Nats-Msg-Id"] for one in await messages_in(js, "out")][1:]
            found = {"data": shown(process), "consumers": await consumers_of(js, "in"), "forwarded_ids": ids}
    async with kafka.admin() as admin:
        groups = [group[0] for group in await admin.list_consumer_groups()]
    return found | {"groups": [group for group in groups if await kafka.committed(group, topic)]}
