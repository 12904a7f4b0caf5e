CREATE TABLE orders (
  order_id text PRIMARY KEY,
  customer text NOT NULL,
  received_at timestamptz NOT NULL DEFAULT now()
);

-- There is no foreign key, because a payment may arrive before its order.
CREATE TABLE payments (
  payment_id text PRIMARY KEY,
  order_id text NOT NULL,
  cents bigint NOT NULL,
  received_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON payments (order_id);

-- The result of the join: one row for each payment whose order has arrived.
CREATE TABLE order_payments (
  payment_id text PRIMARY KEY,
  order_id text NOT NULL,
  customer text NOT NULL,
  cents bigint NOT NULL
);
CREATE INDEX ON order_payments (order_id);

-- The orders and payments that still wait for a partner.
CREATE VIEW unmatched AS
SELECT 'order' AS side, order_id AS id, received_at FROM orders
WHERE NOT EXISTS (SELECT FROM order_payments WHERE order_id = orders.order_id)
UNION ALL
SELECT 'payment', payment_id, received_at FROM payments
WHERE NOT EXISTS (SELECT FROM order_payments WHERE payment_id = payments.payment_id);
