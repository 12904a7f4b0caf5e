CREATE TABLE hourly_totals (
  hour timestamptz,
  shop text,
  sales bigint NOT NULL,
  cents bigint NOT NULL,
  PRIMARY KEY (hour, shop)
);

-- The sales that are in the totals, until prune.yaml deletes them.
CREATE TABLE counted_sales (id text PRIMARY KEY, shop text NOT NULL, cents bigint NOT NULL, sold_at timestamptz NOT NULL);

-- The sales that arrived after their hour was closed. They may be new, or repeats of sales that were counted.
CREATE TABLE late_sales (LIKE counted_sales INCLUDING ALL);

CREATE INDEX ON counted_sales (sold_at);

-- One row. The hours before this time are closed, so their totals no longer change.
CREATE TABLE sales_horizon (closed_before timestamptz NOT NULL);
INSERT INTO sales_horizon VALUES ('-infinity');
