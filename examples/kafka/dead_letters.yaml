# Totals orders. One that fails three times is saved in $DATA/letters, and its partition moves on. Once the script is
# fixed, `flowgen replay` feeds the saved ones back in.
#
# export KAFKA_BROKERS=localhost:9092 DATA=/tmp/data
# flowgen run examples/kafka/dead_letters.yaml
# flowgen replay examples/kafka/dead_letters.yaml $DATA/letters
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
        create_or_update: true
  dead_letter:
    after: 3
    during_outage: wait  # an outage of the sink makes no letters
    tasks:
      - object_store:
          name: save
          operation: write
          path: "file://{{env.DATA}}/letters"
          format: json
