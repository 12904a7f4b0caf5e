# Joins a stream of orders with a stream of payments in PostgreSQL, in any order.
#
# It needs the NATS server in local.env, and {"url": "postgresql://..."} in credentials/warehouse/login.json.
#
#   psql "$DATABASE_URL" -f schema.sql
#   flowgen run samples/send.yaml --env-file local.env
#   flowgen run --env-file local.env --credentials credentials
flow:
  tasks:
    - nats_jetstream_subscriber:
        name: orders
        url: "{{env.NATS_URL}}"
        subject: shop.orders
        stream: {name: SHOP, subjects: ["shop.*"], create_or_update: true}
    - buffer: {name: order_batch, size: 1000, timeout: 1s}
    - postgres_query:
        name: save_orders
        credentials_path: warehouse/login.json
        max_in_flight: 2
        into: saved
        parameters: ["{{event.data.batch}}"]
        query: |
          INSERT INTO orders (order_id, customer)
          SELECT order_id, customer FROM jsonb_populate_recordset(NULL::orders, $1) ORDER BY order_id
          ON CONFLICT DO NOTHING

    - nats_jetstream_subscriber:
        name: payments
        url: "{{env.NATS_URL}}"
        subject: shop.payments
        stream: {name: SHOP, subjects: ["shop.*"], create_or_update: true}
    - buffer: {name: payment_batch, size: 1000, timeout: 1s}
    - postgres_query:
        name: save_payments
        credentials_path: warehouse/login.json
        max_in_flight: 2
        into: saved
        parameters: ["{{event.data.batch}}"]
        query: |
          INSERT INTO payments (payment_id, order_id, cents)
          SELECT payment_id, order_id, cents FROM jsonb_populate_recordset(NULL::payments, $1) ORDER BY payment_id
          ON CONFLICT DO NOTHING

    # This must be a task of its own, so that it starts after the save has been committed.
    - postgres_query:
        name: pair
        depends_on: [save_orders, save_payments]
        credentials_path: warehouse/login.json
        max_in_flight: 2
        parameters: ["{{event.data.batch}}"]
        query: |
          INSERT INTO order_payments (payment_id, order_id, customer, cents)
          SELECT payment_id, order_id, customer, cents FROM orders JOIN payments USING (order_id)
          WHERE order_id IN (SELECT order_id FROM jsonb_to_recordset($1) AS batch (order_id text))
          ORDER BY payment_id
          ON CONFLICT DO NOTHING
