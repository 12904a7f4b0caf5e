# Keeps a copy of PostgreSQL tables in another database, row for row.
#
# It needs two logins, each as {"url": "postgresql://..."}: the source's in credentials/shop/login.json, and the
# target's in credentials/reports/login.json. The source needs wal_level = logical.
#
#   psql "$SHOP_URL" -f source.sql
#   psql "$REPORTS_URL" -f target.sql
#   flowgen run --credentials credentials --state state.db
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
