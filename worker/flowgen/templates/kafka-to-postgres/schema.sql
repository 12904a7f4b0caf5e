-- The latest record of each key. A deleted key keeps its row, so that an older record cannot bring it back.
CREATE TABLE stock_records (
  sku text PRIMARY KEY,
  name text,
  count int,
  deleted boolean NOT NULL,
  kafka_partition int NOT NULL,
  kafka_offset bigint NOT NULL,
  kafka_time bigint NOT NULL -- Unix microseconds
);

CREATE VIEW stock AS SELECT sku, name, count FROM stock_records WHERE NOT deleted;
