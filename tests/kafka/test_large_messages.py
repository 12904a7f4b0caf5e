from tests.support.large_messages import BUFFER, COUNT, SCRIPT, SPLIT, message, peak_megabytes


async def test_a_backlog_of_large_records_that_compress_well_drains_in_bounded_memory(kafka, tmp_path):
    topic = await kafka.topic()
    async with kafka.producer(compression_type="zstd") as producer:
        for number in range(COUNT):
            await producer.send(topic, message(number))
    source = {"name": "source", "brokers": kafka.address, "topic": topic, "start_offset": "earliest"}
    peak = await peak_megabytes(tmp_path, {"kafka_subscribe": source}, [BUFFER, SPLIT, SCRIPT])
    print(f"peak: {peak:.0f} MB")
    assert peak < 400
