# Writes five orders to the topic `orders`, which it creates if need be, and logs where each one landed.
#
# KAFKA_BROKERS=localhost:9092 flowgen run examples/kafka/produce_orders.yaml
flow:
  tasks:
    - generate:
        name: tick
        interval: 50ms
        count: 5
    - script:
        name: order
        code: |
          #{ id: uuid(), customer: "ada", quantity: 3, cents_each: 1250 }
    - kafka_produce:
        name: orders
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: orders
        message_key: "{{event.data.customer}}"
        headers:
          source: shop
        compression: zstd
        create_or_update: true
        topic_options:
          partitions: 3
          retention: 7d
    - log:
        name: written
