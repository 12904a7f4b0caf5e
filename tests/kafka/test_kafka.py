"""Both tasks against a real broker. They share one file, and so one broker."""

import asyncio
import base64
import json
import os
import random
import time
from datetime import UTC, datetime

import pyarrow
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from pydantic import ValidationError
from yarl import URL

from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError
from flowgen.events.payloads import Arrow, Avro, Bytes, Json
from flowgen.tasks.kafka.clients import end_tasks
from flowgen.tasks.kafka.config import KafkaSubscribeConfig
from flowgen.tasks.kafka.keys import partition_of
from flowgen.tasks.kafka.login import Login
from tests.health.support import metric
from tests.kafka.support import SINK, failures, login_file, problems, produce, subscribe, until_committed, writing
from tests.support.flows import REPOSITORY, WorkerProcess, eventually, running
from tests.support.kafka import KEY_PASSWORD, PASSWORDS
from tests.support.kafka_services import TokenEndpoint, TokenService, unsigned_token
from tests.support.servers import free_port
from tools.processes import freeze, thaw


def owned(flow):
    member = flow["source"].member
    return len(member.partitions) if member else 0


class TestSubscribing:
    async def test_the_event_carries_the_record(self, kafka):
        topic = await kafka.topic(retention_ms=-1)
        headers = [("trace", b"a\xff"), ("none", None)]
        await kafka.send(topic, [b'{"a":1}', b"plain", b"", None], key=b"k", headers=headers, timestamp_ms=1234)
        async with running([subscribe(kafka, topic, start_offset="earliest", group_id=None), SINK]) as flow:
            await eventually(lambda: len(flow["sink"].events) == 4)
            first, plain, empty, tombstone = flow["sink"].events
        assert (first.data, first.subject, first.id, first.timestamp) == ({"a": 1}, topic, f"{topic}-0-0", 1_234_000)
        meta = {"partition": 0, "offset": 0, "key": "k", "headers": {"trace": {"$base64": "Yf8="}, "none": None}}
        assert meta.items() <= first.meta.items()
        assert (plain.payload.content, empty.payload.content, tombstone.data) == (b"plain", b"", None)
        assert await kafka.committed("flowgen.test.source", topic) == {0: 4}

    async def test_latest_is_logged_and_committed_so_a_restart_skips_nothing(self, kafka, logs):
        topic = await kafka.topic(2)
        await kafka.send(topic, range(3))
        async with running([subscribe(kafka, topic), SINK]):
            assert await kafka.committed(topic, topic) == {0: 2, 1: 1}
        assert [entry["offsets"] for entry in logs if "starts at latest" in entry["event"]] == [{"0": 2, "1": 1}]
        await kafka.send(topic, [3, 4])
        async with running([subscribe(kafka, topic), SINK]) as flow:
            await eventually(lambda: sorted(flow["sink"].data) == [3, 4])

    async def test_a_time_starts_at_the_first_record_since_or_else_at_the_end(self, kafka):
        topic = await kafka.topic(2)
        now = int(time.time())
        await kafka.send(topic, [1, 2], timestamp_ms=(now - 60) * 1000)
        await kafka.send(topic, [3], timestamp_ms=now * 1000)
        since = datetime.fromtimestamp(now - 30, UTC).isoformat()
        async with running([subscribe(kafka, topic, start_offset=since), SINK]) as flow:
            await kafka.send(topic, [4], partition=1)
            await eventually(lambda: sorted(flow["sink"].data) == [3, 4])

    async def test_a_failing_record_holds_its_offset_and_no_other_partition(self, kafka):
        topic = await kafka.topic(2)
        async with running([subscribe(kafka, topic), SINK]) as flow:

            def refuse_one(event):
                if event.data == 1:
                    raise PermanentError("401")

            flow["sink"].behave = refuse_one
            await kafka.send(topic, range(1000), partition=0)
            await kafka.send(topic, range(1000, 2000), partition=1)
            await until_committed(kafka, topic, {0: 1, 1: 1000})
            await eventually(lambda: flow["source"].backlog() == 999)
            assert 2 in flow["sink"].data and 999 not in flow["sink"].data
            assert f"{topic}-0-1" in problems(flow)
            flow["sink"].behave = lambda event: None
            await eventually(lambda: 999 in flow["sink"].data)
        assert await kafka.committed(topic, topic) == {0: 1000, 1: 1000}

    async def test_a_sink_that_blocks_beyond_the_poll_interval_stays_in_the_group(self, kafka, logs):
        topic = await kafka.topic()
        source = subscribe(kafka, topic, max_poll_interval="1s", session_timeout="2s", max_in_flight=5)
        async with running([source, SINK]) as flow:
            gate = flow["sink"].stall()
            await kafka.send(topic, range(20))
            await eventually(lambda: flow["sink"].events)
            await asyncio.sleep(3)  # outlasting both timeouts is the point
            gate.set()
            await eventually(lambda: 19 in flow["sink"].data)
            assert flow["sink"].data == list(range(20))
        assert await kafka.committed(topic, topic) == {0: 20}
        assert sum(entry["event"] == "Reading partitions" for entry in logs) == 1

    async def test_a_worker_joins_and_leaves_under_load(self, kafka):
        topic = await kafka.topic(4)
        tasks = [subscribe(kafka, topic), {"buffer": {"name": "batch", "size": 70, "timeout": "1h"}}, SINK]
        sent, commits = 0, []

        async def load_until(condition):
            nonlocal sent
            async with asyncio.timeout(30):
                while not condition():
                    await kafka.send(topic, range(sent, sent + 40))
                    sent += 40
                    commits.append(await kafka.committed(topic, topic))

        async with running(tasks) as first:
            await load_until(lambda: first["sink"].events)
            async with running(tasks) as second:
                await load_until(lambda: len(second["sink"].events) > 3)
                assert (owned(first), owned(second)) == (2, 2)
            await load_until(lambda: owned(first) == 4)
            await eventually(lambda: first.stats("source").received + second.stats("source").received >= sent)
        numbers = [number for flow in (first, second) for data in flow["sink"].data for number in data["batch"]]
        assert sorted(numbers) == list(range(sent))
        for partition in range(4):
            history = [commit[partition] for commit in commits]
            assert history == sorted(history)

    async def test_late_acks_for_a_revoked_partition_are_ignored(self, kafka):
        topic = await kafka.topic(2)
        source = subscribe(kafka, topic, max_poll_interval="2s")
        async with running([source, SINK]) as slow:
            gate = slow["sink"].stall()
            await kafka.send(topic, range(4))
            await eventually(lambda: len(slow["sink"].events) == 4)
            async with running([source, SINK]) as quick:
                await eventually(lambda: quick["sink"].events)
                await kafka.send(topic, range(4, 10))
                theirs = quick["sink"].events[0].meta["partition"]
                await until_committed(kafka, topic, {theirs: 5, 1 - theirs: 0})
                await eventually(lambda: quick["source"].backlog() == slow["source"].backlog() == 5)
                gate.set()
                await until_committed(kafka, topic, {0: 5, 1: 5})

    async def test_a_worker_that_was_frozen_out_cannot_move_an_offset_back(self, kafka, tmp_path):
        topic = await kafka.topic()
        source = subscribe(kafka, topic, session_timeout="2s")
        with WorkerProcess(tmp_path, [source, {"log": {"name": "show"}}]) as frozen:
            await eventually(lambda: frozen.logs("Reading partitions"))
            await kafka.send(topic, [0])
            await eventually(lambda: any(entry.get("task") == "show" for entry in frozen.logs()))
            freeze(frozen.process.pid)
            await kafka.send(topic, range(1, 2000))
            async with running([source, SINK]) as flow:
                await eventually(lambda: 1999 in flow["sink"].data)
            thaw(frozen.process.pid)
            await eventually(lambda: len(frozen.logs("Reading partitions")) == 2)
            assert frozen.logs("Reading partitions")[1]["offsets"] == {"0": 2000}

    async def test_new_partitions_are_read_from_their_beginning(self, kafka):
        topic = await kafka.topic()
        async with running([subscribe(kafka, topic), SINK]) as flow:
            await eventually(lambda: owned(flow))
            async with kafka.admin() as admin:
                await admin.create_partitions({topic: NewPartitions(2)})

                async def added():
                    return len((await admin.describe_topics([topic]))[0]["partitions"]) == 2

                await eventually(added)
            await kafka.send(topic, [7], partition=1)
            await eventually(lambda: flow["sink"].data == [7])

    async def test_an_offset_lost_to_retention_is_reported_as_a_gap(self, kafka):
        topic = await kafka.topic()
        async with running([subscribe(kafka, topic), SINK]):
            pass
        await kafka.send(topic, range(10))
        async with kafka.admin() as admin:
            await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(6)})
        async with running([subscribe(kafka, topic), SINK]) as flow:
            await eventually(lambda: flow["sink"].data == [6, 7, 8, 9])
            assert "Offsets 0 to 5 of partition 0" in problems(flow)
            assert metric(flow, "flowgen_source_gap_messages_total") == 6

    async def test_an_offset_past_the_end_goes_on_at_start_offset(self, kafka):
        topic = await kafka.topic()
        await kafka.send(topic, [1, 2])
        async with kafka.consumer(group_id=topic) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            await consumer.commit({TopicPartition(topic, 0): 50})
        async with running([subscribe(kafka, topic, start_offset="earliest"), SINK]) as flow:
            await eventually(lambda: flow["sink"].data == [1, 2])
            assert "Offset 50 is past the end" in problems(flow)
        assert await kafka.committed(topic, topic) == {0: 2}

    async def test_transaction_markers_and_aborted_records_are_stepped_over(self, kafka):
        topic = await kafka.topic()
        async with kafka.producer(transactional_id=topic) as producer:
            for value, end in ((b"1", producer.commit_transaction), (b"2", producer.abort_transaction)):
                await producer.begin_transaction()
                await producer.send_and_wait(topic, value)
                await end()
        async with running([subscribe(kafka, topic, start_offset="earliest"), SINK]) as flow:
            await until_committed(kafka, topic, {0: 4})
            assert (flow["sink"].data, await eventually(lambda: flow["source"].backlog() == 0)) == ([1], True)

    async def test_compacted_holes_are_stepped_over(self, kafka):
        topic = await kafka.topic(cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
        for number in range(4):
            await kafka.send(topic, [number], key=b"same" if number else b"other")

        async def compacted():
            return len(await kafka.records(topic)) < 4

        await eventually(compacted)
        async with running([subscribe(kafka, topic, start_offset="earliest"), SINK]) as flow:
            await eventually(lambda: 3 in flow["sink"].data)
            assert flow["sink"].data[0] == 0 and 1 not in flow["sink"].data
        assert await kafka.committed(topic, topic) == {0: 4}

    async def test_a_consumer_that_has_stopped_fetching_is_replaced(self, kafka, logs):
        topic = await kafka.topic()
        async with running([subscribe(kafka, topic), SINK]) as flow:
            await kafka.send(topic, [1])
            await eventually(lambda: flow["sink"].data)
            fetcher = flow["source"].member.consumer._fetcher
            await end_tasks([fetcher._fetch_task, *fetcher._pending_tasks])  # aiokafka does not notice
            await kafka.send(topic, [2])
            await eventually(lambda: flow["sink"].data == [1, 2])
        assert any("has sent nothing from partition 0" in entry["event"] for entry in logs)

    async def test_a_missing_topic_is_awaited_and_not_created(self, kafka, logs):
        async with running([subscribe(kafka, "late", start_offset="earliest"), SINK], ready=False) as flow:
            await eventually(lambda: any("'late' does not exist" in entry["event"] for entry in logs))
            await kafka.send(await kafka.topic(name="late"), [1])
            await eventually(lambda: flow["sink"].data == [1])


class TestCopying:
    KEYS = ((200).to_bytes(8), (201).to_bytes(8), (5).to_bytes(8), b'{"$base64":"/w=="}', "é".encode(), b"", None)

    @pytest.mark.parametrize("code", ["event", "event.meta.seen = true; let data = event.data; event"])
    async def test_keys_headers_nulls_and_tombstones_stay_as_they_are(self, kafka, code):
        source, target = await kafka.topic(), await kafka.topic()
        headers = (("span", b"\xfe\x00"), ("none", None), ("text", b"a"))
        async with kafka.producer() as producer:
            for key in self.KEYS:
                for value in (b"null", b"" if key is None else None, b"1"):
                    await producer.send(source, value, key=key, headers=list(headers))
        fields = {"message_key": "{{event.meta.key}}", "copy_headers": True}
        tasks = [
            subscribe(kafka, source, start_offset="earliest"),
            {"script": {"name": "pass", "code": code, "max_in_flight": 1}},
            produce(kafka, target, headers={"again": "{{event.meta.headers.span}}"}, **fields),
        ]
        async with running(tasks) as flow:
            await eventually(lambda: flow.stats("source").acked == 3 * len(self.KEYS))
        copied, originals = await kafka.records(target), await kafka.records(source)
        assert [(each.key, each.value) for each in copied] == [(each.key, each.value) for each in originals]
        assert {each.headers for each in copied} == {(("again", b"\xfe\x00"), *headers)}

    async def test_a_null_that_a_task_made_is_a_tombstone_whatever_was_read(self, kafka):
        source, target = await kafka.topic(), await kafka.topic()
        await kafka.send(source, [b"null", None], key=b"k")
        tasks = [
            subscribe(kafka, source, start_offset="earliest"),
            {"buffer": {"name": "both", "size": 2}},
            {"iterate": {"name": "each", "iterate_key": "batch"}},
            produce(kafka, target),
        ]
        async with running(tasks) as flow:
            await eventually(lambda: flow.stats("source").acked == 2)
        assert [each.value for each in await kafka.records(target)] == [None, None]

    async def test_a_script_can_give_a_binary_key_and_bad_base64_fails_alone(self, kafka):
        topic = await kafka.topic()
        async with writing(kafka, topic, message_key="{{event.data}}") as flow:
            bad, good = await failures(flow, {"$base64": "?"}, {"$base64": "/w=="})
        assert "not base64" in bad.message and good is None
        assert [each.key for each in await kafka.records(topic)] == [b"\xff"]


class TestProducing:
    async def test_keys_go_where_the_java_client_puts_them_and_stay_in_order(self, kafka):
        # What org.apache.kafka.common.utils.Utils.murmur2 returns for these keys.
        hashes = {21: -973932308, "foobar": -790332482, "abc": 479470107, "a-little-bit-long-string": -985981536}
        topic = await kafka.topic(7)
        values = [{"key": key, "n": n} for n in range(50) for key in hashes]
        async with writing(kafka, topic, message_key="{{event.data.key}}") as flow:
            assert not any(await failures(flow, *values))
        records = await kafka.records(topic)
        for key, hashed in hashes.items():
            found = [(each.partition, json.loads(each.value)["n"]) for each in records if each.key == str(key).encode()]
            assert found == [((hashed & 0x7FFFFFFF) % 7, n) for n in range(50)]
        places = [{"topic": topic, "partition": each.partition, "offset": each.offset} for each in records]
        assert sorted(flow["sink"].data, key=lambda data: (data["partition"], data["offset"])) == places

    def test_keys_of_every_length_hash_as_in_aiokafka(self):
        for key in map(random.Random(1).randbytes, range(200)):
            assert partition_of(key, 1_000_003) == (murmur2(key) & 0x7FFFFFFF) % 1_000_003

    async def test_a_batch_whose_answer_is_lost_is_stored_once(self, kafka):
        topic = await kafka.topic(partitions=2)
        async with writing(kafka, topic) as flow:
            assert not any(await failures(flow, 0, 1))
            connections = list(flow["write"]._writer._producer.client._conns.values())
            kafka.process.freeze()
            try:
                sent = [flow["feed"].send(number) for number in range(2, 200)]
                await eventually(lambda: any(connection._requests for connection in connections))
                for connection in connections:
                    connection.close()
            finally:
                kafka.process.thaw()
            assert not any([(await each).failure for each in sent])
            places = [(place["partition"], place["offset"]) for place in flow["sink"].data]
        stored = await kafka.records(topic)
        assert [int(each.value) for each in stored] in (
            [*range(0, 200, 2), *range(1, 200, 2)],
            [*range(1, 200, 2), *range(0, 200, 2)],
        )
        assert sorted(places) == [(each.partition, each.offset) for each in stored]

    async def test_a_broker_that_does_not_answer_fails_the_attempt_at_ack_timeout(self, kafka):
        topic = await kafka.topic()
        async with writing(kafka, topic, ack_timeout="1s") as flow:
            kafka.process.freeze()
            try:
                (failure,) = await failures(flow, 1)
            finally:
                kafka.process.thaw()
            assert "no answer in time" in failure.message
            assert not failure.permanent
            assert await failures(flow, 2) == [None]

    async def test_without_a_key_partitions_take_turns(self, kafka):
        topic = await kafka.topic(3)
        async with writing(kafka, topic) as flow:
            assert not any(await failures(flow, *range(6)))
        assert [(each.partition, each.key) for each in await kafka.records(topic)] == [(n // 2, None) for n in range(6)]

    async def test_tombstones_exact_numbers_headers_and_fresh_ids(self, kafka):
        topic = await kafka.topic()
        exact = b'{"id":9007199254740993,"sum":0.12345678901234567890123}'
        headers = {"from": "{{event.subject}}", "absent": "{{event.meta.nothing}}"}
        async with writing(kafka, topic, message_key="{{event.id}}", headers=headers) as flow:
            assert not any(await failures(flow, Json(Json.parse(exact).view()), None, "null"))
        records = await kafka.records(topic)
        assert [each.value for each in records] == [exact, None, b'"null"']
        assert len({each.key for each in records}) == 3
        assert records[0].headers == (("from", b"feed"),)

    @pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
    async def test_every_codec_and_format_comes_back_as_it_went(self, kafka, compression):
        topic = await kafka.topic()
        batch = pyarrow.record_batch({"id": [2**53 + 1, None]})
        payloads = [Json("x" * 50_000), Bytes(b"\xff"), Avro('"long"', b"\x54"), Arrow(batch)]
        async with writing(kafka, topic, compression=compression) as flow:
            assert not any(await failures(flow, *payloads))
        async with running([subscribe(kafka, topic, start_offset="earliest"), SINK]) as flow:
            await eventually(lambda: len(flow["sink"].events) == 4)
        for sent, event in zip(payloads, flow["sink"].events, strict=True):
            assert (event.payload.format, event.data, event.meta["headers"]) == (sent.format, sent.view(), {})
        *_, avro, arrow = await kafka.records(topic)
        assert avro.value == b"\x54" and pyarrow.ipc.open_stream(arrow.value).read_next_batch() == batch
        (segment,) = (kafka.folder / "data" / f"{topic}-0").glob("*.log")
        assert (segment.stat().st_size < 10_000) == (compression != "none")

    async def test_records_that_the_topic_refuses_fail_for_good_and_alone(self, kafka):
        topic = await kafka.topic(max_message_bytes=2000, cleanup_policy="compact")
        values = [{"key": n, "text": "x" * (3000 if n == 7 else 300)} for n in range(30)]
        values[20]["key"] = None
        async with writing(kafka, topic, message_key="{{event.data.key}}") as flow:
            failed = {n: failure for n, failure in enumerate(await failures(flow, *values)) if failure}
        assert list(failed) == [7, 20] and all(failure.permanent for failure in failed.values())
        assert "TOO_LARGE" in failed[7].message and "needs a key" in failed[20].message
        assert [int(each.key) for each in await kafka.records(topic)] == [n for n in range(30) if n not in failed]

    async def test_an_event_can_choose_only_a_valid_topic_that_exists(self, kafka):
        topic = await kafka.topic()
        names = [topic, "a/b", "..", "", "x" * 250, "line\n", "__consumer_offsets", "absent"]
        async with writing(kafka, "{{event.data}}") as flow:
            good, *bad = await failures(flow, *names)
        assert good is None and all(failure.permanent for failure in bad)
        assert "'absent' does not exist" in bad[-1].message
        async with kafka.admin() as admin:
            assert "absent" not in await admin.list_topics()

    async def test_missing_topics_are_created_as_told(self, kafka):
        options = {"partitions": 2, "retention": "1h", "config": {"max.message.bytes": 5000, "preallocate": False}}
        async with writing(kafka, "made-{{event.data}}", create_or_update=True, topic_options=options) as flow:
            assert not any(await failures(flow, "a", "b", "a"))
        assert [each.partition for each in await kafka.records("made-a")] == [0, 1]
        async with kafka.admin() as admin:
            (answer,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, "made-b")])
        settings = {name: value for name, value, *_ in answer.resources[0][4]}
        assert (settings["retention.ms"], settings["max.message.bytes"]) == ("3600000", "5000")

    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({}, "does not exist"),
            ({"create_or_update": True, "topic_options": {"replication_factor": 3}}, "REPLICATION"),
        ],
    )
    async def test_a_topic_that_cannot_be_had_stops_the_start(self, kafka, fields, cause):
        async with running([{"feed": {"name": "feed"}}, produce(kafka, "never", **fields)], ready=False) as flow:
            await eventually(flow.finished.done)
            assert cause in flow.worker.obstacles()[0]


def sasl(mechanism="PLAIN", user="ada", password=None):
    return {"sasl": {"username": user, "password": password or PASSWORDS[user], "mechanism": mechanism}}


TLS = {"ssl": {"ca_location": "ca.pem"}}
CLIENT = {"certificate_location": "client.pem", "key_location": "client.key", "key_password": KEY_PASSWORD}


class TestLoggingIn:
    @pytest.mark.parametrize(
        ("listener", "content"),
        [
            ("SASL", sasl("plain")),
            ("SASL", sasl("SCRAM-SHA-256")),
            ("SASLTLS", sasl("SCRAM-SHA-512") | TLS),
            ("TLS", TLS),
            ("MTLS", {"ssl": TLS["ssl"] | CLIENT}),
        ],
    )
    async def test_both_tasks_log_in(self, kafka, listener, content):
        fields = {"brokers": kafka.addresses[listener], "credentials_path": login_file(kafka.folder, content)}
        source, target = await kafka.topic(), f"{listener}-{time.time_ns()}"
        tasks = [subscribe(kafka, source, **fields), produce(kafka, target, create_or_update=True, **fields), SINK]
        async with running(tasks) as flow:
            await kafka.send(source, [1])
            await eventually(lambda: flow["sink"].data == [{"topic": target, "partition": 0, "offset": 0}])

    @pytest.mark.parametrize(
        ("listener", "content", "cause"),
        [
            ("SASL", sasl(password="wrong-s3cret"), "Invalid username or password"),
            ("SASL", sasl("SCRAM-SHA-512", password="wrong-s3cret"), "invalid credentials"),
            ("TLS", {"ssl": {}}, "certificate verify failed"),
            ("MTLS", TLS, "cannot connect"),
            ("SASL", {"security_protocol": "plaintext"}, "does it expect PLAINTEXT"),
        ],
    )
    async def test_a_refusal_names_its_cause_and_no_secret(self, kafka, logs, listener, content, cause):
        fields = {"brokers": kafka.addresses[listener], "credentials_path": login_file(kafka.folder, content)}
        async with running([subscribe(kafka, "any", **fields), SINK], ready=False):
            refusals = await eventually(lambda: [entry for entry in logs if entry.get("reason") == "CannotConnect"])
        assert cause in refusals[0]["event"] and "s3cret" not in str(logs)

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            ({}, "needs sasl, ssl or security_protocol"),
            ({"sasl": {"username": "ada", "pasword": "s3cret"}}, "sasl.pasword"),
            (sasl() | {"security_protocol": "SSL"}, "ignores the sasl block"),
            ({"sasl": {"username": "ada"}}, "SCRAM-SHA-256 needs password"),
            ({"sasl": {"mechanism": "OAUTHBEARER", "client_secret": "s3cret"}}, "needs token_url, client_id"),
            ({"sasl": {"mechanism": "OAUTHBEARER", "token_file": "t", "scope": "a"}}, "does not use scope"),
            ({"sasl": {"mechanism": "OAUTHBEARER", "token_file": "t", "extensions": {"a": "\x01"}}}, "extensions.a"),
            ({"sasl": {"mechanism": "AWS_MSK_IAM"}}, "needs region"),
            ({"ssl": {"key_location": "client.key"}}, "go together"),
            ({"ssl": {"ca_location": "nowhere.pem"}}, "nowhere.pem"),
            ({"ssl": CLIENT | {"key_password": "wrong-s3cret"}}, "key_password"),
        ],
    )
    def test_a_faulty_file_is_explained(self, kafka, content, cause):
        with pytest.raises(PermanentError, match=cause) as raised:
            Login(Credentials(kafka.folder), login_file(kafka.folder, content)).options()
        assert "s3cret" not in str(raised.value)


async def test_both_tasks_ride_out_a_restart_and_reconnect_with_rotated_credentials(kafka, tmp_path, logs):
    source, target = await kafka.topic(), await kafka.topic()
    fields = {"brokers": kafka.addresses["SASL"], "credentials_path": login_file(tmp_path, sasl(user="grace"))}
    retry = {"max_attempts": "unlimited", "initial_backoff": "100ms", "max_backoff": "500ms"}
    write = produce(kafka, target, ack_timeout="1s", retry=retry, **fields)
    async with (
        running([subscribe(kafka, source, **fields), SINK]) as reader,
        running([{"feed": {"name": "feed"}}, write]) as writer,
    ):
        assert not any(await failures(writer, 0))
        await eventually(lambda: owned(reader))
        kafka.process.kill()
        try:
            sent = [writer["feed"].send(number) for number in range(1, 100)]
            login_file(tmp_path, sasl(user="ada"))
            await eventually(lambda: kafka.addresses["SASL"] in problems(writer))
            kafka.withdraw_plain_login("grace")
        finally:
            await asyncio.to_thread(kafka.process.start)
        assert not any([(await each).failure for each in sent])
        await kafka.send(source, [1])
        await eventually(lambda: reader["sink"].data == [1], 40)
        assert problems(writer) == ""
    assert sorted(int(each.value) for each in await kafka.records(target)) == list(range(100))
    assert "s3cret" not in str(logs)


async def test_a_silent_broker_shows_in_health_and_recovery_waits_until_reading_resumes(kafka, logs):
    topics = [await kafka.topic(), await kafka.topic()]
    async with (
        running([subscribe(kafka, topics[0]), SINK], identity="brief") as brief,
        running([subscribe(kafka, topics[1], session_timeout="60s"), SINK], identity="long") as long,
    ):

        def show(**values):
            return all(
                metric(flow, f"flowgen_{name}") == value for flow in (brief, long) for name, value in values.items()
            )

        await eventually(lambda: show(source_backlog=0, source_connected=1))
        freeze(kafka.process.pid)
        try:
            await eventually(lambda: show(flow_healthy=0), 30)
            assert show(source_backlog=None, source_connected=0, flow_ready=1)
            assert metric(long, "flowgen_flow_unhealthy_reason", reason="CannotConnect")
            assert "Recovered" not in [entry["event"] for entry in logs]
        finally:
            thaw(kafka.process.pid)
        await eventually(lambda: show(flow_healthy=1, source_backlog=0, source_connected=1), 60)
    said = [entry["event"] for entry in logs if entry.get("flow") == "brief"]
    assert said[said.index("Recovered") - 1] == "Reading partitions"


async def test_the_examples_run(kafka, tmp_path):
    def example(name):
        flow = (REPOSITORY / "examples/kafka" / f"{name}.yaml").read_text()
        return WorkerProcess(tmp_path, flow, env={"KAFKA_BROKERS": kafka.address}, name=name)

    with example("produce_orders") as producer:
        assert await producer.exited() == 0
    with example("total_orders") as totals:
        await totals.ready()
        await eventually(lambda: totals.metric("flowgen_source_messages_total", outcome="acked") == 5)
        assert await totals.terminate() == 0
    written = [(each.key, json.loads(each.value)["cents"]) for each in await kafka.records("order-totals")]
    assert written == [(b"ada", 3750)] * 5


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"topic": " "}, "cannot be a topic's name"),
        ({"brokers": "kafka://one:9092"}, "no scheme"),
        ({"brokers": "one:99999"}, "host:port"),
        ({"start_offset": "earlest"}, "Did you mean 'earliest'"),
        ({"start_offset": "2026-01-31T08:00:00"}, "needs a zone"),
    ],
)
def test_faulty_fields_are_explained(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        KafkaSubscribeConfig.model_validate({"name": "source", "topic": "orders", **fields})


async def test_a_deleted_topic_is_waited_for_and_then_read_from_its_beginning(kafka):
    topic = await kafka.topic()
    async with running([subscribe(kafka, topic), SINK]) as flow:
        await kafka.send(topic, [1])
        await until_committed(kafka, topic, {0: 1})
        async with kafka.admin() as admin:
            await admin.delete_topics([topic])
        await eventually(lambda: "does not exist" in problems(flow), 15)
        await kafka.topic(2, name=topic)
        await kafka.send(topic, [2, 3])
        await eventually(lambda: sorted(flow["sink"].data) == [1, 2, 3])


async def test_a_header_name_that_is_not_text_is_explained(kafka):
    class NotText(str):
        def encode(self, *_):
            return b"\xff"

    topic = await kafka.topic()
    async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, 0, 1000)
        batch.append(timestamp=None, key=None, value=b"1", headers=[(NotText("x"), b"")])
        await asyncio.wait_for(await producer.send_batch(batch, topic, partition=0), 5)
    async with running([subscribe(kafka, topic, start_offset="earliest"), SINK]) as flow:
        await eventually(lambda: "header name that is not UTF-8" in problems(flow), 5)
        assert not flow.runner.restarts
    assert await kafka.committed(topic, topic) == {0: 0}


class TestTokens:
    async def test_tokens_from_an_endpoint_are_renewed_while_records_flow(self, kafka, tmp_path, logs):
        source, target = await kafka.topic(), await kafka.topic()
        async with TokenEndpoint(lifetime=2) as endpoint:
            login = login_file(tmp_path, {"sasl": endpoint.sasl() | {"extensions": {"logicalCluster": "lkc-1"}}})
            fields = {"brokers": kafka.addresses["SASL"], "credentials_path": login}
            async with running([subscribe(kafka, source, **fields), produce(kafka, target, **fields)]) as flow:
                sent, first_tokens = 0, len(endpoint.expiries)
                # The broker ends each connection when its token expires.
                while len(endpoint.expiries) < first_tokens + 4 or time.time() < endpoint.expiries[first_tokens + 1]:
                    await kafka.send(source, [sent])
                    sent += 1
                    await eventually(lambda sent=sent: flow.stats("write").emitted >= sent)
                assert flow.stats("write").failed == 0
        assert [int(each.value) for each in await kafka.records(target)] == list(range(sent))
        assert "s3cret" not in str(logs)

    async def test_a_token_file_is_read_for_each_connection_and_a_refusal_is_explained(self, kafka, tmp_path, logs):
        topic, expired = await kafka.topic(), unsigned_token(-60)
        (tmp_path / "token").write_text(expired)
        login = login_file(tmp_path, {"sasl": {"mechanism": "oauthbearer", "token_file": "token"}})
        fields = {"brokers": kafka.addresses["SASL"], "credentials_path": login, "start_offset": "earliest"}
        await kafka.send(topic, [1])
        async with running([subscribe(kafka, topic, **fields), SINK], ready=False) as flow:
            await eventually(lambda: "invalid_token" in str(logs))
            (tmp_path / "token").write_text(unsigned_token(600) + "\n")
            await eventually(lambda: flow["sink"].data == [1])
        assert expired not in str(logs)

    async def test_a_refused_client_is_explained(self, kafka, tmp_path, logs):
        async with TokenEndpoint() as endpoint:
            login = login_file(tmp_path, {"sasl": endpoint.sasl() | {"client_secret": "wrong-s3cret"}})
            source = subscribe(kafka, "any", brokers=kafka.addresses["SASL"], credentials_path=login)
            async with running([source, SINK], ready=False):
                await eventually(lambda: "cannot get an OAuth token: status 401 (invalid_client)" in str(logs))
        assert "s3cret" not in str(logs)

    @pytest.fixture
    def msk(self, tmp_path, monkeypatch):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        (tmp_path / "aws").write_text("[team]\naws_access_key_id=AKIDTEAM\naws_secret_access_key=team-s3cret\n")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))
        for name in ("AWS_CONFIG_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(tmp_path / "none"))
        return {"mechanism": "AWS_MSK_IAM", "region": "eu-west-1"}

    async def test_msk_tokens_are_signed_with_the_keys_at_hand_and_sent_over_tls(self, msk, tmp_path, monkeypatch):
        async def signed_by(**keys):
            options = Login(Credentials(tmp_path), login_file(tmp_path, {"sasl": msk | keys})).options()
            assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
            url = URL(base64.urlsafe_b64decode(await options["sasl_oauth_token_provider"].token() + "==").decode())
            assert url.query["Action"] == "kafka-cluster:Connect" and url.query["X-Amz-Signature"]
            key, _, scope = url.query["X-Amz-Credential"].split("/", 2)
            assert scope == "eu-west-1/kafka-cluster/aws4_request"
            return key

        with pytest.raises(KafkaError, match="no AWS credentials were found"):
            await signed_by()
        assert await signed_by(profile="team") == "AKIDTEAM"
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDPOD")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "pod-s3cret")
        assert await signed_by() == "AKIDPOD"
        async with TokenService() as sts:
            monkeypatch.setenv("AWS_ENDPOINT_URL", sts.url)
            monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
            assert await signed_by(role_arn="arn:aws:iam::123456789012:role/orders") == "ASIAORDERS"

    async def test_an_msk_token_reaches_the_broker_which_is_not_msk(self, kafka, msk, logs):
        login = login_file(kafka.folder, {"sasl": msk | {"profile": "team"}} | TLS)
        source = subscribe(kafka, "any", brokers=kafka.addresses["SASLTLS"], credentials_path=login)
        async with running([source, SINK], ready=False):
            await eventually(lambda: "invalid_token" in str(logs))
        assert "s3cret" not in str(logs)
