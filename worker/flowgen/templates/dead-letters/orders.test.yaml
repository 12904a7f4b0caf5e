env: {NATS_URL: "nats://nats:4222", DATA: "s3://shop"}
tests:
  - name: an order that cannot be totalled becomes a letter, and the others go on
    events:
      - {data: {id: A-1, cents_each: 100}, error: Function not found, acked: true}
      - data: {id: A-2, quantity: 2, cents_each: 100}
    expect:
      save_total: {received: [{order: A-2, cents: 200}]}
      save_letter:
        partial: true
        received: [{source: orders, failed_task: total, deliveries: 3, data: {id: A-1}}]

  - name: it is not acknowledged while its letter cannot be saved
    events:
      - {data: {id: A-1, cents_each: 100}, acked: false}
    stubs:
      save_letter: {error: the disk is full}
