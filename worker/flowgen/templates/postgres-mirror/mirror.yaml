# Keeps a copy of each table of the publication `shop` in the schema `mirror` of another database, row for row.
#
# At the source:  CREATE PUBLICATION shop FOR TABLE orders;
# At the target:  CREATE SCHEMA mirror; CREATE TABLE mirror.orders (...);  with the same columns and primary key
#
# flowgen run examples/postgres/mirror.yaml --credentials DIR
flow:
  tasks:
    - postgres_cdc:
        name: changes
        credentials_path: shop/login.json
        publication: shop
        slot: shop_mirror
        initial_copy: true
    - buffer:
        name: batch
        size: 1000
        timeout: 1s
    - postgres_write:
        name: mirror
        credentials_path: reports/login.json
        table: "mirror.{{event.meta.table}}"
        change_type: mirror
