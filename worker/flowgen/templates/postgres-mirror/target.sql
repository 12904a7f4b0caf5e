CREATE SCHEMA mirror;
CREATE TABLE mirror.orders (id bigint PRIMARY KEY, status text NOT NULL, total numeric(10, 2) NOT NULL);
