"""Mirrors of tables that are not plain: partitioned, inherited, generated, or with keys that have several spellings."""

import pytest

from tests.postgres.test_mirror import create, equal, mirroring, refusal, sql
from tests.support.mirroring import LARGE

PARTITIONED = """
CREATE SCHEMA mirror; CREATE TABLE items (id int NOT NULL, region int NOT NULL, body text) PARTITION BY LIST (region);
CREATE TABLE north PARTITION OF items (PRIMARY KEY (id)) FOR VALUES IN (1);
CREATE TABLE south PARTITION OF items (PRIMARY KEY (id)) FOR VALUES IN (2);
CREATE PUBLICATION shop FOR TABLE items WITH (publish_via_partition_root);
INSERT INTO items VALUES (1, 1), (2, 1), (3, 2);
"""


async def test_partitions_that_have_keys_of_their_own_are_mirrored_as_one_table(db):
    db.sql(f"{PARTITIONED} CREATE TABLE mirror.items (LIKE items, PRIMARY KEY (id)); UPDATE items SET body = {LARGE}")
    async with mirroring(db):
        await equal(db)
        await sql(db, "DELETE FROM items WHERE id = 1; UPDATE items SET region = 2 WHERE id = 2")
        await sql(db, "UPDATE items SET id = 4 WHERE id = 3")
        await equal(db)


async def test_a_delete_that_lacks_a_column_of_the_key_stops_the_mirror(db):
    db.sql(f"{PARTITIONED} CREATE TABLE mirror.items (LIKE items, PRIMARY KEY (id, region))")
    async with mirroring(db) as flow:
        await equal(db)
        await sql(db, "DELETE FROM items WHERE id = 1")
        await refusal(flow, "does not have the column 'region'")


async def test_a_table_leaves_the_rows_of_those_that_inherit_from_it_alone(db):
    create(db)
    for schema in ("public", "mirror"):
        db.sql(f"CREATE TABLE {schema}.heirs (PRIMARY KEY (id)) INHERITS ({schema}.items)")
    db.sql("ALTER PUBLICATION shop ADD TABLE heirs; INSERT INTO heirs VALUES (1, 'heir'), (2, 'heir')")
    async with mirroring(db):
        await equal(db)
        for statement in (
            f"INSERT INTO items VALUES (1, 'own', ''), (2, 'own', {LARGE})",
            "DELETE FROM ONLY items WHERE id = 1; UPDATE ONLY items SET name = 'changed'",
            "TRUNCATE ONLY items",
        ):
            await sql(db, statement)
            await equal(db)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
async def test_a_key_may_change_to_another_spelling_of_itself(db, identity):
    create(db, "id numeric PRIMARY KEY, body text", identity=identity)
    db.sql(f"INSERT INTO items VALUES (1.0, {LARGE}), (2.0, 'small'), (3.0, 'small')")
    async with mirroring(db):
        await equal(db)
        await sql(db, "UPDATE items SET id = id * 1.0; DELETE FROM items WHERE id = 3; INSERT INTO items VALUES (3)")
        await equal(db)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX items_code_key"])
async def test_generated_and_identity_columns_through_interleaved_and_undone_transactions(db, identity):
    columns = "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text NOT NULL UNIQUE, body text"
    create(db, f"{columns}, size int GENERATED ALWAYS AS (length(code || body)) STORED", identity=identity)
    db.sql(f"INSERT INTO items (code, body) VALUES ('a', {LARGE}), ('b', {LARGE})")
    async with mirroring(db):
        await equal(db)
        with db.connect(autocommit=False) as slow:
            slow.execute("UPDATE items SET id = DEFAULT WHERE code = 'a'; SAVEPOINT s; DELETE FROM items")
            slow.execute("ROLLBACK TO s")
            await sql(db, "UPDATE items SET code = 'longer' WHERE code = 'b'; INSERT INTO items (code) VALUES ('b')")
            await equal(db)
        await equal(db)
