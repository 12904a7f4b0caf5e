# Keeps the table stock up to date from a topic of messages such as {"sku": "kettle", "count": 3}. A key that a message
# lacks leaves its column as it is. The database needs `CREATE TABLE stock (sku text PRIMARY KEY, name text, count int)`.
#
# KAFKA_BROKERS=localhost:9092 flowgen run examples/postgres/upsert_from_kafka.yaml --credentials ./credentials
flow:
  tasks:
    - kafka_subscribe:
        name: levels
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: stock
        start_offset: earliest
        max_in_flight: 1 # so that an older count never overtakes a newer one, even after a failure
    - postgres_write:
        name: save
        credentials_path: postgres.json
        table: stock
        change_type: upsert
