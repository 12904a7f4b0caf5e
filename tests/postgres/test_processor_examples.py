from tests.support.flows import example


async def test_orders_are_enriched_by_a_lookup(db):
    db.sql("CREATE TABLE customers AS SELECT 7 AS id, 'Acme' AS name")
    async with db.through(*example("postgres/enrich_orders.yaml")["tasks"][1:3]) as send:
        for customer_id, name in {7: "Acme", 8: "unknown"}.items():
            [event] = await send({"id": "A-1", "customer_id": customer_id})
            assert event.data == {"id": "A-1", "customer": name}
