# yaml-language-server: $schema=../flow.schema.json
# Publishes five sample messages, and exits. One is a repeat, and the last is an hour late.
flow:
  tasks:
    - generate:
        name: samples
        count: 1
        payload:
          - {id: S-1, shop: berlin, cents: 450, sold_at: "2025-03-01T09:05:00Z"}
          - {id: S-2, shop: berlin, cents: 1200, sold_at: "2025-03-01T10:40:00+01:00"}
          - {id: S-3, shop: lisbon, cents: 800, sold_at: "2025-03-01T10:59:59Z"}
          - {id: S-1, shop: berlin, cents: 450, sold_at: "2025-03-01T09:05:00Z"}
          - {id: S-4, shop: berlin, cents: 300, sold_at: "2025-03-01T09:59:59Z"}
    - iterate:
        name: each
    - nats_jetstream_publisher:
        name: send
        url: "{{env.NATS_URL}}"
        subject: sales
        stream: {name: SALES, create_or_update: true}
