tests:
  - name: an order that cannot be totalled is saved, and the others go on
    events:
      - {data: {id: A-1, quantity: two}, error: Function not found, acked: true}
      - data: {id: A-2, quantity: 2, cents_each: 100}
    expect:
      totals: {received: [{order: A-2, cents: 200}]}
      save:
        partial: true
        received: [{source: orders, failed_task: total, deliveries: 3, data: {id: A-1, quantity: two}}]

  - name: it is not acked while its letter cannot be saved
    events:
      - {data: {id: A-1, quantity: two}, acked: false}
    stubs:
      save: {error: the disk is full}
