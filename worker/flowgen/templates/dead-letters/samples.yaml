# Publishes three sample orders. The second has its quantity as text.
flow:
  tasks:
    - generate:
        name: once
        count: 1
        payload:
          orders:
            - {id: A-1, quantity: 2, cents_each: 450}
            - {id: A-2, quantity: "3", cents_each: 100}
            - {id: A-3, quantity: 1, cents_each: 12900}
    - iterate: {name: each, iterate_key: orders}
    - nats_jetstream_publisher:
        name: publish
        url: "{{env.NATS_URL}}"
        subject: orders.new
        stream: {name: ORDERS, create_or_update: true}
