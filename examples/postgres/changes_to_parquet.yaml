# Lands each change of the table products as one row of Parquet. The schema gives every file the same columns, even one
# that holds only deletes. The database needs `CREATE PUBLICATION products FOR TABLE products`, and LAKE_URL is a folder
# such as s3://my-bucket/lake or file:///tmp/lake.
#
# flowgen run examples/postgres/changes_to_parquet.yaml --credentials ./credentials
flow:
  tasks:
    - postgres_cdc:
        name: changes
        credentials_path: postgres.json
        publication: products
        slot: products_to_parquet
    - script:
        name: row
        code: | # a batch shows only its events' data, so what it needs of the meta goes there
          let row = event.data ?? #{};
          row.operation = event.meta.operation_type;
          row.change = event.id;
          row.changed = event.timestamp;
          row
    - buffer:
        name: batch
        size: 10000
        timeout: 20s
    - convert:
        name: typed
        target_format: arrow
        schema: |
          {"fields": [
            {"name": "operation", "type": "utf8"},
            {"name": "change", "type": "utf8"},
            {"name": "changed", "type": "timestamp"},
            {"name": "id", "type": "int64"},
            {"name": "sku", "type": "utf8"},
            {"name": "price", "type": "decimal(12, 2)"},
            {"name": "added", "type": "timestamp"}
          ]}
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/products"
