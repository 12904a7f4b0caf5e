"""The page of the recipe kafka-to-postgres. It is in this suite to share the broker."""

from tests.support.postgres import Database, PostgresServer
from tests.support.postgres_recipes import follow_recipe, secrets_of


async def test_the_page_fills_the_table_and_commits_its_offsets(kafka, tmp_path):
    with PostgresServer() as server, Database(server, tmp_path) as db:
        follow_recipe("kafka-to-postgres", tmp_path, {"warehouse": db}, KAFKA_BROKERS=kafka.address)

        assert db.sql("SELECT sku FROM stock_records WHERE deleted") == [("mug",)]
    assert sum((await kafka.committed("flowgen.upsert_from_kafka.levels", "stock")).values()) == 5
    assert secrets_of("kafka-to-postgres/upsert_from_kafka.yaml") == ["warehouse"]
