# Reads orders that a Confluent serializer wrote as Avro, and writes each one's total with a schema of its own.
# That schema is registered under the subject avro-totals-value when the flow starts.
#
# KAFKA_BROKERS=localhost:9092 REGISTRY_URL=http://localhost:8081 flowgen run examples/kafka/schema_registry.yaml
flow:
  tasks:
    - kafka_subscribe:
        name: orders
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: avro-orders
        start_offset: earliest
        schema_registry:
          url: "{{env.REGISTRY_URL}}"
    - script:
        name: total
        code: |
          #{ order: event.data.id, cents: event.data.quantity * event.data.cents_each }
    - kafka_produce:
        name: totals
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: avro-totals
        message_key: "{{event.meta.key}}"
        create_or_update: true
        schema_registry:
          url: "{{env.REGISTRY_URL}}"
          value:
            schema: |
              {"type": "record", "name": "shop.Total",
               "fields": [{"name": "order", "type": "string"}, {"name": "cents", "type": "long"}]}
