env: {NATS_URL: "nats://localhost:4222"}
tests:
  - name: orders and payments go to their own subjects
    events: [{data: [{order_id: A-1}, {payment_id: P-1, order_id: A-1}]}]
    expect:
      send: {fields: [{subject: shop.orders}, {subject: shop.payments}]}
