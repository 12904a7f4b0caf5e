CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL, total numeric(10, 2) NOT NULL);
INSERT INTO orders VALUES (1, 'new', 19.90), (2, 'new', 5.00), (3, 'paid', 120.10);

CREATE PUBLICATION shop FOR TABLE orders;
