# Lands each change of shop.products as one row of Parquet. The schema gives every file the same columns, even one that
# holds only deletes. LAKE_URL is a folder such as s3://my-bucket/lake or file:///tmp/lake.
#
# flowgen run examples/mongodb/changes_to_parquet.yaml
flow:
  tasks:
    - mongodb_change_stream:
        name: changes
        db_name: shop
        collection: products
        json_form: plain # ObjectIds as strings, and dates as ISO text
    - script:
        name: row
        code: |
          let row = event.data ?? event.meta.document_key ?? #{};
          row.operation = event.meta.operation_type;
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
            {"name": "changed", "type": "timestamp"},
            {"name": "_id", "type": "utf8"},
            {"name": "sku", "type": "utf8"},
            {"name": "price", "type": "decimal(12, 2)"},
            {"name": "added", "type": "timestamp"}
          ]}
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/products"
