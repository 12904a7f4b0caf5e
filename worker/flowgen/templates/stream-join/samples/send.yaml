# yaml-language-server: $schema=../flow.schema.json
# Publishes sample orders and payments, and exits. One is a repeat, and two have no partner.
flow:
  tasks:
    - generate:
        name: samples
        count: 1
        payload:
          - {order_id: A-1, customer: ada}
          - {payment_id: P-1, order_id: A-1, cents: 900}
          - {payment_id: P-2, order_id: A-2, cents: 500}
          - {payment_id: P-3, order_id: A-2, cents: 250}
          - {order_id: A-2, customer: grace}
          - {payment_id: P-1, order_id: A-1, cents: 900}
          - {order_id: A-3, customer: linus}
          - {payment_id: P-4, order_id: A-9, cents: 100}
    - iterate:
        name: each
    - nats_jetstream_publisher:
        name: send
        url: "{{env.NATS_URL}}"
        subject: "shop.{{#if event.data.payment_id}}payments{{else}}orders{{/if}}"
        stream: {name: SHOP, subjects: ["shop.*"], create_or_update: true}
