# Writes each row of the table products to Kafka, and then each change. The key is the row's, so one row's changes stay
# in one partition. The database needs `CREATE PUBLICATION products FOR TABLE products`.
#
# KAFKA_BROKERS=localhost:9092 flowgen run examples/postgres/changes_to_kafka.yaml --credentials ./credentials
flow:
  tasks:
    - postgres_cdc:
        name: changes
        credentials_path: postgres.json
        publication: products
        slot: products_to_kafka
        initial_copy: true
    - script:
        name: records
        max_in_flight: 1 # or a small change could overtake a large one
        code: | # the copy gives an array of rows, and a change gives one
          let rows = if event.meta.operation_type == "copy" { event.data } else { [event.data] };
          let records = [];
          for row in rows {
            records.push(#{
              key: row?.id ?? "all", // a truncate has no row
              operation: event.meta.operation_type,
              lsn: event.meta.lsn,
              row: row,
              before: event.meta.before,
            });
          }
          records
    - iterate:
        name: record
        max_in_flight: 1
    - kafka_produce:
        name: topic
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: shop.products
        message_key: "{{event.data.key}}"
        order_by: "{{event.data.key}}"
        create_or_update: true
