env: {NATS_URL: "nats://localhost:4222"}
tests:
  - name: sales reach the database in one batch
    events:
      - data: {id: S-1, shop: berlin, cents: 450, sold_at: "2025-03-01T09:05:00Z"}
      - data: {id: S-2, shop: berlin, cents: 1200, sold_at: "2025-03-01T10:40:00+01:00"}
    expect:
      add: {partial: true, received: [{batch: [{id: S-1}, {id: S-2}]}]}

  - name: a time with no offset is refused, because its hour is unknown
    events:
      - {data: {id: S-3, shop: berlin, cents: 300, sold_at: "2025-03-01T09:05:00"}, error: sold_at}
    expect:
      add: {count: 0}
