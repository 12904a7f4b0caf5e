env: {NATS_URL: "nats://localhost:4222"}
tests:
  - name: each side is saved, and then looks for its partner
    events:
      - {source: payments, data: {payment_id: P-1, order_id: A-1, cents: 900}}
      - {source: orders, data: {order_id: A-1, customer: ada}}
    stubs:
      save_orders: {result: []}
      save_payments: {result: []}
    expect:
      pair:
        partial: true
        any_order: true
        received: [{batch: [{order_id: A-1, customer: ada}]}, {batch: [{order_id: A-1, payment_id: P-1}]}]

  - name: an order that was saved but not paired is not acknowledged
    events:
      - {source: orders, data: {order_id: A-1, customer: ada}, acked: false}
    stubs:
      save_orders: {result: []}
      save_payments: {result: []}
      pair: {error: connection lost, transient: true}
