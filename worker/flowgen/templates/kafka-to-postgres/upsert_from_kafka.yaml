# Keeps the latest value of each key of a Kafka topic in a PostgreSQL table.
#
# It needs the broker in local.env, and {"url": "postgresql://..."} in credentials/warehouse/login.json.
#
#   psql "$DATABASE_URL" -f schema.sql
#   flowgen run samples/send.yaml --env-file local.env
#   flowgen run --env-file local.env --credentials credentials
flow:
  tasks:
    - kafka_subscribe:
        name: levels
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: stock
        start_offset: earliest
    - script:
        name: row
        code: |
          if type_of(event.meta.key) != "string" { throw "the record has no text key"; }
          let deleted = event.meta.tombstone == true;
          let level = if deleted { #{} } else { event.data };
          if type_of(level) != "map" { throw "the record's value is not a JSON object"; }
          #{
              sku: event.meta.key, name: level.name, count: level.count, deleted: deleted,
              kafka_partition: event.meta.partition, kafka_offset: event.meta.offset, kafka_time: event.timestamp,
          }
    - buffer:
        name: batch
        size: 1000
        timeout: 1s
    - postgres_query:
        name: save
        credentials_path: warehouse/login.json
        max_in_flight: 2
        parameters: ["{{event.data.batch}}"]
        query: |
          WITH newest_in_partition AS (
            SELECT DISTINCT ON (sku, kafka_partition) * FROM jsonb_populate_recordset(NULL::stock_records, $1)
            ORDER BY sku, kafka_partition, kafka_offset DESC
          )
          INSERT INTO stock_records AS stored
          SELECT DISTINCT ON (sku) * FROM newest_in_partition ORDER BY sku, kafka_time DESC
          ON CONFLICT (sku) DO UPDATE SET
            name = excluded.name, count = excluded.count, deleted = excluded.deleted,
            kafka_partition = excluded.kafka_partition, kafka_offset = excluded.kafka_offset,
            kafka_time = excluded.kafka_time
          WHERE CASE WHEN excluded.kafka_partition = stored.kafka_partition
            THEN excluded.kafka_offset > stored.kafka_offset
            ELSE excluded.kafka_time > stored.kafka_time END
