# Turns each CSV file that arrives in a folder into Parquet, and sets bad data aside.
#
#   mkdir -p lake/inbox && cp samples/*.csv lake/inbox/
#   flowgen run --env-file local.env    # watches lake/inbox until you press Ctrl-C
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
