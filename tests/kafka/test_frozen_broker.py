"""Three real brokers, of which one stops answering while its connections stay open."""

import asyncio
import json
import time

import pytest
from aiokafka.conn import create_conn
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from tests.kafka.support import SINK, failures, produce, subscribe, writing
from tests.support.flows import eventually, running
from tests.support.kafka_cluster import KafkaCluster
from tests.support.servers import missing
from tools.programs import Unavailable

KEYS = range(12)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    try:
        brokers = KafkaCluster(tmp_path_factory.mktemp("kafka"))
    except Unavailable as error:
        missing(str(error))
    with brokers:
        yield brokers


async def ask(cluster, node, request):
    host, port = cluster.address.split(",")[node].split(":")
    connection = await create_conn(host, int(port))
    try:
        return await connection.send(request)
    finally:
        connection.close()


async def partitions(cluster, node, topic):
    return (await ask(cluster, node, MetadataRequest([topic]))).to_object()["topics"][0]["partitions"]


async def can_all_give_producer_ids(cluster):
    """A broker gets its first ids from the controller when asked, and has none to give while that one is frozen."""
    answers = [await ask(cluster, node, InitProducerIdRequest(None, 60_000)) for node in range(cluster.replicas)]
    return not any(answer.error_code for answer in answers)


async def test_a_new_topic_has_the_brokers_default_replicas_unless_told(cluster):
    await eventually(cluster.is_whole)
    for name, options, replicas in (("unset", {}, 3), ("two", {"replication_factor": 2}, 2)):
        async with writing(cluster, name, create_or_update=True, topic_options=options) as flow:
            assert await failures(flow, 1) == [None]
        await eventually(cluster.is_whole)
        assert [len(each["replicas"]) for each in await partitions(cluster, 0, name)] == [replicas]


async def test_flows_move_again_soon_after_the_election_and_keep_their_order(cluster):
    await eventually(cluster.is_whole)
    topic = await cluster.topic(3)
    await eventually(cluster.is_whole)
    await eventually(lambda: can_all_give_producer_ids(cluster))
    write = produce(cluster, topic, message_key="{{event.data.key}}")
    read = subscribe(cluster, topic, session_timeout="10s", start_offset="earliest")
    async with running([{"feed": {"name": "feed"}}, write]) as writer, running([read, SINK]) as reader:
        sent = []

        async def keep_sending():
            while True:
                sent.extend(writer["feed"].send({"key": key, "n": len(sent)}) for key in KEYS)
                await asyncio.sleep(0.1)

        def partitions_read(since):
            return {event.meta["partition"] for event in reader["sink"].events if event.data["n"] >= since}

        sending = asyncio.create_task(keep_sending())
        await eventually(lambda: len(partitions_read(0)) == 3, 60)
        # The worst one to lose: it leads a partition, and coordinates the group.
        frozen = (await ask(cluster, 0, FindCoordinatorRequest(topic, 0))).coordinator_id

        async def led_by_others():
            leaders = [each["leader"] for each in await partitions(cluster, (frozen + 1) % 3, topic)]
            return frozen not in leaders and -1 not in leaders

        assert not await led_by_others()
        cluster.nodes[frozen].freeze()
        try:
            frozen_at = time.monotonic()
            await eventually(led_by_others, 60)
            elected_at, since = time.monotonic(), len(sent)
            await eventually(lambda: len(sent) > since and all(each.done() for each in sent[: since + len(KEYS)]), 20)
            written_at = time.monotonic()
            await eventually(lambda: len(partitions_read(since)) == 3, 20 - (written_at - elected_at))
            print(
                f"Elected after {elected_at - frozen_at:.1f}s; written {written_at - elected_at:.1f}s "
                f"and read {time.monotonic() - elected_at:.1f}s later"
            )
            # A flow that starts now has the frozen broker among those that it starts from.
            async with asyncio.timeout(10), writing(cluster, topic):
                pass
        finally:
            sending.cancel()
            cluster.nodes[frozen].thaw()
        assert not any([(await each).failure for each in sent])
        await eventually(lambda: len({data["n"] for data in reader["sink"].data}) == len(sent), 30)
    await eventually(cluster.is_whole, 60)  # until then the thawed broker answers from what it last knew
    stored = [(each.partition, json.loads(each.value)["n"]) for each in await cluster.records(topic)]
    assert stored == sorted(set(stored)) and len(stored) == len(sent)
    first_read = dict.fromkeys((event.meta["partition"], event.data["n"]) for event in reader["sink"].events)
    assert sorted(first_read, key=lambda pair: pair[0]) == stored
