# CSV inbox to Parquet. Each file in $LAKE_URL/inbox moves to done/ once all of its rows are stored. Rows that do not
# fit the schema go to bad-rows/, and a file that cannot be parsed goes to quarantine/ with the reason beside it.
# LAKE_URL is a folder such as s3://my-bucket/lake or file:///tmp/lake.
#
# LAKE_URL=file:///tmp/lake flowgen run examples/object_store/inbox.yaml --resources examples/object_store/resources
flow:
  tasks:
    - object_store_inbox:
        name: inbox
        path: "{{env.LAKE_URL}}/inbox/*.csv"
        interval: 5s
        schema: {resource: order.json}
        on_success: {move_to: "{{env.LAKE_URL}}/done"}
        quarantine: "{{env.LAKE_URL}}/quarantine"
        bad_rows: {write_to: "{{env.LAKE_URL}}/bad-rows"}
    - object_store:
        name: parquet
        operation: write
        path: "{{env.LAKE_URL}}/orders"
        format: parquet
        compression: zstd
        hive_partition_options:
          partition_keys: [EventDate]
