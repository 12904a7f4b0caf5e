# Publishes three orders. Start a server with `nats-server -js`, or name another in NATS_URL.
flow:
  tasks:
    - generate:
        name: orders
        count: 1
        payload:
          - {number: 1001, region: eu, price: 20, quantity: 2}
          - {number: 1002, region: us, price: 15, quantity: 1}
          - {number: 1003, region: eu, price: 8, quantity: 10}

    - iterate:
        name: each

    - nats_jetstream_publisher:
        name: publish
        url: "{{env.NATS_URL}}"
        subject: "orders.{{event.data.region}}"
        # The stream drops an order whose number it has seen in the last ten minutes.
        msg_id: "order-{{event.data.number}}"
        stream:
          name: ORDERS
          create_or_update: true
          subjects: ["orders.>"]
          duplicate_window: 10m

    - log:
        name: stored
