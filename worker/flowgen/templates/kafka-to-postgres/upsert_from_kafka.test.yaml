env: {KAFKA_BROKERS: "localhost:9092"}
tests:
  - name: a value and a tombstone are saved in one batch, with their offsets
    events:
      - {data: {name: Kettle, count: 4}, meta: {key: kettle, partition: 0, offset: 7}}
      - {data: null, meta: {key: mug, partition: 0, offset: 8, tombstone: true}}
    expect:
      save:
        partial: true
        received:
          - batch:
              - {sku: kettle, name: Kettle, count: 4, deleted: false, kafka_offset: 7}
              - {sku: mug, deleted: true, kafka_offset: 8}

  - name: a record with no key or no JSON object fails, and is not saved
    events:
      - {data: {name: Kettle, count: 4}, meta: {key: null, partition: 0, offset: 7}, error: no text key}
      - {data: four, meta: {key: kettle, partition: 0, offset: 8}, error: not a JSON object}
    expect:
      save: {count: 0}
