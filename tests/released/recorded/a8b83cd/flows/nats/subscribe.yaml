# Turns the orders of publish.yaml into invoices. An order is acknowledged once its invoice is stored.
flow:
  tasks:
    - nats_jetstream_subscriber:
        name: orders
        url: "{{env.NATS_URL}}"
        subject: "orders.>"
        stream: {name: ORDERS, create_or_update: true}

    - script:
        name: invoice
        code: |
          #{ order: event.data.number, total: event.data.price * event.data.quantity }

    - log:
        name: show

    - nats_jetstream_publisher:
        name: invoices
        url: "{{env.NATS_URL}}"
        subject: invoices.new
        stream: {name: INVOICES, create_or_update: true}
