import json

from tests.support.flows import eventually, example
from tests.support.postgres import Database, PostgresServer


async def test_the_changes_of_a_row_reach_its_partition_in_order(kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_BROKERS", kafka.address)
    topic = await kafka.topic()
    with PostgresServer() as server, Database(server, tmp_path) as db:
        db.sql("CREATE TABLE products (id int PRIMARY KEY, sku text); CREATE PUBLICATION products FOR TABLE products")
        db.sql("INSERT INTO products VALUES (1, 'copied')")
        async with db.run(example("postgres/changes_to_kafka.yaml", topic={"topic": topic})) as flow:
            await eventually(lambda: flow.stats("changes").acked)
            # A script takes a large event to a thread, where a small one could overtake it.
            db.sql("UPDATE products SET sku = repeat('x', 500000); UPDATE products SET sku = 'y'; DELETE FROM products")
            db.sql("TRUNCATE products")
            await eventually(lambda: flow.stats("changes").acked == 5)
    records = [(record.key, json.loads(record.value)) for record in await kafka.records(topic)]
    assert [(value["operation"], value["row"].get("sku", "")[:6]) for key, value in records if key == b"1"] == [
        ("copy", "copied"),
        ("update", "xxxxxx"),
        ("update", "y"),
        ("delete", ""),
    ]
    assert [value["operation"] for key, value in records if key == b"all"] == ["truncate"]
