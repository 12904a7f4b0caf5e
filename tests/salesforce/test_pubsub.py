import asyncio
import base64

import pyarrow.dataset
import pytest

from flowgen.errors import TransientError
from flowgen.store.memory import MemoryBackend
from flowgen.tasks.salesforce import subscriber
from tests.salesforce.fake_bus import NUMBER, replay_id
from tests.support.flows import Failed, eventually, example, running, through

TOPIC, CHANGES = "/event/Number__e", "/data/AccountChangeEvent"
PERSON = {"FirstName": "Ada", "LastName": "King"}
TEXT = ["null", "string"]
STRINGS = {"type": "array", "items": "string"}
HEADER = {
    "entityName": "string",
    "recordIds": STRINGS,
    "changeType": {"type": "enum", "name": "ChangeType", "symbols": ["CREATE", "UPDATE", "DELETE"]},
    "commitTimestamp": "long",
} | dict.fromkeys(("nulledFields", "diffFields", "changedFields"), STRINGS)


def record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


ACCOUNT = record(
    "AccountChangeEvent",
    {
        "ChangeEventHeader": record("ChangeEventHeader", HEADER),
        "Name": [*TEXT, record("Switchable_PersonName", {"FirstName": TEXT, "LastName": TEXT})],
        "BillingAddress": ["null", record("Address", {"Street": TEXT, "City": TEXT})],
        "ShippingAddress": ["null", "Address"],
    },
)


def change(name, changed=("0x02",), ids=("001A",), nulled=("3-0x01",)):
    header = {"entityName": "Account", "recordIds": ids, "changeType": "UPDATE", "commitTimestamp": 1893456000000}
    return {
        "ChangeEventHeader": header | {"changedFields": changed, "nulledFields": nulled, "diffFields": []},
        "Name": name,
    }


def reading(salesforce, backend=None, topic=TOPIC, durable=None, **fields):
    topic = {"name": topic, "durable_consumer_options": durable or {}}
    source = salesforce.task("pubsubapi_subscriber", name="in", topic=topic, backoff=["50ms"], **fields)
    return running([source, {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}], backend=backend)


def numbers(flow):
    return [data["n__c"] for data in flow["sink"].data]


def add(org, *values, **fields):
    org.bus.add(TOPIC, [{"n__c": value, **fields} for value in values])


async def test_what_is_published_is_received(sf):
    publish = sf.task("pubsubapi_publisher", topic=TOPIC, payload={"n__c": "{{event.data}}", "CreatedById": sf.user})
    async with reading(sf) as flow, through(publish) as send:

        async def has_arrived():
            send.last = await send(7)
            await asyncio.sleep(0.05)
            return flow["sink"].events

        (event, *_) = await eventually(has_arrived, 60)
    assert (event.payload.format, event.subject, event.data["n__c"]) == ("avro", "number__e", 7)
    assert (send.last[0].subject, send.last[0].data["results"][0]["error"]) == ("event.number__e", None)


async def test_a_list_is_split_and_each_result_is_checked(org, fake, logs):
    good = {"n__c": 1, "CreatedById": fake.user}
    async with through(fake.task("pubsubapi_publisher", topic=TOPIC, payload={"from_event": True})) as send:
        assert len((await send([good] * 450))[0].data["results"]) == 450
        assert org.bus.publishes == [200, 200, 50]
        org.expire_tokens()
        with pytest.raises(Failed, match="rejected 1 of 2 events; event 1: CreatedById is no user"):
            await send([good, good | {"CreatedById": "nobody"}])
        with pytest.raises(Failed, match="CreatedById"):
            await send({"n__c": 1})
        org.bus.define(TOPIC, NUMBER | {"fields": [*NUMBER["fields"], {"name": "New__c", "type": TEXT}]})
        await send(good | {"New__c": "kept", "Other__c": "dropped"})
    assert b"kept" in org.bus.events[TOPIC][-1]["payload"] and "Other__c" in str(logs)


@pytest.mark.parametrize("managed", [False, True])
async def test_a_dropped_stream_an_expired_token_and_a_new_schema_lose_and_repeat_nothing(org, fake, managed):
    metadata = {"label": "N", "topic_name": TOPIC, "default_replay": "earliest", "error_recovery_replay": "earliest"}
    subscription = {"full_name": "Numbers", "metadata": metadata | {"state": "run"}}
    made = [await fake.run("toolingapi", "create_managed_event_subscription", **subscription) for _ in range(2)]
    assert [data["created"] for (data,) in made] == [True, False]
    async with reading(fake, durable={"managed_subscription": managed, "name": "Numbers"}) as flow:
        await eventually(lambda: org.bus.subscriptions)
        gate = flow["sink"].stall()
        add(org, *range(150))
        await eventually(lambda: flow.stats("in").received == 150)
        await org.bus.stop()
        add(org, *range(150, 300))
        await org.bus.start()
        gate.set()
        await eventually(lambda: len(numbers(flow)) >= 300)
        org.expire_tokens()
        org.bus.define(TOPIC, NUMBER | {"fields": [{"name": "New__c", "type": "string"}, *NUMBER["fields"]]})
        add(org, 300, New__c="x")
        await eventually(lambda: 300 in numbers(flow))
    assert (numbers(flow), flow["sink"].data[-1]["New__c"]) == (list(range(301)), "x")
    assert org.bus.commits == ({"Numbers": 301} if managed else {})


async def test_a_stream_that_salesforce_drops_under_backpressure_goes_on_quietly(org, fake, monkeypatch, logs):
    monkeypatch.setattr(subscriber, "SECONDS_A_STREAM_WAITS", 0.1)
    org.bus.seconds_to_ask_again = 1
    async with reading(fake, max_in_flight=10, durable={"replay_preset": "earliest"}) as flow:
        gate = flow["sink"].stall()
        add(org, *range(500))
        await eventually(lambda: org.bus.dropped_as_idle)
        org.bus.seconds_to_ask_again = 60
        gate.set()
        await eventually(lambda: len(numbers(flow)) == 500)
    assert numbers(flow) == list(range(500)) and "SourceDisconnected" not in str(logs)


async def test_a_restart_before_the_first_ack_loses_nothing_and_brings_no_history(org, fake):
    org.bus.keepalive_seconds, backend = 270, MemoryBackend()
    add(org, 0, CreatedDate=1000)
    async with reading(fake, backend):
        await eventually(lambda: org.bus.subscriptions)
    add(org, 1)
    async with reading(fake, backend) as flow:
        await eventually(lambda: numbers(flow))
        assert numbers(flow) == [1]


async def stored(flow):
    return (await flow.runner.context.state.cursors.get("in")).value


async def test_keepalives_move_the_cursor_but_never_past_an_unacked_event(org, fake):
    def fail(event):
        raise TransientError("down")

    async def is_at(index):
        return base64.b64encode(replay_id(index)) in await stored(flow)

    add(org, 0, 0)
    async with reading(fake) as flow:
        await eventually(lambda: org.bus.subscriptions)
        await eventually(lambda: is_at(2))
        flow["sink"].behave = fail
        add(org, 1)
        await eventually(lambda: len(numbers(flow)) > 10)
    assert await is_at(2)


@pytest.mark.parametrize(("policy", "expected"), [("earliest", [3, 4]), ("latest", [4]), ("stop", [])])
async def test_an_expired_replay_id_is_reported_as_a_gap(org, fake, policy, expected):
    backend = MemoryBackend()
    add(org, 1)
    async with reading(fake, backend, durable={"replay_preset": "earliest"}) as flow:
        await eventually(lambda: numbers(flow))
    add(org, 2, 3)
    org.bus.expired = 2
    async with reading(fake, backend, on_expired_replay_id=policy) as flow:
        await eventually(lambda: len(org.bus.subscriptions) >= 3)
        add(org, 4)
        await eventually(lambda: numbers(flow) == expected)
        assert "events may be missing" in next(p.message for p in flow.worker.problems() if p.reason == "ReplayGap")
    assert (org.bus.subscriptions[-1].replay_id == replay_id(1)) == (policy == "stop")


async def test_bitmaps_become_names_and_damaged_data_does_not_stop_the_stream(org, fake):
    org.bus.define(CHANGES, ACCOUNT)
    org.bus.append(CHANGES, org.bus.topics[CHANGES], b"\xff")
    org.bus.add(CHANGES, [change("Acme", ["0x0A", "2-0x02"])])
    async with reading(fake, topic=CHANGES, durable={"replay_preset": "earliest"}, decode_bitmaps=True) as flow:
        await eventually(lambda: len(flow["sink"].events) == 2)
    data = flow["sink"].events[1].data
    assert data["ChangeEventHeader"]["changedFields"] == ["Name", "ShippingAddress", "BillingAddress.City"]
    assert (data["ChangeEventHeader"]["nulledFields"], data["Name"]) == (["ShippingAddress.Street"], "Acme")


async def test_a_wholly_nulled_compound_field_is_listed_once(org, fake):
    org.bus.define(CHANGES, ACCOUNT)
    org.bus.add(CHANGES, [change(None, ["0x08", "2-0x03", "3-0x03"], nulled=["2-0x01", "3-0x03"])])
    async with reading(fake, topic=CHANGES, durable={"replay_preset": "earliest"}, decode_bitmaps=True) as flow:
        (data,) = await eventually(lambda: flow["sink"].data)
    header = data["ChangeEventHeader"]
    assert header["nulledFields"] == ["BillingAddress.Street", "ShippingAddress"]
    assert header["changedFields"] == ["ShippingAddress", "BillingAddress.Street", "BillingAddress.City"]


@pytest.mark.parametrize("split", [False, True])
async def test_a_persons_name_moves_only_with_split_name(org, fake, split):
    org.bus.define(CHANGES, ACCOUNT)
    address = {"Street": "1 Quay", "City": "Cork"}
    org.bus.add(CHANGES, [change(name) | {"ShippingAddress": address} for name in ("Acme", PERSON, None)])
    async with reading(fake, topic=CHANGES, durable={"replay_preset": "earliest"}, split_name=split) as flow:
        await eventually(lambda: len(flow["sink"].events) == 3)
    assert [(data["Name"], data.get("NameParts"), data["ShippingAddress"]) for data in flow["sink"].data] == [
        ("Acme", None, address),
        (None, PERSON, address) if split else (PERSON, None, address),
        (None, None, address),
    ]


async def test_the_answer_to_a_commit_does_not_move_the_position(org, fake):
    metadata = {"label": "N", "topic_name": TOPIC, "default_replay": "earliest", "error_recovery_replay": "earliest"}
    subscription = {"full_name": "Numbers", "metadata": metadata | {"state": "run"}}
    await fake.run("toolingapi", "create_managed_event_subscription", **subscription)
    add(org, *range(500))
    async with reading(fake, durable={"managed_subscription": True, "name": "Numbers"}, max_in_flight=10) as flow:
        await eventually(lambda: org.bus.commits == {"Numbers": 500})
    assert numbers(flow) == list(range(500))


async def test_example_changes_to_nats_to_parquet(org, fake, nats_server, monkeypatch, tmp_path):
    monkeypatch.setenv("NATS_URL", nats_server.url)
    monkeypatch.setenv("LAKE_URL", f"file://{tmp_path}")
    org.bus.define(CHANGES, ACCOUNT)
    flow = example("salesforce/changes_to_parquet.yaml", changes=fake.pubsub, batch={"timeout": "100ms"})
    async with running(flow) as started:
        await eventually(lambda: org.bus.subscriptions)
        org.bus.add(CHANGES, [change(f"Account {n}" if n % 3 else PERSON, ids=[f"001{n}"]) for n in range(300)])
        await eventually(lambda: started.stats("stored").acked == 300)
    table = pyarrow.dataset.dataset(tmp_path / "accounts", partitioning="hive").to_table()
    assert sorted(table["Name"].drop_null().to_pylist()) == sorted(f"Account {n}" for n in range(300) if n % 3)
    assert table["NameParts"].drop_null().to_pylist() == [PERSON] * 100
    assert table["ChangeEventHeader"][0]["changedFields"].as_py() == ["Name"]


async def test_example_managed_subscription_and_publishing(org, fake, monkeypatch):
    monkeypatch.setenv("SALESFORCE_USER_ID", fake.user)
    flow = example("salesforce/platform_events.yaml", subscription=fake.login, publish=fake.pubsub, numbers=fake.pubsub)
    async with running(flow):
        await eventually(lambda: org.bus.commits == {"Flowgen_Numbers": 1})
