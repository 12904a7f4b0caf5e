"""The schema registry, with a real broker. Confluent's own serializers write what we read, and read what we write."""

import asyncio
import base64
import json
import ssl
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow
import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import SerializationContext

from flowgen.api import Arrow, Avro, Checking
from flowgen.tasks.kafka.config import KafkaProduceConfig
from flowgen.tasks.kafka.registry import cache
from tests.kafka.support import SINK, failures, login_file, problems, produce, subscribe, until_committed, writing
from tests.support.flows import REPOSITORY, WorkerProcess, eventually, flowgen, running
from tests.support.kafka import KEY_PASSWORD
from tests.support.kafka_services import SchemaRegistry


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


COUNT = record("shop.Count", n="long")
MONEY = record(
    "common.Money",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
    currency="common.Currency",
)
CURRENCY = {"type": "enum", "name": "Currency", "namespace": "common", "symbols": ["EUR", "JPY"]}
ORDER = record(
    "shop.Order",
    id="long",
    at={"type": "long", "logicalType": "timestamp-millis"},
    total="common.Money",
    tip=["null", "common.Money"],
)
CUSTOMER = {"title": "Customer", "type": "object", "properties": {"name": {"$ref": "name.json"}}, "required": ["name"]}
NAME = {"type": "string", "minLength": 1}
BY_TOPIC = {"subject.name.strategy": confluent.topic_subject_name_strategy}


def uses(name):
    return {"name": name, "subject": f"shared/{name}", "version": 1}


def framed(id, body):
    return b"\0" + id.to_bytes(4) + body


def count(id, n):
    return framed(id, bytes([2 * n]))


@pytest.fixture
async def registry():
    async with SchemaRegistry() as running_registry:
        running_registry.add("shared/common.Currency", CURRENCY)
        running_registry.add("shared/common.Money", MONEY, references=[uses("common.Currency")])
        running_registry.add("shared/name.json", NAME, "JSON")
        yield running_registry


def their_schema(schema, language, *names):
    references = [confluent.SchemaReference(**uses(name)) for name in names]
    return confluent.Schema(json.dumps(schema), language, references)


async def serialize(registry, schema, value, topic, part="value", headers=None, **options):
    def work():
        with confluent.SchemaRegistryClient({"url": registry.url}) as client:
            kind = AvroSerializer if schema.schema_type == "AVRO" else JSONSerializer
            serializer = kind(schema_registry_client=client, schema_str=schema, conf=BY_TOPIC | options)
            return serializer(value, SerializationContext(topic, part, headers))

    return await asyncio.to_thread(work)


async def deserialize(registry, content, topic, part="value", language="AVRO"):
    def work():
        with confluent.SchemaRegistryClient({"url": registry.url}) as client:
            kind = AvroDeserializer if language == "AVRO" else JSONDeserializer
            deserializer = kind(schema_registry_client=client, schema_str=None, conf=BY_TOPIC)
            return deserializer(content, SerializationContext(topic, part))

    return await asyncio.to_thread(work)


def reading(kafka, topic, registry, settings=None, **fields):
    settings = {"url": registry.url, **(settings or {})}
    return subscribe(kafka, topic, start_offset="earliest", schema_registry=settings, **fields)


def with_letters(*tasks):
    return {"tasks": list(tasks), "dead_letter": {"after": 1, "tasks": [{"probe": {"name": "letters"}}]}}


EUROS = {"amount": Decimal("123456789012345678.90"), "currency": "EUR"}
THEIR_ORDER = {"id": 2**60 + 1, "at": datetime.fromtimestamp(1.5, UTC), "total": EUROS, "tip": EUROS}
OUR_ORDER = THEIR_ORDER | {"at": 1500}
# The schema, its language, its references, and a value as Confluent's library and as a flow have it.
SAMPLES = [
    (ORDER, "AVRO", ["common.Money"], THEIR_ORDER, OUR_ORDER),
    (CUSTOMER, "JSON", ["name.json"], {"name": "Zoë"}, {"name": "Zoë"}),
    ({"type": "string"}, "AVRO", [], "żółw", "żółw"),
    ({"type": "long"}, "AVRO", [], 200, 200),
]


@pytest.mark.parametrize(("schema", "language", "names", "theirs", "ours"), SAMPLES)
async def test_keys_and_values_cross_both_ways(kafka, registry, schema, language, names, theirs, ours):
    source, target = await kafka.topic(), await kafka.topic()
    written = their_schema(schema, language, *names)
    key, value = [await serialize(registry, written, theirs, source, part) for part in ("key", "value")]
    await kafka.send(source, [value, value, None], key=key)
    encoding = {"format": language.lower(), "schema": json.dumps(schema), "references": list(map(uses, names))}
    settings = {"url": registry.url, "key": encoding, "value": encoding}
    write = produce(kafka, target, message_key="{{event.meta.key}}", schema_registry=settings)
    registry.requests.clear()
    async with running([reading(kafka, source, registry, {"key": True}), SINK, write]) as flow:
        await eventually(lambda: flow.stats("source").acked == 3)
        assert flow["sink"].data == [ours, ours, None]
        assert [event.meta["key"] for event in flow["sink"].events] == [ours] * 3
        assert flow["sink"].events[0].meta["schema_id"] == int.from_bytes(value[1:5])
    assert sum(path.startswith("/schemas/ids") for path in registry.requests) == 1
    first, _, tombstone = await kafka.records(target)
    assert await deserialize(registry, first.key, target, "key", language) == theirs
    assert await deserialize(registry, first.value, target, "value", language) == theirs
    assert (first.headers, tombstone.value) == ((), None)
    assert registry.subjects[f"{target}-value"] == registry.subjects[f"{source}-value"]
    assert language == "JSON" or (first.key, first.value) == (key, value)


async def test_avro_keeps_its_own_schema_bytes_have_no_length_and_an_id_may_be_in_a_header(kafka, registry):
    source, target = await kafka.topic(), await kafka.topic()
    headers, in_header = [], {"schema.id.serializer": confluent.header_schema_id_serializer}
    order = their_schema(ORDER, "AVRO", "common.Money")
    value = await serialize(registry, order, THEIR_ORDER, source, headers=headers, **in_header)
    key = await serialize(registry, their_schema({"type": "bytes"}, "AVRO"), b"\xff\x00", source, "key")
    await kafka.send(source, [value], key=key, headers=headers)
    settings = {
        "url": registry.url,
        "key": {"schema": '{"type": "bytes"}'},
        "value": {"subject_naming": "topic_record"},
    }
    write = produce(kafka, target, message_key="{{event.meta.key}}", copy_headers=True, schema_registry=settings)
    async with running([reading(kafka, source, registry, {"key": True}), write]) as flow:
        await eventually(lambda: flow.stats("source").acked)
    (copy,) = await kafka.records(target)
    assert (copy.key, copy.headers) == (key, ())
    assert await deserialize(registry, copy.value, target) == THEIR_ORDER
    assert f"{target}-shop.Order" in registry.subjects


async def copied(kafka, registry, values, schema, key=None, key_schema=None):
    source, target = await kafka.topic(), await kafka.topic()
    await kafka.send(source, values, key=key)
    registry.add(f"{target}-value", schema)
    settings = {"url": registry.url, "value": {"version": "latest"}, "key": {"schema": json.dumps(key_schema or "int")}}
    write = produce(kafka, target, message_key="{{event.meta.key}}", schema_registry=settings)
    async with running(with_letters(reading(kafka, source, registry, {"key": True}), write)) as flow:
        await eventually(lambda: flow.stats("source").acked == len(values) or flow["letters"].data)
        assert flow["letters"].data == []
    return await kafka.records(target)


async def test_records_of_one_shape_keep_their_names_in_a_union(kafka, registry):
    created, deleted = record("shop.Created", id="long"), record("shop.Deleted", id="long")
    union, alone = registry.add("a", [created, deleted]), registry.add("b", deleted)
    nested = registry.add("c", record("shop.Log", last=["null", created, deleted]))
    values = [framed(union, b"\2\6"), framed(alone, b"\6"), framed(nested, b"\4\6")]
    evolved = [created, deleted, record("shop.Log", last=["shop.Created", "shop.Deleted"])]
    copies = await copied(kafka, registry, values, evolved)
    assert [each.value[5:] for each in copies] == [b"\2\6", b"\2\6", b"\4\2\6"]


async def test_a_schema_with_the_slips_that_java_lets_pass_is_used(kafka, registry):
    lax = record("Lax", label="string", price={"type": "bytes", "logicalType": "decimal"})
    lax["fields"][0]["default"] = None
    evolved = lax | {"fields": [*lax["fields"], {"name": "n", "type": "int", "default": 3}]}
    (copy,) = await copied(kafka, registry, [framed(registry.add("a", lax), b"\2a\2\7")], evolved)
    assert copy.value[5:] == b"\2a\2\7\6"


async def test_a_key_of_bytes_that_are_also_text_stays_the_same(kafka, registry):
    key = framed(registry.add("k", "bytes"), b"abcd")
    (copy,) = await copied(kafka, registry, [count(registry.add("a", COUNT), 1)], COUNT, key, "bytes")
    assert copy.key == key


async def test_without_the_setting_framing_stays_bytes_and_convert_names_it(kafka):
    topic = await kafka.topic()
    await kafka.send(topic, [count(7, 42)])
    convert = {"convert": {"name": "decode", "target_format": "json", "schema": json.dumps(COUNT)}}
    async with running(with_letters(subscribe(kafka, topic, start_offset="earliest"), convert)) as flow:
        (letter,) = await eventually(lambda: flow["letters"].data)
    assert "set schema_registry" in letter["error"] and base64.b64decode(letter["base64"]) == count(7, 42)


async def test_a_record_that_cannot_be_decoded_fails_alone_and_its_letter_has_its_bytes(kafka, registry):
    topic = await kafka.topic()
    avro, text = registry.add("a", COUNT), registry.add("b", NAME, "JSON")
    bad = {
        count(9, 1): "does not have schema id 9",
        framed(avro, b"\x80"): "cut short",
        framed(avro, b"\x02\x02"): "1 bytes follow",
        framed(text, b'"a'): "not valid JSON",
        framed(text, b'""'): "minLength",
        framed(registry.add("c", "message", "PROTOBUF"), b"\0"): "only Avro and JSON Schema",
        b"\0\0": "allow_unframed",
        framed(2**31, b""): "allow_unframed",
        b"\1" * 20: "allow_unframed",
        b'{"n":1}': "allow_unframed",
    }
    await kafka.send(topic, [each for n, value in enumerate(bad) for each in (value, count(avro, n))])
    buffer = {"buffer": {"name": "all", "size": len(bad), "timeout": "1h"}}
    async with running(with_letters(reading(kafka, topic, registry, {"validate_json": True}), buffer, SINK)) as flow:
        await until_committed(kafka, topic, {0: 2 * len(bad)})
        assert [data["batch"] for data in flow["sink"].data] == [[{"n": n} for n in range(len(bad))]]
        errors = {base64.b64decode(letter["base64"]): letter["error"] for letter in flow["letters"].data}
    assert errors.keys() == bad.keys() and [cause for value, cause in bad.items() if cause not in errors[value]] == []


async def test_a_held_record_goes_on_once_its_schema_is_imported(kafka, registry, monkeypatch):
    monkeypatch.setattr(cache, "SECONDS_TO_KEEP_A_REFUSAL", 0.2)
    topic = await kafka.topic()
    await kafka.send(topic, [count(9, 1), b'{"n":2}'])
    async with running([reading(kafka, topic, registry, {"allow_unframed": True}, max_in_flight=1), SINK]) as flow:
        await eventually(lambda: "does not have schema id 9" in problems(flow))
        registry.add("late", COUNT, id=9)
        await until_committed(kafka, topic, {0: 2})
        assert flow["sink"].data == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("status", [503, 401, 404])
async def test_reading_waits_out_an_outage_in_order_and_across_a_restart(kafka, registry, status):
    topic = await kafka.topic(2)
    known, new = registry.add("a", COUNT), registry.add("b", record("Other", n="int"))
    tasks = with_letters(reading(kafka, topic, registry, ack_timeout="100ms", max_deliver=1), SINK)
    async with running(tasks) as flow:
        await kafka.send(topic, [count(known, 0)], partition=0)
        await eventually(lambda: flow["sink"].data)
        registry.outage = status
        await kafka.send(topic, [count(new, 1), count(known, 2)], partition=0)
        await kafka.send(topic, [count(known, 9)], partition=1)
        await eventually(lambda: registry.requests.count(f"/schemas/ids/{new}") > 2 and len(flow["sink"].data) > 1)
        assert f"status {status}" in problems(flow)
        assert (flow["sink"].data, flow["letters"].data) == ([{"n": 0}, {"n": 9}], [])
    assert await kafka.committed(topic, topic) == {0: 1, 1: 1}
    async with running(tasks) as flow:
        await eventually(lambda: f"status {status}" in problems(flow))
        registry.outage = None
        await eventually(lambda: len(flow["sink"].data) == 2)
        assert (flow["sink"].data, flow["letters"].data, problems(flow)) == ([{"n": 1}, {"n": 2}], [], "")


# The registry's first refusal must come within the timeout. Until then, nothing shows that this is an outage.
@pytest.mark.parametrize("fields", [{}, {"ack_timeout": "2s"}])
async def test_writing_waits_out_an_outage_in_order(kafka, registry, fields):
    source, target = await kafka.topic(), await kafka.topic()
    id = registry.add(f"{target}-value", COUNT)
    registry.outage = 503
    await kafka.send(source, [b'{"n":0}', None, *(b'{"n":%d}' % n for n in range(1, 20))], key=b"k")
    write = produce(kafka, target, schema_registry={"url": registry.url})
    async with running(with_letters(subscribe(kafka, source, start_offset="earliest", **fields), write)) as flow:
        await eventually(lambda: len(registry.requests) > 3 and (not fields or flow.stats("source").nacked > 42))
        registry.outage = None
        await until_committed(kafka, source, {0: 21})
        assert flow["letters"].data == []
    values = [each.value for each in await kafka.records(target)]
    # A message that times out just as the registry returns is written again.
    assert (list(dict.fromkeys(values)) if fields else values) == [
        count(id, 0),
        None,
        *(count(id, n) for n in range(1, 20)),
    ]


async def test_the_latest_version_is_followed_and_outlasts_an_outage(kafka, registry, monkeypatch):
    monkeypatch.setattr(cache, "SECONDS_TO_KEEP_LATEST", 0)
    topic = await kafka.topic()
    first = registry.add(f"{topic}-value", COUNT)
    async with writing(kafka, topic, schema_registry={"url": registry.url, "value": {"version": "latest"}}) as flow:
        registry.outage = 503
        assert not any(await failures(flow, {"n": 1}, Arrow(pyarrow.record_batch({"n": [1]}))))
        second, registry.outage = registry.add(f"{topic}-value", record("shop.Count", n="int")), None

        async def follows():
            await failures(flow, Avro(json.dumps(COUNT), b"\x02"))
            return (await kafka.records(topic))[-1].value == count(second, 1)

        await eventually(follows)
    assert [each.value for each in await kafka.records(topic)][:2] == [count(first, 1)] * 2


async def test_data_that_does_not_fit_fails_alone(kafka, registry):
    avro, text = await kafka.topic(), await kafka.topic()
    registry.add(f"{avro}-value", COUNT)
    registry.add(f"{text}-value", CUSTOMER, "JSON", [uses("name.json")])
    sent = [
        (avro, {"n": "many"}, "the value does not fit"),
        (avro, {"n": 1, "more": 2}, "more"),
        (avro, [{"n": 1}, {"n": 2}], "iterate"),
        (text, {"name": ""}, "/name: must satisfy minLength"),
        ("other", {"n": 1}, "the subject 'other-value'"),
    ]
    async with writing(kafka, "{{event.subject}}", schema_registry={"url": registry.url}) as flow:
        deliveries = [flow["feed"].send(data, subject=topic) for topic, data, _ in (*sent, (avro, {"n": 1}, ""))]
        *bad, good = [(await each).failure for each in deliveries]
    assert good is None and len(await kafka.records(avro)) == 1
    for failure, (*_, cause) in zip(bad, sent, strict=True):
        assert failure.permanent and cause in failure.message


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"schema": json.dumps(COUNT), "subject_naming": "record"}, "incompatible"),
        ({"schema": json.dumps(COUNT), "auto_register": False}, "does not have the schema"),
        ({"subject": "shared/name.json", "version": 2}, "does not have version 2"),
    ],
)
async def test_a_schema_that_cannot_be_had_stops_the_start(kafka, registry, value, cause):
    registry.frozen.add("shop.Count")
    write = produce(kafka, await kafka.topic(), schema_registry={"url": registry.url, "value": value})
    async with running([{"feed": {"name": "feed"}}, write], ready=False) as flow:
        await eventually(flow.finished.done)
        assert cause in flow.worker.obstacles()[0]


async def test_logins_mutual_tls_rotation_and_a_node_that_is_down(kafka, logs):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=kafka.folder / "ca.pem")
    tls.load_cert_chain(kafka.folder / "broker.both")
    tls.verify_mode = ssl.CERT_REQUIRED
    client = {"certificate_location": "client.pem", "key_location": "client.key", "key_password": KEY_PASSWORD}

    def log_in(password, **ssl_block):
        return login_file(kafka.folder, {"basic_auth": {"username": "ada", "password": password}, "ssl": ssl_block})

    topic = await kafka.topic()
    async with SchemaRegistry(tls, f"Basic {base64.b64encode(b'ada:right-s3cret').decode()}") as registry:
        await kafka.send(topic, [count(registry.add("a", COUNT), 1)])
        settings = {"url": f"{SchemaRegistry().url},{registry.url}", "credentials_path": log_in("wrong-s3cret")}
        async with running([reading(kafka, topic, registry, settings), SINK]) as flow:
            await eventually(lambda: "certificate is not trusted" in problems(flow))
            log_in("wrong-s3cret", ca_location="ca.pem", **client)
            await eventually(lambda: "status 401 (Unauthorized: Basic ***)" in problems(flow))
            log_in("right-s3cret", ca_location="ca.pem", **client)
            await eventually(lambda: flow["sink"].data == [{"n": 1}])
    assert "s3cret" not in str(logs)


async def test_a_replay_decodes_letters_and_keeps_binary_keys_nulls_and_tombstones(kafka, registry, tmp_path):
    source, target = await kafka.topic(), await kafka.topic()
    key, headers = (200).to_bytes(8), (("span", b"\xfe"),)
    await kafka.send(source, [count(9, 1), b"null", None], key=key, headers=list(headers))
    read = reading(kafka, source, registry, {"allow_unframed": True}, max_in_flight=1)
    async with running(with_letters(read, {"script": {"name": "check", "code": 'throw "no"'}})) as flow:
        await until_committed(kafka, source, {0: 3})
        (tmp_path / "letters.json").write_text(json.dumps(flow["letters"].data))
    write = produce(kafka, target, message_key="{{event.meta.key}}", copy_headers=True)
    mended = [
        read,
        {"script": {"name": "check", "code": 'if type_of(event.data) == "map" { event.data.n += 1 } event'}},
        write,
    ]
    (tmp_path / "test.yaml").write_text(json.dumps({"flow": {"tasks": mended}}))
    registry.add("late", COUNT, id=9)
    replay = await asyncio.to_thread(flowgen, "replay", tmp_path / "test.yaml", tmp_path / "letters.json")
    assert (replay.returncode, replay.stdout) == (0, "3 delivered, 0 failed.\n"), replay.stdout
    copies = [(each.key, each.value, each.headers) for each in await kafka.records(target)]
    assert copies == [(key, value, headers) for value in (b'{"n":2}', b"null", None)]


async def test_the_example_runs(kafka, registry, tmp_path):
    schema = their_schema(record("shop.Order", id="string", quantity="int", cents_each="long"), "AVRO")
    order = await serialize(registry, schema, {"id": "A-1", "quantity": 3, "cents_each": 1250}, "avro-orders")
    await kafka.send(await kafka.topic(name="avro-orders"), [order], key=b"ada")
    flow = (REPOSITORY / "examples/kafka/schema_registry.yaml").read_text()
    with WorkerProcess(tmp_path, flow, env={"KAFKA_BROKERS": kafka.address, "REGISTRY_URL": registry.url}) as worker:
        await worker.ready()
        await eventually(lambda: worker.metric("flowgen_source_messages_total", outcome="acked") == 1)
    (total,) = await kafka.records("avro-totals")
    assert await deserialize(registry, total.value, "avro-totals") == {"order": "A-1", "cents": 3750}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"value": {"schema": '{"type": "recor"}'}}, "not a valid Avro schema"),
        ({"value": {"schema": '{"type": 1}', "format": "json"}}, "not a valid JSON Schema"),
        ({"value": {"schema": '"long"', "version": 1}}, "not both"),
        ({"value": {"references": [uses("a")]}}, "needs the schema"),
        ({"key": {}}, "without message_key"),
    ],
)
def test_lint_finds_faulty_settings(settings, cause):
    fields = {"name": "write", "topic": "orders", "schema_registry": {"url": "http://registry", **settings}}
    (finding,) = KafkaProduceConfig.model_validate(fields).check(Checking())
    assert cause in finding.message


def test_a_manifest_mounts_the_registrys_credentials(tmp_path):
    settings = {"url": "{{env.REGISTRY}}", "credentials_path": "registry/login.json", "value": {"version": 3}}
    tasks = [
        {"generate": {"name": "tick", "interval": "1s"}},
        {"kafka_produce": {"name": "write", "topic": "a", "schema_registry": settings}},
    ]
    (tmp_path / "flow.yaml").write_text(json.dumps({"flow": {"tasks": tasks}}))
    manifest = flowgen("manifest", tmp_path / "flow.yaml")
    assert "secret: registry" in manifest.stdout, manifest.stderr
