# yaml-language-server: $schema=../flow.schema.json
# Writes five sample records to the topic `stock`, and exits. The last one is a tombstone.
flow:
  tasks:
    - generate:
        name: samples
        count: 1
        payload:
          - {key: kettle, value: {name: Kettle, count: 4}}
          - {key: mug, value: {name: Mug, count: 20}}
          - {key: teapot, value: {name: Teapot, count: 7}}
          - {key: kettle, value: {name: Kettle, count: 3}}
          - {key: mug}
    - iterate:
        name: each
        max_in_flight: 1
    - script:
        name: record
        max_in_flight: 1
        code: |
          ctx.meta.key = event.data.key;
          event.data = event.data.value;
          event
    - kafka_produce:
        name: send
        max_in_flight: 1
        brokers: "{{env.KAFKA_BROKERS}}"
        topic: stock
        message_key: "{{event.meta.key}}"
        create_or_update: true
