# Reads the orders that produce_orders.yaml wrote, and writes each one's total to another topic.
# Start it twice, and the two workers share the partitions.
#
# KAFKA_BROKERS=localhost:9092 flowgen run examples/kafka/total_orders.yaml
flow:
  tasks:
    - kafka_subscribe:
        name: orders
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: orders
        start_offset: earliest
    - script:
        name: total
        code: |
          #{ order: event.data.id, cents: event.data.quantity * event.data.cents_each }
    - kafka_produce:
        name: totals
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: order-totals
        message_key: "{{event.meta.key}}"
        create_or_update: true
