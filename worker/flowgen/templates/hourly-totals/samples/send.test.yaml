env: {NATS_URL: "nats://localhost:4222"}
tests:
  - name: each sample is a message of its own
    events: [{data: [{id: S-1}, {id: S-2}]}]
    expect:
      send: {received: [{id: S-1}, {id: S-2}]}
