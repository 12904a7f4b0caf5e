env: {KAFKA_BROKERS: "localhost:9092"}
tests:
  - name: a sample with no value becomes a tombstone
    events: [{data: [{key: mug}]}]
    expect:
      send: {received: [null], fields: [{message_key: mug}]}
