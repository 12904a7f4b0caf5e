import datetime
from decimal import Decimal

import pyarrow.parquet

from tests.support.flows import eventually, example


async def test_changes_become_parquet_with_one_schema(db, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_URL", f"file://{tmp_path}")
    db.sql("CREATE TABLE products (id int PRIMARY KEY, sku text, price numeric, added timestamptz)")
    db.sql("CREATE PUBLICATION products FOR TABLE products")
    added = datetime.datetime(2026, 1, 31, 9, 30, 0, 500, tzinfo=datetime.UTC)
    async with db.run(example("postgres/changes_to_parquet.yaml", batch={"size": 1})) as flow:
        await eventually(lambda: flow["changes"].lag_bytes is not None)
        db.sql("INSERT INTO products VALUES (1, '007', 24.90, %s)", added)
        db.sql("DELETE FROM products; TRUNCATE products")
        await eventually(lambda: flow.stats("changes").acked == 3)
    table = pyarrow.parquet.read_table(tmp_path / "products").drop_columns(["change", "changed"])
    assert {row.pop("operation"): row for row in table.to_pylist()} == {
        "insert": {"id": 1, "sku": "007", "price": Decimal("24.90"), "added": added},
        "delete": {"id": 1, "sku": None, "price": None, "added": None},
        "truncate": {"id": None, "sku": None, "price": None, "added": None},
    }
