env: {NATS_URL: "nats://nats:4222"}
tests:
  - name: each order is a message
    expect:
      publish: {partial: true, received: [{id: A-1}, {id: A-2}, {id: A-3}]}

  - name: the run fails if NATS refuses them
    events:
      - acked: false
    stubs:
      publish: {error: no permission}
